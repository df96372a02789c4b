"""The `DataLoader` behind `to_dataloader`.

The sampler, which stays in the main process, owns the epoch. A worker gets a ticket for each batch
and keeps no state, so the number of workers and the way they start change nothing.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, Sampler

from batchlab.arrays import Batch
from batchlab.batching.epochs import Epochs, Ticket


class TicketSampler(Sampler):
    def __init__(self, batches: Epochs) -> None:
        self.batches = batches

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Ticket]:
        # A generator, because DataLoader and Lightning make iterators that they never read.
        start = replace(self.batches._start_pass())
        yield from self.batches._tickets(start.epoch, start.step)

    def set_epoch(self, epoch: int) -> None:
        self.batches.set_epoch(epoch)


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


class BatchLoader(DataLoader):
    def __init__(self, batches: Epochs, **options: Any) -> None:
        self.batches = batches
        # With a generator of its own, starting a pass leaves dropout's random numbers alone.
        options = {"collate_fn": to_tensors, "generator": torch.Generator(), **options}
        super().__init__(
            TicketDataset(batches), batch_size=None, sampler=TicketSampler(batches), **options
        )

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        position = None
        for batch in super().__iter__():
            position = position or self.batches._position()
            position.step += 1  # counted here, since workers fetch batches ahead of their use
            yield batch

    def set_epoch(self, epoch: int) -> None:
        self.batches.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self.batches.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.batches.load_state_dict(state)
