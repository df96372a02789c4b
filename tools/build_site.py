"""The README, docs and executed lessons as a static site: `python -m tools.build_site [DIR]`."""

import argparse
import base64
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from shutil import copyfile

import nbformat

import batchlab
from batchlab.course.lessons import exercise_name
from tools.execution import ROOT, lesson_paths

THEME = ROOT / "tools" / "site_theme"
WIDGET = "application/vnd.jupyter.widget-view+json"


def fenced(text: str, language: str) -> str:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def folded(summary: str, code: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{fenced(code, 'python')}\n\n</details>"


def shown(output: nbformat.NotebookNode, picture: Path) -> str:
    data = output.get("data", {})
    if "image/png" in data:
        picture.write_bytes(base64.b64decode(data["image/png"]))
        return fenced(f":alt: {output.metadata['image/png']['alt']}", f"{{image}} {picture.name}")
    if WIDGET in data or "text/html" in data:  # sliders and progress bars need a kernel
        return ""
    return fenced(output.get("text") or data["text/plain"], "text")


def lesson_blocks(lesson: Path, folder: Path) -> Iterator[str]:
    for cell in nbformat.read(lesson, as_version=4).cells:
        tags = cell.metadata.get("tags", [])
        if cell.cell_type == "markdown":
            yield cell.source
        elif "setup" in tags:
            yield folded("The set-up cell", cell.source)
        elif "exercise" in tags:
            yield fenced(cell.source, "python")
            yield folded("A solution", batchlab.exercise(exercise_name(cell)).solution_source)
        else:
            yield fenced(cell.source, "python")
            for number, output in enumerate(cell.outputs):
                yield shown(output, folder / f"{lesson.name[:2]}-{cell.id}-{number}.png")


def navigation(readme: str) -> str:
    """The sidebar follows the README's tables, and Sphinx fails on a page that they leave out."""
    parts = []
    for caption, folder in {"Lessons": "notebooks", "Docs": "(?:docs|data)"}.items():
        pages = re.findall(rf"^\|.*?\]\(({folder}/\w+)\.\w+\)", readme, re.MULTILINE)
        parts.append(fenced("\n".join([":hidden:", f":caption: {caption}", *pages]), "{toctree}"))
    return "\n\n".join(["", *parts])


def gather_pages(folder: Path) -> None:
    for name in ("notebooks", "docs", "data"):
        (folder / name).mkdir()
    for page in [*ROOT.glob("docs/*.*"), ROOT / "data" / "README.md"]:
        copyfile(page, folder / page.relative_to(ROOT))
    readme = (ROOT / "README.md").read_text("utf-8")
    (folder / "index.md").write_text(readme + navigation(readme), "utf-8")
    for lesson in lesson_paths():
        page = folder / "notebooks" / f"{lesson.stem}.md"
        page.write_text("\n\n".join(lesson_blocks(lesson, page.parent)), "utf-8")
    for page in folder.rglob("*.md"):
        page.write_text(re.sub(r"\.ipynb(?=[)#\n])", ".md", page.read_text("utf-8")), "utf-8")


def build_site(target: Path) -> int:
    """Returns Sphinx's status, which is not 0 if any link or anchor leads nowhere."""
    with tempfile.TemporaryDirectory() as pages, tempfile.TemporaryDirectory() as cache:
        gather_pages(Path(pages))
        options = ["--quiet", "--nitpicky", "--fail-on-warning", "--doctree-dir", cache]
        sphinx = [sys.executable, "-m", "sphinx", *options, "--conf-dir", str(THEME)]
        return subprocess.call([*sphinx, pages, str(target)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=ROOT / "site")
    site = parser.parse_args().folder
    if status := build_site(site):
        sys.exit(status)
    print(f"Open {site / 'index.html'}")
