"""The course away from the checkout: `python -m tools.install_elsewhere wheel|git [PYTHON]`.

Installs into a new environment without the pins, as a learner's pip would. `git` takes the last
commit of this checkout.
"""

import argparse
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import nbformat

from tools.environments import execute_in, make_environment, program
from tools.execution import ROOT, lesson_paths
from tools.serving import running_lab

ONE_OF_EACH_FRAMEWORK = ("02", "05")


def requirement(way: str, folder: Path) -> str:
    if way == "git":
        return f"git+{ROOT.as_uri()}"
    build = [sys.executable, "-m", "build", "--wheel", "--outdir", str(folder), str(ROOT)]
    subprocess.run(build, check=True, capture_output=True)
    return str(next(folder.glob("*.whl")))


def use_as_a_learner(environment: Path, folder: Path) -> None:
    command, lessons = program(environment, "batchlab"), folder / "lessons"
    subprocess.run([command, "copy", lessons], check=True)
    assert sorted(p.name for p in lessons.iterdir()) == [p.name for p in lesson_paths()]

    (edited := lessons / lesson_paths()[-1].name).write_text("my own work")
    with running_lab(command, "lab", lessons, folder=folder) as address:
        contents = address.replace("/lab/tree/", "/api/contents/")
        with urllib.request.urlopen(contents, timeout=120) as answer:
            assert b"Start here" in answer.read()
    assert edited.read_text() == "my own work"
    print("batchlab lab opened lesson 00, and kept an edited lesson", flush=True)

    for lesson in lesson_paths(*ONE_OF_EACH_FRAMEWORK):
        execute_in(environment, nbformat.read(lessons / lesson.name, as_version=4), lessons)
        print(f"{lesson.stem} ran", flush=True)
    subprocess.run([command, "doctor"], check=True, cwd=folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("way", choices=["wheel", "git"])
    parser.add_argument("python", nargs="?", default=sys.executable)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        source = requirement(options.way, scratch)
        make_environment(scratch / "environment", source, python=options.python)
        use_as_a_learner(scratch / "environment", scratch)
