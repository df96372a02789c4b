"""What a learner has passed, kept in a file beside their notebooks."""

import json
import re
import sys
import textwrap
from pathlib import Path

from batchlab.course.bundled import LESSONS

FILE, FORMAT = "batchlab-progress.jsonl", 1


def progress() -> None:
    """Print which exercises and clinic cases have been passed in this folder, lesson by lesson."""
    passed, unread = _read((_notebooks_folder() or Path()) / FILE)
    lessons = {path.name[:2]: tasks_in(path) for path in sorted(LESSONS.glob("*.ipynb"))}
    every = [name for names in lessons.values() for name in names]
    print(f"Passed {len(passed & set(every))} of {len(every)}.")
    for number, names in lessons.items():
        # Joined by no-break spaces, so that a line never ends between a box and its name.
        boxes = [f"[{'x' if n in passed else ' '}] {n}".replace(" ", "\xa0") for n in names]
        line = textwrap.fill("  ".join([number, *boxes]), 96, subsequent_indent="    ")
        print(line.replace("\xa0", " "))
    if unread:
        print(f"Not counted: {unread} of the lines in {FILE}, damaged or from a newer batchlab.")


def record(name: str) -> None:
    """Only a notebook keeps a record. Lines are appended, so that open lessons lose none."""
    if (folder := _notebooks_folder()) is None:
        return
    try:
        if name not in _read(folder / FILE)[0]:
            with open(folder / FILE, "a", encoding="utf-8") as file:
                file.write(json.dumps({"format": FORMAT, "passed": name}) + "\n")
    except OSError as error:
        print(f"This could not be noted in {FILE}: {error.strerror}.")


def tasks_in(notebook: Path) -> list[str]:
    patterns = {"exercise": (r"def (\w+)", "{}"), "case": (r"\.check\((\d+),", "case {}")}
    return [
        form.format(re.findall(pattern, "".join(cell["source"]))[0])
        for cell in json.loads(notebook.read_bytes())["cells"]
        for tag, (pattern, form) in patterns.items()
        if tag in cell["metadata"].get("tags", [])
    ]


def _notebooks_folder() -> Path | None:
    """Where the kernel started, since a lesson may move on from there."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return Path(shell.starting_dir) if shell else None


def _read(path: Path) -> tuple[set[str], int]:
    """The names passed, and the number of lines that could not be read."""
    passed, unread = set(), 0
    for line in filter(bytes.strip, path.read_bytes().splitlines() if path.exists() else []):
        try:
            entry = json.loads(line)
        except ValueError:
            entry = None
        match entry:
            case {"format": version, "passed": str(name)} if version == FORMAT:
                passed.add(name)
            case _:
                unread += 1
    return passed, unread
