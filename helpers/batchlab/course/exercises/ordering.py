"""Exercises on batching and shuffling: lesson 03."""

import random
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from batchlab.course.exercises.checking import Exercise, Random, differing_rows, lost_or_repeated


def make_batches(rows: list[int], batch_size: int, drop_last: bool) -> list[list[int]]:
    batches = [rows[start : start + batch_size] for start in range(0, len(rows), batch_size)]
    return [batch for batch in batches if len(batch) == batch_size or not drop_last]


def buffer_shuffle(count: int, buffer_size: int, seed: int) -> list[int]:
    rng = random.Random(seed)
    buffer, order = [], []
    for row in range(count):
        buffer.append(row)
        if len(buffer) == buffer_size:
            order.append(buffer.pop(rng.randrange(buffer_size)))
    rng.shuffle(buffer)
    return order + buffer


def _judge_shuffle(got: Any, _: Any, count: int, buffer_size: int, seed: int) -> str | None:
    """Any use of the seed is right, so check only that a buffer could give this order."""
    order = [int(row) for row in got]
    if mistake := lost_or_repeated([order], count):
        return mistake
    for position, row in enumerate(order):
        if row >= position + buffer_size:
            return f"row {row} came out at position {position}, before it could be in the buffer"
    return None


def _compare_shuffles(shuffle: Callable[..., Any]) -> str | None:
    """Each threshold is over five standard deviations from the result of uniform sampling."""
    count, size = 2000, 4
    results = [shuffle(count, size, seed) for seed in (1, 1, 2)]
    for got in results:
        if mistake := _judge_shuffle(got, None, count, size, 1):
            return f"with {count} rows and a buffer of {size}, {mistake}"
    order, again, other = ([int(row) for row in got] for got in results)
    if order != again:
        return "two calls with one seed gave two orders"
    if order == other:
        return "the seeds 1 and 2 gave the same order"
    buffer, ages = list(range(size)), []
    for position, row in enumerate(order[:-size]):
        ages.append(buffer.index(row))
        buffer = [*(waiting for waiting in buffer if waiting != row), position + size]
    for age, name in enumerate(("oldest", "second oldest", "second newest", "newest")):
        if abs((share := ages.count(age) / len(ages)) - 1 / size) > 0.06:
            return f"the {name} of {size} rows in the buffer left {share:.0%} of the time, not 25%"
    if len(set(pairwise(ages))) < size**2:
        return "which row leaves the buffer follows a pattern, and should be drawn at random"
    if len({tuple(map(int, shuffle(3, 5, seed))) for seed in range(100)}) < 6:
        return "3 rows in a buffer of 5 can come out in 6 orders, and 100 seeds gave fewer"
    return None


def _batches_case(random: Random, size: int) -> tuple[list[int], int, bool]:
    rows = random.randint(10, 99, size=size + 1).tolist()
    return rows, random.randint(1, 5), bool(random.randint(2))


EXERCISES = [
    Exercise(
        make_batches,
        "Slice at every multiple of batch_size. Only a short last batch is ever dropped.",
        _batches_case,
        lambda got, want, *_: differing_rows("batch", got, want),
        {
            "those are the row numbers, and a batch holds the rows themselves": (
                lambda rows, size, drop: make_batches(list(range(len(rows))), size, drop)
            ),
            "it keeps a short last batch even when drop_last is true": (
                lambda rows, size, _: make_batches(rows, size, False)
            ),
            "drop_last drops the last batch only if it is short": (
                lambda rows, size, drop: make_batches(rows, size, False)[: -1 if drop else None]
            ),
        },
    ),
    Exercise(
        buffer_shuffle,
        "Append each row to a list. When the list is full, pop a random one of its rows. "
        "After the last row, shuffle what is left and append that too.",
        lambda r, size: (2 * size, r.randint(1, 6), r.randint(100)),
        _judge_shuffle,
        _compare=_compare_shuffles,
    ),
]
