"""A fault is one function that looks for it, decorated with its code and its remedies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from batchlab.tasks import Task

# It takes a `Reading`, and returns the evidence or None. It may note what it could not check.
Find = Callable[[Any], str | None]
Lesson = str | Callable[[Task], str]


@dataclass(frozen=True)
class Fault:
    find: Find
    code: str
    lesson: Lesson
    in_torch: str
    in_tensorflow: str
    severity: str

    def lesson_for(self, task: Task) -> str:
        return self.lesson(task) if callable(self.lesson) else self.lesson


def fault(
    code: str, *, lesson: Lesson, in_torch: str, in_tensorflow: str, severity: str = "wrong"
) -> Callable[[Find], Fault]:
    return lambda find: Fault(find, code, lesson, in_torch, in_tensorflow, severity)
