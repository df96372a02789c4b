"""Extractive question answering: the task `span`."""

import numpy as np
import peft
import pytest
import torch
import transformers
from datasets import Dataset

import batchlab
from batchlab import Batches
from batchlab.batch.view import view_of
from families import LAYOUTS, PAD, examples, one_batch, small_model

CLOSE = {"atol": 1e-4, "rtol": 1e-4}


def questions():
    ids = list(examples("classify")["input_ids"])
    starts, ends = [len(row) // 3 for row in ids], [len(row) - 1 for row in ids]
    return Dataset.from_dict({"input_ids": ids, "start_positions": starts, "end_positions": ends})


def alone(model, rows):
    return [model(**{name: torch.tensor([x]) for name, x in row.items()}) for row in rows]


def best_span(output):
    scores = (output.start_logits.softmax(-1).T * output.end_logits.softmax(-1)).triu().detach()
    return list(divmod(scores.argmax().item(), len(scores))), scores.max().item()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("family", ["bert", "llama"])
def test_logits_loss_and_predictions_are_those_of_each_example_alone(family, layout):
    model, rows = small_model(family, "span"), questions()
    outputs = alone(model, rows)
    batch = one_batch(rows, model=model, **LAYOUTS[layout])
    logits = [torch.stack([x.start_logits[0], x.end_logits[0]], dim=-1) for x in outputs]
    found = batchlab.torch_logits(model, batch)[batch["input_ids"] != PAD]
    torch.testing.assert_close(found, torch.cat(logits), **CLOSE)
    loss = torch.stack([output.loss for output in outputs]).mean()
    torch.testing.assert_close(batchlab.torch_loss(model, batch), loss, **CLOSE)
    if layout == "flat":
        torch.testing.assert_close(batchlab.prepare_for_flat(model)(**batch).loss, loss, **CLOSE)

    batches = Batches(rows, pad_id=PAD, batch_size=3, order="sequential", **LAYOUTS[layout])
    spans, scores = zip(*map(best_span, outputs), strict=True)
    predicted = batchlab.predict(model, batches)
    assert batches.task == "span" and predicted.predictions.tolist() == list(spans)
    np.testing.assert_allclose(predicted.scores, scores, atol=1e-4)
    predictions, labels = batchlab.predict_torch(model, batches)
    assert predictions.tolist() == list(spans)
    assert labels.T.tolist() == [rows["start_positions"], rows["end_positions"]]


def test_a_start_token_inside_a_question_does_not_split_its_row(tokenizer):
    batch = tokenizer(["a [CLS] b", "c"], padding=True, return_tensors="np")
    view = view_of({**batch, "start_positions": [3, 1], "end_positions": [3, 1]}, tokenizer)
    assert view.lengths.tolist() == [5, 3] and view.position_labels.tolist() == [[3, 3], [1, 1]]


def test_left_padding_moves_the_answers_with_their_tokens():
    rows = questions()
    batch = one_batch(rows, padding_side="left", pad_to_multiple_of=4)
    for name in ("start_positions", "end_positions"):
        pointed_at = batch["input_ids"].gather(1, batch[name][:, None]).ravel().tolist()
        assert pointed_at == [row["input_ids"][row[name]] for row in rows]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_answer_outside_its_example_is_reported_and_ignored(layout):
    model, rows = small_model("bert", "span"), questions()
    outside = {"input_ids": [7, 8], "start_positions": 2, "end_positions": 500}
    with pytest.warns(UserWarning, match="Row 7 has 2 tokens"):
        batch = one_batch(rows.add_item(outside), **LAYOUTS[layout])
    expected = batchlab.torch_loss(model, one_batch(rows))
    torch.testing.assert_close(batchlab.torch_loss(model, batch), expected, **CLOSE)


def test_a_trained_model_is_saved_and_finds_its_answers(tokenizer, tmp_path):
    model, rows = small_model("bert", "span"), questions()
    batches = Batches(rows, pad_id=PAD, batch_size=7, layout="flat")
    batchlab.train_torch(model, batches, learning_rate=2e-2, epochs=60)
    folder = batchlab.save_model(tmp_path / "model", model, tokenizer, task="span", max_length=9)
    unlabelled = Batches(rows.select_columns("input_ids"), pad_id=PAD, batch_size=4)
    found = batchlab.predict(batchlab.load_model(folder).model, unlabelled).predictions
    assert found.T.tolist() == [rows["start_positions"], rows["end_positions"]]


def test_labels_and_heads_that_do_not_match_are_refused():
    with pytest.raises(ValueError, match="'span', and this BertForTokenClassification does tag"):
        one_batch(questions(), model=small_model("bert", "tag"))
    with pytest.raises(ValueError, match="no 'start_positions'"):
        batchlab.torch_loss(small_model("bert", "span"), one_batch(examples("classify")))


def test_logits_with_virtual_tokens_are_refused():
    tuning = peft.PromptTuningConfig(task_type="QUESTION_ANS", num_virtual_tokens=3)
    model = peft.get_peft_model(small_model("bert", "span"), tuning)
    with pytest.raises(ValueError, match="cannot be matched to the labels"):
        batchlab.torch_loss(model, one_batch(questions()))


@pytest.mark.parametrize("kind", ["AlbertModel", "AlbertForPreTraining"])
@pytest.mark.parametrize("task", ["classify", "tag"])
def test_a_head_that_no_task_knows_is_refused(kind, task):
    model = getattr(transformers, kind)(small_model("albert", "tag").config)
    batches = Batches(examples(task), pad_id=PAD, batch_size=7)
    for use in (
        lambda: batchlab.train_torch(model, batches, learning_rate=1e-3),
        lambda: batchlab.predict(model, batches),
        lambda: batchlab.predict_torch(model, batches),
        lambda: batchlab.prepare_for_flat(model),
    ):
        with pytest.raises(ValueError, match=f"{kind} has no head that batchlab knows"):
            use()
