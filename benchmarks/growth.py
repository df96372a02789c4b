"""How time and memory grow with a file or a stream: `python -m benchmarks.growth`."""

import json
import resource
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import pandas as pd
from openpyxl import load_workbook
from openpyxl.styles import Font

import batchlab
from benchmarks.common import report, use_real_corpora


def table(rows: int) -> pd.DataFrame:
    messages = batchlab.load_corpus("intents")["train"].to_pandas()
    frame = messages.sample(rows, replace=True, random_state=0, ignore_index=True)
    return frame.assign(text=frame["text"] + " " + frame.index.astype(str))


def in_a_new_process(job: str, path: Path) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.growth", job, str(path)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def peak_bytes() -> int:
    """Linux hands ru_maxrss down from the parent, so there the figure comes from /proc."""
    status = Path("/proc/self/status")
    if status.exists():
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure(job: str, path: str) -> dict[str, float]:
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    before, start = peak_bytes(), time.process_time()
    if job == "read":
        rows = len(batchlab.read_table(path))
    else:
        stream = datasets.load_dataset("parquet", data_dir=path, split="train", streaming=True)
        rows = sum(1 for _ in stream.shuffle(seed=0, buffer_size=10_000))
    seconds, peak = time.process_time() - start, peak_bytes()
    return {"rows": rows, "seconds": seconds, "peak": peak, "added": peak - before}


def files(frame: pd.DataFrame, folder: Path) -> None:
    writers = {
        "csv": lambda rows, path: rows.to_csv(path, index=False),
        "jsonl": lambda rows, path: rows.to_json(path, orient="records", lines=True),
        "parquet": lambda rows, path: rows.to_parquet(path),
        "xlsx": lambda rows, path: batchlab.write_table(path, rows.to_dict("list")),
    }
    for ending, write in writers.items():
        results = []
        for count in (len(frame) // 10, len(frame)):
            write(frame[:count], path := folder / f"{count}.{ending}")
            results.append(in_a_new_process("read", path))
            assert results[-1]["rows"] == count
        slower, larger = (results[1][key] / results[0][key] for key in ("seconds", "added"))
        result = f"{slower:.1f} times the CPU time, {larger:.1f} times the memory"
        result += f" ({results[1]['added'] / 1e9:.1f} GB)"
        report(f"Reading a million rows of {ending}, against 100,000", result)


def least_seconds(path: Path) -> float:
    timer = timeit.Timer(lambda: batchlab.read_file(path), timer=time.process_time)
    return min(timer.repeat(repeat=5, number=1))


def styled_cells(frame: pd.DataFrame, folder: Path) -> None:
    """A style alone makes a cell, and with it a row or a sheet, as long as Excel allows."""
    for count in (200, 2000):
        batchlab.write_table(plain := folder / f"plain-{count}.xlsx", frame[:count].to_dict("list"))
        cases = {
            "in column XFD": ["XFD1"],
            "in column XFD of every row": [f"XFD{row + 2}" for row in range(count)],
            "in row 1,048,576": ["A1048576"],
        }
        for case, places in cases.items():
            book = load_workbook(plain)
            for place in places:
                book.worksheets[0][place].font = Font(bold=True)
            book.save(styled := folder / "styled.xlsx")
            slower = least_seconds(styled) / least_seconds(plain)
            work = f"Reading {count:,} rows of xlsx with a styled cell {case}, against none"
            report(work, f"{slower:.1f} times the CPU time")


def streaming(frame: pd.DataFrame, folder: Path) -> None:
    peaks = []
    for shards in (20, 200):
        (corpus := folder / f"{shards}-shards").mkdir()
        for shard in range(shards):
            frame[shard * 5000 :][:5000].to_parquet(corpus / f"{shard:03}.parquet")
        result = in_a_new_process("stream", corpus)
        assert result["rows"] == shards * 5000
        peaks.append(result["peak"])
    growth = peaks[1] / peaks[0] - 1
    report(
        "Streaming a million rows, against 100,000",
        f"{growth:+.1%} peak memory",
        "20%",
        growth < 0.2,
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(*sys.argv[1:])))
    else:
        use_real_corpora()
        with tempfile.TemporaryDirectory() as scratch:
            million = table(1_000_000)
            streaming(million, Path(scratch))
            files(million, Path(scratch))
            styled_cells(million, Path(scratch))
