"""Faults that are measured in each batch, and judged over the whole of the first pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchlab.auditing.expectations import Expectations
from batchlab.auditing.summary import Reading
from batchlab.batch.view import View

Figures = Sequence[Any] | None


@dataclass(frozen=True)
class Measured:
    """`measure` gives a few arrays or numbers for a batch, or None if the fault cannot apply.

    `judge` gets the reading, and then each of them joined over the batches.
    """

    measure: Callable[[View, Expectations], Figures]
    judge: Callable[..., str | None]

    def __call__(self, reading: Reading) -> str | None:
        found = [batch.measures[self] for batch in reading.first.batches]
        columns = [np.hstack(column) for column in zip(*filter(None, found), strict=True)]
        return self.judge(reading, *columns) if columns else None


def per_example(view: View, cells: np.ndarray) -> np.ndarray:
    """How many of `cells` each example has."""
    return np.bincount(view.segment_ids[cells & view.real], minlength=len(view.lengths))


def occurrences(ids: np.ndarray, run: Sequence[int]) -> np.ndarray:
    """The cells at which `run` starts."""
    found = np.ones(ids.shape, bool)
    for step, number in enumerate(run):
        found &= moved(ids == number, -step)
    return found


def moved(cells: np.ndarray, right: int) -> np.ndarray:
    """Marks moved along their rows. Those that pass an edge are lost."""
    result, kept = np.zeros_like(cells), max(0, cells.shape[1] - abs(right))
    if right > 0:
        result[:, right:] = cells[:, :kept]
    else:
        result[:, :kept] = cells[:, -right:]
    return result


def share(found: np.ndarray, what: str = "examples") -> str:
    return f"{np.count_nonzero(found):,} of {len(found):,} {what}"
