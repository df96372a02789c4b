"""Several examples to a row, kept apart by their positions and a block-diagonal mask."""

import numpy as np

from batchlab.batch.arrays import Batch
from batchlab.batch.block_mask import block_mask
from batchlab.batching.plan import BatchPlan
from batchlab.batching.storage import PADDING_INDEX, TokenStore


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

    batch = store.gather(rows, laid_out(store.starts[rows][example] + offset, PADDING_INDEX))
    batch["attention_mask"] = block_mask(laid_out(example, -1), causal, mask_dtype)
    batch["position_ids"] = laid_out(offset, 0) + first_position
    batch["example_starts"] = np.stack([bins, columns], axis=1).astype(np.int64)
    store.ignore_first_labels(batch, (bins, columns))
    return batch
