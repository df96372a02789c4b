"""Every lesson on Colab's package versions. This is a rebuild, and not Colab itself.

`python -m tools.colab_rebuild PYTHON_3_13 [NUMBER ...]` tests the last commit of this checkout.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient.exceptions import CellExecutionError

from tools.environments import execute_in, make_environment, pip, program
from tools.execution import ROOT

# As of August 2026.
COLAB = {
    "torch": "2.11.0",
    "tensorflow": "2.20.0",
    "numpy": "2.1.3",
    "keras": "3.13.2",
    "keras-hub": "0.26.0",
    "transformers": "5.15.0",
    "datasets": "4.0.0",
    "pandas": "2.2.3",
    "ipywidgets": "7.7.1",
    "ipython": "7.34.0",
    "ipykernel": "6.17.1",
}
ALSO_THERE = ("accelerate", "matplotlib", "scikit-learn")
MAY_CHANGE = {"keras-hub", "keras"}  # the keras-hub that can load BERT-tiny needs a newer Keras
# Colab's kernel has imported these before the first cell, so replacing one needs a restart.
BEFORE = "import matplotlib.pyplot, numpy, pandas"
SNAPSHOT = """
import importlib.metadata as _metadata, json as _json, sys as _sys
_owners = _metadata.packages_distributions()
print(_json.dumps({
    "installed": {found.name: found.version for found in _metadata.distributions()},
    "imported": [owner for module in list(_sys.modules) for owner in _owners.get(module, [])],
}))
"""


def run_alone(lesson: Path, environment: Path) -> list[str]:
    """Run a lesson from a folder that holds nothing else. Returns the packages that it replaced."""
    pip(environment, "--quiet", "uninstall", "--yes", "batchlab")
    with tempfile.TemporaryDirectory() as folder:
        notebook = nbformat.read(shutil.copy(lesson, folder), as_version=4)
        first, last = map(nbformat.v4.new_code_cell, (BEFORE + SNAPSHOT, SNAPSHOT))
        notebook.cells = [first, *notebook.cells, last]
        execute_in(environment, notebook, Path(folder))
    before, after = (json.loads(notebook.cells[n].outputs[-1].text) for n in (0, -1))
    replaced = [
        name for name, old in before["installed"].items() if after["installed"][name] != old
    ]
    if spoiled := set(replaced) & {*(COLAB.keys() - MAY_CHANGE), *before["imported"]}:
        raise ValueError(f"The set-up cell replaced {', '.join(sorted(spoiled))}.")
    return replaced


def run_all(environment: Path, numbers: list[str]) -> int:
    failures = 0
    with tempfile.TemporaryDirectory() as copies:
        copy = ["batchlab", "copy", copies, "--repository", ROOT.as_uri()]
        subprocess.run([sys.executable, "-m", *copy], check=True)
        # Only the first lesson has libraries to install, so that is the one with both frameworks.
        for lesson in sorted(Path(copies).iterdir(), key=lambda x: (x.name[:2] != "06", x.name)):
            if numbers and lesson.name[:2] not in numbers:
                continue
            try:
                replaced = ", ".join(run_alone(lesson, environment)) or "nothing"
                print(f"{lesson.stem} ran, and replaced {replaced}", flush=True)
            except (CellExecutionError, ValueError) as error:
                failures += 1
                print(f"{lesson.stem} FAILED\n{error}", flush=True)
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="a Python 3.13, which is Colab's")
    parser.add_argument("numbers", nargs="*", help="such as 02; all lessons if none is given")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        pins = [f"{name}=={version}" for name, version in COLAB.items()]
        make_environment(Path(folder), *pins, *ALSO_THERE, python=options.python)
        subprocess.run([program(Path(folder)), "--version"], check=True)
        return int(run_all(Path(folder), options.numbers) > 0)


if __name__ == "__main__":
    sys.exit(main())
