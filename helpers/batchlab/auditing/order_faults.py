"""The faults of a pipeline that is less random than training needs."""

import numpy as np

from batchlab.auditing.report import Fault
from batchlab.auditing.summary import Pass, Reading, Summary

FEWEST_EXAMPLES = 8  # below this, two shuffles may well agree by chance
_FROZEN = "frozen-order, frozen-batches and frozen-masks"


def _sorted_labels(reading: Reading) -> str | None:
    classes = [batch.classes for batch in reading.first.batches if batch.classes is not None]
    if not classes or not reading.training:
        return None
    sizes = np.array([len(labels) for labels in classes])
    names, labels = np.unique(np.concatenate(classes), return_inverse=True)
    if len(names) == 1 and not reading.first.ended and len(labels) >= 1000:
        return f"The first {len(labels):,} examples all have one label."
    if len(names) == 1 or len(classes) != len(reading.first.batches) or (sizes > 1).sum() < 2:
        reading.skip("sorted-labels, which needs several classes, rows and batches")
        return None
    offsets = np.repeat(np.arange(len(sizes)), sizes) * len(names)

    def agreement(labels: np.ndarray) -> float:
        """The chance that two rows of one batch have the same label."""
        counts = np.unique(offsets + labels, return_counts=True)[1]
        return (counts * (counts - 1)).sum() / (sizes * (sizes - 1)).sum()

    # Labels are dealt again among rows of like length, so that bucketing is not blamed.
    lengths = np.concatenate([batch.lengths for batch in reading.first.batches])
    bands, random = np.floor(np.log1p(lengths) * 30), np.random.RandomState(0)
    back = np.argsort(np.argsort(bands, kind="stable"))
    deals = (labels[np.argsort(bands + random.rand(len(bands)))][back] for _ in range(20))
    by_chance = [agreement(deal) for deal in deals]
    found, fair = agreement(labels), np.mean(by_chance)
    far_less_mixed = 1 - found < 0.75 * (1 - fair) or found > 3 * fair
    if not (far_less_mixed and found > fair + 5 * np.std(by_chance)):
        return None
    evidence = f"Two rows of a batch share their label {found:.0%} of the time; shuffled, "
    return f"{evidence}they would {fair:.0%} of the time."


def _frozen_masks(reading: Reading) -> str | None:
    previous: dict[int, int] = {}
    same = []
    for batch in _several_epochs(reading):
        for key, positions in zip(batch.keys, batch.masks, strict=False):
            if positions is not None:
                if key in previous:
                    same.append(previous[key] == positions)
                previous[key] = positions
    if len(same) >= 4 and np.mean(same) > 0.75:
        return f"{sum(same):,} of {len(same):,} rows came back masked in the same positions."
    if previous and len(same) < 4:
        reading.skip("frozen-masks, as too few rows came twice")
    return None


def _frozen_order(reading: Reading) -> str | None:
    if not _enough_batches(reading):
        return None
    keys = reading.first.keys
    if _holds_epochs(reading.first):
        periods = (p for p in range(1, len(keys) - FEWEST_EXAMPLES) if keys[p] == keys[0])
        frozen = any(keys[period:] == keys[:-period] for period in periods)
    else:
        frozen = keys == reading.second.keys
    return f"Two epochs gave {len(set(keys)):,} examples in the same order." if frozen else None


def _frozen_batches(reading: Reading) -> str | None:
    if not _enough_batches(reading) or _frozen_order(reading):
        return None
    seen: set[int] = set()
    groups: set[frozenset[int]] = set()
    same, left = [], 3 * len(set(reading.first.keys))  # in the long run, batches recur by chance
    for batch in _several_epochs(reading):
        group = frozenset(batch.keys)
        if len(group) > 1 and group <= seen:
            same.append(group in groups)
        seen |= group
        groups.add(group)
        if (left := left - len(batch.keys)) < 0:
            break
    evidence = f"{sum(same):,} of {len(same):,} batches came back with the same members."
    return evidence if len(same) >= 2 and np.mean(same) > 0.9 else None


def _holds_epochs(first: Pass) -> bool:
    """An endless pipeline may go through its data several times in one pass."""
    return not first.finite and len(first.keys) >= 1.5 * len(set(first.keys))


def _several_epochs(reading: Reading) -> list[Summary]:
    """The batches of at least two epochs, or none."""
    first, second = reading.first, reading.second
    if not reading.training:
        reading.skip(f"sorted-labels, {_FROZEN}, as training=False")
    elif _holds_epochs(first):
        return first.batches
    elif not second.batches:
        reading.skip(f"{_FROZEN}, which need a second pass")
    elif not first.finite and (first.remade or second.continues):
        reading.skip(f"{_FROZEN}, as no second epoch came within max_examples")
    else:
        return reading.batches
    return []


def _enough_batches(reading: Reading) -> bool:
    if not (stream := _several_epochs(reading)):
        return False
    distinct = len(set(reading.first.keys))
    if distinct < FEWEST_EXAMPLES or distinct <= max(len(batch.keys) for batch in stream):
        reading.skip("frozen-order and frozen-batches, which need more batches")
        return False
    return True


ORDER_FAULTS = [
    Fault(
        "sorted-labels",
        "03",
        _sorted_labels,
        "Use shuffle=True. For a stream, shuffle the files once and enlarge the buffer.",
        "Make the shuffle buffer as large as the data, or shuffle the file once.",
    ),
    Fault(
        "frozen-masks",
        "07",
        _frozen_masks,
        "Mask in the collator, not in Dataset.map, and do not reseed it for each pass.",
        "Mask after .cache(), with new random numbers in each pass.",
    ),
    Fault(
        "frozen-order",
        "03",
        _frozen_order,
        "Use shuffle=True, do not reseed for each pass, and do not keep batches in a list.",
        "Put .shuffle(n) after .cache(), and leave reshuffle_each_iteration on.",
    ),
    Fault(
        "frozen-batches",
        "03",
        _frozen_batches,
        "Shuffle the rows before they are grouped; for buckets, plan each epoch afresh.",
        "Put .shuffle(n) before the step that batches.",
    ),
]
