"""A learner's own copy of the lessons."""

import json
import os
import re
from pathlib import Path
from urllib.parse import quote

import nbformat

from batchlab.course.bundled import LESSONS
from batchlab.course.versions import cell_digests, is_outdated, version_of
from batchlab.files.writing import unused_path

FORMAT = 1
ADDRESS_LINE = 'REPOSITORY = ""'
BADGE = "https://colab.research.google.com/assets/colab-badge.svg"
_GITHUB = re.compile(r"https://github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?/?(?:@([\w./-]+))?")


def copy_lessons(
    folder: Path, *, repository: str | None = None, solutions: bool = False
) -> tuple[list[Path], list[Path]]:
    """Write the lessons without their outputs. Returns the files written and the files kept."""
    address = _checked_address(repository) if repository is not None else None
    folder.mkdir(parents=True, exist_ok=True)
    written, kept = [], []
    for source in sorted(LESSONS.glob("*.ipynb")):
        target = folder / source.name
        if os.path.lexists(target):
            kept.append(target)
            continue
        notebook = nbformat.read(source, as_version=4)
        version = version_of(cell_digests(notebook))
        notebook.metadata["batchlab"] = {"format": FORMAT, "version": version}
        _clear_outputs(notebook)
        if address:
            _set_repository(notebook, address, _path_in_repository(target))
        if solutions:
            _fill_in_solutions(notebook)
        # Written atomically: a partial notebook would be kept as if it were the learner's work.
        temporary = target.with_name(f".{target.name}.{os.getpid()}.part")
        nbformat.write(notebook, temporary)
        temporary.replace(target)
        written.append(target)
    return written, kept


def check_copies(copies: list[Path]) -> tuple[list[Path], list[Path]]:
    """The copies whose lesson has changed since they were made, and those that cannot be read."""
    outdated, damaged = [], []
    for copy in copies:
        try:
            if is_outdated(json.loads(copy.read_bytes()), LESSONS / copy.name):
                outdated.append(copy)
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
            damaged.append(copy)  # no JSON, or JSON of another shape
    return outdated, damaged


def rename_to_old(copy: Path) -> Path:
    """Rename a copy to NAME-old.ipynb in the same folder, so that its relative paths work."""
    return copy.rename(unused_path(copy.with_stem(f"{copy.stem}-old")))


def _checked_address(repository: str) -> str:
    address = repository.removeprefix("git+")
    if not re.fullmatch(r"(https?|ssh|file)://[^\s\"'\\]+", address):
        raise ValueError(
            f"{repository!r} is not a git address that pip can install from. "
            "Give one that starts with https://, ssh:// or file://, with %20 for a space."
        )
    if re.match(r"https?://[^/]*@", address):
        raise ValueError(
            "The address holds a user name or token, which every learner would see. "
            "Give the repository's public address."
        )
    return address


def _clear_outputs(notebook: nbformat.NotebookNode) -> None:
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None


def _path_in_repository(target: Path) -> str:
    """The path relative to the git checkout. Outside one, assume a top-level folder."""
    target = target.resolve()
    top = next((p for p in target.parents if (p / ".git").exists()), target.parent.parent)
    return target.relative_to(top).as_posix()


def _set_repository(notebook: nbformat.NotebookNode, address: str, path: str) -> None:
    for cell in notebook.cells:
        cell.source = cell.source.replace(ADDRESS_LINE, f'REPOSITORY = "git+{address}"')
    if on_github := _GITHUB.fullmatch(address):  # the only host that Colab opens notebooks from
        project, branch = on_github[1], on_github[2] or "main"
        link = f"https://colab.research.google.com/github/{project}/blob/{branch}/{quote(path)}"
        notebook.cells[0].source += f"\n\n[![Open in Colab]({BADGE})]({link})"


def _fill_in_solutions(notebook: nbformat.NotebookNode) -> None:
    from batchlab.course.exercises import exercise

    for cell in notebook.cells:
        if "exercise" in cell.metadata.get("tags", []):
            calls = cell.source.partition("raise NotImplementedError\n")[2]
            cell.source = exercise(exercise_name(cell)).solution_source + calls


def exercise_name(cell: nbformat.NotebookNode) -> str:
    return cell.source.removeprefix("def ").partition("(")[0]
