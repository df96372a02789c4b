"""Saving a model whole, opening it again, and putting its answers beside a file's rows."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import BertConfig, BertForSequenceClassification, BertForTokenClassification

from batchlab import label_rows, load_model, read_file, read_table, save_model, write_table
from batchlab.frameworks.saved_models import SavedModel

NAMES = ["O", "B-好", "=I"]
TEXTS = ["a long and winding film about nothing", "=1+1", "", "unbelievably good"]


def tiny(tagger=False, names=NAMES):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "max_position_embeddings": 40}
    config = BertConfig(num_hidden_layers=1, num_attention_heads=1, initializer_range=1.0, **sizes)
    config.id2label = dict(enumerate(names))
    return (BertForTokenClassification if tagger else BertForSequenceClassification)(config).eval()


def tiny_keras(tagger):
    import keras
    import keras_hub

    backbone = keras_hub.models.BertBackbone(30522, 1, 1, 8, 8, max_sequence_length=40)
    hidden = backbone(backbone.input)["sequence_output" if tagger else "pooled_output"]
    return keras.Model(backbone.input, keras.layers.Dense(3)(keras.layers.Dropout(0.1)(hidden)))


def alone(model, tokenizer, text, limit=40):
    ids = tokenizer([text], truncation=True, max_length=limit, return_tensors="pt")["input_ids"]
    if isinstance(model, torch.nn.Module):
        return model(ids).logits[0].detach()
    ids = ids.numpy()
    output = model({"token_ids": ids, "segment_ids": 0 * ids, "padding_mask": 1 + 0 * ids})
    return torch.tensor(output.numpy()[0])


def table_of(tmp_path, texts):
    lines = ["Survey", "score;text", "", *(f"00{n};{text}" for n, text in enumerate(texts))]
    (tmp_path / "new.csv").write_text("\n".join(lines), encoding="utf-8")
    return read_file(tmp_path / "new.csv", labelled=False).dataset


@pytest.mark.filterwarnings("ignore:.*text is empty")
@pytest.mark.parametrize("task", ["classify", "multi_label", "regress"])
def test_each_row_gets_what_it_gives_alone_beside_its_own_cells(tmp_path, tokenizer, task):
    model = tiny(names=["score"] if task == "regress" else NAMES)
    facts = {"scale": (250, 40)} if task == "regress" else {"label_names": NAMES}
    save_model(tmp_path / "a" / "b", model, tokenizer, task=task, max_length=6, **facts)
    found = label_rows(load_model(tmp_path / "a" / "b"), table_of(tmp_path, TEXTS))
    theirs = "score" if task == "regress" else "score (in the file)"  # beside the model's score
    assert list(found)[:4] == ["row", theirs, "text", "predicted"]
    assert (found["row"], found["text"]) == ([4, 5, 6, 7], TEXTS)
    assert found[theirs] == ["000", "001", "002", "003"]

    logits = torch.stack([alone(model, tokenizer, text, 6) for text in TEXTS])
    if task == "regress":
        assert found["predicted"] == pytest.approx((250 + 40 * logits[:, 0]).tolist(), rel=1e-4)
    elif task == "classify":
        assert found["predicted"] == [NAMES[n] for n in logits.argmax(1)]
        assert found["score"] == pytest.approx(logits.softmax(1).amax(1).tolist(), abs=2e-4)
    else:
        assert found["predicted"] == [", ".join(np.array(NAMES)[x > 0]) for x in logits.numpy()]
        assert found["score"] == pytest.approx(logits.abs().amin(1).sigmoid().tolist(), abs=2e-4)
    write_table(tmp_path / "out.xlsx", found)
    assert read_table(tmp_path / "out.xlsx", label=False)["text"] == TEXTS


def test_a_tagger_answers_for_every_word_even_past_its_limit(tmp_path, tokenizer):
    saved = SavedModel(model := tiny(tagger=True), tokenizer, "tag", NAMES, 5, False, (0, 1))
    (tmp_path / "new.conll").write_text("# text = x\na\ngood\nfilm\nby\nher\n\nno\n")
    found = label_rows(saved, read_file(tmp_path / "new.conll", labelled=False).dataset)
    parts = [alone(model, tokenizer, text)[1:-1] for text in ("a good film", "by her", "no")]
    assert found.pop("score") == pytest.approx(torch.cat(parts).softmax(1).amax(1), abs=2e-4)
    assert found == {
        "row": [2, 3, 4, 5, 6, 8],
        "word": ["a", "good", "film", "by", "her", "no"],
        "sentence": [1, 1, 1, 1, 1, 2],
        "predicted": [NAMES[n] for n in torch.cat(parts).argmax(1)],
    }
    sentences = label_rows(saved, table_of(tmp_path, ["a good film by her", "no"]))
    assert sentences["row"] == [4] * 5 + [5]
    assert all(sentences[name] == found[name] for name in ("word", "sentence", "predicted"))


def save_as_released(folder, model, tokenizer):
    """The calls of lesson 14 in release 0.1.0, whose folders have no description."""
    tokenizer.save_pretrained(folder)
    if isinstance(model, torch.nn.Module):
        model.save_pretrained(folder)
    else:
        import keras

        keras.Model(model.input, model.output).save(folder / "model.keras")
        (folder / "labels.json").write_text(json.dumps(NAMES))


@pytest.mark.parametrize("task", ["classify", "tag"])
@pytest.mark.parametrize("framework", ["torch", "tensorflow"])
def test_a_model_that_the_released_lesson_saved_still_loads(
    tmp_path, tokenizer, tf, framework, task
):
    model = tiny(task == "tag") if framework == "torch" else tiny_keras(task == "tag")
    save_as_released(tmp_path, model, tokenizer)
    saved = load_model(tmp_path)
    assert (saved.task, saved.label_names, saved.max_length) == (task, NAMES, 40)
    found = label_rows(saved, table_of(tmp_path, ["a good film"]))
    logits = alone(model, tokenizer, "a good film")
    logits = logits[1:-1] if task == "tag" else logits[None]
    assert found["predicted"] == [NAMES[n] for n in logits.argmax(1)]
    assert found["score"] == pytest.approx(logits.softmax(1).amax(1).tolist(), abs=2e-4)


@pytest.fixture
def folder(tmp_path, tokenizer):
    facts = {"task": "classify", "label_names": NAMES, "max_length": 16}
    return save_model(tmp_path / "model", tiny(), tokenizer, **facts)


def test_format_1(folder):
    assert json.loads((folder / "batchlab.json").read_bytes()) == {
        "format": 1,
        "framework": "torch",
        "task": "classify",
        "label_names": NAMES,
        "max_length": 16,
        "pairs": False,
        "scale": [0, 1],
    }


def test_saving_replaces_nothing_and_leaves_no_half(folder, tokenizer, monkeypatch):
    facts = {"task": "classify", "max_length": 16}
    with pytest.raises(ValueError, match="exists. Give a new name"):
        save_model(folder, tiny(), tokenizer, label_names=NAMES, **facts)
    with pytest.raises(ValueError, match="3 outputs, and label_names has 2"):
        save_model(folder.parent / "b", tiny(), tokenizer, label_names=NAMES[:2], **facts)

    def fail(_):
        raise OSError("No space left")

    monkeypatch.setattr(tokenizer, "save_pretrained", fail)
    with pytest.raises(ValueError, match="No space left"):
        save_model(folder.parent / "b", tiny(), tokenizer, label_names=NAMES, **facts)
    assert list(folder.parent.iterdir()) == [folder]


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("batchlab.json", '{"format": 2}', "format 2.*Upgrade batchlab"),
        ("batchlab.json", '{"format": 1', "not whole"),
        ("model.safetensors", "cut short", "not whole"),
        ("tokenizer.json", None, "lacks tokenizer.json"),
        ("config.json", None, "no saved model"),
    ],
)
def test_a_damaged_or_newer_folder(folder, name, contents, message):
    (folder / name).unlink()
    if contents:
        (folder / name).write_text(contents)
    with pytest.raises(ValueError, match=message):
        load_model(folder)


def test_inputs_that_the_model_was_not_trained_on(folder, tmp_path):
    saved = load_model(folder)
    with pytest.raises(ValueError, match="two columns"):
        label_rows(replace(saved, pairs=True), table_of(tmp_path, ["a"]))
    (tmp_path / "a.conll").write_text("a\nb\n")
    with pytest.raises(ValueError, match="needs a column of text"):
        label_rows(saved, read_file(tmp_path / "a.conll", labelled=False).dataset)
