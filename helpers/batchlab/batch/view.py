"""The one reading of a batch, shared by pictures, the audit, the adapters and the losses."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from batchlab.batch.arrays import EMPTY_MASK, IGNORED, Batch, as_arrays
from batchlab.batch.special_tokens import SpecialTokens, special_tokens
from batchlab.batch.tasks import PER_EXAMPLE, PER_TOKEN, task_of

BLOCKING = -1e4  # the mildest value in common use that still blocks attention


@dataclass(frozen=True)
class View:
    """What a batch holds, whatever its layout. A cell is one place in the (rows, width) of `ids`.

    Examples are numbered in reading order. Multiple choice has `choices` rows for each question.
    """

    arrays: Batch
    tokens: SpecialTokens
    task: str | None
    choices: int = 1

    @property
    def ids(self) -> np.ndarray:
        return self.arrays["input_ids"]

    @cached_property
    def token_mask(self) -> np.ndarray | None:
        """The usual attention mask, with one entry a cell."""
        mask = self._like_ids("attention_mask")
        return None if mask is None else mask != 0

    @property
    def positions(self) -> np.ndarray | None:
        return self._like_ids("position_ids")

    @cached_property
    def token_labels(self) -> np.ndarray | None:
        return self._like_ids("labels") if self.task in PER_TOKEN else None

    @property
    def example_labels(self) -> np.ndarray | None:
        return self.arrays.get("labels") if self.task in PER_EXAMPLE else None

    @cached_property
    def labelled(self) -> np.ndarray:
        """The cells with a label that a loss would count."""
        labels = self.token_labels
        return np.zeros(self.ids.shape, bool) if labels is None else labels != IGNORED

    @cached_property
    def targets(self) -> np.ndarray:
        """What each cell's output is scored against: for a causal LM, its example's next label."""
        targets = np.full(self.ids.shape, IGNORED)
        if self.token_labels is None:
            return targets
        if self.task != "causal_lm":
            return np.where(self.real, self.token_labels, IGNORED)
        goes_on = self.real[:, :-1] & self.real[:, 1:] & ~self.starts[:, 1:]
        targets[:, :-1][goes_on] = self.token_labels[:, 1:][goes_on]
        return targets

    @cached_property
    def scored(self) -> np.ndarray:
        """The cells that have a target."""
        return self.targets != IGNORED

    @cached_property
    def text_ids(self) -> np.ndarray:
        """The ids with a masked LM's hidden tokens put back."""
        if self.task != "masked_lm" or (labels := self.token_labels) is None:
            return self.ids
        seen = True if self.token_mask is None else self.token_mask | (labels == self.tokens.pad)
        return np.where(self.labelled & seen, labels, self.ids)

    @cached_property
    def real(self) -> np.ndarray:
        """The cells that are not padding. Where the ids can tell, they overrule the mask."""
        positions = self.positions
        if self.flat:
            return np.arange(self.ids.size)[None] < self.arrays["cu_seq_lens_q"][-1]
        if self._stated_starts is not None and positions is not None:
            return self._stated_starts | (np.diff(positions, prepend=positions[:, :1]) == 1)
        if self.tokens.pad is None:
            return np.ones(self.ids.shape, bool) if self.token_mask is None else self.token_mask
        # Only a run of the pad id at either end of a row is padding. One inside is the text's own.
        is_pad = self.text_ids == self.tokens.pad
        left = np.logical_and.accumulate(is_pad, axis=1)
        right = np.logical_and.accumulate(is_pad[:, ::-1], axis=1)[:, ::-1]
        if not self.tokens.pad_may_be_text:
            return ~(left | right)
        padding = np.zeros_like(is_pad) if self.token_mask is None else is_pad & ~self.token_mask
        padding[:, :-1] |= left[:, 1:]  # all of a run but the cell beside the text
        padding[:, 1:] |= right[:, :-1]
        return ~padding

    @cached_property
    def starts(self) -> np.ndarray:
        """The first cell of each example."""
        if self._stated_starts is not None:
            return self._stated_starts
        starts = self.real.cumsum(axis=1) == 1
        labels = self.example_labels
        if labels is None or len(labels) * self.choices != len(self.ids):  # or a row is an example
            if (positions := self.positions) is not None:
                starts[:, 1:] |= (np.diff(positions) <= 0) & self.real[:, :-1]
            if self.task not in ("masked_lm", "causal_lm"):  # running text may hold it anywhere
                starts |= self.ids == self.tokens.opening
        return starts & self.real

    @cached_property
    def owner(self) -> np.ndarray:
        """The example in each cell, or -1 on padding."""
        return np.where(self.real, self.starts.cumsum().reshape(self.ids.shape) - 1, -1)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.bincount(self.owner[self.real])

    @cached_property
    def offsets(self) -> np.ndarray:
        """How many tokens of its example come before each cell; 0 on padding."""
        offsets = np.zeros(self.ids.shape, np.int64)
        before = np.cumsum(self.lengths) - self.lengths
        offsets[self.real] = np.arange(self.lengths.sum()) - np.repeat(before, self.lengths)
        return offsets

    @cached_property
    def packed(self) -> bool:
        """Some row holds several examples, or is laid out so that it could."""
        return self._stated_starts is not None or bool(self.starts.sum(axis=1).max() > 1)

    @property
    def flat(self) -> bool:
        """It is one row, with its examples' boundaries beside it."""
        return len(self.ids) == 1 and np.ndim(self.arrays.get("cu_seq_lens_q", 0)) == 1

    @property
    def guarded(self) -> bool:
        """It is flat, and only attention that reads the boundaries can run it."""
        return self.flat and np.shape(self.arrays.get("attention_mask", 0)) == EMPTY_MASK

    def by_example(self, cells: np.ndarray) -> list[np.ndarray]:
        """Each example's part of an array that has a value for each cell."""
        return np.split(cells[self.real], np.cumsum(self.lengths)[:-1])

    def right_padded(self, examples: np.ndarray, pad: int) -> "View":
        """Only these examples, in rising order, one to a row from its first column."""
        lengths, chosen = self.lengths[examples], np.isin(self.owner, examples)
        real = np.arange(lengths.max()) < lengths[:, None]
        arrays = {"attention_mask": real.astype(np.int64)}
        for name, values in self.arrays.items():
            if name in ("attention_mask", "position_ids", "example_starts") or not values.ndim:
                continue
            own_width = name.startswith("decoder_") or (
                name == "labels" and self.task not in PER_TOKEN
            )
            if values.shape[:2] == self.ids.shape and not own_width:
                filler = {"input_ids": pad, "labels": IGNORED}.get(name, 0)
                arrays[name] = np.full(real.shape + values.shape[2:], filler).astype(values.dtype)
                arrays[name][real] = values[chosen]
            elif len(values) == len(self.lengths):
                arrays[name] = values[examples]
        return View(arrays, SpecialTokens(), self.task)

    @cached_property
    def pair_mask(self) -> np.ndarray | None:
        """For a mask over pairs of cells: may the real cell i of a row look at its cell j?"""
        mask, (rows, width) = self.arrays.get("attention_mask"), self.ids.shape
        if mask is None or mask.ndim < 3 or mask.shape[-1] != width or len(mask) not in (1, rows):
            return None
        additive = mask.ndim == 4 and mask.dtype != bool
        mask = mask[:, 0] if mask.ndim == 4 else mask
        return (mask > BLOCKING if additive else mask != 0) & self.real[:, :, None]

    @cached_property
    def wrongly_masked(self) -> np.ndarray:
        """Padding that the mask shows, and tokens that it hides."""
        if self.token_mask is not None:
            return self.token_mask != self.real
        if self.pair_mask is not None:
            return self.pair_mask.any(axis=1) != self.real
        fits_no_cell = "attention_mask" in self.arrays and not self.guarded
        return np.full(self.ids.shape, fits_no_cell)

    @cached_property
    def sees_others(self) -> np.ndarray:
        """The tokens that may attend to another example."""
        if self.guarded:
            return np.zeros(self.ids.shape, bool)
        if self.pair_mask is None or not self.packed:
            return self.real & (self.starts.sum(axis=1, keepdims=True) > 1)
        strangers = (self.owner[:, :, None] != self.owner[:, None, :]) & self.real[:, None, :]
        return (self.pair_mask & strangers).any(axis=2)

    @cached_property
    def _stated_starts(self) -> np.ndarray | None:
        if self.flat:
            return np.isin(np.arange(self.ids.size), self.arrays["cu_seq_lens_q"][:-1])[None]
        if "example_starts" not in self.arrays:
            return None
        starts = np.zeros(self.ids.shape, bool)
        starts[tuple(self.arrays["example_starts"].T)] = True
        return starts

    def _like_ids(self, name: str) -> np.ndarray | None:
        values = self.arrays.get(name)
        return values if values is not None and values.shape == self.ids.shape else None


def view_of(batch: Any, tokenizer: Any = None, task: str | None = None) -> View:
    """Without a tokenizer, the mask says what is padding. Without a task, the labels say."""
    arrays, tokens, choices = as_arrays(batch), special_tokens(tokenizer), 1
    shape, labels = arrays["input_ids"].shape, arrays.get("labels")
    if len(shape) == 3 and shape[1] > 1 and (labels is None or labels.shape == shape[:1]):
        choices = shape[1]
        arrays = {k: v.reshape(-1, shape[2]) if v.shape == shape else v for k, v in arrays.items()}
    if arrays["input_ids"].ndim != 2 or 0 in shape:
        raise ValueError(
            f"The token ids have shape {shape}, and a batch has (rows, tokens). Batch the examples "
            "first and only once, and squeeze any axis that return_tensors added; for one text, "
            "call tokenizer([text])."
        )
    return View(arrays, tokens, task or task_of([arrays], tokens), choices)
