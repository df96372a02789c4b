"""On flat batches, train_torch skips what a classifier never reads, and learns the same."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import batchlab
from batchlab.frameworks.first_tokens import only_first_tokens
from batchlab.models.traits import FAMILIES
from families import LAYOUTS, PAD, assert_like_alone, examples, logits_alone, one_batch, small_model

TRIMMED = {"bert", "electra", "roberta", "xlm-roberta", "camembert"}
NO_DROPOUT = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}


def gradients_and_work(model, batch):
    model.zero_grad()
    with FlopCounterMode(display=False) as counter:
        (loss := batchlab.torch_loss(model, batch)).backward()
    gradients = [weight.grad.clone() for weight in model.parameters() if weight.grad is not None]
    return [loss, *gradients], counter.get_total_flops()


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_loss_and_gradients_are_those_of_the_whole_layer(family, lora):
    model = small_model(family, "classify", lora)
    batch = one_batch(examples("classify"), layout="flat")
    whole, work = gradients_and_work(model, batch)
    with only_first_tokens(model):
        trimmed, less = gradients_and_work(model, batch)
    torch.testing.assert_close(trimmed, whole, atol=1e-5, rtol=1e-4)
    assert less < 0.9 * work if family in TRIMMED else less == work
    assert gradients_and_work(model, batch)[1] == work


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("task", ["classify", "regress", "multi_label", "tag", "masked_lm"])
def test_every_task_and_layout_stays_like_each_example_alone(task, layout):
    model, rows = small_model("bert", task), examples(task)
    with only_first_tokens(model):
        assert_like_alone(model, task, rows, one_batch(rows, **LAYOUTS[layout]))


@pytest.mark.parametrize("options", [{"is_decoder": True}, {"chunk_size_feed_forward": 2}])
def test_a_layer_that_works_in_another_way_goes_through_whole(options):
    model = small_model("bert", "classify", **options)
    batch = one_batch(examples("classify"), layout="flat")
    work = gradients_and_work(model, batch)[1]
    with only_first_tokens(model):
        assert gradients_and_work(model, batch)[1] == work


def test_a_hook_of_ones_own_sees_every_token():
    model, widths = small_model("bert", "classify"), []
    model.bert.encoder.layer[-1].output.register_forward_hook(lambda *x: widths.append(x[2].shape))
    batch = one_batch(examples("classify"), layout="flat")
    batchlab.train_torch(model, [batch], learning_rate=0.01)
    assert widths == [(*batch["input_ids"].shape, 16)]


@pytest.mark.parametrize("checkpointing", [False, True])
def test_train_torch_ends_as_on_padded_batches(checkpointing):
    rows, results = examples("classify"), []
    for layout in ("padded", "flat"):
        model = small_model("bert", "classify", **NO_DROPOUT)
        if checkpointing:
            model.gradient_checkpointing_enable()
        batches = batchlab.Batches(rows, pad_id=PAD, batch_size=3, layout=layout)
        losses = batchlab.train_torch(model, batches, learning_rate=1e-3, epochs=7)
        results.append([torch.tensor(losses), *logits_alone(model, rows)])
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-5)
