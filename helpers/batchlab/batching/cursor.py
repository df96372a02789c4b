"""The one owner of epochs, ranks and the place to resume from."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from batchlab.arguments import whole_number
from batchlab.batching.plan import BatchPlan, ByBudget, ByCount, Packed
from batchlab.batching.state import Position, digest, read_state, write_state

Item = TypeVar("Item")
_previews: list[dict["Cursor", int]] = []  # for each open preview, every cursor's next epoch


@contextlib.contextmanager
def preview() -> Iterator[None]:
    """Inside the block, every cursor's passes count from epoch 0 and leave no trace.

    It covers all cursors, since one may lie out of reach behind `tf.data` or a generator.
    """
    _previews.append({})
    try:
        yield
    finally:
        _previews.pop()


class Cursor:
    """Its source sets `planner`. `describe` gives the settings and data that a state must match."""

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
        self._latest: Position | None = None  # the latest pass, which counts in it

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
        """Start a pass. `build` may read plans ahead: only what it hands on counts as consumed."""
        if _previews:
            position = Position(_previews[-1].get(self, 0))
            self.set_epoch(position.epoch + 1)
        else:
            position = self._latest = self._upcoming()
            self._next_epoch, self._loaded = position.epoch + 1, None
        return self._counting(position, build(self.plans(replace(position))))

    def _counting(self, position: Position, items: Iterable[Item]) -> Iterator[Item]:
        # A rank that has a step fewer than others skips it, so that its state says "finished".
        steps, end = len(self), self._most_steps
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
        """A pass that is under way, or else the place where the next one starts."""
        last = self._latest or self._loaded
        under_way = self._latest is not None and self._latest.step < self._most_steps
        # The end of an epoch is stored as such, since trainers ask for that epoch on resuming.
        ended = last and last.step == self._most_steps and last.epoch + 1 == self._next_epoch
        return write_state(
            last if last and (under_way or ended) else self._upcoming(), self._identity
        )

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        position = read_state(state, self._identity, self._most_steps)
        self._loaded, self._latest = position, None
        # Judged by the rank with most steps, so that all ranks go on in the same epoch.
        self._next_epoch = position.epoch + (position.step == self._most_steps)

    @property
    def left_over(self) -> int:
        plan = self.planner.plan((self._latest or self._loaded or self._upcoming()).epoch)
        return self.rows - int((plan.stops - plan.starts).sum())

    @property
    def _most_steps(self) -> int:
        return -(-self.planner.count // self.world_size)

    def _upcoming(self) -> Position:
        epoch, loaded = self._next_epoch, self._loaded
        return Position(epoch, loaded.step if loaded and loaded.epoch == epoch else 0)

    @cached_property
    def _identity(self) -> dict[str, Any]:
        """No rank is in it: every rank resumes from the one state that rank 0 saves."""
        settings, contents = self._describe()
        shared = {"seed": self.seed, "world_size": self.world_size, "rows": self.rows}
        return settings | shared | {"data": digest(contents)}
