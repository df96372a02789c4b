"""`Batches`: a tokenized dataset as padded, packed or flat NumPy batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from batchlab.arguments import one_of, whole_number
from batchlab.batch.arrays import Batch
from batchlab.batch.special_tokens import SpecialTokens, special_tokens
from batchlab.batching import compatibility
from batchlab.batching.cursor import Cursor, CursorMixin
from batchlab.batching.dataset_columns import read_columns
from batchlab.batching.flat import flat
from batchlab.batching.packed import packed
from batchlab.batching.padded import padded, round_up
from batchlab.batching.plan import BatchPlan, ByBudget, ByCount, Packed
from batchlab.batching.storage import TokenStore
from batchlab.models.probe import Probe
from batchlab.models.traits import traits_of

if TYPE_CHECKING:
    from datasets import Dataset


class Batches(CursorMixin):
    """An iterable of NumPy batches over a tokenized, unpadded `Dataset`. Each pass is one epoch.

    Args:
        dataset: It has `input_ids`, and may have labels and other numeric columns.
        tokenizer: Gives the pad id and the padding side. Give this or `pad_id`.
        pad_id: The id of the padding token.
        model: A transformers model or its config. Masks and positions are then made for it, and a
            layout for which `model(**batch)` would be wrong is refused.
        task: `"classify"`, `"multi_label"`, `"regress"`, `"tag"`, `"masked_lm"`, `"causal_lm"`,
            `"seq2seq"`, `"span"` or `"generate"`. By default it is inferred from the labels.
        padding_side: `"right"` or `"left"`.
        batch_size: The rows of a batch, or the examples of a flat one. Give this or `max_tokens`.
        max_tokens: The most tokens in a batch, padding included.
        order: `"shuffled"`, `"sequential"`, or `"bucketed"` to group examples by length.
        layout: `"padded"`, `"packed"` for several examples in each row, or `"flat"` for one row
            without padding.
        row_length: The length of a packed row.
        seed: With the epoch, it decides the order.
        rank: The number of this process, in distributed training.
        world_size: How many processes share the dataset.
        pad_to_multiple_of: The padded length is rounded up to a multiple of this.

    Raises:
        ValueError: If the labels, the layout and the model do not fit together, or an example is
            too long.

    Example:
        >>> import batchlab, datasets
        >>> rows = datasets.Dataset.from_dict({"input_ids": [[5, 6, 7], [8]], "label": [1, 0]})
        >>> (batch,) = batchlab.Batches(rows, pad_id=0, batch_size=2, order="sequential")
        >>> batch["input_ids"].tolist(), batch["attention_mask"].tolist()
        ([[5, 6, 7], [8, 0, 0]], [[1, 1, 1], [1, 0, 0]])
    """

    def __init__(
        self,
        dataset: Dataset,
        *,
        tokenizer: Any = None,
        pad_id: int | None = None,
        model: Any = None,
        task: str | None = None,
        padding_side: str | None = None,
        batch_size: int | None = None,
        max_tokens: int | None = None,
        order: str = "shuffled",
        layout: str = "padded",
        row_length: int | None = None,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
        pad_to_multiple_of: int = 1,
    ) -> None:
        tokens = _padding_tokens(tokenizer, pad_id)
        if (batch_size is None) == (max_tokens is None):
            raise ValueError("Give exactly one of batch_size and max_tokens.")
        self.pad_id = tokens.pad
        self.batch_size = None if batch_size is None else whole_number("batch_size", batch_size, 1)
        self.max_tokens = None if max_tokens is None else whole_number("max_tokens", max_tokens, 1)
        self.row_length = None if row_length is None else whole_number("row_length", row_length, 1)
        self.pad_to_multiple_of = whole_number("pad_to_multiple_of", pad_to_multiple_of, 1)
        self.order = one_of("order", order, ("sequential", "shuffled", "bucketed"))
        self.layout = one_of("layout", layout, ("padded", "packed", "flat"))
        if (layout == "packed") != (row_length is not None):
            raise ValueError("layout='packed' and row_length go together. Give both or neither.")
        if layout == "flat" and pad_to_multiple_of > 1:
            raise ValueError("A flat batch has no padding. Leave pad_to_multiple_of out.")

        columns, traits = read_columns(dataset), None if model is None else traits_of(model)
        lengths = columns["input_ids"].sizes
        rounded_up = bool((lengths % self.pad_to_multiple_of).any())
        must_decide = layout != "padded" or rounded_up
        record = compatibility.choose_task(task, columns, tokens, traits, must_decide)
        self.task = record.name
        self.padding_side = compatibility.choose_side(
            padding_side, tokenizer, record, layout, traits
        )
        self._store = TokenStore(columns, tokens, record)
        probe = None
        if traits is not None:
            traits.require_task(record)
            probe = compatibility.probe_for(traits, layout)
            self._check_model(probe, rounded_up)
        self._lay_out = self._choose_layout(probe)
        self.cursor = Cursor(len(dataset), seed, rank, world_size, self._identity)
        self.seed, self.rank, self.world_size = self.cursor.seed, rank, world_size
        self.cursor.planner = self._choose_planner()

    def build(self, plans: Iterable[BatchPlan]) -> Iterator[Batch]:
        return (self._lay_out(self._store, plan) for plan in plans)

    def _check_model(self, probe: Probe, rounded_up: bool) -> None:
        lengths = self._store.lengths
        longest = int(lengths.max())
        probe.require_length(longest)
        if self.layout == "flat":
            compatibility.check_flat(probe, longest)
        elif self.row_length:
            compatibility.check_packed(probe, longest, self.row_length)
        elif rounded_up or (self.batch_size != 1 and lengths.min() < longest):  # there is padding
            width = int(round_up(lengths.max(), self.pad_to_multiple_of))
            compatibility.check_padded(probe, self._store.task, self.padding_side, width)
            if self.padding_side == "right":
                compatibility.check_pad_id(probe.traits, self.pad_id)

    def _choose_layout(self, probe: Probe | None) -> Callable[[TokenStore, BatchPlan], Batch]:
        traits, first = (probe.traits, probe.first_position) if probe else (None, 0)
        if self.layout == "flat":
            return partial(flat, first_position=first)
        if self.row_length:
            causal = traits.causal if traits else self._store.task.next_token
            return partial(
                packed,
                row_length=self.row_length,
                causal=causal,
                first_position=first,
                mask_dtype=compatibility.choose_mask_dtype(traits),
            )
        numbered = traits is None or traits.takes_positions
        return partial(
            padded,
            multiple=self.pad_to_multiple_of,
            left=self.padding_side == "left",
            first_position=first if numbered else None,
        )

    def _choose_planner(self) -> ByCount | ByBudget | Packed:
        lengths, shared = self._store.lengths, (self.order, self.seed, self.world_size)
        if self.row_length:
            _refuse_long_rows(lengths, lengths, "row_length", self.row_length)
            return Packed(lengths, self.row_length, self._rows_per_batch(self.row_length), *shared)
        if self.max_tokens:
            widths = round_up(lengths, self.pad_to_multiple_of)
            _refuse_long_rows(lengths, widths, "max_tokens", self.max_tokens)
            if self.layout == "flat":
                return Packed(lengths, self.max_tokens, 1, *shared)
            return ByBudget(widths, self.max_tokens, *shared)
        assert self.batch_size
        return ByCount(lengths, self.batch_size, *shared)

    def _rows_per_batch(self, row_length: int) -> int:
        if row_length % self.pad_to_multiple_of:
            raise ValueError(
                f"A packed batch is row_length wide, and {row_length} is no multiple of "
                f"{self.pad_to_multiple_of}. Choose a row_length that is."
            )
        if self.max_tokens and self.max_tokens < row_length:
            raise ValueError(
                f"max_tokens is {self.max_tokens}, less than one packed row of {row_length}. "
                "Raise max_tokens or lower row_length."
            )
        return self.batch_size or (self.max_tokens or 0) // row_length

    def _identity(self) -> tuple[dict[str, Any], list[np.ndarray]]:
        names = "pad_id batch_size max_tokens order layout row_length pad_to_multiple_of"
        columns = self._store.contents
        contents = [self._store.lengths, *(columns[name] for name in sorted(columns))]
        return {name: getattr(self, name) for name in names.split()}, contents


def _padding_tokens(tokenizer: Any, pad_id: int | None) -> SpecialTokens:
    tokens = special_tokens(tokenizer)
    if tokenizer is not None and pad_id is not None:
        raise ValueError("Give one of tokenizer and pad_id, not both.")
    if pad_id is None and tokens.pad is None:
        raise ValueError(
            "There is no pad id. Give tokenizer= or pad_id=. If the tokenizer has no pad token, "
            "as GPT-2's has none, set tokenizer.pad_token = tokenizer.eos_token."
        )
    return tokens if pad_id is None else SpecialTokens(whole_number("pad_id", pad_id, 0))


def _refuse_long_rows(lengths: np.ndarray, widths: np.ndarray, name: str, limit: int) -> None:
    too_long = np.flatnonzero(widths > limit)
    if len(too_long):
        row = too_long[0]
        padded = f" ({widths[row]} once padded)" if widths[row] != lengths[row] else ""
        raise ValueError(
            f"Row {row} has {lengths[row]} tokens{padded}, more than {name}={limit}; "
            f"{len(too_long)} of {len(lengths)} rows are too long. Tokenize with truncation=True "
            f"and a max_length that fits, or raise {name}."
        )
