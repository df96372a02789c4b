"""Exercises on batching and shuffling: lesson 03."""

import random
from typing import Any

from batchlab.course.exercises.checking import Exercise, differing_rows, lost_or_repeated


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
    """Any use of the seed is right, so the order is judged by what a buffer allows."""
    order = [int(row) for row in got]
    if mistake := lost_or_repeated([order], count):
        return f"{mistake}; is the buffer emptied at the end?"
    early = [row - place for place, row in enumerate(order)]
    if max(early) >= buffer_size:
        place = early.index(max(early))
        return f"row {order[place]} came out at position {place}, before it could be in the buffer"
    if count >= 200 and max(early) < buffer_size - 1:
        return f"no row came out {buffer_size - 1} places early; draw from the whole buffer"
    if count >= 200 and min(early) > -buffer_size and buffer_size > 1:
        return "no row ever waited long, as if blocks were shuffled; refill after every draw"
    if count >= 200 and buffer_size > 1 and early.count(buffer_size - 1) > 0.8 * count:
        return "the newest row nearly always leaves first; draw at random"
    return None


EXERCISES = [
    Exercise(
        make_batches,
        "Slice at every multiple of batch_size. Only a short last batch is ever dropped.",
        lambda r, size: (list(range(size + 1)), r.randint(1, 5), bool(r.randint(2))),
        lambda got, want, *_: differing_rows("batch", got, want),
    ),
    Exercise(
        buffer_shuffle,
        "Append each row to a list. When the list is full, pop a random one of its rows. "
        "After the last row, shuffle what is left and hand that out too.",
        lambda r, size: (size + 1 if size < 7 else 300, r.randint(1, 5), r.randint(100)),
        _judge_shuffle,
    ),
]
