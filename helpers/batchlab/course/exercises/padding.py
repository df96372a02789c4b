"""Exercises on padding and truncation: lessons 00 to 02."""

from typing import Any

import numpy as np

from batchlab.batch.arrays import to_numpy
from batchlab.course.exercises.checking import (
    Exercise,
    differs,
    lengths_case,
    mistaken_for,
    rows_case,
)


def count_padding(lengths: list[int]) -> int:
    return len(lengths) * max(lengths) - sum(lengths)


def _judge_count(got: Any, want: int, lengths: list[int]) -> str | None:
    mistakes = {
        "that counts every cell, the real tokens too": len(lengths) * max(lengths),
        "that counts the real tokens, not the padding": sum(lengths),
    }
    wrong = differs("the count", got, want)
    return wrong and (mistaken_for(got, mistakes) or wrong)


def pad_batch(rows: list[list[int]], pad_id: int) -> tuple[np.ndarray, np.ndarray]:
    width = max(len(row) for row in rows)
    ids = [row + [pad_id] * (width - len(row)) for row in rows]
    mask = [[1] * len(row) + [0] * (width - len(row)) for row in rows]
    return np.array(ids), np.array(mask)


def _judge_pad(got: Any, want: Any, *_: Any) -> str | None:
    if not isinstance(got, tuple | list) or len(got) != 2:
        return "it should return two things, the ids and the mask"
    wrong = differs("ids", got[0], want[0])
    if wrong or np.shape(got[1]) != want[1].shape:
        return wrong or differs("the mask", got[1], want[1])
    for row, (mask, wanted) in enumerate(zip(to_numpy(got[1]), want[1], strict=True)):
        if (mask[wanted == 0] == 1).any():
            return f"the mask is 1 on padding in row {row}"
        if (mask[wanted == 1] == 0).any():
            return f"the mask is 0 on a real token in row {row}; build it from lengths, not ids"
    return differs("the mask", got[1], want[1])


def truncate(ids: list[int], max_length: int) -> list[int]:
    if len(ids) <= max_length:
        return ids
    return ids[: max_length - 1] + ids[-1:]


def _judge_truncate(got: Any, want: list[int], ids: list[int], max_length: int) -> str | None:
    if len(got) > max_length:
        return f"it has {len(got)} ids, more than max_length; [CLS] and [SEP] count too"
    if len(got) and got[-1] != ids[-1]:
        return "the closing [SEP] was cut off"
    return differs("the row", got, want)


def real_share(lengths: list[int], batch_size: int) -> float:
    batches = [lengths[start : start + batch_size] for start in range(0, len(lengths), batch_size)]
    return sum(lengths) / sum(len(batch) * max(batch) for batch in batches)


def _judge_share(got: Any, want: float, lengths: list[int], size: int) -> str | None:
    batches = [lengths[start : start + size] for start in range(0, len(lengths), size)]
    mistakes = {
        "that is the share of padding, not of real tokens": 1 - want,
        "that pads to the longest row of all, not of each batch": np.mean(lengths) / max(lengths),
        "the last batch may have fewer rows": sum(lengths) / sum(size * max(b) for b in batches),
        "add up the cells first and divide once, so that a wide batch counts for more": np.mean(
            [np.mean(batch) / max(batch) for batch in batches]
        ),
    }
    wrong = differs("the share", got, want)
    return wrong and (mistaken_for(got, mistakes) or wrong)


def round_up_width(lengths: list[int], multiple: int) -> int:
    return (max(lengths) + multiple - 1) // multiple * multiple


def _judge_width(got: Any, want: int, lengths: list[int], multiple: int) -> str | None:
    mistakes = {
        "that rounds down, so the longest row would not fit": want - multiple,
        "that is one multiple too wide; a width that is a multiple already stays": want + multiple,
    }
    return mistaken_for(got, mistakes) or differs("the width", got, want)


EXERCISES = [
    Exercise(
        count_padding,
        "The batch has len(lengths) rows of max(lengths) cells. What is not a token is padding.",
        lambda random, size: (lengths_case(random, size),),
        _judge_count,
    ),
    Exercise(
        pad_batch,
        "Find the longest row. A row of n tokens then needs width - n pad ids after it, "
        "and its mask is n ones followed by that many zeros.",
        lambda random, size: (rows_case(random, size), random.randint(3)),
        _judge_pad,
    ),
    Exercise(
        truncate,
        "Leave a row that fits alone. Otherwise keep max_length - 1 ids, then add the last one.",
        lambda r, size: ([101, *r.randint(200, 999, size=size).tolist(), 102], r.randint(2, 9)),
        _judge_truncate,
    ),
    Exercise(
        real_share,
        "Slice the lengths into batches. Each has len(batch) * max(batch) cells.",
        lambda random, size: (lengths_case(random, size), random.randint(2, 4)),
        _judge_share,
    ),
    Exercise(
        round_up_width,
        "Divide the longest length by the multiple, round up, and multiply again.",
        lambda random, size: (lengths_case(random, size), 2 ** random.randint(1, 4)),
        _judge_width,
    ),
]
