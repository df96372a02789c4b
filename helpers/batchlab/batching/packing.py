"""Several examples in one row of the array. Such a row is called a line here."""

import numpy as np

from batchlab.batch.arrays import Batch
from batchlab.batching.storage import PADDING_CELL, TokenStore

BLOCKED = np.finfo(np.float32).min


def next_fit(lengths: np.ndarray, row_length: int) -> np.ndarray:
    """The line of each example when their order must be kept."""
    lines, line, free = [], 0, row_length
    for length in lengths.tolist():
        if length > free:
            line, free = line + 1, row_length
        free -= length
        lines.append(line)
    return np.array(lines)


def best_fit(lengths: np.ndarray, row_length: int) -> np.ndarray:
    """The line of each example when it goes into the fullest line that still has room."""
    lines, opened = [], 0
    with_room: list[list[int]] = [[] for _ in range(row_length + 1)]
    rooms = 0  # bit k is set while some line has exactly k free cells, so no line is searched
    for length in lengths.tolist():
        enough = rooms >> length
        if enough:
            free = length + (enough & -enough).bit_length() - 1
            line = with_room[free].pop()
            if not with_room[free]:
                rooms ^= 1 << free
        else:
            line, free, opened = opened, row_length, opened + 1
        with_room[free - length].append(line)
        rooms |= 1 << (free - length)
        lines.append(line)
    return np.array(lines)


def pack(store: TokenStore, rows: np.ndarray, lines: np.ndarray, row_length: int) -> Batch:
    """`lines` gives each example's line: it starts at 0 and never falls."""
    lengths = store.lengths[rows]
    before = np.cumsum(lengths) - lengths
    columns = before - before[np.searchsorted(lines, lines)]
    example = np.repeat(np.arange(len(rows)), lengths)
    position = np.arange(len(example)) - before[example]

    def laid_out(values: np.ndarray, filler: int) -> np.ndarray:
        grid = np.full((lines[-1] + 1, row_length), filler, dtype=np.int64)
        grid[lines[example], columns[example] + position] = values
        return grid

    batch = store.gather(rows, laid_out(store.starts[rows][example] + position, PADDING_CELL))
    # Padding attends to padding, since a position that may attend to nothing can give NaN.
    owner = laid_out(example, -1)
    batch["attention_mask"] = (owner[:, None, :, None] != owner[:, None, None, :]) * BLOCKED
    batch["position_ids"] = laid_out(position, 0)
    batch["example_starts"] = np.stack([lines, columns], axis=1).astype(np.int64)
    return batch
