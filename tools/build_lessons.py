"""Execute lessons from their sources: `python -m tools.build_lessons [--check] [NUMBER ...]`."""

import argparse
import base64
import re
import sys
import tempfile
from pathlib import Path

import jupytext
import nbformat

from tools.execution import NOTEBOOKS, STORED, execute

KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}


def from_source(source: Path) -> nbformat.NotebookNode:
    notebook = jupytext.read(source, fmt="py:percent")
    for number, cell in enumerate(notebook.cells):
        cell.id = f"cell-{number}"
        cell.metadata = {"tags": cell.metadata["tags"]} if "tags" in cell.metadata else {}
        if "exercise" in cell.metadata.get("tags", []):
            # Deleting the # must not leave an indent. The formatter insists on one in the source.
            cell.source = re.sub(r"^# (?=exercise\.)", "#", cell.source, flags=re.MULTILINE)
    return notebook


def read_source(number: str) -> nbformat.NotebookNode:
    (source,) = NOTEBOOKS.glob(f"source/{number}_*.py")
    return from_source(source)


def build(source: Path, notebooks: Path) -> None:
    notebook = from_source(source)
    notebook.metadata = {"kernelspec": KERNEL}
    with tempfile.TemporaryDirectory() as folder:
        execute(notebook, Path(folder), STORED)
    notebook.metadata = {"kernelspec": KERNEL, "language_info": {"name": "python"}}
    shown = (out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", []))
    pictures = [data for data in shown if "image/png" in data]
    for data in pictures:
        del data["text/html"]  # a second copy of the picture, in a form that GitHub may not show
    nbformat.write(nbformat.from_dict(notebook), notebooks / f"{source.stem}.ipynb")
    if source.name.startswith("00"):  # its first picture is the README's
        png = base64.b64decode(pictures[0]["image/png"])
        (notebooks.parent / "docs" / "batch.png").write_bytes(png)


def disagreements(notebooks: Path) -> list[str]:
    """What stands between each source and its notebook, executed from top to bottom."""
    sources = {path.stem: path for path in notebooks.glob("source/*.py")}
    built = {path.stem: path for path in notebooks.glob("*.ipynb")}
    faults = [f"{name} lacks a source or a notebook" for name in sources.keys() ^ built.keys()]
    for name in sources.keys() & built.keys():
        stored = nbformat.read(built[name], as_version=4).cells
        counts = [cell.execution_count for cell in stored if cell.cell_type == "code"]
        if _inputs(stored) != _inputs(from_source(sources[name]).cells):
            faults.append(f"{name} differs from its source")
        elif counts != list(range(1, len(counts) + 1)):
            faults.append(f"{name} was not executed from top to bottom")
    return sorted(faults)


def _inputs(cells: list[nbformat.NotebookNode]) -> list[tuple[str, str, list[str]]]:
    return [(cell.cell_type, cell.source, cell.metadata.get("tags", [])) for cell in cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", nargs="*", help="such as 02; all lessons if none is given")
    parser.add_argument("--check", action="store_true", help="only compare with the sources")
    options = parser.parse_args()
    if options.check:
        if faults := disagreements(NOTEBOOKS):
            sys.exit("\n".join([*faults, "Run: python -m tools.build_lessons NUMBER"]))
        print("Every notebook agrees with its source.")
        return
    for source in sorted(NOTEBOOKS.glob("source/*.py")):
        if not options.numbers or source.name[:2] in options.numbers:
            build(source, NOTEBOOKS)
            print(f"built {source.stem}", flush=True)


if __name__ == "__main__":
    main()
