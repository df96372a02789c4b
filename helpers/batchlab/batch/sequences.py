"""Labels that are text: shifted by a pipeline, or for the decoder of an encoder-decoder.

By their shape alone, both can pass for tags. What they hold gives them away.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from batchlab.batch.arrays import IGNORED, Batch
from batchlab.batch.view import View

WRITING = ("causal_lm", "seq2seq")
MOST_TAGS = 1000  # a larger label is a token's id


class ShiftedView(View):
    """A causal LM's batch in which each label is the next token already, as keras-hub wants it."""

    @cached_property
    def targets(self) -> np.ndarray:
        return np.where(self.real, self.arrays["labels"], IGNORED)


def text_task(batches: Sequence[Batch], task: str | None, end: int | None) -> str | None:
    """`task` as it was inferred, unless the labels turn out to be text."""
    if task not in ("tag", None) or any("labels" not in batch for batch in batches):
        return task
    if any(map(_is_shifted, batches)):
        return "causal_lm"
    return "seq2seq" if all(_holds_answers(batch, end) for batch in batches) else task


def with_task(view: View, task: str | None) -> View:
    kind = ShiftedView if task == "causal_lm" and _is_shifted(view.arrays) else View
    arrays = _without_padding_sequences(view) if task == "causal_lm" else view.arrays
    return kind(arrays, view.tokens, task, view.choices)


def decoder_side(view: View) -> View | None:
    """An encoder-decoder's labels as rows of their own, in which each cell is its own target."""
    labels = view.arrays.get("labels")
    if view.task != "seq2seq" or labels is None or labels.ndim != 2 or not labels.size:
        return None
    counted = labels >= 0
    ids = np.where(counted, labels, view.tokens.pad or 0).astype(np.int64)
    arrays = {"input_ids": ids, "labels": labels, "attention_mask": counted}
    return View(arrays, view.tokens._replace(opening=None), "tag")


def trained_on(view: View) -> np.ndarray:
    """The cells whose token the model is taught to write, padding included."""
    if view.task != "causal_lm":
        return view.labelled
    if isinstance(view, ShiftedView):
        return np.pad(view.labelled[:, :-1], ((0, 0), (1, 0)))
    return view.labelled & (np.arange(view.ids.shape[1]) > 0)  # nothing comes before a row


def _without_padding_sequences(view: View) -> Batch:
    """TRL numbers the padding after a packed row as if it were one more example."""
    arrays, positions = view.arrays, view.positions
    if positions is None or "attention_mask" in arrays or "example_starts" in arrays:
        return arrays
    starts = np.diff(positions, prepend=positions[:, :1]) <= 0
    last = starts.cumsum(axis=1) == starts.sum(axis=1, keepdims=True)
    blank = (view.ids == view.tokens.pad) & (arrays.get("labels", IGNORED) == IGNORED)
    padding = last & (blank | ~last).all(axis=1, keepdims=True)
    if not padding.any():
        return arrays
    kept = {name: x for name, x in arrays.items() if not name.startswith("cu_seq_lens")}
    stated = {
        "example_starts": np.argwhere(starts & ~padding),
        "position_ids": positions * ~padding,
    }
    return kept | stated


def _is_shifted(batch: Batch) -> bool:
    ids, labels = batch["input_ids"], batch.get("labels")
    if labels is None or labels.shape != ids.shape:
        return False
    # Within a run of one token, such as padding, both readings agree.
    telling = (labels[:, :-1] != IGNORED) & (ids[:, :-1] != ids[:, 1:])
    return bool(telling.any() and (labels[:, :-1] == ids[:, 1:])[telling].mean() > 0.75)


def _holds_answers(batch: Batch, end: int | None) -> bool:
    """Every row's labels start in the first column and have no gap, and are ids."""
    labels = batch["labels"]
    if labels.ndim != 2 or labels.dtype.kind != "i" or len(labels) != len(batch["input_ids"]):
        return False
    counted = labels != IGNORED
    if not counted.any() or (counted[:, 1:] > counted[:, :-1]).any():
        return False
    last = np.array([row[row > 0][-1:].sum() for row in labels])
    closed = (last == end).all() and ((labels == end).sum(axis=1) == 1).all() and labels.max() > 2
    return bool(closed or labels.max() > MOST_TAGS)
