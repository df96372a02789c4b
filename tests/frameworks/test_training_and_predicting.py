import copy

import numpy as np
import pytest
import torch
from transformers import get_linear_schedule_with_warmup

import batchlab
from batchlab import Batches, to_dataloader
from families import HEADS, LAYOUTS, PAD, examples, logits_alone, small_model
from support import random_lengths


def model_for(task, **options):
    return small_model("gpt2" if task == "causal_lm" else "bert", task, **options)


def source(rows, **options):
    return Batches(rows, **{"pad_id": PAD, "batch_size": 2, **options})


@pytest.mark.parametrize("task", HEADS)
def test_train_torch_takes_the_steps_of_the_documented_recipe(task):
    rows = examples(task, [n + 1 for n in random_lengths(10, 8)])
    ours, stock = model_for(task), model_for(task)
    torch.manual_seed(1)
    losses = batchlab.train_torch(ours, source(rows), learning_rate=1e-3, epochs=4)

    torch.manual_seed(1)
    optimizer = torch.optim.AdamW(stock.train().parameters(), lr=1e-3)
    schedule, loader = (
        get_linear_schedule_with_warmup(optimizer, 2, 20),
        to_dataloader(source(rows)),
    )
    expected = []
    for batch in (batch for _ in range(4) for batch in loader):
        expected.append((loss := stock(**batch).loss).item())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(stock.parameters(), 1.0)
        optimizer.step(), schedule.step(), optimizer.zero_grad()
    assert losses == pytest.approx(expected, abs=1e-3) and not ours.training


def expected_answers(task, logits):
    if task == "regress":
        return logits[0], logits[0]
    if task == "multi_label":
        return (logits > 0).long(), logits.sigmoid()
    scores = logits.softmax(-1)
    return logits.argmax(-1), scores.amax(-1) if task.endswith("_lm") else scores


@pytest.mark.parametrize("task", HEADS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_predict_answers_in_the_datasets_order_and_changes_nothing(task, layout):
    model, rows = model_for(task), examples(task)
    with torch.no_grad():
        alone = [expected_answers(task, logits) for logits in logits_alone(model, rows)]
    batches = source(rows, order="bucketed", **LAYOUTS[layout])
    state = batches.state_dict()
    found = batchlab.predict(model.train(), to_dataloader(batches))
    assert model.training and batches.state_dict() == state
    assert found.rows.tolist() == list(range(len(rows)))
    for prediction, scores, expected in zip(found.predictions, found.scores, alone, strict=True):
        np.testing.assert_allclose(prediction, expected[0], atol=1e-5)
        np.testing.assert_allclose(scores, expected[1], atol=1e-5)


@pytest.mark.parametrize("task", HEADS)
def test_predict_torch_sets_each_prediction_beside_its_label(task):
    model, rows = model_for(task), examples(task)
    with torch.no_grad():
        alone = [expected_answers(task, x)[0].numpy() for x in logits_alone(model, rows)]
    labels = list(rows["labels"])
    if task == "causal_lm":
        alone, labels = [x[:-1] for x in alone], [y[1:] for y in labels]
    if task in ("tag", "masked_lm", "causal_lm"):
        alone, labels = np.concatenate(alone), np.concatenate(labels)
        alone, labels = alone[labels != -100], labels[labels != -100]
    for layout in LAYOUTS.values():
        found = batchlab.predict_torch(model.train(), source(rows, order="sequential", **layout))
        np.testing.assert_allclose(found[0], alone, atol=1e-5)
        np.testing.assert_allclose(found[1], labels, atol=1e-6)
        assert not model.training


def test_a_model_trained_on_several_labels_a_row_predicts_them_for_unlabelled_rows():
    model, rows = model_for("multi_label"), examples("multi_label")
    new = source(rows.remove_columns("labels"))
    assert batchlab.predict(
        model, source(rows.remove_columns("labels"), task="multi_label")
    ).predictions.shape == (7, 3)
    batchlab.train_torch(model, source(rows), learning_rate=1e-2, epochs=30)
    assert batchlab.predict(copy.deepcopy(model), new).predictions.tolist() == list(rows["labels"])
    predicted, labels = batchlab.predict_torch(model, new)
    assert predicted.shape == (7, 3) and not len(labels)


def test_scores_between_0_and_1_are_regressed_when_the_batches_say_so():
    rows = examples("multi_label").map(
        lambda y: {"labels": np.divide(y, 2)}, input_columns="labels"
    )
    for options in ({"task": "regress"}, {}):
        model = model_for("multi_label")
        batchlab.train_torch(model, source(rows, **options), learning_rate=1e-3)
        assert model.config.problem_type == (
            "regression" if options else "multi_label_classification"
        )


def test_each_rank_predicts_its_own_rows():
    model, rows = model_for("classify"), examples("classify")
    whole = batchlab.predict(model, source(rows))
    part = batchlab.predict(model, source(rows, order="sequential", rank=1, world_size=2))
    assert part.rows.tolist() == [2, 3, 6]
    np.testing.assert_allclose(part.scores, whole.scores[part.rows], atol=1e-5)


def test_predict_with_keras(tf):
    import keras

    model, rows = batchlab.load_keras_classifier(batchlab.TINY_BERT, 3), examples("classify")
    logits = model.predict(batchlab.to_tf_dataset(source(rows, order="sequential")), verbose=0)
    found = batchlab.predict(model, source(rows, order="bucketed"))
    np.testing.assert_allclose(found.scores, tf.nn.softmax(logits), atol=1e-5)
    with pytest.raises(ValueError, match="activation=None"):
        batchlab.predict(
            keras.Model(model.input, keras.layers.Softmax()(model.output)), source(rows)
        )


def test_what_predict_refuses():
    model, rows = model_for("classify"), examples("classify")
    for given, batches, message in [
        (model, list(source(rows)), "needs a Batches"),
        (model, source(rows, world_size=2), "leave rows out"),
        (model.bert, source(rows), "no head"),
        (model, source(rows, task="generate"), "model.generate"),
        ("bert-base-cased", source(rows), "The model is a str"),
    ]:
        with pytest.raises(ValueError, match=message):
            batchlab.predict(given, batches)


@pytest.mark.parametrize("steps", [1, 9, 10, 47])
def test_the_rate_follows_transformers_linear_schedule(steps):
    from torch.optim.optimizer import register_optimizer_step_pre_hook
    from transformers import get_linear_schedule_with_warmup

    model, rates = small_model("bert", "classify"), []
    batch = next(iter(batchlab.Batches(examples("classify"), pad_id=PAD, batch_size=2)))
    with register_optimizer_step_pre_hook(lambda x, *_: rates.append(x.param_groups[0]["lr"])):
        batchlab.train_torch(model, [batch] * steps, learning_rate=0.01)
    stock = get_linear_schedule_with_warmup(torch.optim.SGD(model.parameters()), steps // 10, steps)
    assert rates == [0.01 * stock.lr_lambdas[0](step) for step in range(steps)]
