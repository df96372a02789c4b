"""The `DataLoader` behind `to_dataloader`.

The sampler, which stays in the main process, owns the epoch. A worker gets a ticket for each batch
and keeps no state, so the number of workers and the way they start change nothing.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, Sampler
from torchdata.stateful_dataloader import StatefulDataLoader

from batchlab.batch.arrays import Batch
from batchlab.batching.epochs import Epochs, Ticket
from batchlab.batching.state import Position, write_state


class TicketSampler(Sampler):
    """Its state counts tickets handed out, from which torchdata works out what was consumed."""

    def __init__(self, batches: Epochs) -> None:
        self.batches = batches
        self._handed_out: Position | None = None
        self._restored: Position | None = None

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Ticket]:
        self._handed_out, self._restored = self._restored, None
        return self._tickets(self._handed_out)

    def _tickets(self, position: Position | None) -> Iterator[Ticket]:
        # The pass starts at the first read, as DataLoader makes iterators that it never reads.
        self._handed_out = position = position or replace(self.batches._start_pass())
        yield from position.counting(self.batches._tickets(position.epoch, position.step))

    def set_epoch(self, epoch: int) -> None:
        self.batches.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return write_state(self._handed_out or self.batches._upcoming(), self.batches._identity)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """torchdata expects the rest of the stored epoch next, even when nothing is left of it."""
        self.batches.load_state_dict(state)
        self.batches.set_epoch(state["epoch"])
        self._restored = replace(self.batches._start_pass())


class TicketDataset(Dataset):
    def __init__(self, batches: Epochs) -> None:
        self.batches = batches

    def __len__(self) -> int:
        """The examples, which is what Trainer reports."""
        return self.batches._rows

    def __getitem__(self, ticket: Ticket) -> Batch:
        return self.batches._build(ticket)


def to_tensors(batch: Batch) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(values) for name, values in batch.items()}


class CountingLoader(DataLoader):
    """It has no `__init__` of its own, since Lightning rebuilds loaders from their arguments."""

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        if not isinstance(self.sampler, TicketSampler):
            raise ValueError(
                "This loader's sampler was replaced, which would split the batches a second time. "
                "Give Batches rank and world_size, and Lightning use_distributed_sampler=False."
            )
        position = None
        for batch in super().__iter__():
            position = position or self.dataset.batches._position()
            position.step += 1  # counted here, since workers fetch batches ahead of their use
            yield batch

    def set_epoch(self, epoch: int) -> None:
        self.dataset.batches.set_epoch(epoch)


class BatchLoader(CountingLoader):
    def state_dict(self) -> dict[str, Any]:
        return self.dataset.batches.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.dataset.batches.load_state_dict(state)


class StatefulBatchLoader(CountingLoader, StatefulDataLoader):
    """Saves and loads torchdata's form of state."""

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        batches, delivered = self.dataset.batches, False
        asked_for = batches._next_epoch
        for batch in super().__iter__():
            delivered = True
            yield batch
        # After a state from an epoch's last step, Lightning asks for the next epoch at once.
        if not delivered and asked_for == batches._next_epoch:
            yield from super().__iter__()


def make_loader(batches: Epochs, stateful: bool, **options: Any) -> DataLoader:
    # With a generator of its own, starting a pass leaves dropout's random numbers alone.
    options = {"collate_fn": to_tensors, "generator": torch.Generator(), **options}
    kind = StatefulBatchLoader if stateful else BatchLoader
    return kind(TicketDataset(batches), batch_size=None, sampler=TicketSampler(batches), **options)
