"""Each lesson's time and memory against its budget: `python -m benchmarks.lessons [NUMBER ...]`."""

import contextlib
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import psutil

from tools.execution import STORED, execute, lesson_paths, read_lesson

SECONDS, GIGABYTES, TOTAL_SECONDS = 120, 4, 22 * 60


def memory_of_children() -> int:
    total = 0
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += child.memory_info().rss
    return total


def measure(number: str) -> tuple[float, float]:
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
        running = pool.submit(execute, read_lesson(number), Path(folder), STORED)
        while not wait([running], timeout=0.2).done:
            peak = max(peak, memory_of_children())
        running.result()
    return time.perf_counter() - start, peak / 1e9


def run(*numbers: str) -> None:
    elapsed = 0.0
    for path in lesson_paths(*numbers):
        seconds, gigabytes = measure(path.name[:2])
        elapsed += seconds
        verdict = "met" if seconds <= SECONDS and gigabytes <= GIGABYTES else "MISSED"
        shares = f"{seconds:.0f} s ({seconds / SECONDS:.0%}) | {gigabytes:.1f} GB"
        print(
            f"| {path.name[:2]} | {shares} ({gigabytes / GIGABYTES:.0%}) | {verdict} |", flush=True
        )
    verdict = "met" if elapsed <= TOTAL_SECONDS else "MISSED"
    print(f"| All | {elapsed:.0f} s ({elapsed / TOTAL_SECONDS:.0%}) | | {verdict} |")


if __name__ == "__main__":
    run(*sys.argv[1:])
