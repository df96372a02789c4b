"""One example to a row, padded to the longest."""

import numpy as np

from batchlab.batch.arrays import Batch
from batchlab.batching.plan import BatchPlan
from batchlab.batching.storage import PADDING_INDEX, TokenStore
from batchlab.tasks import IGNORED, POSITION_COLUMNS


def round_up(lengths: np.ndarray, multiple: int) -> np.ndarray:
    return lengths if multiple == 1 else (lengths + multiple - 1) // multiple * multiple


def padded(
    store: TokenStore, plan: BatchPlan, *, multiple: int, left: bool, first_position: int | None
) -> Batch:
    """Left padding moves the text, so it adds `position_ids`, and moves the answer positions."""
    offsets, real = _offsets(store.lengths[plan.rows], multiple, left)
    indices = np.where(real, store.starts[plan.rows, None] + offsets, PADDING_INDEX)
    batch = store.gather(plan.rows, indices)
    batch["attention_mask"] = real.astype(np.int64)
    if left:
        if first_position is not None:
            batch.setdefault("position_ids", offsets * real + first_position)
        store.ignore_first_labels(batch, offsets == 0)
        for name in POSITION_COLUMNS & store.per_row.keys():
            batch[name] = (batch[name].clip(min=0).T + real.argmax(axis=1)).T
    if (labels := store.decoder_labels) is not None:
        offsets, real = _offsets(labels.sizes[plan.rows], multiple, left=False)
        indices = np.where(real, labels.starts[plan.rows, None] + offsets, 0)
        batch["labels"] = np.where(real, labels.values[indices].astype(np.int64), IGNORED)
    return batch


def _offsets(lengths: np.ndarray, multiple: int, left: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each position's index in its example, and whether there is a token at that index."""
    offsets = np.arange(int(round_up(lengths.max(), multiple)))
    if left:
        offsets = offsets - (len(offsets) - lengths[:, None])
        return offsets, offsets >= 0
    return offsets, offsets < lengths[:, None]
