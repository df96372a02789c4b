"""Several examples to a row, kept apart by their positions and a mask over pairs of tokens."""

import numpy as np

from batchlab.batch.arrays import IGNORED, Batch
from batchlab.batching.plan import BatchPlan
from batchlab.batching.storage import PADDING_CELL, TokenStore

# What an additive mask holds where attention is blocked. Attention scores can differ by more
# than float16's lowest number, so that would not block them.
BLOCKED = {"float16": -np.inf, "float32": np.finfo(np.float32).min, "float64": -np.inf}


def packed(
    store: TokenStore,
    plan: BatchPlan,
    *,
    row_length: int,
    causal: bool,
    first_position: int,
    mask_dtype: str,
) -> Batch:
    rows, bins = plan.rows, plan.bins
    assert bins is not None
    lengths = store.lengths[rows]
    before = np.cumsum(lengths) - lengths
    columns = before - before[np.searchsorted(bins, bins)]
    example = np.repeat(np.arange(len(rows)), lengths)
    offset = np.arange(len(example)) - before[example]

    def laid_out(values: np.ndarray, filler: int) -> np.ndarray:
        grid = np.full((bins[-1] + 1, row_length), filler, dtype=np.int64)
        grid[bins[example], columns[example] + offset] = values
        return grid

    batch = store.gather(rows, laid_out(store.starts[rows][example] + offset, PADDING_CELL))
    batch["attention_mask"] = _as_mask(blocked_pairs(laid_out(example, -1), causal), mask_dtype)
    batch["position_ids"] = laid_out(offset, 0) + first_position
    batch["example_starts"] = np.stack([bins, columns], axis=1).astype(np.int64)
    if store.task == "causal_lm" and "labels" in batch:
        batch["labels"][bins, columns] = IGNORED  # or the example before would have to predict it
    return batch


def _as_mask(blocked: np.ndarray, dtype: str) -> np.ndarray:
    if dtype == "bool":
        return ~blocked
    return np.where(blocked, np.array(BLOCKED[dtype], dtype), np.array(0, dtype))


def blocked_pairs(owner: np.ndarray, causal: bool) -> np.ndarray:
    """Of shape (rows, 1, width, width): must cell i not look at cell j?"""
    # Padding attends to padding, since a position that may attend to nothing can give NaN.
    blocked = owner[:, None, :, None] != owner[:, None, None, :]
    return blocked | ~np.tri(owner.shape[1], dtype=bool) if causal else blocked
