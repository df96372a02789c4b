"""One batch boiled down to what the checks need, so that no batch has to be kept."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from batchlab.batch.arrays import IGNORED, Batch, pad_is_ambiguous, token_labels

BLOCKING = -1e4  # the mildest value in common use that still blocks attention


@dataclass
class Summary:
    keys: list[int]  # a hash of each example's tokens, with any masked ones put back
    lengths: np.ndarray
    classes: np.ndarray | None  # one label an example, if that is the task
    labels: np.ndarray  # the distinct class or tag numbers that the loss would count
    targets: list[int | None] | None  # a hash of each example's masked positions
    cells: int
    beyond_longest: int
    faults: dict[str, int]  # by code, how many cells show it
    packed: bool
    boolean_blocks: bool


def summarise(batch: Batch, tokenizer: Any, masked_lm: bool) -> Summary:
    ids, mask, per_token = batch["input_ids"], batch.get("attention_mask"), token_labels(batch)
    flat_mask = mask if mask is not None and mask.shape == ids.shape else None
    counted = np.zeros(ids.shape, bool) if per_token is None else per_token != IGNORED
    masked_lm = masked_lm and per_token is not None
    if masked_lm:
        seen = (
            True if flat_mask is None else (flat_mask != 0) | (per_token == tokenizer.pad_token_id)
        )
        ids = np.where(counted & seen, batch["labels"], ids)
    real = ~_padding(ids, flat_mask, tokenizer)
    starts = _example_starts(batch, ids, real, tokenizer, masked_lm)
    owner = np.where(real, starts.cumsum(axis=1), 0)
    packed = bool(owner.max() > 1)

    faults = {"labels-on-padding": int((counted & ~real).sum())}
    faults |= _mask_faults(mask, real, owner, packed)
    if masked_lm:
        special = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
        faults["special-targets"] = int((counted & real & np.isin(ids, list(special))).sum())

    cuts = np.flatnonzero(starts[real])[1:]
    examples = np.split(ids[real].astype(np.int64), cuts)
    targets = None
    if masked_lm:
        targets = [hash(t.tobytes()) if t.any() else None for t in np.split(counted[real], cuts)]
    classes, labels = _labels(batch, len(examples), counted & real, masked_lm)
    return Summary(
        keys=[hash(example.tobytes()) for example in examples],
        lengths=np.array([len(example) for example in examples]),
        classes=classes,
        labels=labels,
        targets=targets,
        cells=ids.size,
        beyond_longest=ids.size - len(ids) * int(real.sum(axis=1).max()),
        faults=faults,
        packed=packed,
        boolean_blocks=packed and mask is not None and mask.ndim == 4 and mask.dtype == bool,
    )


def _padding(ids: np.ndarray, mask: np.ndarray | None, tokenizer: Any) -> np.ndarray:
    """Runs of the pad id at either end of a row. One inside the text is the text's own."""
    is_pad = ids == tokenizer.pad_token_id
    left = np.logical_and.accumulate(is_pad, axis=1)
    right = np.logical_and.accumulate(is_pad[:, ::-1], axis=1)[:, ::-1]
    if not pad_is_ambiguous(tokenizer):
        return left | right
    # The pad token doubles as the end of a text, so the one next to the text may be real.
    sure = np.zeros_like(is_pad)
    sure[:, :-1] |= left[:, 1:]
    sure[:, 1:] |= right[:, :-1]
    if mask is None:
        return sure
    return sure | ((mask == 0) & (is_pad | (tokenizer.pad_token_id is None)))


def _example_starts(
    batch: Batch, ids: np.ndarray, real: np.ndarray, tokenizer: Any, masked_lm: bool
) -> np.ndarray:
    starts = real & (real.cumsum(axis=1) == 1)
    if "example_starts" in batch:
        starts[tuple(batch["example_starts"].T)] = True
    elif "position_ids" in batch and batch["position_ids"].shape == ids.shape:
        starts[:, 1:] |= np.diff(batch["position_ids"], axis=1) < 0
    # A second [CLS] opens an example, unless the row is running text or has one label for it all.
    one_label_a_row = "labels" in batch and batch["labels"].size == len(ids)
    if not (masked_lm or one_label_a_row or "example_starts" in batch):
        starts |= ids == tokenizer.cls_token_id
    return starts & real


def _mask_faults(
    mask: np.ndarray | None, real: np.ndarray, owner: np.ndarray, packed: bool
) -> dict[str, int]:
    if mask is None or mask.shape == real.shape:
        leak = {"packing-leak": int((real & (owner.max(axis=1, keepdims=True) > 1)).sum())}
        if mask is None:
            return leak | {"missing-mask": int((~real).sum())}
        return leak | {"wrong-mask": int(((mask != 0) != real).sum())}
    if mask.ndim < 3 or mask.shape[-1] != real.shape[1] or len(mask) not in (1, len(real)):
        return {"wrong-mask": real.size}
    additive = mask.ndim == 4 and mask.dtype != bool
    allowed = mask[:, 0] if mask.ndim == 4 else mask
    allowed = (allowed > BLOCKING if additive else allowed != 0) & real[:, :, None]
    strangers = (owner[:, :, None] != owner[:, None, :]) & real[:, None, :]
    return {
        "packing-leak": int((allowed & strangers).any(axis=2).sum()) if packed else 0,
        "wrong-mask": int((allowed.any(axis=1) != real).sum()),
    }


def _labels(
    batch: Batch, examples: int, counted: np.ndarray, masked_lm: bool
) -> tuple[np.ndarray | None, np.ndarray]:
    labels, nothing = batch.get("labels"), np.empty(0, dtype=int)
    if labels is None or masked_lm or labels.dtype.kind not in "biuf":
        return None, nothing
    if token_labels(batch) is not None:
        return None, np.unique(labels[counted])
    if labels.shape not in ((examples,), (examples, 1)) or (labels != labels.round()).any():
        return None, nothing
    classes = labels.ravel().astype(int)
    return classes, np.unique(classes[classes != IGNORED])
