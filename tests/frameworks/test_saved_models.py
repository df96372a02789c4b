"""Saving a model whole, opening it again, and putting its answers beside a file's rows."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import BertConfig, BertForSequenceClassification, BertForTokenClassification

from batchlab import (
    find_model,
    label_rows,
    load_model,
    read_file,
    read_table,
    save_model,
    write_table,
)
from batchlab.frameworks.saved_models import SavedModel
from families import small_model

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


@pytest.mark.skipif(psutil.MACOS, reason="macOS does not list a process's maps")
def test_saving_leaves_no_file_mapped_since_windows_could_not_rename_its_folder(folder):
    assert not [x for x in psutil.Process().memory_maps() if str(folder.parent) in x.path]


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
        ("batchlab.json", '{"format": 1, "task": "sing"}', "not whole.*sing"),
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


def describe_as(folder, **changes):
    described = json.loads((folder / "batchlab.json").read_bytes())
    (folder / "batchlab.json").write_text(json.dumps(described | changes))


def assert_refused_both_ways(parent, model, tokenizer, task, message):
    """An earlier release saved such a model, so loading must check too."""
    facts = {"task": task, "label_names": NAMES, "max_length": 16}
    with pytest.raises(ValueError, match=message):
        save_model(parent / "model", model, tokenizer, **facts)
    assert not list(parent.iterdir())
    save_as_released(parent, model, tokenizer)
    described = facts | {"format": 1, "pairs": False, "scale": [0, 1]}
    (parent / "batchlab.json").write_text(json.dumps(described))
    with pytest.raises(ValueError, match=f"cannot be used.*{message}"):
        load_model(parent)


def with_a_deeper_head():
    model = tiny()
    model.classifier = torch.nn.Sequential(torch.nn.Linear(8, 3))
    return model


def with_a_narrower_head():
    model = tiny()
    model.classifier = torch.nn.Linear(8, 2)
    return model


@pytest.mark.parametrize(
    ("make", "task", "message"),
    [
        (tiny, "tag", "BertForSequenceClassification does classify"),
        (tiny, "causal_lm", "does classify"),
        (tiny, "regress", "3 outputs, where a score needs one"),
        (lambda: tiny(tagger=True), "classify", "does tag"),
        (lambda: tiny(names=["score"]), "classify", "does regress"),
        (lambda: small_model("bert", "masked_lm"), "causal_lm", "does masked_lm"),
        (lambda: small_model("llama", "causal_lm"), "classify", "does causal_lm"),
        (lambda: small_model("llama", "classify", tie_word_embeddings=True), "causal_lm", "does"),
        (
            lambda: small_model("bert", "classify", problem_type="multi_label_classification"),
            "classify",
            "does multi_label",
        ),
        (lambda: tiny().bert, "classify", "random: classifier.bias, classifier.weight"),
        (lambda: small_model("llama", "causal_lm").model, "causal_lm", "random: lm_head.weight"),
        (with_a_deeper_head, "classify", "random: classifier.bias"),
        (with_a_narrower_head, "classify", "another shape.*classifier.bias"),
    ],
)
def test_a_head_that_does_not_fit_the_task(tmp_path, tokenizer, make, task, message):
    assert_refused_both_ways(tmp_path, make(), tokenizer, task, message)


@pytest.mark.parametrize(
    ("tagger", "task", "message"),
    [
        (False, "tag", "not a row for each token"),
        (True, "classify", "not a row for each example"),
        (False, "regress", "a score needs one"),
        (True, "causal_lm", "fewer than the vocabulary"),
    ],
)
def test_a_keras_head_that_does_not_fit_the_task(tmp_path, tokenizer, tf, tagger, task, message):
    assert_refused_both_ways(tmp_path, tiny_keras(tagger), tokenizer, task, message)


@pytest.mark.parametrize("lost", ["classifier.weight", "bert.encoder.layer.0.output.dense.bias"])
@pytest.mark.parametrize("versioned", [True, False])
def test_weights_that_lack_a_part(folder, lost, versioned):
    weights = {name: x.clone() for name, x in load_file(folder / "model.safetensors").items()}
    del weights[lost]
    save_file(weights, folder / "model.safetensors")
    if not versioned:
        (folder / "batchlab.json").unlink()
    with pytest.raises(ValueError, match=f"would be random: {lost}"):
        load_model(folder)


def test_a_class_of_ones_own(tmp_path, tokenizer):
    class Weighted(BertForSequenceClassification):
        pass

    model, facts = Weighted(tiny().config).eval(), {"label_names": NAMES, "max_length": 16}
    model.register_buffer("class_weights", torch.ones(3))
    with pytest.raises(ValueError, match="Weighted does classify"):
        save_model(tmp_path / "a", model, tokenizer, task="tag", **facts)
    with pytest.raises(ValueError, match="Sequential, which load_model could not rebuild"):
        save_model(tmp_path / "a", torch.nn.Sequential(model), tokenizer, task="classify", **facts)
    with pytest.warns(UserWarning, match="does not use these weights: class_weights"):
        saved = load_model(save_model(tmp_path / "a", model, tokenizer, task="classify", **facts))
    weights = {name: x for name, x in model.state_dict().items() if name != "class_weights"}
    torch.testing.assert_close(dict(saved.model.state_dict()), weights, atol=0, rtol=0)


def test_a_model_says_what_it_was_trained_on(folder, tokenizer):
    assert "training file not recorded; task: classify; classes: O, B-好, =I;" in repr(
        load_model(folder)
    )
    names = [f"c{n}" for n in range(77)]
    facts = {"task": "classify", "label_names": names, "max_length": 16}
    origin = {"trained_on": "好.csv", "demo": True}
    saved = load_model(save_model(folder / "b", tiny(names=names), tokenizer, **facts, **origin))
    assert (saved.trained_on, saved.demo) == ("好.csv", True)
    assert "a demo, trained on 好.csv" in repr(saved) and "c11 and 65 more" in repr(saved)


def test_finding_the_model_that_is_meant(folder, tokenizer, tmp_path):
    def add(name, **changes):
        shutil.copytree(folder, home / name)
        describe_as(home / name, **changes)

    home = tmp_path / "lessons [1]"
    save_as_released(home / "sentiment-model", tiny(), tokenizer)  # as lesson 04's recipe does
    with pytest.raises(ValueError, match="no saved model in .*set MODEL"):
        find_model(home)
    add("demo-model", demo=True)
    add("chat", task="causal_lm", trained_on="chats.json")
    assert (find_model(home), find_model(home, chat=True)) == (home / "demo-model", home / "chat")
    add("any name", trained_on="mine.csv")
    assert find_model(home) == home / "any name"
    add("newer", format=2)
    add("my-model")
    with pytest.raises(ValueError, match="Which model do you mean") as asked:
        find_model(home)
    listed = dict(re.findall(r'([\w -]+)" \(.*?\): ([^;\n]*)', str(asked.value)))
    assert "Upgrade batchlab" in listed.pop("newer")
    assert listed == {"any name": "trained on mine.csv", "my-model": "training file not recorded"}


def test_an_old_lesson_that_loads_its_demo_is_warned(folder, recwarn):
    shutil.copytree(folder, second := folder.with_name("model-2"))
    with pytest.warns(UserWarning, match="may be a lesson's demo.*model-2"):
        load_model(folder)
    describe_as(folder, trained_on="mine.csv")
    load_model(folder), load_model(second)
    assert not [said for said in recwarn if "demo" in str(said.message)]


def test_inputs_that_the_model_was_not_trained_on(folder, tmp_path):
    saved = load_model(folder)
    with pytest.raises(ValueError, match="two columns"):
        label_rows(replace(saved, pairs=True), table_of(tmp_path, ["a"]))
    (tmp_path / "a.conll").write_text("a\nb\n")
    with pytest.raises(ValueError, match="needs a column of text"):
        label_rows(saved, read_file(tmp_path / "a.conll", labelled=False).dataset)
