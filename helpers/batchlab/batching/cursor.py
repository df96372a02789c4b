"""Tracks the epoch and step of a source of batches, shards it by rank, and resumes it."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from batchlab.arguments import whole_number
from batchlab.batch.arrays import Batch
from batchlab.batching.plan import BatchPlan, ByBudget, ByCount, Packed
from batchlab.batching.state import Position, digest, read_state, write_state

Item = TypeVar("Item")
_previews: list[dict["Cursor", int]] = []  # for each open preview, every cursor's next epoch


@contextlib.contextmanager
def preview() -> Iterator[None]:
    """Inside the block, every cursor's passes count from epoch 0 and do not change its state.

    It covers all cursors, since one may be hidden behind `tf.data` or a generator.
    """
    _previews.append({})
    try:
        yield
    finally:
        _previews.pop()


class Cursor:
    """The position of one source of batches, which must set `planner`.

    `describe` returns the settings and the data that a loaded state must match.
    """

    planner: ByCount | ByBudget | Packed

    def __init__(
        self,
        rows: int,
        seed: int,
        rank: int,
        world_size: int,
        describe: Callable[[], tuple[dict[str, Any], list[np.ndarray]]],
    ) -> None:
        self.seed = whole_number("seed", seed, 0)
        self.world_size = whole_number("world_size", world_size, 1)
        self.rank = whole_number("rank", rank, 0)
        if rank >= world_size:
            raise ValueError(
                f"rank is {rank}, but world_size is {world_size}. "
                f"Ranks run from 0 to {world_size - 1}."
            )
        if rows < world_size:
            raise ValueError(
                f"There are {rows} rows for {world_size} ranks, so a rank would get nothing. "
                "Use more data or a smaller world_size."
            )
        self.rows, self._describe = rows, describe
        self._next_epoch = 0
        self._loaded: Position | None = None  # until a pass starts
        self._latest: Position | None = None  # advanced by the latest pass

    def __len__(self) -> int:
        return len(range(self.rank, self.planner.count, self.world_size))

    def plans(self, start: Position) -> Iterator[BatchPlan]:
        """This rank's batches from `start` to the end of that epoch. The cursor does not move."""
        plan = self.planner.plan(start.epoch)
        first = self.rank + start.step * self.world_size
        for number in range(first, len(plan.starts), self.world_size):
            span = slice(plan.starts[number], plan.stops[number])
            bins = None if plan.bins is None else plan.bins[span] - plan.bins[span.start]
            yield BatchPlan(start.epoch, number, plan.rows[span], bins)

    def run(self, build: Callable[[Iterator[BatchPlan]], Iterable[Item]]) -> Iterator[Item]:
        """Start a pass. `build` may read plans ahead: only what it yields counts as consumed."""
        if _previews:
            position = Position(_previews[-1].get(self, 0))
            self.set_epoch(position.epoch + 1)
        else:
            position = self._latest = self._upcoming()
            self._next_epoch, self._loaded = position.epoch + 1, None
        return self._counting(position, build(self.plans(replace(position))))

    def _counting(self, position: Position, items: Iterable[Item]) -> Iterator[Item]:
        # A rank with one step fewer than the others skips it, so that its state says "finished".
        steps, end = len(self), self._max_steps
        for item in items:
            position.step = position.step + 1 if position.step + 1 < steps else end
            yield item
        position.step = end

    def set_epoch(self, epoch: int) -> None:
        epoch = whole_number("epoch", epoch, 0)
        if _previews:
            _previews[-1][self] = epoch
        else:
            self._next_epoch = epoch

    def state_dict(self) -> dict[str, Any]:
        """The position of the pass in progress, or else the start of the next one."""
        last = self._latest or self._loaded
        in_progress = self._latest is not None and self._latest.step < self._max_steps
        # The end of an epoch is stored as such, since trainers ask for that epoch on resuming.
        ended = last and last.step == self._max_steps and last.epoch + 1 == self._next_epoch
        return write_state(
            last if last and (in_progress or ended) else self._upcoming(), self._identity
        )

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        position = read_state(state, self._identity, self._max_steps)
        self._loaded, self._latest = position, None
        # Compare with the longest rank, so that all ranks continue in the same epoch.
        finished = position.step == self._max_steps
        self._next_epoch = position.epoch + 1 if finished else position.epoch

    @property
    def left_over(self) -> int:
        plan = self.planner.plan((self._latest or self._loaded or self._upcoming()).epoch)
        return self.rows - int((plan.stops - plan.starts).sum())

    @property
    def _max_steps(self) -> int:
        return math.ceil(self.planner.count / self.world_size)

    def _upcoming(self) -> Position:
        epoch, loaded = self._next_epoch, self._loaded
        return Position(epoch, loaded.step if loaded and loaded.epoch == epoch else 0)

    @cached_property
    def _identity(self) -> dict[str, Any]:
        """The rank is left out, so that every rank can resume from the state that rank 0 saves."""
        settings, contents = self._describe()
        shared = {"seed": self.seed, "world_size": self.world_size, "rows": self.rows}
        return settings | shared | {"data": digest(contents)}


class CursorMixin:
    """The public methods that sources of batches share. A source sets `cursor` and has `build`."""

    cursor: Cursor
    build: Callable[[Iterable[BatchPlan]], Iterator[Batch]]

    def __len__(self) -> int:
        return len(self.cursor)

    def __iter__(self) -> Iterator[Batch]:
        return self.cursor.run(self.build)

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch of the next pass. Otherwise each pass is the epoch after the last.

        Args:
            epoch: The epoch, from 0. With the seed, it decides the order and any masks.
        """
        self.cursor.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Get the epoch and step to resume from.

        Returns:
            A dict for `load_state_dict`, which can be saved as JSON.

        Example:
            >>> import batchlab
            >>> from datasets import Dataset
            >>> dataset = Dataset.from_dict({"input_ids": [[1], [2], [3]]})
            >>> batches = batchlab.Batches(dataset, pad_id=0, batch_size=1, order="sequential")
            >>> first = next(iter(batches))
            >>> resumed = batchlab.Batches(dataset, pad_id=0, batch_size=1, order="sequential")
            >>> resumed.load_state_dict(batches.state_dict())
            >>> [batch["input_ids"].tolist() for batch in resumed]
            [[[2]], [[3]]]
        """
        return self.cursor.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass resume from a saved state.

        Args:
            state: What `state_dict` returned, on any rank.

        Raises:
            ValueError: If the state is damaged, or was saved with other data or settings.
        """
        self.cursor.load_state_dict(state)

    @property
    def left_over(self) -> int:
        """How many rows no rank gets in the latest pass, or in the first if none has started."""
        return self.cursor.left_over
