"""What the audit has read. Each view is boiled down at once, so that few batches are kept."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from batchlab.auditing.expectations import Expectations
from batchlab.auditing.report import Report
from batchlab.batch.view import View
from batchlab.tasks import IGNORED, Task


@dataclass
class Summary:
    keys: list[int]  # a hash of each example's tokens, with any masked ones put back
    lengths: np.ndarray
    classes: np.ndarray | None  # a whole number an example, if that is what the labels are
    labels: np.ndarray  # the counted labels that may be out of range: classes, tags, ids or NaN
    masks: list[int | None]  # for a masked LM, a hash of each example's masked positions
    cells: int
    beyond_longest: int
    packed: bool
    choices: int
    boolean_blocks: bool
    measures: dict[Any, Any]  # what each check made of the batch


@dataclass
class Pass:
    batches: list[Summary] = field(default_factory=list)
    kept: list[View] = field(default_factory=list)  # a few, to run through the model
    framework: str = "torch"
    ended: bool = False
    finite: bool = False  # it ended, or its length says that it will
    remade: bool = False  # a function made it, perhaps from a fixed seed
    continues: bool = False  # it went on with the iterator of the pass before
    unbatched: tuple[int, ...] | None = None

    @property
    def keys(self) -> list[int]:
        return [key for batch in self.batches for key in batch.keys]

    def describe(self) -> str:
        if not self.batches:
            return "nothing"
        extent = "to the end" if self.ended else "up to the limit"
        examples = f"{len(self.keys):,} example{'s' * (len(self.keys) != 1)}"
        return (
            f"{examples} in {len(self.batches):,} batch{'es' * (len(self.batches) > 1)} ({extent})"
        )


@dataclass
class Reading:
    """All that a fault's `find` is given."""

    first: Pass
    second: Pass
    validation: Pass | None
    training: bool
    task: Task
    num_labels: int | None
    expected: Expectations
    report: Report

    @property
    def model(self) -> Any:
        return self.expected.model

    @property
    def batches(self) -> list[Summary]:
        return self.first.batches + self.second.batches

    def skip(self, what: str) -> None:
        if what not in self.report.unchecked:
            self.report.unchecked.append(what)


def summarise(view: View, checks: Sequence[Any], expected: Expectations) -> Summary:
    keys = [hash(example.tobytes()) for example in view.by_example(view.text_ids.astype(np.int64))]
    lengths = view.lengths if len(view.lengths) else np.zeros(1, int)
    if view.choices > 1:  # a question is the example, and its choices are not
        questions = range(0, len(keys), view.choices)
        keys = [hash(tuple(keys[n : n + view.choices])) for n in questions]
        lengths = np.add.reduceat(lengths, questions)
    masks = view.by_example(view.labelled) if view.task.masks_tokens else []
    classes = view.example_labels
    if classes is not None:
        one_each = classes.dtype.kind in "biuf" and classes.size == len(keys)
        classes = classes.ravel().astype(int) if one_each and _whole(classes) else None
    mask = view.arrays.get("attention_mask")
    return Summary(
        keys=keys,
        lengths=lengths,
        classes=classes,
        labels=_labels_to_judge(view, classes),
        masks=[hash(chosen.tobytes()) if chosen.any() else None for chosen in masks],
        cells=view.ids.size,
        beyond_longest=view.ids.size - len(view.ids) * int(view.real.sum(axis=1).max()),
        packed=view.packed,
        choices=view.choices,
        boolean_blocks=view.packed and mask is not None and mask.ndim == 4 and mask.dtype == bool,
        measures={check: check.measure(view, expected) for check in checks},
    )


def _whole(numbers: np.ndarray) -> bool:
    return bool(np.isfinite(numbers).all() and not (numbers % 1).any())


def _labels_to_judge(view: View, classes: np.ndarray | None) -> np.ndarray:
    labels = view.arrays.get("labels", np.empty(0, int))
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        return np.array([np.nan])
    if view.task.predicts_tokens:
        copies = labels == view.ids if labels.shape == view.ids.shape else False  # token-range's
        counted = labels[(labels != IGNORED) & np.logical_not(copies)]
        return np.array([counted.min(), counted.max()]) if counted.size else counted
    if view.task.tags_tokens and view.token_labels is not None and labels.dtype.kind != "f":
        return np.unique(view.targets[view.scored])
    if view.task.per_example and view.task.label == "class" and classes is not None:
        return np.unique(classes[classes != IGNORED])
    return np.empty(0, int)
