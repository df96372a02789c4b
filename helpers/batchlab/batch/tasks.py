"""Which task some labels are for. A dataset's column and a run of batches are judged alike."""

from collections.abc import Sequence

import numpy as np

from batchlab.batch.arrays import IGNORED, Batch
from batchlab.batch.special_tokens import SpecialTokens

PER_EXAMPLE = ("classify", "multi_label", "regress")
PER_TOKEN = ("tag", "masked_lm", "causal_lm")
TASKS = (*PER_EXAMPLE, *PER_TOKEN, "seq2seq", "generate")


def possible_tasks(
    ids: np.ndarray,
    lengths: np.ndarray,
    labels: np.ndarray,
    sizes: np.ndarray | None,
    mask_id: int | None,
) -> tuple[str, ...]:
    """One task if the labels settle it, two if they fit both, and none if they fit none.

    `ids` and `labels` hold all rows end to end. Row r has `lengths[r]` tokens and `sizes[r]`
    labels; `sizes` is None when a row's label is not a list.
    """
    if labels.dtype.kind not in "biuf":  # class names, not numbered yet
        return ("classify",) if sizes is None else ()
    floats = labels.dtype.kind == "f"
    if sizes is None:
        return ("regress" if floats else "classify",)
    binary, one_size = bool(((labels == 0) | (labels == 1)).all()), (sizes == sizes[0]).all()
    several = "multi_label" if binary else "regress"
    if np.array_equal(sizes, lengths):
        if one_size and binary and floats:
            return ("multi_label",)
        if one_size and (binary or floats) and IGNORED not in labels:
            return ("tag", several)
        return (_token_task(ids, labels, mask_id),)
    if not one_size:
        return ("seq2seq",)
    if sizes[0] == 1:
        return ("regress" if floats else "classify",)
    if floats and not binary and ((labels >= 0) & (labels <= 1)).all():
        return ("multi_label", "regress")
    return (several,) if binary or floats else ()


def _token_task(ids: np.ndarray, labels: np.ndarray, mask_id: int | None) -> str:
    counted = labels != IGNORED
    changed = counted & (labels != ids)
    if not changed.any():
        return "causal_lm" if counted.any() else "tag"
    # A text may well hold the mask token, and labels may lie on padding, but not mostly.
    return "masked_lm" if mask_id is not None and np.mean(ids[changed] == mask_id) > 0.25 else "tag"


def task_of(
    batches: Sequence[Batch], tokens: SpecialTokens, num_labels: int | None = None
) -> str | None:
    """One task for all of `batches`, since one batch alone may fit another task by chance."""
    if any("labels" not in batch for batch in batches):
        return None
    if "mask_positions" in batches[0]:
        return "masked_lm"
    if "decoder_input_ids" in batches[0]:
        return "seq2seq"
    ids, labels = ([batch[name] for batch in batches] for name in ("input_ids", "labels"))
    widths = np.array([array.shape[-1] for array in ids])
    listed = all(array.ndim > 1 for array in labels)
    sizes = np.array([array.shape[-1] for array in labels]) if listed else None
    all_ids, all_labels = (np.concatenate([x.ravel() for x in part]) for part in (ids, labels))
    if listed and np.array_equal(sizes, widths) and all_ids.size != all_labels.size:  # type: ignore[arg-type]
        sizes = np.full(len(widths), -1)  # as wide as the rows, but one for each packed example
    tasks = possible_tasks(all_ids, widths, all_labels, sizes, tokens.mask)
    if tasks[:1] == ("tag",) and len(tasks) == 2:  # tags would be the same on every cell of padding
        on_padding = np.unique(all_labels[all_ids == tokens.pad])
        return tasks[len(on_padding) > 1 or num_labels == widths[0] or all_labels.dtype.kind == "f"]
    if tasks in (("classify",), ("regress",)) and num_labels:
        whole = (all_labels == np.round(all_labels.astype(float))).all()
        one_each = sizes is None or sizes[0] == 1
        return "classify" if num_labels > 1 and whole and one_each else "regress"
    return tasks[0] if tasks else None
