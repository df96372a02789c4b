"""A tokenised dataset as a few flat arrays, so that a batch is one NumPy look-up a column."""

from collections.abc import Mapping

import numpy as np

from batchlab.batch.arrays import IGNORED, Batch
from batchlab.batch.special_tokens import SpecialTokens
from batchlab.batch.tasks import PER_EXAMPLE, PER_TOKEN
from batchlab.batching.columns import Column, batch_type

PADDING_CELL = -1
FILLERS = {"labels": IGNORED, "special_tokens_mask": 1, "word_ids": -1}


class TokenStore:
    """Row r lies at `starts[r] : starts[r] + lengths[r]` in each array of `per_token`.

    Each of those arrays ends with its column's padding value, at index PADDING_CELL. `answers`
    holds an encoder-decoder's labels, which have lengths of their own.
    """

    def __init__(
        self, columns: Mapping[str, Column], tokens: SpecialTokens, task: str | None
    ) -> None:
        _, self.lengths, self.starts = columns["input_ids"]
        if not self.lengths.all():
            raise ValueError(f"Row {self.lengths.argmin()} has no tokens. Filter out empty rows.")
        _refuse_padding(columns, tokens)
        self.task, self._fillers = task, FILLERS | {"input_ids": tokens.pad}
        self.per_token: dict[str, np.ndarray] = {}
        self.per_row: dict[str, np.ndarray] = {}
        self.answers: Column | None = None
        self.contents: dict[str, np.ndarray] = {}  # what a stored state's digest covers
        self._types: dict[str, np.dtype] = {}
        for name, column in columns.items():
            if name != "attention_mask":
                self._add(name, column, task if name == "labels" else None)

    def _add(self, name: str, column: Column, task: str | None) -> None:
        values, sizes, _ = column
        as_floats = task in ("multi_label", "regress")
        self._types[name] = batch_type(values.astype(float) if as_floats else values)
        self.contents[name] = values
        fits_tokens = sizes is not None and np.array_equal(sizes, self.lengths)
        if fits_tokens:
            filler = self._fillers.get(name) or 0
            kind = np.result_type(values.dtype, np.min_scalar_type(-abs(filler) - 1))
            self.contents[name] = np.append(values, np.array(filler, dtype=kind))
        if sizes is None and task in (*PER_TOKEN, "seq2seq"):
            raise ValueError(f"The task {task!r} needs a list of labels in each row, not a number.")
        if task == "seq2seq":
            self.answers = column
        elif sizes is None:
            self.per_row[name] = values
        elif fits_tokens and task not in PER_EXAMPLE:
            self.per_token[name] = self.contents[name]
        elif (sizes == sizes[0]).all() and task not in PER_TOKEN:
            self.per_row[name] = values.reshape(len(sizes), -1)
        elif task in PER_EXAMPLE:
            raise ValueError(
                f"The rows have from {sizes.min()} to {sizes.max()} labels, and {task!r} needs "
                "equally many in each. For several classes a row, give a 0 or 1 for every class."
            )
        else:
            row = np.flatnonzero(sizes != self.lengths)[0]
            raise ValueError(
                f"Row {row} has {self.lengths[row]} tokens but {sizes[row]} values in {name!r}. "
                "Give one value a token (align_tags does that for tags), or remove the column. "
                "For an encoder-decoder's labels, pass task='seq2seq'."
            )

    def gather(self, rows: np.ndarray, cells: np.ndarray) -> Batch:
        """`cells` says which stored token goes where; `rows` picks the other columns."""
        batch = {name: flat.take(cells) for name, flat in self.per_token.items()}
        batch |= {name: values[rows] for name, values in self.per_row.items()}
        return {name: x.astype(self._types[name], copy=False) for name, x in batch.items()}


def _refuse_padding(columns: Mapping[str, Column], tokens: SpecialTokens) -> None:
    ids, lengths, starts = columns["input_ids"]
    if "attention_mask" in columns:
        mask = columns["attention_mask"]
        if not mask.values.all():
            row = np.searchsorted(mask.starts, mask.values.argmin(), side="right") - 1
            raise ValueError(f"Row {row} is padded already. Tokenise without padding.")
        return
    is_pad, lasts = ids == tokens.pad, starts + lengths - 1
    padded = is_pad[starts] | is_pad[lasts]
    if tokens.pad_may_be_text:  # one beside the text may be its start or end token, but not two
        inward = np.minimum(1, lengths - 1)
        padded = is_pad[starts] & is_pad[starts + inward] | is_pad[lasts] & is_pad[lasts - inward]
        padded &= ~np.logical_and.reduceat(is_pad, starts)
        # Given a bare id, we go by the look of padding: rows of one width, some ending in it.
        only_at_ends = is_pad.sum() == is_pad[lasts].sum() < len(lengths)
        if not tokens.all and only_at_ends and lengths.min() == lengths.max() > 1:
            padded |= is_pad[lasts]
    if padded.any():
        raise ValueError(
            f"Row {padded.argmax()} is padded already: it starts or ends with the pad id "
            f"{tokens.pad}. Tokenise without padding. If those tokens are text, add an "
            "attention_mask column of ones."
        )
