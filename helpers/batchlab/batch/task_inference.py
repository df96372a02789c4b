"""Which task some labels are for, when nobody has said. No other module infers a task."""

from collections.abc import Collection, Sequence

import numpy as np

from batchlab.batch.arrays import Batch
from batchlab.batch.special_tokens import SpecialTokens
from batchlab.tasks import (
    CAUSAL_LM,
    CLASSIFY,
    IGNORED,
    MASKED_LM,
    MULTI_LABEL,
    REGRESS,
    SEQ2SEQ,
    TAG,
    TASKS,
    UNKNOWN,
    Task,
)

MOST_TAGS = 1000  # a larger label is a token id


def possible_tasks(
    ids: np.ndarray,
    lengths: np.ndarray,
    labels: np.ndarray,
    sizes: np.ndarray | None,
    mask_id: int | None,
) -> tuple[Task, ...]:
    """One task if the labels decide it, two if they fit both, and none if they fit none.

    `ids` and `labels` hold all rows concatenated. Row r has `lengths[r]` tokens and `sizes[r]`
    labels. `sizes` is None when a row's label is not a list.
    """
    if labels.dtype.kind not in "biuf":  # class names that are not numbered yet
        return (CLASSIFY,) if sizes is None else ()
    floats = labels.dtype.kind == "f"
    if sizes is None:
        return (REGRESS if floats else CLASSIFY,)
    binary, one_size = bool(((labels == 0) | (labels == 1)).all()), (sizes == sizes[0]).all()
    several = MULTI_LABEL if binary else REGRESS
    if np.array_equal(sizes, lengths):
        if one_size and binary and floats:
            return (MULTI_LABEL,)
        if one_size and (binary or floats) and IGNORED not in labels:
            return (TAG, several)
        return (_token_task(ids, labels, mask_id),)
    if not one_size:
        return (SEQ2SEQ,)
    if sizes[0] == 1:
        return (REGRESS if floats else CLASSIFY,)
    if floats and not binary and ((labels >= 0) & (labels <= 1)).all():
        return (MULTI_LABEL, REGRESS)
    return (several,) if binary or floats else ()


def task_of_columns(names: Collection[str]) -> Task:
    """For data without `labels`: the task whose own label columns it has, if any."""
    own_columns = (task for task in TASKS.values() if "labels" not in task.label_columns)
    return next((task for task in own_columns if set(task.label_columns) <= set(names)), UNKNOWN)


def narrow_by_head(candidates: Sequence[Task], served: Sequence[Task]) -> tuple[Task, ...]:
    """Those of `candidates` that a model's head serves, or else all of them."""
    tasks = tuple(task for task in candidates if task in served) or tuple(candidates)
    if len(tasks) != 1 or len(served) != 1:
        return tasks
    # Only the head can tell that whole numbers are scores, or that some id is the mask token.
    corrections = [(CLASSIFY, REGRESS), (MULTI_LABEL, REGRESS), (REGRESS, MULTI_LABEL)]
    return tuple(served) if (tasks[0], served[0]) in [*corrections, (TAG, MASKED_LM)] else tasks


def task_of_batches(
    batches: Sequence[Batch], tokens: SpecialTokens, num_labels: int | None = None
) -> Task:
    """One task for all of `batches`, since one batch alone may fit another task by chance."""
    if any("labels" not in batch for batch in batches):
        return task_of_columns(batches[0])
    if "mask_positions" in batches[0]:
        return MASKED_LM
    if "decoder_input_ids" in batches[0]:
        return SEQ2SEQ
    ids, labels = ([batch[name] for batch in batches] for name in ("input_ids", "labels"))
    widths = np.array([array.shape[-1] for array in ids])
    listed = all(array.ndim > 1 for array in labels)
    sizes = np.array([array.shape[-1] for array in labels]) if listed else None
    all_ids, all_labels = (np.concatenate([x.ravel() for x in part]) for part in (ids, labels))
    if sizes is not None and np.array_equal(sizes, widths) and all_ids.size != all_labels.size:
        sizes = np.full(len(widths), -1)  # as wide as the rows, but one for each packed example
    tasks = possible_tasks(all_ids, widths, all_labels, sizes, tokens.mask)
    if len(tasks) == 2 and tasks[0] is TAG:
        varies_on_padding = len(np.unique(all_labels[all_ids == tokens.pad])) > 1
        not_tags = varies_on_padding or num_labels == widths[0] or all_labels.dtype.kind == "f"
        return tasks[1] if not_tags else TAG
    if tasks in ((CLASSIFY,), (REGRESS,)) and num_labels:
        whole = (all_labels == np.round(all_labels.astype(float))).all()
        one_each = sizes is None or sizes[0] == 1
        return CLASSIFY if num_labels > 1 and whole and one_each else REGRESS
    return tasks[0] if tasks else UNKNOWN


def task_for_head(batch: Batch, served: Sequence[Task]) -> Task:
    """For a model whose head serves these tasks. The labels decide only what the head does not."""
    if len(served) == 1:
        return served[0]
    if not served:
        return task_of_batches([batch], SpecialTokens())
    labels = batch.get("labels")
    if labels is None or labels.ndim == 1 or labels.shape[1] == 1:
        return CLASSIFY
    if labels.dtype.kind != "f" and not np.isin(labels, (0, 1)).all():
        inferred = task_of_batches([batch], SpecialTokens())
        if inferred.per_token:  # which this head will refuse
            return inferred
    return REGRESS if ((labels < 0) | (labels > 1)).any() else MULTI_LABEL


def task_for_logits(shape: tuple[int, ...]) -> Task:
    """For a model of the user's own, on data without labels."""
    if len(shape) == 3:
        return TAG
    return CLASSIFY if shape[1] > 1 else REGRESS


def recognize_text_labels(batches: Sequence[Batch], inferred: Task, end_id: int | None) -> Task:
    """By their shape, shifted labels and a decoder's labels look like tags. Their values differ."""
    if inferred not in (TAG, UNKNOWN) or any("labels" not in batch for batch in batches):
        return inferred
    if any(map(has_shifted_labels, batches)):
        return CAUSAL_LM
    return SEQ2SEQ if all(_has_decoder_labels(batch, end_id) for batch in batches) else inferred


def has_shifted_labels(batch: Batch) -> bool:
    ids, labels = batch["input_ids"], batch.get("labels")
    if labels is None or labels.shape != ids.shape:
        return False
    # Where a token repeats, as in padding, shifted and unshifted labels are equal.
    informative = (labels[:, :-1] != IGNORED) & (ids[:, :-1] != ids[:, 1:])
    return bool(informative.any() and (labels[:, :-1] == ids[:, 1:])[informative].mean() > 0.75)


def _token_task(ids: np.ndarray, labels: np.ndarray, mask_id: int | None) -> Task:
    counted = labels != IGNORED
    changed = counted & (labels != ids)
    if not changed.any():
        return CAUSAL_LM if counted.any() else TAG
    # A text may contain the mask token, and padding may have labels, but not at most positions.
    return MASKED_LM if mask_id is not None and np.mean(ids[changed] == mask_id) > 0.25 else TAG


def _has_decoder_labels(batch: Batch, end_id: int | None) -> bool:
    """Every row's labels start in the first column, have no gap, and are token ids."""
    labels = batch["labels"]
    if labels.ndim != 2 or labels.dtype.kind != "i" or len(labels) != len(batch["input_ids"]):
        return False
    counted = labels != IGNORED
    if not counted.any() or (counted[:, 1:] > counted[:, :-1]).any():
        return False
    last = np.array([row[row > 0][-1:].sum() for row in labels])
    ends_once = (last == end_id).all() and ((labels == end_id).sum(axis=1) == 1).all()
    return bool((ends_once and labels.max() > 2) or labels.max() > MOST_TAGS)
