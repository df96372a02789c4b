"""Putting a new site in a folder that may hold an old one, and files that are someone else's."""

import json
import os
import re
import shutil
from pathlib import Path

MANIFEST = ".batchlab-site"


def replace_site(built: Path, target: Path) -> None:
    """Deletes and overwrites only what an earlier build wrote, which `MANIFEST` lists."""
    new = _files(built)
    old = _written_before(target, new) & _files(target)
    for name in sorted(new - old):
        if obstacle := _in_the_way(built, target, name):
            raise ValueError(
                f"{obstacle} is not the site's, and the site needs that name. "
                "Move it, or choose another folder."
            )
    target.mkdir(parents=True, exist_ok=True)
    _record(old | new, target)  # first, so that the next build can finish one that is cut short
    for name in new:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(built / name, target / name)
    for name in old - new:
        (target / name).unlink()
        for folder in Path(name).parents[:-1]:
            if not any((target / folder).iterdir()):
                (target / folder).rmdir()
    _record(new, target)


def _files(folder: Path) -> set[str]:
    paths = [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]
    return {path.relative_to(folder).as_posix() for path in paths}


def _in_the_way(built: Path, target: Path, name: str) -> Path | None:
    *folders, _ = (target / folder for folder in Path(name).parents)
    for folder in folders:
        if folder.is_symlink() or folder.is_file():
            return folder
    path = target / name
    if path.is_file() and path.read_bytes() == (built / name).read_bytes():  # as `.nojekyll`
        return None
    return path if os.path.lexists(path) else None


def _record(names: set[str], target: Path) -> None:
    (target / MANIFEST).write_text("".join(f"{name}\n" for name in sorted(names)), "utf-8")


def _written_before(target: Path, new: set[str]) -> set[str]:
    if (target / MANIFEST).is_file():
        return set((target / MANIFEST).read_text("utf-8").splitlines())
    index = target / "searchindex.js"
    if not (index.is_file() and (target / "_static" / "lessons.css").is_file()):
        return set()
    # The first release kept no list. Its search index names its pages.
    stored = index.read_text("utf-8").removeprefix("Search.setIndex(").removesuffix(")")
    pages = {f"{name}.html" for name in json.loads(stored)["docnames"]}
    pictures = {n for n in _files(target) if re.fullmatch(r"_images/\d\d-cell-\d+-\d+\.png", n)}
    made_by_sphinx = {"search.html", "searchindex.js", "objects.inv", ".buildinfo"}
    return pages | pictures | made_by_sphinx | {name for name in new if name.startswith("_")}
