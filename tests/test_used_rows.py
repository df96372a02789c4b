"""train_torch leaves out the embedding rows that no batch holds, and ends at the same weights."""

import pytest
import torch

import batchlab
from batchlab import Batches, to_dataloader
from families import PAD, examples, small_model


def source(task="classify"):
    return Batches(examples(task), pad_id=PAD, batch_size=2, order="sequential")


def trained(model, batches):
    """Also says how many rows the table had at each step."""
    torch.manual_seed(0)
    sizes, table = set(), model.get_input_embeddings
    with model.base_model.register_forward_pre_hook(lambda *_: sizes.add(len(table().weight))):
        batchlab.train_torch(model, batches, learning_rate=0.01, epochs=3)
    return model.state_dict(), sizes


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "gpt2", "llama"])
def test_the_weights_are_those_of_training_the_whole_table(family):
    model = small_model(family, "classify")
    table, before = model.get_input_embeddings(), model.get_input_embeddings().weight.clone()
    ours, (rows,) = trained(model, to_dataloader(source()))
    whole, sizes = trained(small_model(family, "classify"), list(source()))
    assert rows < 30 and sizes == {60} and model.get_input_embeddings() is table
    assert not table.weight[0].equal(before[0])  # no batch holds it, and yet it decays
    name = next(name for name, weight in model.named_parameters() if weight is table.weight)
    torch.testing.assert_close(ours[name], whole[name], atol=1e-5, rtol=1e-5)
    batch = next(iter(source()))
    twin = small_model(family, "classify")
    twin.load_state_dict(whole)
    logits = [batchlab.torch_logits(x, batch) for x in (model, twin)]
    torch.testing.assert_close(*logits, atol=1e-4, rtol=1e-4)


def test_a_shared_table_or_a_collator_of_ones_own_keeps_every_row():
    assert trained(small_model("bert", "masked_lm"), source("masked_lm"))[1] == {60}
    changing = to_dataloader(source(), collate_fn=lambda b: b | {"input_ids": b["input_ids"] // 2})
    assert trained(small_model("bert", "classify"), changing)[1] == {60}


def test_an_interrupted_run_gives_the_table_back():
    def stop(*_):
        raise KeyboardInterrupt

    model = small_model("bert", "classify")
    before = model.get_input_embeddings().weight.clone()
    with model.classifier.register_forward_hook(stop), pytest.raises(KeyboardInterrupt):
        batchlab.train_torch(model, source(), learning_rate=0.01)
    assert model.get_input_embeddings().weight.equal(before)
