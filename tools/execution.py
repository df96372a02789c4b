"""Running a lesson in a fresh kernel: for the build, the tests and the benchmarks alike."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import nbformat
from nbclient import NotebookClient
from nbclient.output_widget import OutputWidget

ROOT = Path(__file__).resolve().parents[1]
NOTEBOOKS = ROOT / "notebooks"
# The stored outputs come from these settings. A progress bar would leave a dead widget in them.
STORED = {
    "BATCHLAB_DATA": "sample",
    "BATCHLAB_DEVICE": "cpu",
    "BATCHLAB_MODEL": "",
    "BATCHLAB_SIZE": "quick",
    "TQDM_DISABLE": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
}


def lesson_paths(*numbers: str) -> list[Path]:
    return [p for p in sorted(NOTEBOOKS.glob("*.ipynb")) if not numbers or p.name[:2] in numbers]


def read_lesson(number: str) -> nbformat.NotebookNode:
    (path,) = lesson_paths(number)
    return nbformat.read(path, as_version=4)


def execute(
    notebook: nbformat.NotebookNode,
    folder: Path,
    settings: Mapping[str, str] | None = None,
    python: Path = Path(sys.executable),
) -> None:
    """Fill in the notebook's outputs, and raise at the first cell that fails."""
    client = NotebookClient(
        notebook,
        timeout=None if os.environ.get("BATCHLAB_SIZE") == "full" else 900,
        record_timing=False,
        coalesce_streams=True,
    )
    kernel: Any = client.create_kernel_manager()
    kernel.kernel_spec.argv[0] = str(python)
    # nbclient's stand-in for an output widget writes to the socket on which it awaits the cell's
    # reply, and on a busy machine it can then miss that reply. The kernel needs no such message.
    with mock.patch.object(OutputWidget, "send"):
        client.execute(cwd=str(folder), env={**os.environ, **(settings or {})})


def evaluate(
    notebook: nbformat.NotebookNode,
    expression: str,
    folder: Path,
    settings: Mapping[str, str] | None = None,
) -> Any:
    """Run the notebook, and return the value that `expression` then has in its kernel."""
    report = f"import json\nprint(json.dumps({expression}, default=float))"
    notebook.cells.append(nbformat.v4.new_code_cell(report))
    execute(notebook, folder, settings)
    return json.loads(notebook.cells[-1].outputs[-1].text)
