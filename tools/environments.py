"""New environments, and running a lesson inside one."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from nbformat import NotebookNode

from tools.execution import STORED, execute


def program(environment: Path, name: str = "python") -> Path:
    return Path(sysconfig.get_path("scripts", "venv", vars={"base": str(environment)})) / name


def make_environment(environment: Path, *requirements: str, python: str = sys.executable) -> None:
    subprocess.run([python, "-m", "venv", "--clear", environment], check=True)
    pip(environment, "install", "--use-pep517", *requirements)


def pip(environment: Path, *arguments: str) -> None:
    subprocess.run([program(environment), "-m", "pip", "--quiet", *arguments], check=True)


def execute_in(environment: Path, notebook: NotebookNode, folder: Path) -> None:
    """Run the notebook on the sample, with that environment's Python as its kernel."""
    path = f"{program(environment).parent}{os.pathsep}{os.environ['PATH']}"
    execute(notebook, folder, STORED | {"PATH": path}, python=program(environment))
