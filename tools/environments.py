"""New environments, and running a lesson inside one."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path
from unittest import mock

from nbclient import NotebookClient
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
    # nbclient's stand-in for an output widget writes to the socket on which it awaits the cell's
    # reply, and on a busy machine it can then miss that reply. No widget's output is kept here.
    with mock.patch.object(NotebookClient, "on_comm_open_jupyter_widget", return_value=None):
        execute(notebook, folder, STORED | {"PATH": path}, python=program(environment))
