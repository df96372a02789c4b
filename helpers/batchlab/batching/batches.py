"""`Batches`: a tokenised dataset as padded, packed or flat NumPy batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from batchlab.arguments import one_of, whole_number
from batchlab.batch.arrays import Batch
from batchlab.batch.special_tokens import SpecialTokens, special_tokens
from batchlab.batching.columns import read_columns
from batchlab.batching.cursor import Cursor, CursorMixin
from batchlab.batching.fitting import choose_mask_dtype, choose_side, choose_task, refuse_misfit
from batchlab.batching.flat import flat
from batchlab.batching.packed import packed
from batchlab.batching.padded import padded, round_up
from batchlab.batching.plan import BatchPlan, ByBudget, ByCount, Packed
from batchlab.batching.storage import TokenStore
from batchlab.models.traits import Traits, traits_of

if TYPE_CHECKING:
    from datasets import Dataset


class Batches(CursorMixin):
    """Yields dicts of NumPy arrays from a tokenised, unpadded `Dataset`; each pass is an epoch.

    Give `tokenizer` or `pad_id`. Give `batch_size`, the rows of the array, or `max_tokens`, a bound
    on its rows times its width. `order` is "sequential", "shuffled" or "bucketed". `layout` is
    "padded", "packed" with several examples in each row of `row_length`, or "flat" with the
    `batch_size` examples of a padded batch in one row. `model`, a model or its config, settles
    masks and positions. `task` is inferred from the labels if left out.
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
        relaid = layout != "padded" or bool((lengths % self.pad_to_multiple_of).any())
        self.task = choose_task(task, columns, tokens, traits, must_decide=relaid)
        self.padding_side = choose_side(padding_side, tokenizer, self.task, layout, traits)
        self._store = TokenStore(columns, tokens, self.task)
        refuse_misfit(traits, self.task, layout, self.padding_side, int(lengths.max()))
        self._lay_out = self._choose_layout(traits)
        self.cursor = Cursor(len(dataset), seed, rank, world_size, self._identity)
        self.seed, self.rank, self.world_size = self.cursor.seed, rank, world_size
        self.cursor.planner = self._choose_planner()

    def build(self, plans: Iterable[BatchPlan]) -> Iterator[Batch]:
        return (self._lay_out(self._store, plan) for plan in plans)

    def distinct_ids(self) -> np.ndarray:
        """Every token id that a batch may hold, the pad id among them."""
        return np.unique(self._store.per_token["input_ids"])

    def _choose_layout(self, traits: Traits | None) -> Callable[[TokenStore, BatchPlan], Batch]:
        first = traits.first_position if traits else 0
        if self.layout == "flat":
            return partial(flat, first_position=first)
        if self.row_length:
            causal = traits.causal if traits else self.task == "causal_lm"
            return partial(
                packed,
                row_length=self.row_length,
                causal=causal,
                first_position=first,
                mask_dtype=choose_mask_dtype(traits),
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
            return Packed(lengths, self.row_length, self._bins_a_batch(self.row_length), *shared)
        if self.max_tokens:
            widths = round_up(lengths, self.pad_to_multiple_of)
            _refuse_long_rows(lengths, widths, "max_tokens", self.max_tokens)
            if self.layout == "flat":
                return Packed(lengths, self.max_tokens, 1, *shared)
            return ByBudget(widths, self.max_tokens, *shared)
        assert self.batch_size
        return ByCount(lengths, self.batch_size, *shared)

    def _bins_a_batch(self, row_length: int) -> int:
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
            f"{len(too_long)} of {len(lengths)} rows are too long. Tokenise with truncation=True "
            f"and a max_length that fits, or raise {name}."
        )
