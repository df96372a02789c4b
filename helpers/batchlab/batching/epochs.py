"""What every source of batches shares: epochs, ranks, and a place to resume from."""

import contextlib
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from batchlab.arguments import whole_number
from batchlab.batch.arrays import Batch
from batchlab.batching.plan import Plan
from batchlab.batching.state import Position, read_state, write_state


class Ticket(NamedTuple):
    """All that a worker process needs to build one batch."""

    epoch: int
    number: int
    rows: np.ndarray
    lines: np.ndarray | None


class Epochs(ABC):
    def __init__(self, rows: int, seed: int, rank: int, world_size: int) -> None:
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
        self._rows = rows
        self._next_epoch = 0
        self._resume: Position | None = None
        self._latest: Position | None = None

    @abstractmethod
    def _count(self) -> int:
        """The batches of all ranks together."""

    @abstractmethod
    def _plan(self, epoch: int) -> Plan: ...

    @abstractmethod
    def _build(self, ticket: Ticket) -> Batch: ...

    @abstractmethod
    def _settings(self) -> dict[str, Any]:
        """The arguments that decide the batches, apart from the seed and the ranks."""

    @abstractmethod
    def _contents(self) -> Iterable[np.ndarray]: ...

    def __len__(self) -> int:
        return len(range(self.rank, self._count(), self.world_size))

    def __iter__(self) -> Iterator[Batch]:
        position = self._start_pass()
        return position.counting(self._build_all(self._tickets(position.epoch, position.step)))

    def _build_all(self, tickets: Iterator[Ticket]) -> Iterator[Batch]:
        return map(self._build, tickets)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass."""
        self._next_epoch = whole_number("epoch", epoch, 0)

    @property
    def left_over(self) -> int:
        """How many rows no rank gets in the latest pass, or in the first if none has started."""
        plan = self._plan(self._position().epoch)
        return self._rows - int((plan.stops - plan.starts).sum())

    def state_dict(self) -> dict[str, Any]:
        """Where the latest pass stands, as plain JSON."""
        return write_state(self._position(), self._identity)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from `state`."""
        position = read_state(state, self._identity, -(-self._count() // self.world_size))
        self._resume = self._latest = position
        self._next_epoch = position.epoch + (position.step >= len(self))

    @contextlib.contextmanager
    def _borrowed(self) -> Iterator[None]:
        """Passes made inside the block start afresh and leave no trace."""
        saved, self._resume = (self._next_epoch, self._resume, self._latest), None
        try:
            yield
        finally:
            self._next_epoch, self._resume, self._latest = saved

    def _position(self) -> Position:
        return self._latest or self._upcoming()

    def _upcoming(self) -> Position:
        epoch, resume = self._next_epoch, self._resume
        return Position(epoch, resume.step if resume and resume.epoch == epoch else 0)

    def _start_pass(self) -> Position:
        self._latest = self._upcoming()
        self._next_epoch, self._resume = self._next_epoch + 1, None
        return self._latest

    def _tickets(self, epoch: int, first_step: int = 0) -> Iterator[Ticket]:
        plan = self._plan(epoch)
        first = self.rank + first_step * self.world_size
        for number in range(first, len(plan.starts), self.world_size):
            span = slice(plan.starts[number], plan.stops[number])
            lines = None if plan.lines is None else plan.lines[span] - plan.lines[span.start]
            yield Ticket(epoch, number, plan.rows[span], lines)

    @cached_property
    def _identity(self) -> dict[str, Any]:
        """No rank is in it: every rank resumes from the one state that rank 0 saves."""
        digest = hashlib.sha256()
        for values in self._contents():
            for start in range(0, len(values), 1 << 20):  # one type, whichever Arrow stored
                digest.update(values[start : start + (1 << 20)].astype("<f8").tobytes())
        shared = {"seed": self.seed, "world_size": self.world_size, "rows": self._rows}
        return self._settings() | shared | {"data": digest.hexdigest()[:16]}
