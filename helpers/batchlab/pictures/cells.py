"""What each cell of a batch is: the one reading that all pictures share."""

from typing import Any

import numpy as np

from batchlab.batch.arrays import (
    IGNORED,
    Batch,
    as_arrays,
    is_masked_lm,
    pad_is_ambiguous,
    token_labels,
)

REAL, SPECIAL, PADDING, MASKED, IGNORED_LABEL = range(5)  # the order of the palette


def drawable_batch(batch: Any) -> Batch:
    arrays = as_arrays(batch)
    shape = arrays["input_ids"].shape
    if len(shape) != 2 or 0 in shape:
        raise ValueError(
            f"The token ids have shape {shape}, and a batch has rows and columns. "
            "Batch the examples first; for one text, call tokenizer([text])."
        )
    return arrays


def is_padding(batch: Batch, tokenizer: Any) -> np.ndarray:
    ids, mask = batch["input_ids"], batch.get("attention_mask")
    # Where the pad token doubles as the end of a text, only the mask can tell the two apart.
    if mask is not None and mask.shape == ids.shape and pad_is_ambiguous(tokenizer):
        return mask == 0
    return ids == tokenizer.pad_token_id


def cell_kinds(batch: Batch, tokenizer: Any) -> np.ndarray:
    ids, labels = batch["input_ids"], token_labels(batch)
    kinds = np.full(ids.shape, REAL)
    masked_lm = is_masked_lm(batch, tokenizer.mask_token_id)
    if labels is not None and not masked_lm:
        kinds[labels == IGNORED] = IGNORED_LABEL
    kinds[np.isin(ids, tokenizer.all_special_ids)] = SPECIAL
    kinds[ids == tokenizer.mask_token_id] = MASKED
    kinds[is_padding(batch, tokenizer)] = PADDING
    if labels is not None and masked_lm:
        kinds[labels != IGNORED] = MASKED
    return kinds


def mask_disagrees(batch: Batch, tokenizer: Any) -> np.ndarray:
    mask, padding = batch.get("attention_mask"), is_padding(batch, tokenizer)
    if mask is None or mask.shape != padding.shape:
        return np.zeros_like(padding)
    return (mask == 0) != padding
