"""Exercises on padding and truncation: lessons 00 to 02."""

from typing import Any

import numpy as np

from batchlab.batch.arrays import to_numpy
from batchlab.course.exercises.checking import (
    Exercise,
    Mistakes,
    differs,
    lengths_case,
    numbers,
    rows_case,
)


def count_padding(lengths: list[int]) -> int:
    return len(lengths) * max(lengths) - sum(lengths)


def pad_batch(rows: list[list[int]], pad_id: int) -> tuple[np.ndarray, np.ndarray]:
    width = max(len(row) for row in rows)
    ids = [row + [pad_id] * (width - len(row)) for row in rows]
    mask = [[1] * len(row) + [0] * (width - len(row)) for row in rows]
    return np.array(ids), np.array(mask)


def _judge_pad(got: Any, want: Any, *_: Any) -> str | None:
    if not isinstance(got, tuple | list) or len(got) != 2:
        return "it should return two things, the ids and the mask"
    if wrong := differs("ids", got[0], want[0]):
        return wrong
    if {len(row) for row in got[1]} == {want[1].shape[1]} and len(got[1]) == len(want[1]):
        for row, (mask, wanted) in enumerate(zip(to_numpy(got[1]), want[1], strict=True)):
            if (mask[wanted == 0] == 1).any():
                return f"the mask is 1 on padding in row {row}"
            if (mask[wanted == 1] == 0).any():
                return f"the mask is 0 on a real token in row {row}"
    return differs("the mask", got[1], want[1])


def _mask_from_ids(rows: list[list[int]], pad_id: int) -> tuple[np.ndarray, np.ndarray]:
    ids, _ = pad_batch(rows, pad_id)
    return ids, ids != pad_id


def truncate(ids: list[int], max_length: int) -> list[int]:
    if len(ids) <= max_length:
        return ids
    return ids[: max_length - 1] + ids[-1:]


def _judge_truncate(got: Any, want: list[int], ids: list[int], max_length: int) -> str | None:
    if len(got) > max_length:
        return f"it has {len(got)} ids, more than max_length"
    return differs("the row", got, want)


def real_share(lengths: list[int], batch_size: int) -> float:
    batches = [lengths[start : start + batch_size] for start in range(0, len(lengths), batch_size)]
    return sum(lengths) / sum(len(batch) * max(batch) for batch in batches)


def _batches(lengths: list[int], size: int) -> list[list[int]]:
    return [lengths[start : start + size] for start in range(0, len(lengths), size)]


_SHARE_MISTAKES: Mistakes = {
    "that is the share of padding, not of real tokens": lambda n, size: 1 - real_share(n, size),
    "that pads to the longest row of all, not of each batch": lambda n, _: np.mean(n) / max(n),
    "the last batch may have fewer rows": lambda n, size: (
        sum(n) / sum(size * max(batch) for batch in _batches(n, size))
    ),
    "add up the positions first and divide once, so that a wide batch counts for more": (
        lambda n, size: np.mean([np.mean(batch) / max(batch) for batch in _batches(n, size)])
    ),
}


def round_up_width(lengths: list[int], multiple: int) -> int:
    return (max(lengths) + multiple - 1) // multiple * multiple


_WIDTH_MISTAKES: Mistakes = {
    "that rounds down, so the longest row would not fit": lambda n, m: max(n) // m * m,
    "that is one multiple too wide; a width that is a multiple already stays": (
        lambda n, m: (max(n) // m + 1) * m
    ),
    "that rounds up the sum of the lengths, and only the longest row sets the width": (
        lambda n, m: round_up_width([sum(n)], m)
    ),
}


EXERCISES = [
    Exercise(
        count_padding,
        "The batch has len(lengths) rows of max(lengths) positions. Subtract the real tokens.",
        lambda random, size: (lengths_case(random, size),),
        numbers("the count"),
        {
            "that counts every position, the real tokens too": lambda n: len(n) * max(n),
            "that counts the real tokens, not the padding": sum,
        },
    ),
    Exercise(
        pad_batch,
        "Find the longest row. A row of n tokens then needs width - n pad ids after it, "
        "and its mask is n ones followed by that many zeros.",
        lambda random, size: (rows_case(random, size), random.randint(3)),
        _judge_pad,
        {
            "the mask is 0 on a real token that has the pad id; build it from lengths, not ids": (
                _mask_from_ids
            ),
            "the mask needs padding too, with zeros, to the width of the ids": lambda rows, pad: (
                pad_batch(rows, pad)[0],
                [[1] * len(row) for row in rows],
            ),
            "it pads with 0, whatever pad_id is": lambda rows, _: pad_batch(rows, 0),
        },
    ),
    Exercise(
        truncate,
        "Leave a row that fits alone. Otherwise keep max_length - 1 ids, then add the last one.",
        lambda r, size: ([101, *r.randint(200, 999, size=size).tolist(), 102], r.randint(2, 9)),
        _judge_truncate,
        {
            "the closing [SEP] was cut off": lambda ids, n: ids[:n],
            "a row that fits has its [SEP] already, and stays as it is": (
                lambda ids, n: ids[: n - 1] + ids[-1:]
            ),
            "the row is one too long; [CLS] and [SEP] count too": lambda i, n: truncate(i, n + 1),
        },
    ),
    Exercise(
        real_share,
        "Slice the lengths into batches. Each has len(batch) * max(batch) positions.",
        lambda random, size: (lengths_case(random, size), random.randint(2, 4)),
        numbers("the share"),
        _SHARE_MISTAKES,
    ),
    Exercise(
        round_up_width,
        "Divide the longest length by the multiple, round up, and multiply again.",
        lambda random, size: (lengths_case(random, size), int(random.choice([2, 3, 4, 5, 8]))),
        numbers("the width"),
        _WIDTH_MISTAKES,
    ),
]
