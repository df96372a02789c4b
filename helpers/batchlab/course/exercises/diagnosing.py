"""Exercises on fixing pipelines and preparing your own data: lessons 13 and 14."""

import operator
from typing import Any

import numpy as np

from batchlab.course.exercises.checking import (
    Exercise,
    Random,
    differs,
    lengths_case,
    lost_or_repeated,
    mask_case,
    numbers,
)


def mend_labels(labels: np.ndarray, attention_mask: np.ndarray) -> np.ndarray:
    return np.where(attention_mask == 1, labels, -100)


def _labels_case(random: Random, size: int) -> tuple[np.ndarray, np.ndarray]:
    mask = mask_case(random, size)
    return np.where(mask, random.randint(3, size=mask.shape), random.choice([0, 0, 1])), mask


def leaked_rows(train: list[str], validation: list[str]) -> list[int]:
    def normalize(text: str) -> str:
        return " ".join(text.lower().split())

    known = {normalize(text) for text in train}
    return [row for row, text in enumerate(validation) if normalize(text) in known]


def _texts_case(random: Random, size: int) -> tuple[list[str], list[str]]:
    texts = ["so good", "So good", " so  good", "bad", "BAD ", "good", "good so", "not bad"]
    texts += ["no table", "notable"]
    return random.choice(texts, size).tolist(), random.choice(texts, size + 1).tolist()


def _judge_leak(got: Any, want: list[int], _: Any, validation: list[str]) -> str | None:
    rows = sorted(map(operator.index, got))
    for row in want:
        if row not in rows:
            return f"validation row {row}, {validation[row]!r}, is in training too"
    return None if rows == want else f"it gave {rows}, and should give just {want}"


def length_limit(lengths: list[int], share: float) -> int:
    return min(n for n in lengths if sum(other <= n for other in lengths) >= share * len(lengths))


def _judge_limit(got: Any, want: int, lengths: list[int], share: float) -> str | None:
    wrong = differs("the limit", got, want)
    if wrong and np.shape(got) == () and got < want:
        return f"only {np.mean(np.array(lengths) <= got):.0%} of the rows fit a limit of {got}"
    return wrong


def stratified_split(labels: list[int], every: int) -> tuple[list[int], list[int]]:
    train, validation = [], []
    for label in set(labels):
        rows = [row for row, other in enumerate(labels) if other == label]
        validation += rows[: len(rows) // every]
        train += rows[len(rows) // every :]
    return train, validation


def _judge_split(got: Any, _: Any, labels: list[int], every: int) -> str | None:
    if len(got) != 2:
        return "it should return two lists of row numbers, for training and for validation"
    if mistake := lost_or_repeated(got, len(labels)):
        return mistake
    for label in sorted(set(labels)):
        held_out = sum(labels[row] == label for row in got[1])
        expected = labels.count(label) // every
        if held_out != expected:
            return f"class {label} has {held_out} rows in validation, and should have {expected}"
    return None


EXERCISES = [
    Exercise(
        mend_labels,
        "np.where(attention_mask == 1, ...) makes a new array and leaves the old one alone.",
        _labels_case,
        numbers("labels"),
        {
            "real tokens lost their labels; 0 is a real tag too, so go by the mask": (
                lambda labels, _: np.where(labels == 0, -100, labels)
            )
        },
    ),
    Exercise(
        leaked_rows,
        "Normalize every text with lower() and split(), and put the training texts in a set.",
        _texts_case,
        _judge_leak,
    ),
    Exercise(
        length_limit,
        "Sort the lengths. The answer is the one at rank ceil(share * count), counting from 1.",
        lambda r, size: (lengths_case(r, size), float(r.choice([0.5, 0.75, 0.875, 1]))),
        _judge_limit,
    ),
    Exercise(
        stratified_split,
        "Collect the row numbers of each class, and split each of those lists on its own.",
        lambda random, size: (
            random.randint(2 + size // 2, size=3 * size).tolist(),
            random.randint(2, 5),
        ),
        _judge_split,
    ),
]
