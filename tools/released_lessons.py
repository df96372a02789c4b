"""Run every released lesson on today's package: `python -m tools.released_lessons [NUMBER ...]`.

Learners keep their copies when they update. The tests run the lessons that call `audit`.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import nbformat
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError

from tools.execution import ROOT, STORED, execute, lesson_paths

RELEASES = [
    "33a78ea",
    "b5a88ae",
]


class ReleasedLesson(NamedTuple):
    commit: str
    name: str
    notebook: nbformat.NotebookNode

    def __str__(self) -> str:
        return f"{self.commit}-{self.name.removesuffix('.ipynb')}"

    @property
    def calls_audit(self) -> bool:
        return any(re.search(r"\b(audit|Clinic)\(", cell) for cell in code_of(self.notebook))


def code_of(notebook: nbformat.NotebookNode) -> tuple[str, ...]:
    return tuple(cell.source for cell in notebook.cells if cell.cell_type == "code")


def git(*arguments: str) -> bytes:
    result = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True)
    if result.returncode:
        raise ValueError(
            f"The released lessons are read from git's history, and `git {' '.join(arguments)}` "
            f"said: {result.stderr.decode(errors='replace').strip()}\n"
            "Use a full clone. In a shallow one, run `git fetch --unshallow`."
        )
    return result.stdout


def lessons_of(commit: str) -> list[ReleasedLesson]:
    names = git("ls-tree", "--name-only", f"{commit}:notebooks").decode().splitlines()
    return [
        ReleasedLesson(commit, name, nbformat.reads(text.decode(), as_version=4))
        for name in names
        if name.endswith(".ipynb") and (text := git("show", f"{commit}:notebooks/{name}"))
    ]


def lessons_to_run() -> list[ReleasedLesson]:
    """Without those whose code is that of a current lesson, or of an earlier release's."""
    seen = {code_of(nbformat.read(path, as_version=4)) for path in lesson_paths()}
    distinct = []
    for commit in RELEASES:
        for lesson in lessons_of(commit):
            if (code := code_of(lesson.notebook)) not in seen:
                seen.add(code)
                distinct.append(lesson)
    return distinct


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", nargs="*", help="such as 02; all lessons if none is given")
    parser.add_argument("--rest", action="store_true", help="leave out those that the tests run")
    options = parser.parse_args()
    try:
        lessons = lessons_to_run()
    except ValueError as error:
        sys.exit(str(error))
    lessons = [x for x in lessons if not options.numbers or x.name[:2] in options.numbers]
    lessons = [x for x in lessons if not (options.rest and x.calls_audit)]
    failed = []
    for lesson in lessons:
        with tempfile.TemporaryDirectory() as folder:
            try:
                execute(lesson.notebook, Path(folder), STORED)
                print(f"{lesson} ran", flush=True)
            except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
                print(f"{lesson} failed:\n{error}", flush=True)
                failed.append(str(lesson))
    if failed:
        sys.exit(f"{len(failed)} of {len(lessons)} lessons failed: {', '.join(failed)}")
    print(f"All {len(lessons)} ran. A lesson with the same code as another is left out.")


if __name__ == "__main__":
    main()
