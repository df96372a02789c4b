"""Any framework's batch as NumPy arrays under the transformers names."""

from collections.abc import Mapping
from typing import Any

import numpy as np

IGNORED = -100
Batch = dict[str, np.ndarray]
KERAS_NAMES = {
    "input_ids": "token_ids",
    "token_type_ids": "segment_ids",
    "attention_mask": "padding_mask",
}
_OUR_NAMES = {theirs: ours for ours, theirs in KERAS_NAMES.items()} | {"label": "labels"}


def to_numpy(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value  # NumPy has no bfloat16
    return np.asarray(value)


def as_arrays(batch: Any) -> Batch:
    """Accepts a dict, or `(features, labels)` with or without sample weights after them."""
    features, *rest = batch if isinstance(batch, tuple | list) and batch else [batch]
    if not isinstance(features, Mapping) or not {"input_ids", "token_ids"} & set(features):
        found = f"the keys {list(features)}" if isinstance(features, Mapping) else "no keys"
        raise ValueError(
            f"This {type(batch).__name__} has {found}, so its token ids cannot be found. Give a "
            "dict with input_ids or token_ids, alone or as the first part of (features, labels)."
        )
    if rest and isinstance(rest[0], Mapping) and features.keys() == rest[0].keys():
        raise ValueError("This is a list of examples or of batches. Give one padded batch.")
    named: dict[Any, Any] = {_OUR_NAMES.get(name, name): value for name, value in features.items()}
    named.update(zip(("labels", "weights"), rest, strict=False))
    arrays = {}
    for name, value in named.items():
        try:
            arrays[name] = to_numpy(value)
        except ValueError:
            if name in ("input_ids", "attention_mask", "labels"):
                raise ValueError(
                    f"The rows of {name} differ in length, so this is not a batch yet. "
                    "Pad it first, with padding=True or a collator."
                ) from None
    weights = arrays.pop("weights", None)
    if weights is not None and weights.ndim == 2 and weights.shape == arrays["labels"].shape:
        arrays["labels"] = np.where(weights != 0, arrays["labels"], IGNORED)
    if "mask_positions" in arrays and "labels" in arrays:
        arrays["labels"] = _labels_per_token(arrays)
    return arrays


def _labels_per_token(arrays: Batch) -> np.ndarray:
    """keras-hub lists a masked LM's targets; transformers lays them over the tokens."""
    targets, positions = np.atleast_2d(arrays["labels"], arrays["mask_positions"])
    labels = np.full(np.atleast_2d(arrays["input_ids"]).shape, IGNORED)
    rows, slots = np.nonzero(targets != IGNORED)
    labels[rows, positions[rows, slots]] = targets[rows, slots]
    return labels.reshape(arrays["input_ids"].shape)


def token_labels(batch: Batch) -> np.ndarray | None:
    labels = batch.get("labels")
    if labels is None or labels.shape != batch["input_ids"].shape or labels.dtype.kind == "f":
        return None
    return labels


def is_masked_lm(batch: Batch, mask_id: int | None) -> bool:
    labels = token_labels(batch)
    if labels is None:
        return False
    return "mask_positions" in batch or bool((batch["input_ids"] == mask_id).any())


def pad_is_ambiguous(tokenizer: Any) -> bool:
    return tokenizer.pad_token_id in (None, tokenizer.eos_token_id, tokenizer.unk_token_id)
