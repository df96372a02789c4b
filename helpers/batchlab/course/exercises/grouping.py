"""Exercises on buckets, budgets and packing: lessons 10 and 11."""

from itertools import pairwise
from typing import Any

import numpy as np

from batchlab.batch.arrays import to_numpy
from batchlab.course.exercises.checking import (
    Exercise,
    differing_rows,
    differs,
    lengths_case,
    lost_or_repeated,
)


def bucket_batches(lengths: list[int], batch_size: int) -> list[list[int]]:
    rows = sorted(range(len(lengths)), key=lambda row: lengths[row])
    return [rows[start : start + batch_size] for start in range(0, len(rows), batch_size)]


def _judge_buckets(got: Any, want: Any, lengths: list[int], batch_size: int) -> str | None:
    batches = [list(batch) for batch in got]
    if mistake := lost_or_repeated(batches, len(lengths)):
        return mistake
    sizes = sorted(map(len, batches))
    if sizes != sorted(map(len, want)):
        return f"the batches have {sizes} rows; all but one should have {batch_size}"
    spans = sorted((min(lengths[r] for r in b), max(lengths[r] for r in b)) for b in batches)
    for (low, high), (next_low, next_high) in pairwise(spans):
        if high > next_low:
            return f"one batch has lengths {low} to {high} and another {next_low} to {next_high}"
    return None


def budget_batches(lengths: list[int], max_tokens: int) -> list[list[int]]:
    batches: list[list[int]] = [[]]
    for row in range(len(lengths)):
        grown = [*batches[-1], row]
        if len(grown) * max(lengths[member] for member in grown) <= max_tokens:
            batches[-1] = grown
        else:
            batches.append([row])
    return batches


def _judge_budget(got: Any, want: Any, lengths: list[int], max_tokens: int) -> str | None:
    batches = [list(batch) for batch in got]
    if mistake := lost_or_repeated(batches, len(lengths)):
        return mistake
    for number, batch in enumerate(batches):
        padded_size = len(batch) * max((lengths[row] for row in batch), default=0)
        if padded_size > max_tokens:
            return f"batch {number} has {padded_size} tokens with padding, which is over the budget"
    return differing_rows("batch", batches, want)


def restart_positions(lengths: list[int], row_length: int) -> list[int]:
    positions = [position for length in lengths for position in range(length)]
    return positions + [0] * (row_length - len(positions))


def _judge_positions(got: Any, want: list[int], lengths: list[int], row_length: int) -> str | None:
    if len(got) == row_length and got[lengths[0]] != 0:
        return f"the second example starts at position {got[lengths[0]]}, and should start at 0"
    return differs("the list of positions", got, want)


def block_mask(lengths: list[int]) -> np.ndarray:
    segment_ids = np.repeat(np.arange(len(lengths)), lengths)
    allowed = segment_ids[:, None] == segment_ids[None, :]
    return np.where(allowed, 0, np.finfo(np.float32).min).astype(np.float32)[None, None]


def _judge_mask(got: Any, want: np.ndarray, _: Any) -> str | None:
    mask = to_numpy(got)
    if mask.shape != want.shape:
        return differs("the mask", mask, want)
    if mask.dtype.kind == "f" and np.isnan(mask).any():
        return "the mask holds NaN, which would spread to every score"
    if mask.dtype.kind != "f" or (mask > 0).any():
        return "the mask is added to the scores, so it holds floats: 0 to allow, very low to block"
    for row, column in np.argwhere(np.where(want == 0, mask != 0, ~(mask <= -1e4))[0, 0]):
        verb = "must be able to" if want[0, 0, row, column] == 0 else "can still"
        return f"token {row} {verb} attend to token {column}"
    return None


EXERCISES = [
    Exercise(
        bucket_batches,
        "Sort the row numbers, with each row's length as the key, and slice the result.",
        lambda random, size: (lengths_case(random, size + 1), random.randint(2, 5)),
        _judge_buckets,
        {
            "those are the lengths, and a batch holds row numbers": lambda n, size: [
                [n[row] for row in batch] for batch in bucket_batches(n, size)
            ]
        },
    ),
    Exercise(
        budget_batches,
        "Before adding a row, work out (rows + 1) * the longest length, the new row's included.",
        lambda random, size: (lengths_case(random, size), size + 2 + random.randint(2 * size + 2)),
        _judge_budget,
    ),
    Exercise(
        restart_positions,
        "Join range(length) for each length, then add zeros up to row_length.",
        lambda r, size: (n := lengths_case(r, size), sum(n) + r.randint(3)),
        _judge_positions,
    ),
    Exercise(
        block_mask,
        "np.repeat gives each token its example's number. Compare that array with itself, "
        "as a column against a row, and add two axes in front with [None, None].",
        lambda random, size: (lengths_case(random, size),),
        _judge_mask,
    ),
]
