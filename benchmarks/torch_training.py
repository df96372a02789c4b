"""Training in PyTorch. Every side has the same model, optimiser, loop and examples."""

import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader
from transformers import (
    AutoModelForMaskedLM,
    DataCollatorWithPadding,
    PrinterCallback,
    Trainer,
    TrainingArguments,
)
from transformers.trainer_pt_utils import LengthGroupedSampler

import batchlab
from benchmarks import common
from benchmarks.common import alternate, classifier, multiple, report, report_speedup, some_rows

DEVICE = common.settings().device
MIXED = DEVICE == "cuda" and torch.cuda.is_bf16_supported()


def stock_loss(model: Any, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    return model(**{name: tensor.to(DEVICE) for name, tensor in batch.items()}).loss


def loop(model: Any, loader: Iterable[Any], loss_of: Callable[..., Any] = stock_loss) -> None:
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-4, fused=True)
    for batch in loader:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=MIXED):
            loss = loss_of(model, batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    loss.item()  # waits for a GPU


def bucketed(rows: Any, batch_size: int) -> DataLoader:
    options: dict[str, Any] = {"batch_size": batch_size, "pad_to_multiple_of": multiple()}
    return batchlab.to_dataloader(batchlab.Batches(rows, pad_id=0, order="bucketed", **options))


def masked_lm_step() -> None:
    texts = batchlab.load_corpus("prose")["train"]["text"]
    source = batchlab.MaskedLMBatches(texts, common.tokenizer(), batch_size=16, length=64)
    batches = list(batchlab.to_dataloader(source))[:8]
    model = AutoModelForMaskedLM.from_pretrained(batchlab.TINY_BERT).to(DEVICE)
    gap = abs(stock_loss(model, batches[0]) - batchlab.torch_loss(model, batches[0])).item()
    assert gap < 1e-4, f"the two losses differ by {gap}"
    sides = {"stock": stock_loss, "ours": batchlab.torch_loss}
    seconds = alternate({name: partial(loop, model, batches, f) for name, f in sides.items()}, 5)
    report_speedup(
        "A masked-LM step, against `BertForMaskedLM`", seconds["stock"], seconds["ours"], 3
    )


def against_fixed(name: str, count: int, batch_size: int, target: float) -> None:
    rows = some_rows(name, count)
    padded = common.tokenizer().pad(
        rows[:], padding="max_length", max_length=128, return_tensors="pt"
    )
    padded["labels"] = padded.pop("label")
    examples = [{key: values[row] for key, values in padded.items()} for row in range(count)]
    loaders = {"fixed": DataLoader(examples, batch_size, True), "ours": bucketed(rows, batch_size)}
    model = classifier(rows)
    loop(model, [next(iter(loader)) for loader in loaders.values()])
    seconds = alternate({side: partial(loop, model, x) for side, x in loaders.items()}, 3)
    report_speedup(
        f"Training on `{name}`, against fixed 128", seconds["fixed"], seconds["ours"], target
    )


def against_grouping(folder: str) -> None:
    rows = some_rows("intents", 3200)
    model = classifier(rows)
    collator = DataCollatorWithPadding(common.tokenizer(), pad_to_multiple_of=multiple())
    lengths = [len(ids) for ids in rows["input_ids"]]
    sampler = LengthGroupedSampler(32, lengths=lengths)
    arguments = TrainingArguments(
        folder,
        num_train_epochs=1,
        per_device_train_batch_size=32,
        learning_rate=1e-4,
        weight_decay=0.01,
        train_sampling_strategy="group_by_length",
        save_strategy="no",
        logging_strategy="no",
        disable_tqdm=True,
        use_cpu=DEVICE == "cpu",
        bf16=MIXED,
    )

    def with_trainer() -> None:
        trainer = Trainer(model, arguments, data_collator=collator, train_dataset=rows)
        trainer.remove_callback(PrinterCallback)
        trainer.train()

    sides: dict[str, Any] = {
        "sampler": partial(loop, model, DataLoader(rows, 32, sampler=sampler, collate_fn=collator)),
        "ours": partial(loop, model, bucketed(rows, 32)),
        "Trainer": with_trainer,
    }
    seconds = alternate(sides, 7)
    sampled, ours, packaged = seconds.values()
    report_speedup("Training on `intents`, against `LengthGroupedSampler`", sampled, ours, 1.05)
    report_speedup("The same, against `Trainer` with `group_by_length`", packaged, ours, 1.25)
    overhead = np.median(packaged - sampled) / np.median(packaged - ours)
    report("`Trainer`'s own overhead in that", f"{overhead:.0%} of the time saved")


def run() -> None:
    masked_lm_step()
    against_fixed("pairs", 960, 16, 1.8)
    against_fixed("intents", 1920, 32, 5.5)
    with tempfile.TemporaryDirectory() as folder:
        against_grouping(folder)
