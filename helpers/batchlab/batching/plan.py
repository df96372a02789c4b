"""The batch samplers: from lengths, a seed and an epoch to the row indices of every batch.

They sort and shuffle indices and never read a token, so their time is about linear in the rows.

Trainers count the steps once, so every epoch must have the same number of batches. A fixed batch
size guarantees that. With a token budget or packing, a new shuffle would give a new count. So the
batch boundaries are computed once, for a *template* of slots, and each epoch fills the slots anew.

Take a budget of 12 tokens. A row's *capacity* is the largest size of a batch that contains it:

    row        0  1  2  3  4  5
    length     3  6  4  5  3  4
    capacity   4  2  3  2  4  3      12 // length

The template shuffles the capacities once, say to 2 4 3 3 4 2, and starts a new batch wherever one
more row would exceed a capacity: [2 4] [3 3 4] [2]. An epoch shuffles the rows, say to 4 3 5 0 1 2,
and puts each in the next free slot of its own capacity: [3 4] [5 2 0] [1]. The batches have new
rows, and still fit the budget. Packing does the same, with lengths and bins.

A seed must give the same order in every release, so the random draws here must not change.
"""

import heapq
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from batchlab.batching.bin_packing import best_fit, next_fit
from batchlab.batching.randomness import Purpose, stream

MAX_DIRECT_SHUFFLE = 1 << 18  # changing this would change the seeded order of large datasets


class BatchPlan(NamedTuple):
    """What a worker process needs to build one batch. `bins` is sorted and starts at 0."""

    epoch: int
    number: int
    rows: np.ndarray
    bins: np.ndarray | None


class Plan(NamedTuple):
    """Batch i holds `rows[starts[i] : stops[i]]`; `bins` gives their packed rows, if any."""

    rows: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    bins: np.ndarray | None = None


class ByCount:
    """Batches of `batch_size` rows."""

    def __init__(
        self, lengths: np.ndarray, batch_size: int, order: str, seed: int, world_size: int
    ) -> None:
        self.lengths, self.order, self.seed = _compact(lengths), order, seed
        self.bounds = _even_bounds(len(lengths), batch_size, world_size, order)
        self.count = len(self.bounds) - 1

    def plan(self, epoch: int) -> Plan:
        starts, stops = self.bounds[:-1], self.bounds[1:]
        if self.order == "sequential":
            return Plan(np.arange(len(self.lengths)), starts, stops)
        random = stream(self.seed, epoch, Purpose.ORDER)
        rows = _shuffled(len(self.lengths), random)[: stops[-1]]
        if self.order == "shuffled":
            return Plan(rows, starts, stops)
        _sort_each_half(rows, self.lengths, self.bounds[self.count // 2])
        batch_order = random.permutation(self.count)
        return Plan(rows, starts[batch_order], stops[batch_order])


class ByBudget:
    """Batches whose rows times width stays within `max_tokens`."""

    def __init__(
        self, widths: np.ndarray, max_tokens: int, order: str, seed: int, world_size: int
    ) -> None:
        self.widths, self.order, self.seed = _compact(widths), order, seed
        # A row's capacity is the largest size of a batch that contains it.
        self.capacities = template = _compact(max_tokens // widths.astype(np.int64))
        if order == "bucketed":
            template = np.sort(template, kind="stable")
        elif order == "shuffled":
            template = template[_shuffled(len(widths), stream(seed, 0, Purpose.TEMPLATE))]
        self.slots = np.argsort(template, kind="stable") if order == "shuffled" else None
        self.bounds = _split_for_ranks(_budget_bounds(template), world_size)
        self.count = len(self.bounds) - 1
        if order != "sequential":
            self.count -= self.count % world_size

    def plan(self, epoch: int) -> Plan:
        starts, stops = self.bounds[:-1], self.bounds[1:]
        if self.order == "sequential":
            return Plan(np.arange(len(self.widths)), starts, stops)
        random = stream(self.seed, epoch, Purpose.ORDER)
        rows = _shuffled(len(self.widths), random)
        if self.order == "bucketed":
            _sort_each_half(rows, self.widths, len(rows) // 2)
        rows = _assign_slots(rows, self.capacities, self.slots)
        batch_order = random.permutation(len(starts))[: self.count]
        return Plan(rows, starts[batch_order], stops[batch_order])


class Packed:
    """Batches of `batch_size` bins (packed rows), each holding as many examples as fit."""

    def __init__(
        self,
        lengths: np.ndarray,
        row_length: int,
        batch_size: int,
        order: str,
        seed: int,
        world_size: int,
    ) -> None:
        self.lengths, self.order, self.seed = _compact(lengths), order, seed
        if order == "sequential":
            self.bins = next_fit(lengths, row_length)
        else:
            template = self.lengths[_shuffled(len(lengths), stream(seed, 0, Purpose.TEMPLATE))]
            if order == "bucketed":
                template = np.sort(template, kind="stable")[::-1]
            self.bins = best_fit(template, row_length)
            self.slots = np.argsort(template, kind="stable")
        self.bins = _ensure_bin_per_rank(self.bins, world_size)
        self.bounds = _even_bounds(self.bins.max() + 1, batch_size, world_size, order)
        self.count = len(self.bounds) - 1

    def plan(self, epoch: int) -> Plan:
        rows, bins = np.arange(len(self.lengths)), self.bins
        if self.order != "sequential":
            random = stream(self.seed, epoch, Purpose.ORDER)
            rows = _assign_slots(_shuffled(len(rows), random), self.lengths, self.slots)
            bins = _shuffled(bins.max() + 1, random)[bins]
        by_bin = np.argsort(bins, kind="stable")
        rows, bins = rows[by_bin], bins[by_bin]
        bounds = np.searchsorted(bins, self.bounds)
        return Plan(rows, bounds[:-1], bounds[1:], bins)


def _compact(values: np.ndarray) -> np.ndarray:
    """NumPy sorts integers of one or two bytes in linear time."""
    return values.astype(np.min_scalar_type(values.max()))


def _shuffled(count: int, random: np.random.RandomState) -> np.ndarray:
    if count <= MAX_DIRECT_SHUFFLE:
        return random.permutation(count)
    # Swaps across a huge array miss the CPU cache. Shuffling within random groups is also uniform.
    groups = np.frombuffer(random.bytes(count), dtype=np.uint8)
    rows = np.argsort(groups, kind="stable").astype(np.min_scalar_type(-count))
    for group in np.split(rows, np.cumsum(np.bincount(groups))[:-1]):
        random.shuffle(group)
    return rows


def _sort_each_half(rows: np.ndarray, lengths: np.ndarray, middle: int) -> None:
    """Sorting all rows together would put rows of rare lengths in the same batch every epoch."""
    for half in (rows[:middle], rows[middle:]):
        half[:] = half[np.argsort(lengths[half], kind="stable")]


def _assign_slots(rows: np.ndarray, keys: np.ndarray, slots: np.ndarray | None) -> np.ndarray:
    """Put `rows`, in their order, in the template's slots that have the same key.

    `slots` lists the template's slots sorted by key, so the nth row by key takes the nth slot.
    """
    by_key = rows[np.argsort(keys[rows], kind="stable")]
    if slots is None:  # the template is itself sorted by key
        return by_key
    rows[slots] = by_key
    return rows


def _even_bounds(count: int, batch_size: int, world_size: int, order: str) -> np.ndarray:
    """Full batches, then one last step in which the ranks share what remains.

    11 rows with a batch size of 4 and two ranks give 4, 4, 2, 1 in sequential order. When shuffled,
    one row is dropped from the epoch, so that the ranks get the same number: 4, 4, 1, 1.
    """
    if order != "sequential":
        count -= count % world_size
    remainder = count % (batch_size * world_size)
    shares = (remainder + np.arange(world_size)[::-1]) // world_size
    full = np.arange(0, count - remainder + 1, batch_size)
    return np.append(full, full[-1] + np.cumsum(shares[shares > 0]))


def _budget_bounds(capacities: np.ndarray) -> np.ndarray:
    """A batch grows while its smallest capacity so far exceeds its number of rows."""
    bounds = [0]
    while (start := bounds[-1]) < len(capacities):
        ahead = capacities[start : start + int(capacities[start])]
        fits = np.minimum.accumulate(ahead) > np.arange(len(ahead))
        bounds.append(start + int(np.count_nonzero(fits)))
    return np.array(bounds)


def _split_for_ranks(bounds: np.ndarray, world_size: int) -> np.ndarray:
    """Halve the largest batches until each rank gets the same number, if that is possible."""
    missing = -(len(bounds) - 1) % world_size
    if not missing:
        return bounds
    # The heap gives its smallest entry first, so it holds (minus the size, the start).
    largest = [(start - stop, start) for start, stop in pairwise(bounds.tolist())]
    heapq.heapify(largest)
    cuts: list[int] = []
    while len(cuts) < missing and largest[0][0] < -1:
        negative_size, start = heapq.heappop(largest)
        half = -negative_size // 2
        cuts.append(start + half)
        heapq.heappush(largest, (-half, start))
        heapq.heappush(largest, (negative_size + half, start + half))
    return np.sort(np.append(bounds, np.array(cuts, dtype=bounds.dtype)))


def _ensure_bin_per_rank(bins: np.ndarray, world_size: int) -> np.ndarray:
    """A few short rows may fill fewer bins than there are ranks: give each row its own."""
    return bins if bins.max() + 1 >= world_size else np.arange(len(bins))
