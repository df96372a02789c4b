"""Making batches, without a model."""

from collections import deque
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from torch.utils.data import DataLoader
from transformers import DataCollatorForLanguageModeling, DataCollatorWithPadding

import batchlab
from batchlab.frameworks.torch_loader import to_tensors
from benchmarks.common import (
    alternate,
    multiple,
    report,
    report_speedup,
    tokenized,
    tokenizer,
)


def drain(batches: Iterable[Any]) -> None:
    deque(batches, maxlen=0)


def loading() -> None:
    rows = tokenized("pairs")["train"]
    collator = DataCollatorWithPadding(tokenizer(), pad_to_multiple_of=multiple())
    build = partial(batchlab.Batches, rows, pad_id=0, batch_size=16, pad_to_multiple_of=multiple())
    loaders = {
        "unformatted": DataLoader(rows, 16, shuffle=True, collate_fn=collator),
        "formatted": DataLoader(rows.with_format("torch"), 16, shuffle=True, collate_fn=collator),
        "ours": batchlab.to_dataloader(build()),
    }
    sides = {name: partial(drain, loader) for name, loader in loaders.items()}
    seconds = alternate({**sides, "construction": build}, 9)
    peer = min(("unformatted", "formatted"), key=lambda name: np.median(seconds[name]))
    report_speedup(
        f"Loading `pairs`, against the {peer} `Dataset`", seconds[peer], seconds["ours"], 15
    )
    share = np.median(seconds["construction"] / seconds[peer])
    report("Constructing `Batches`, once", f"{share:.1%} of one epoch of that peer")


def masking() -> None:
    texts = batchlab.load_corpus("prose")["train"]["text"]
    batches = batchlab.MaskedLMBatches(texts, tokenizer(), batch_size=16, length=64)
    plain = np.concatenate(
        [np.where(b["labels"] < 0, b["input_ids"], b["labels"]) for b in batches]
    )
    special = np.isin(plain, tokenizer().all_special_ids).astype(int)
    forms = {
        "arrays": list(plain),
        "lists": plain.tolist(),
        "dicts with special_tokens_mask": [
            {"input_ids": ids, "special_tokens_mask": mask}
            for ids, mask in zip(plain.tolist(), special.tolist(), strict=True)
        ],
    }
    collator = DataCollatorForLanguageModeling(tokenizer())

    def stock(rows: Any) -> None:
        drain(collator(rows[start : start + 16]) for start in range(0, len(rows), 16))

    sides: dict[str, Any] = {name: partial(stock, rows) for name, rows in forms.items()}
    sides["ours"] = lambda: drain(map(to_tensors, batches))
    sides["ours in a loader"] = partial(drain, batchlab.to_dataloader(batches))
    seconds = alternate(sides, 15)
    peer = min(forms, key=lambda name: np.median(seconds[name]))
    report_speedup(
        f"Masking `prose`, against the collator on {peer}", seconds[peer], seconds["ours"], 15
    )
    report_speedup(
        "The same, with ours through `to_dataloader`",
        seconds[peer],
        seconds["ours in a loader"],
        10,
    )


def real_tokens() -> None:
    cases: list[tuple[str, str, dict[str, Any], float]] = [
        ("pairs", "bucketed", {"order": "bucketed", "batch_size": 16}, 0.97),
        ("intents", "packed", {"layout": "packed", "row_length": 128, "batch_size": 4}, 0.95),
    ]
    for name, way, options, target in cases:
        epoch = batchlab.Batches(tokenized(name)["train"], pad_id=0, **options)
        share = np.mean(np.concatenate([batch["input_ids"].ravel() for batch in epoch]) != 0)
        report(f"Real tokens, `{name}` {way}", f"{share:.1%}", f"{target:.0%}", share >= target)


def run() -> None:
    loading()
    masking()
    real_tokens()
