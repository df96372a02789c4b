"""One example to a row, padded to a rectangle."""

import numpy as np

from batchlab.batch.arrays import IGNORED, Batch
from batchlab.batching.plan import BatchPlan
from batchlab.batching.storage import PADDING_CELL, TokenStore


def round_up(lengths: np.ndarray, multiple: int) -> np.ndarray:
    return lengths if multiple == 1 else -(-lengths // multiple) * multiple


def padded(
    store: TokenStore, plan: BatchPlan, *, multiple: int, left: bool, first_position: int | None
) -> Batch:
    """On the left, padding would move the text, so `position_ids` hold it in place."""
    offsets, real = _rectangle(store.lengths[plan.rows], multiple, left)
    cells = np.where(real, store.starts[plan.rows, None] + offsets, PADDING_CELL)
    batch = store.gather(plan.rows, cells)
    batch["attention_mask"] = real.astype(np.int64)
    if left and first_position is not None:
        batch.setdefault("position_ids", offsets * real + first_position)
    if left and store.task == "causal_lm" and "labels" in batch:
        batch["labels"][offsets == 0] = IGNORED  # or padding would have to predict it
    if (answers := store.answers) is not None:
        offsets, real = _rectangle(answers.sizes[plan.rows], multiple, left=False)
        cells = np.where(real, answers.starts[plan.rows, None] + offsets, 0)
        batch["labels"] = np.where(real, answers.values[cells].astype(np.int64), IGNORED)
    return batch


def _rectangle(lengths: np.ndarray, multiple: int, left: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's place in its example, and whether there is a token at that place."""
    offsets = np.arange(int(round_up(lengths.max(), multiple)))
    if left:
        offsets = offsets - (len(offsets) - lengths[:, None])
        return offsets, offsets >= 0
    return offsets, offsets < lengths[:, None]
