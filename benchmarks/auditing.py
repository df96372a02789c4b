"""What `audit` adds to a pipeline's own time: `python -m benchmarks.auditing`."""

from functools import partial
from typing import Any

import numpy as np

import batchlab
from benchmarks.common import alternate, report, some_rows, spread, tokenizer, use_real_corpora
from benchmarks.loading import drain

WAYS: dict[str, dict[str, Any]] = {
    "padded": {"batch_size": 32},
    "packed": {"batch_size": 8, "layout": "packed", "row_length": 128},
}


def twice(batches: batchlab.Batches) -> None:
    drain(batches)
    drain(batches)


if __name__ == "__main__":
    use_real_corpora()
    for way, options in WAYS.items():
        source = batchlab.Batches(some_rows("intents", 10_000), pad_id=0, **options)
        sides: dict[str, Any] = {
            "alone": partial(twice, source),
            "audit": partial(batchlab.audit, source, tokenizer()),
        }
        seconds = alternate(sides, 5)
        added = seconds["audit"] - seconds["alone"]
        met = bool(np.median(added) < 2)
        report(f"Auditing 10,000 {way} examples twice", f"adds {spread(added)} s", "2 s", met)
