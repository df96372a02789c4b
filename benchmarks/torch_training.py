"""Training in PyTorch. Every side has the same loop, model, optimizer and examples."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader
from transformers import AutoModelForMaskedLM, DataCollatorWithPadding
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
FLAT, DYNAMIC, SAMPLER, FIXED = "flat", "dynamic padding", "`LengthGroupedSampler`", "fixed 128"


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


def sides_for(model: Any, rows: Any, size: int, tokenizer: Any) -> dict[str, Callable[[], None]]:
    """One epoch in each way. Fixed padding is done beforehand; the rest collate as they go."""
    collator = DataCollatorWithPadding(tokenizer, pad_to_multiple_of=multiple())
    fixed = tokenizer.pad(rows[:], padding="max_length", max_length=128, return_tensors="pt")
    fixed["labels"] = fixed.pop("label")
    examples = [{key: values[row] for key, values in fixed.items()} for row in range(len(rows))]
    sampler = LengthGroupedSampler(size, lengths=[len(ids) for ids in rows["input_ids"]])
    flat = batchlab.Batches(rows, tokenizer=tokenizer, model=model, batch_size=size, layout="flat")
    return {
        FLAT: partial(loop, model, batchlab.to_dataloader(flat), batchlab.torch_loss),
        DYNAMIC: partial(loop, model, DataLoader(rows, size, True, collate_fn=collator)),
        SAMPLER: partial(loop, model, DataLoader(rows, size, sampler=sampler, collate_fn=collator)),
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
    """Flat, shuffled batches against each side in `targets`."""
    rows = some_rows(corpus, count, checkpoint)
    model = classifier(rows, checkpoint=checkpoint)
    every_side = sides_for(model, rows, size, common.tokenizer(checkpoint))
    sides = {name: every_side[name] for name in (FLAT, *targets)}
    megabytes = {name: peak_megabytes(side) for name, side in sides.items()}  # warms up, too
    seconds = alternate(sides, rounds)
    for name, target in targets.items():
        work = f"Flat training, {checkpoint}, `{corpus}`, against {name}"
        work += f" ({megabytes[FLAT]:.0f} MB against {megabytes[name]:.0f})"
        if target:
            report_speedup(work, seconds[name], seconds[FLAT], target)
        else:
            report(work, f"{spread(seconds[name] / seconds[FLAT])} times")


def run() -> None:
    masked_lm_step()
    compare("intents", 1920, 32, {DYNAMIC: 1.9, SAMPLER: 1.0}, 7)
    compare("intents", 640, 32, {FIXED: None}, 5)
    compare("pairs", 800, 16, {DYNAMIC: None, SAMPLER: None}, 5)
    compare("intents", 96, 32, {DYNAMIC: 2.8}, 5, "google-bert/bert-base-uncased")
    compare("intents", 96, 32, {DYNAMIC: 2.5}, 5, "answerdotai/ModernBERT-base")
