"""The `DataLoader` behind `to_dataloader`.

The cursor stays in the main process. A worker gets the plan of each batch and keeps no state, so
the number of workers and the way they start change nothing.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, Sampler

from batchlab.batch.arrays import Batch
from batchlab.batching.plan import BatchPlan


class PlanSampler(Sampler):
    """Hands out the plans that its loader sets, or runs a pass if another loader reads it."""

    def __init__(self, batches: Any) -> None:
        self.batches = batches
        self.plans: Iterator[BatchPlan] | None = None

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[BatchPlan]:
        return self.plans or self._own_pass()

    def _own_pass(self) -> Iterator[BatchPlan]:
        # It starts at the first read, as DataLoader makes iterators that it never reads.
        yield from self.batches.cursor.run(iter)

    def set_epoch(self, epoch: int) -> None:
        self.batches.set_epoch(epoch)


class PlannedDataset(Dataset):
    def __init__(self, batches: Any) -> None:
        self.batches = batches

    def __len__(self) -> int:
        """The examples, which is what Trainer reports."""
        return self.batches.cursor.rows

    def __getitem__(self, plan: BatchPlan) -> Batch:
        return next(self.batches.build([plan]))


def to_tensors(batch: Batch) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(values) for name, values in batch.items()}


class BatchLoader(DataLoader):
    """It has no `__init__` of its own, since Lightning rebuilds loaders from their arguments."""

    _iterator: Any

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        if not isinstance(self.sampler, PlanSampler):
            raise ValueError(
                "This loader's sampler was replaced, which would split the batches a second time. "
                "Give Batches rank and world_size, and Lightning use_distributed_sampler=False."
            )
        yield from self.dataset.batches.cursor.run(self._fetch)

    def _fetch(self, plans: Iterator[BatchPlan]) -> Iterator[dict[str, torch.Tensor]]:
        self.sampler.plans = plans
        try:
            fetched = super().__iter__()
        finally:
            self.sampler.plans = None
        # A pass holds the persistent workers while it runs, so one beside it starts its own.
        self._iterator = None
        try:
            yield from fetched
        finally:
            self._iterator = fetched if self.persistent_workers else None

    def set_epoch(self, epoch: int) -> None:
        self.dataset.batches.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self.dataset.batches.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.dataset.batches.load_state_dict(state)
