"""How planning grows with the number of rows. Each time includes the one-off template."""

import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np

from batchlab.batching.plan import ByBudget, ByCount, Packed
from benchmarks.common import alternate, report, spread, tokenized

WAYS: dict[str, tuple[int, Callable[[np.ndarray], object]]] = {
    "bucketed": (10**7, lambda lengths: ByCount(lengths, 32, "bucketed", 0, 1).plan(0)),
    "bucketed, token budget": (10**7, lambda n: ByBudget(n, 2048, "bucketed", 0, 1).plan(0)),
    "shuffled, token budget": (10**7, lambda n: ByBudget(n, 2048, "shuffled", 0, 1).plan(0)),
    "packed": (10**6, lambda lengths: Packed(lengths, 128, 4, "shuffled", 0, 1).plan(0)),
}


def run() -> None:
    real = np.array([len(ids) for ids in tokenized("intents")["train"]["input_ids"]], np.int32)
    for name, (rows, plan) in WAYS.items():
        lengths = np.random.RandomState(0).choice(real, rows)
        sides = {"all": partial(plan, lengths), "tenth": partial(plan, lengths[: rows // 10])}
        seconds = alternate(sides, 5)
        tracemalloc.start()
        plan(lengths)
        gigabytes = (tracemalloc.get_traced_memory()[1] + lengths.nbytes) / 1e9
        tracemalloc.stop()
        ratios = seconds["all"] / seconds["tenth"]
        result = f"{spread(ratios)} times a tenth's time, {gigabytes:.2f} GB"
        met = bool(np.median(ratios) <= 20 and gigabytes < 1)
        report(f"Planning {rows:,} rows, {name}", result, "20 times, 1 GB", met)
