"""An exercise, and how an answer to it is judged."""

import copy
import inspect
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from batchlab.batch.arrays import to_numpy

SIZES, TRIES_A_SIZE = range(1, 9), 6
IMPORTS = {"random": "import random\n", "np": "import numpy as np\n"}
Random = np.random.RandomState


@dataclass(frozen=True)
class Verdict:
    """`status` is "passed", "failed" or "not attempted"."""

    status: str
    message: str

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    def __bool__(self) -> bool:
        return self.passed

    def _ipython_display_(self) -> None:
        """`check` has printed it already."""


@dataclass(frozen=True)
class Exercise:
    """`_case` makes the arguments for one try; `_judge` names an answer's mistake, if any."""

    _answer: Callable[..., Any] = field(repr=False)
    _hint: str = field(repr=False)
    _case: Callable[[Random, int], tuple[Any, ...]] = field(repr=False)
    _judge: Callable[..., str | None] = field(repr=False)

    @property
    def name(self) -> str:
        return self._answer.__name__

    @property
    def solution_source(self) -> str:
        """Ready to paste into any lesson, whatever that has imported."""
        source = inspect.getsource(self._answer)
        imports = "".join(line for name, line in IMPORTS.items() if f"{name}." in source)
        return f"{imports}\n\n{source}" if imports else source

    def __repr__(self) -> str:
        return f"<exercise {self.name}: use .check({self.name}), .hint() or .solution()>"

    def hint(self) -> None:
        print(textwrap.fill(self._hint, 100))

    def solution(self) -> None:
        print(self.solution_source, end="")

    def check(self, attempt: Callable[..., Any]) -> Verdict:
        """Try `attempt` on seeded inputs, from small to large, and print the first mistake."""
        if not callable(attempt):
            raise ValueError(f"check takes the function itself, as in check({self.name}).")
        verdict = self._verdict(attempt)
        print(f"{self.name}: {verdict.message}")
        return verdict

    def _verdict(self, attempt: Callable[..., Any]) -> Verdict:
        random = Random(0)
        cases = [self._case(random, size) for size in SIZES for _ in range(TRIES_A_SIZE)]
        for arguments in cases:
            try:
                mistake = self._mistake(attempt, arguments)
            except NotImplementedError:
                return Verdict("not attempted", "not attempted yet.")
            except Exception as error:  # the learner's own fault, or a result of the wrong kind
                mistake = f"trying it raised {type(error).__name__}: {error}"
            if mistake:
                names = inspect.signature(self._answer).parameters
                given = [f"  {n} = {_shown(v)}" for n, v in zip(names, arguments, strict=True)]
                lines = [f"not yet: {mistake}.", "The smallest input that failed:", *given]
                return Verdict("failed", "\n".join(lines))
        return Verdict("passed", f"right on all {len(cases)} inputs.")

    def _mistake(self, attempt: Callable[..., Any], arguments: tuple[Any, ...]) -> str | None:
        given = copy.deepcopy(arguments)
        got = attempt(*given)
        if got is None:
            return "it returned None, so a return may be missing"
        if _shown(given) != _shown(arguments):
            return "it changed its input, which the next epoch would read; work on a copy"
        return self._judge(got, self._answer(*copy.deepcopy(arguments)), *arguments)


def _shown(value: Any) -> str:
    return " ".join(repr(value).split())


def differs(what: str, got: Any, want: Any) -> str | None:
    """The first difference between two arrays or numbers. Shapes must match: none is broadcast."""
    try:
        got, want = to_numpy(got), to_numpy(want)
    except ValueError:
        return f"the rows of {what} differ in length"
    if got.dtype.kind not in "biuf":
        return f"{what} should hold numbers, not {got.tolist()!r}"
    if got.shape != want.shape:
        return f"{what} has shape {got.shape}, and should have {want.shape}"
    if want.dtype.kind == "i" and got.dtype.kind == "f" and got.size:
        return f"{what} should be of an integer type, not {got.dtype}"
    wrong = np.argwhere(~np.isclose(got, want, rtol=1e-5, atol=1e-6))
    if not len(wrong):
        return None
    at = tuple(wrong[0])
    names = ("position",) if len(at) == 1 else ("row", "column")
    place = ", ".join(f"{name} {index}" for name, index in zip(names, at, strict=False))
    where = f" at {place}" if at else ""
    return f"{what} is {got[at].item():.6g}{where}, and should be {want[at].item():.6g}"


def differing_rows(what: str, got: Any, want: list[Any]) -> str | None:
    """The first difference between two lists of rows, which may be ragged."""
    rows = [to_numpy(row).tolist() for row in got]
    for number, (row, wanted) in enumerate(zip(rows, want, strict=False)):
        if row != to_numpy(wanted).tolist():
            return f"{what} {number} is {row}, and should be {to_numpy(wanted).tolist()}"
    if len(rows) != len(want):
        return f"it stops after {len(rows)} where {len(want)} are due: check the last {what}"
    return None


def lost_or_repeated(batches: Any, count: int) -> str | None:
    seen = [int(row) for batch in batches for row in batch]
    for row in sorted({*range(count), *seen}):
        if seen.count(row) != (0 <= row < count):
            return f"row {row} comes {seen.count(row)} times; each of the {count} should come once"
    return None


def mistaken_for(got: Any, mistakes: dict[str, Any]) -> str | None:
    """The name of the known mistake that gives this result."""
    return next((name for name, value in mistakes.items() if not differs("", got, value)), None)


def lengths_case(random: Random, size: int) -> list[int]:
    return random.randint(1, 3 + size, size=size + 1).tolist()


def rows_case(random: Random, size: int) -> list[list[int]]:
    return [random.randint(0, 9, size=n).tolist() for n in lengths_case(random, size)]
