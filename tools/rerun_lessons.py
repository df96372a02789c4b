"""Lessons as a restless learner runs them: `python -m tools.rerun_lessons [NUMBER ...]`.

Going down, each training cell is first stopped, and each cell is run twice. Then all are run from
the bottom up, so that each comes after the later ones. A second way up finds a cell that an
earlier one has spoiled. No cell may save over a file that is mapped into memory, which Windows
refuses. It all takes about three times as long as Run All.
"""

import argparse
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nbformat
import psutil
from jupyter_client.manager import start_new_kernel

from tools.build_lessons import read_source
from tools.cell_names import code_cells, readers, tags_of
from tools.execution import STORED, lesson_paths

RUN_AGAIN = "run the training cell again"
STOP_AFTER_SECONDS, SLOW_SECONDS = 3, 10


class Kernel:
    def __init__(self, folder: Path) -> None:
        self.manager: Any
        self.manager, self.client = start_new_kernel(cwd=str(folder), env=os.environ | STORED)
        self.process = psutil.Process(self.manager.provisioner.pid)

    def run(self, source: str) -> str:
        """What went wrong, if anything did."""
        before = self.mapped_files()
        reply = self.client.execute_interactive(
            source, output_hook=lambda _: None, stop_on_error=False, timeout=900
        )["content"]
        if reply["status"] != "ok":
            return f"{reply['ename']}: {reply['evalue'][:200]}"
        changed = [path for path, stamp in before.items() if _stamp(path) not in (stamp, None)]
        return f"saved over {changed[0]}, which is mapped into memory" if changed else ""

    def run_and_stop(self, source: str) -> bool:
        """Whether Stop came before the cell's end."""
        stop = threading.Timer(STOP_AFTER_SECONDS, self.manager.interrupt_kernel)
        stop.start()
        stopped = self.run(source)
        stop.cancel()
        return bool(stopped)

    def mapped_files(self) -> dict[str, int | None]:
        regions = self.process.memory_maps() if psutil.LINUX or psutil.WINDOWS else []
        paths = [region.path for region in regions]
        return {path: _stamp(path) for path in paths if path.endswith((".safetensors", ".arrow"))}

    def close(self) -> None:
        self.client.stop_channels()
        self.manager.shutdown_kernel()


def _stamp(path: str) -> int | None:
    return os.stat(path).st_mtime_ns if os.path.exists(path) else None


def faults(notebook: nbformat.NotebookNode, kernel: Kernel) -> Iterator[str]:
    """Cells are numbered as Run All does it. A slow one is run twice in all, the others 4 times."""
    cells = code_cells(notebook)
    sources, quick = [cell.source for cell in cells], []

    def run(numbers: list[int], moment: str) -> Iterator[str]:
        for number in numbers:
            if fault := kernel.run(sources[number]):
                yield f"cell {number + 1}, {moment}: {fault}"

    for number, cell in enumerate(cells):
        if "training" in tags_of(cell) and kernel.run_and_stop(cell.source):
            for later in readers(sources, number):
                if RUN_AGAIN not in (answer := kernel.run(sources[later])):
                    yield f"cell {later + 1}, after a Stop in cell {number + 1}: {answer or 'ran'}"
        start = time.monotonic()
        yield from run([number], "going down")
        if time.monotonic() - start < SLOW_SECONDS or "training" not in tags_of(cell):
            quick.append(number)
            yield from run([number], "at once")
    yield from run(list(reversed(range(len(cells)))), "after the later cells")
    yield from run(quick[::-1], "after the earlier cells were run again")


def trial(notebook: nbformat.NotebookNode, folder: Path) -> list[str]:
    kernel = Kernel(folder)
    try:
        return list(faults(notebook, kernel))
    finally:
        kernel.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", nargs="*", help="such as 02; all lessons if none is given")
    failed = False
    for path in lesson_paths(*parser.parse_args().numbers):
        with tempfile.TemporaryDirectory() as folder:
            found = trial(read_source(path.name[:2]), Path(folder))
        print(f"{path.stem}: {len(found)} faults", *found, sep="\n  ", flush=True)
        failed |= bool(found)
    sys.exit(failed)


if __name__ == "__main__":
    main()
