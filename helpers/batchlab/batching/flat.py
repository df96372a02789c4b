"""One row of real tokens, with the examples' boundaries beside it and no padding at all."""

import numpy as np

from batchlab.batch.arrays import EMPTY_MASK, Batch
from batchlab.batching.plan import BatchPlan
from batchlab.batching.storage import TokenStore


def flat(store: TokenStore, plan: BatchPlan, *, first_position: int) -> Batch:
    """Examples of 3 and 2 tokens have the positions 0 1 2 0 1 and the boundaries 0, 3, 5."""
    lengths = store.lengths[plan.rows]
    bounds = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    offsets = np.arange(bounds[-1], dtype=np.int64)[None] - np.repeat(bounds[:-1], lengths)
    batch = store.gather(plan.rows, np.repeat(store.starts[plan.rows], lengths) + offsets)
    batch["attention_mask"] = np.zeros(EMPTY_MASK, np.float32)
    batch["position_ids"] = offsets + first_position
    for side in "qk":  # queries and keys, which are the same tokens here
        batch[f"cu_seq_lens_{side}"] = bounds
        batch[f"max_length_{side}"] = np.array(lengths.max(), np.int64)
    store.ignore_first_labels(batch, offsets == 0)
    return batch
