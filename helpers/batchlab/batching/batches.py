"""`Batches`: a tokenised dataset as padded or packed NumPy batches."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from batchlab.arguments import one_of, whole_number
from batchlab.batch.arrays import Batch
from batchlab.batching.epochs import Epochs, Ticket
from batchlab.batching.packing import pack
from batchlab.batching.padding import pad, round_up
from batchlab.batching.plan import ByBudget, ByCount, Packed, Plan
from batchlab.batching.storage import TokenStore

if TYPE_CHECKING:
    from datasets import Dataset


class Batches(Epochs):
    """Yields dicts of NumPy arrays from a tokenised, unpadded `Dataset`; each pass is an epoch.

    Give `batch_size`, the rows of the array, or `max_tokens`, a bound on its rows times its width.
    `order` is "sequential", "shuffled" or "bucketed". `layout` is "padded", or "packed" with
    several examples in each row of `row_length`.
    """

    def __init__(
        self,
        dataset: Dataset,
        *,
        pad_id: int,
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
        if pad_id is None:
            raise ValueError("pad_id is None: set tokenizer.pad_token, as GPT-2 has none.")
        if (batch_size is None) == (max_tokens is None):
            raise ValueError("Give exactly one of batch_size and max_tokens.")
        self.pad_id = whole_number("pad_id", pad_id, 0)
        self.batch_size = None if batch_size is None else whole_number("batch_size", batch_size, 1)
        self.max_tokens = None if max_tokens is None else whole_number("max_tokens", max_tokens, 1)
        self.row_length = None if row_length is None else whole_number("row_length", row_length, 1)
        self.pad_to_multiple_of = whole_number("pad_to_multiple_of", pad_to_multiple_of, 1)
        self.order = one_of("order", order, ("sequential", "shuffled", "bucketed"))
        self.layout = one_of("layout", layout, ("padded", "packed"))
        if (layout == "packed") != (row_length is not None):
            raise ValueError("layout='packed' and row_length go together. Give both or neither.")
        self._store = TokenStore(dataset, self.pad_id)
        super().__init__(len(dataset), seed, rank, world_size)
        self._planner = self._choose_planner()

    def _choose_planner(self) -> ByCount | ByBudget | Packed:
        lengths, shared = self._store.lengths, (self.order, self.seed, self.world_size)
        if self.row_length:
            _refuse_long_rows(lengths, lengths, "row_length", self.row_length)
            return Packed(lengths, self.row_length, self._lines_a_batch(self.row_length), *shared)
        if self.max_tokens:
            widths = round_up(lengths, self.pad_to_multiple_of)
            _refuse_long_rows(lengths, widths, "max_tokens", self.max_tokens)
            return ByBudget(widths, self.max_tokens, *shared)
        assert self.batch_size
        return ByCount(lengths, self.batch_size, *shared)

    def _lines_a_batch(self, row_length: int) -> int:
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

    def _count(self) -> int:
        return self._planner.count

    def _plan(self, epoch: int) -> Plan:
        return self._planner.plan(epoch)

    def _build(self, ticket: Ticket) -> Batch:
        if self.row_length and ticket.lines is not None:
            return pack(self._store, ticket.rows, ticket.lines, self.row_length)
        return pad(self._store, ticket.rows, self.pad_to_multiple_of)

    def _settings(self) -> dict[str, Any]:
        names = "pad_id batch_size max_tokens order layout row_length pad_to_multiple_of"
        return {name: getattr(self, name) for name in names.split()}

    def _contents(self) -> Iterable[np.ndarray]:
        columns = self._store.per_token | self._store.per_row
        return [self._store.lengths, *(columns[name] for name in sorted(columns))]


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
