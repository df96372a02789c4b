"""Rows of unequal length as one rectangle."""

import numpy as np

from batchlab.batch.arrays import Batch
from batchlab.batching.storage import PADDING_CELL, TokenStore


def round_up(lengths: np.ndarray, multiple: int) -> np.ndarray:
    return lengths if multiple == 1 else -(-lengths // multiple) * multiple


def pad(store: TokenStore, rows: np.ndarray, multiple: int) -> Batch:
    lengths = store.lengths[rows]
    columns = np.arange(int(round_up(lengths.max(), multiple)))
    is_real = columns < lengths[:, None]
    cells = np.where(is_real, store.starts[rows][:, None] + columns, PADDING_CELL)
    batch = store.gather(rows, cells)
    batch["attention_mask"] = is_real.astype(np.int64)
    return batch
