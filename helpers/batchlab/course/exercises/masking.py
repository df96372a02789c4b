"""Exercises on masked-LM batches: lesson 07."""

from typing import Any

import numpy as np

from batchlab.course.exercises.checking import Exercise, Random, differing_rows, differs


def cut_windows(stream: list[int], length: int, cls_id: int, sep_id: int) -> list[list[int]]:
    inner = length - 2
    starts = range(0, len(stream) - inner + 1, inner)
    return [[cls_id, *stream[start : start + inner], sep_id] for start in starts]


def _windows_case(random: Random, size: int) -> tuple[list[int], int, int, int]:
    stream = random.randint(10, 99, size=2 + size + random.randint(3)).tolist()
    return stream, random.randint(3, 7), *[(101, 102), (0, 2)][random.randint(2)]


def _judge_windows(got: Any, want: Any, _: Any, length: int, *__: int) -> str | None:
    for number, window in enumerate(got):
        if len(window) != length:
            return f"window {number} has {len(window)} ids, and needs {length} with [CLS] and [SEP]"
    return differing_rows("window", got, want)


def masked_lm_labels(
    ids: np.ndarray, chosen: np.ndarray, mask_id: int
) -> tuple[np.ndarray, np.ndarray]:
    return np.where(chosen, mask_id, ids), np.where(chosen, ids, -100)


def _labels_case(random: Random, size: int) -> tuple[np.ndarray, np.ndarray, int]:
    shape = (2, size + 1)
    return random.randint(5, 99, size=shape), random.rand(*shape) < 0.4, random.randint(103, 105)


def _judge_labels(got: Any, want: Any, *_: Any) -> str | None:
    if not isinstance(got, tuple | list) or len(got) != 2:
        return "it should return two things, the inputs and the labels"
    return differs("inputs", got[0], want[0]) or differs("labels", got[1], want[1])


EXERCISES = [
    Exercise(
        cut_windows,
        "Each window takes length - 2 tokens of the stream, and there are len(stream) // "
        "(length - 2) of them.",
        _windows_case,
        _judge_windows,
    ),
    Exercise(
        masked_lm_labels,
        "np.where(chosen, a, b) takes a at the chosen positions and b elsewhere. Use it twice.",
        _labels_case,
        _judge_labels,
        {
            "the labels are the mask id; take them from the ids before they are masked": (
                lambda ids, chosen, mask: (
                    np.where(chosen, mask, ids),
                    np.where(chosen, mask, -100),
                )
            ),
            "a position that was not chosen has a label, and needs -100": (
                lambda ids, chosen, mask: (np.where(chosen, mask, ids), ids)
            ),
        },
    ),
]
