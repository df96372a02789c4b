"""Training in PyTorch. Every side has the same model, optimiser and examples."""

import tempfile
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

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
from benchmarks.common import (
    alternate,
    classifier,
    multiple,
    peak_megabytes,
    report,
    report_speedup,
    some_rows,
    spread,
)

DEVICE = common.settings().device
MIXED = common.mixed_precision()
FLAT, PLAIN_FLAT, BUCKETED = "flat", "flat in the plain loop", "our buckets"
DYNAMIC, FIXED = "dynamic padding", "fixed 128"
SAMPLER, TRAINER = "`LengthGroupedSampler`", "`Trainer` with `group_by_length`"


def stock_loss(model: Any, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    return model(**{name: tensor.to(DEVICE) for name, tensor in batch.items()}).loss


def loop(model: Any, loader: Iterable[Any], loss_of: Callable[..., Any] = stock_loss) -> None:
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-4, fused=True)
    scaler = torch.amp.GradScaler(DEVICE, enabled=torch.float16 == MIXED)
    for batch in loader:
        with torch.autocast(DEVICE, MIXED, enabled=MIXED is not None):
            loss = loss_of(model, batch)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    loss.item()  # waits for a GPU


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


def loader_of(rows: Any, batch_size: int, **options: Any) -> DataLoader:
    return batchlab.to_dataloader(
        batchlab.Batches(rows, pad_id=0, batch_size=batch_size, **options)
    )


def with_train_torch(model: Any, loader: DataLoader) -> None:
    with torch.autocast(DEVICE, MIXED, enabled=MIXED is not None, cache_enabled=False):
        batchlab.train_torch(model, loader, learning_rate=1e-4)


def with_trainer(model: Any, rows: Any, batch_size: int, collator: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            num_train_epochs=1,
            per_device_train_batch_size=batch_size,
            learning_rate=1e-4,
            weight_decay=0.01,
            train_sampling_strategy="group_by_length",
            save_strategy="no",
            logging_strategy="no",
            disable_tqdm=True,
            use_cpu=DEVICE == "cpu",
            **common.trainer_precision(),
        )
        trainer = Trainer(model, arguments, data_collator=collator, train_dataset=rows)
        trainer.remove_callback(PrinterCallback)
        trainer.train()


def sides_for(model: Any, rows: Any, size: int) -> dict[str, Callable[[], None]]:
    """One epoch in each way. Fixed padding is done beforehand; the rest collate as they go."""
    collator = DataCollatorWithPadding(common.tokenizer(), pad_to_multiple_of=multiple())
    fixed = common.tokenizer().pad(
        rows[:], padding="max_length", max_length=128, return_tensors="pt"
    )
    fixed["labels"] = fixed.pop("label")
    examples = [{key: values[row] for key, values in fixed.items()} for row in range(len(rows))]
    sampler = LengthGroupedSampler(size, lengths=[len(ids) for ids in rows["input_ids"]])
    flat = loader_of(rows, size, layout="flat")
    buckets = loader_of(rows, size, order="bucketed", pad_to_multiple_of=multiple())
    return {
        FLAT: partial(with_train_torch, model, flat),
        PLAIN_FLAT: partial(loop, model, flat, batchlab.torch_loss),
        BUCKETED: partial(with_train_torch, model, buckets),
        DYNAMIC: partial(loop, model, DataLoader(rows, size, True, collate_fn=collator)),
        SAMPLER: partial(loop, model, DataLoader(rows, size, sampler=sampler, collate_fn=collator)),
        TRAINER: partial(with_trainer, model, rows, size, collator),
        FIXED: partial(loop, model, DataLoader(examples, size, True)),
    }


def compare(
    corpus: str,
    count: int,
    size: int,
    targets: Mapping[str, float | None],
    rounds: int,
    checkpoint: str = batchlab.TINY_BERT,
) -> None:
    """Flat, shuffled batches against each side in `targets`.

    `train_torch` also leaves out work that is not padding. The plain loop shows the layout alone.
    """
    rows = some_rows(corpus, count)
    every_side = sides_for(classifier(rows, checkpoint=checkpoint), rows, size)
    sides = {name: every_side[name] for name in (FLAT, PLAIN_FLAT, *targets)}
    megabytes = {name: peak_megabytes(side) for name, side in sides.items()}  # warms up, too
    seconds = alternate(sides, rounds)
    for name, target in targets.items():
        work = f"Flat training, {checkpoint}, `{corpus}`, against {name}"
        work += f" ({megabytes[FLAT]:.0f} MB against {megabytes[name]:.0f})"
        if target:
            report_speedup(work, seconds[name], seconds[FLAT], target)
        else:
            report(work, f"{spread(seconds[name] / seconds[FLAT])} times")
        plain = f"{spread(seconds[name] / seconds[PLAIN_FLAT])} times"
        report(f"The same in the plain loop ({megabytes[PLAIN_FLAT]:.0f} MB)", plain)


def run() -> None:
    masked_lm_step()
    peers = {DYNAMIC: 1.9, SAMPLER: 1.05, TRAINER: 1.25, FIXED: 5.5}
    compare("intents", 1920, 32, peers | {BUCKETED: None}, 7)
    compare("pairs", 800, 16, {DYNAMIC: 1.25, SAMPLER: None, FIXED: 1.8}, 5)
    compare("intents", 96, 32, {DYNAMIC: 2.3}, 5, "google-bert/bert-base-uncased")
