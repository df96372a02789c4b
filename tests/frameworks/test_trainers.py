"""Our batches inside other people's training loops."""

import lightning as L
import pytest
import torch
import transformers

import batchlab
from batchlab import Batches, to_dataloader, to_tf_dataset
from support import flat, members, numbered, random_lengths

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


def budgeted(order="bucketed"):
    return Batches(numbered(random_lengths(40)), pad_id=0, max_tokens=48, order=order)


def three_epochs(order="bucketed"):
    batches = budgeted(order)
    return [members(batches) for _ in range(3)]


class Recorder(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def training_step(self, batch):
        self.seen.append(batch["labels"].tolist())
        return self.weight * 1

    def predict_step(self, batch):
        return batch

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Plain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def forward(self, input_ids, attention_mask, labels):
        self.seen.append(labels.tolist())
        return {"loss": self.weight * 1}


@pytest.mark.parametrize("order", ["shuffled", "bucketed"])
def test_every_row_reaches_the_model_in_each_epoch_of_trainer(order, tmp_path):
    class BatchesTrainer(transformers.Trainer):
        def get_train_dataloader(self):
            return to_dataloader(self.train_dataset)

    arguments = transformers.TrainingArguments(tmp_path, num_train_epochs=3, save_strategy="no")
    BatchesTrainer(model := Plain(), arguments, train_dataset=budgeted(order)).train()
    assert model.seen == [batch for epoch in three_epochs(order) for batch in epoch]


@pytest.mark.parametrize("workers", [0, 1])
def test_every_row_reaches_the_model_in_each_epoch_of_lightning(workers):
    trainer = L.Trainer(max_epochs=3, devices=1, enable_checkpointing=False, **QUIET)
    trainer.fit(model := Recorder(), to_dataloader(budgeted(), num_workers=workers))
    assert model.seen == [batch for epoch in three_epochs() for batch in epoch]
    assert flat(trainer.predict(model, to_dataloader(budgeted("sequential")))) == list(range(40))


def test_every_row_reaches_the_model_in_each_epoch_of_fit(tf):
    import keras

    class Counting(keras.Model):
        def call(self, features):
            return features["token_ids"]

        def train_step(self, data):
            counts.assign_add(tf.math.bincount(tf.cast(data[1], "int32"), minlength=40))
            return {"seen": tf.reduce_sum(counts)}

    counts, after_each = tf.Variable(tf.zeros(40, "int32")), []
    note = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: after_each.append(counts.numpy()))
    model = Counting()
    model.compile(jit_compile=False)
    model.fit(to_tf_dataset(budgeted()), epochs=3, shuffle=False, verbose=0, callbacks=[note])
    assert [set(seen) for seen in after_each] == [{1}, {2}, {3}]


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"stateful": True}], ids=str)
def test_any_lightning_checkpoint_resumes_with_the_very_next_batch(options, tmp_path):
    expected, steps = [batch for epoch in three_epochs() for batch in epoch], len(budgeted())
    saving = [
        L.pytorch.callbacks.ModelCheckpoint(
            tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1
        ),
        L.pytorch.callbacks.ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1),
    ]
    trainer = L.Trainer(max_epochs=2, devices=1, callbacks=saving, **QUIET)
    trainer.fit(Recorder(), to_dataloader(budgeted(), **options))
    places = {f"step={n}": n for n in (2, steps - 1, steps, steps + 3)} | {"epoch=0": steps}
    for name, done in places.items():
        trainer = L.Trainer(max_epochs=3, devices=1, enable_checkpointing=False, **QUIET)
        loader = to_dataloader(budgeted(), **options)
        trainer.fit(model := Recorder(), loader, ckpt_path=tmp_path / f"{name}.ckpt")
        assert model.seen == expected[done:], name


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("task", ["SequenceClassification", "TokenClassification", "MaskedLM"])
def test_a_packed_batch_has_the_padded_ones_loss_and_gradients(task, attention):
    lengths = random_lengths(9)
    tags = {"label": [[-100] + [n % 9] * (n - 1) for n in lengths]}
    rows = numbered(lengths, **({} if task == "SequenceClassification" else tags))
    options = {"num_labels": 9, "attn_implementation": attention}
    model = getattr(transformers, f"AutoModelFor{task}").from_pretrained(
        batchlab.TINY_BERT, **options
    )
    (padded,) = to_dataloader(Batches(rows, pad_id=0, batch_size=9))
    (packed,) = Batches(rows, pad_id=0, batch_size=9, layout="packed", row_length=32)
    assert len(packed["input_ids"]) < 5
    results = [
        (loss, torch.autograd.grad(loss, list(model.parameters())))
        for loss in (model(**padded).loss, batchlab.torch_loss(model, packed))
    ]
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-5)
