"""The checks that compare batches, passes and splits."""

from collections import Counter

import numpy as np

from batchlab.auditing.reading import Pass
from batchlab.auditing.report import Report
from batchlab.auditing.summary import Summary

FEWEST_EXAMPLES = 8  # below this, two shuffles may well agree by chance
LEAK_SHARE = 0.05  # public corpora share up to about 2% of their validation rows by accident
_ORDER_CODES = "frozen-order, frozen-batches and frozen-masks"


def check_order(report: Report, first: Pass, second: Pass, training: bool) -> None:
    if not training:
        report.unchecked.append(f"sorted-labels, {_ORDER_CODES}, as training=False")
        return
    _check_mixing(report, first)
    distinct = len(set(first.keys))
    holds_epochs = not first.finite and len(first.keys) - distinct >= distinct / 2
    stream = first.batches if holds_epochs else first.batches + second.batches
    if not holds_epochs and not second.batches:
        report.unchecked.append(f"{_ORDER_CODES}, which need a second pass")
    elif not holds_epochs and not first.finite and (first.remade or second.continues):
        report.unchecked.append(f"{_ORDER_CODES}, as no second epoch came within max_examples")
    else:
        _check_masks(report, stream)
        if distinct < FEWEST_EXAMPLES or distinct <= max(len(b.keys) for b in stream):
            report.unchecked.append("frozen-order and frozen-batches, which need more batches")
        elif _repeats_itself(first.keys) if holds_epochs else first.keys == second.keys:
            report.add("frozen-order", f"Two epochs gave {distinct:,} examples in the same order.")
        else:
            _check_members(report, stream, distinct)


def _repeats_itself(keys: list[int]) -> bool:
    periods = (p for p in range(1, len(keys) - FEWEST_EXAMPLES) if keys[p] == keys[0])
    return any(keys[period:] == keys[:-period] for period in periods)


def _check_members(report: Report, stream: list[Summary], distinct: int) -> None:
    seen: set[int] = set()
    groups: set[frozenset[int]] = set()
    same, read = [], 0
    for batch in stream:
        group = frozenset(batch.keys)
        if len(group) > 1 and group <= seen:
            same.append(group in groups)
        seen |= group
        groups.add(group)
        read += len(batch.keys)
        if read > 3 * distinct:  # in the long run, small batches recur by chance
            break
    if len(same) >= 2 and np.mean(same) > 0.9:
        evidence = f"{sum(same):,} of {len(same):,} batches came back with the same members."
        report.add("frozen-batches", evidence)


def _check_masks(report: Report, stream: list[Summary]) -> None:
    previous: dict[int, int] = {}
    same = []
    for batch in stream:
        for key, positions in zip(batch.keys, batch.targets or [], strict=False):
            if positions is not None:
                if key in previous:
                    same.append(previous[key] == positions)
                previous[key] = positions
    if len(same) >= 4 and np.mean(same) > 0.75:
        evidence = f"{sum(same):,} of {len(same):,} rows came back masked in the same positions."
        report.add("frozen-masks", evidence)
    elif previous and len(same) < 4:
        report.unchecked.append("frozen-masks, as too few rows came twice")


def _check_mixing(report: Report, first: Pass) -> None:
    classes = [batch.classes for batch in first.batches if batch.classes is not None]
    if not classes:
        return
    sizes = np.array([len(labels) for labels in classes])
    names, labels = np.unique(np.concatenate(classes), return_inverse=True)
    if len(names) == 1 and not first.ended and len(labels) >= 1000:
        report.add("sorted-labels", f"The first {len(labels):,} examples all have one label.")
        return
    if len(names) == 1 or len(classes) != len(first.batches) or (sizes > 1).sum() < 2:
        report.unchecked.append("sorted-labels, which needs several classes, rows and batches")
        return
    offsets = np.repeat(np.arange(len(sizes)), sizes) * len(names)

    def agreement(labels: np.ndarray) -> float:
        """The chance that two rows of one batch have the same label."""
        counts = np.unique(offsets + labels, return_counts=True)[1]
        return (counts * (counts - 1)).sum() / (sizes * (sizes - 1)).sum()

    # Labels are dealt again among rows of like length, so that bucketing is not blamed.
    lengths = np.concatenate([batch.lengths for batch in first.batches])
    bands, random = np.floor(np.log1p(lengths) * 30), np.random.RandomState(0)
    back = np.argsort(np.argsort(bands, kind="stable"))
    deals = (labels[np.argsort(bands + random.rand(len(bands)))][back] for _ in range(20))
    by_chance = [agreement(deal) for deal in deals]
    found, fair = agreement(labels), np.mean(by_chance)
    far_less_mixed = 1 - found < 0.75 * (1 - fair) or found > 3 * fair
    if far_less_mixed and found > fair + 5 * np.std(by_chance):
        evidence = f"Two rows of a batch share their label {found:.0%} of the time; shuffled, "
        report.add("sorted-labels", f"{evidence}they would {fair:.0%} of the time.")


def check_overlap(report: Report, first: Pass, second: Pass, validation: Pass | None) -> None:
    counts = Counter(first.keys)
    repeated = sum(count > 1 for count in counts.values())
    if not first.finite:
        report.unchecked.append("repeated-examples, as the pass may be endless")
    elif repeated >= max(len(counts) / 2, 2):
        evidence = (
            f"{repeated:,} of {len(counts):,} distinct examples came more than once in a pass."
        )
        report.add("repeated-examples", evidence)
    if validation is None or not validation.batches:
        report.unchecked.append("split-leak, which needs batches in validation")
        return
    held_out = set(validation.keys)
    shared = len(held_out & {*counts, *second.keys})
    evidence = f"{shared:,} of {len(held_out):,} distinct validation examples are in training too."
    if shared > LEAK_SHARE * len(held_out) and shared >= min(2, len(held_out)):
        report.add("split-leak", evidence)
    else:
        report.figures.append(evidence)
    if not (first.ended and validation.ended):
        report.unchecked.append("split-leak among the rows past max_examples")


def figures(first: Pass) -> list[str]:
    lengths = np.concatenate([batch.lengths for batch in first.batches])
    cells = sum(batch.cells for batch in first.batches)
    size = max(1, round(len(lengths) / len(first.batches)))
    bucketed = np.sort(lengths)[::-1][::size].repeat(size)[: len(lengths)].sum()
    lines = [f"{lengths.sum() / cells:.0%} of the cells are real tokens."]
    if not any(batch.packed for batch in first.batches):
        lines[0] += f" Bucketing would save up to {max(0, 1 - bucketed / cells):.0%} of the cells."
    if first.finite:
        lines.append(f"{len(lengths) - len(set(first.keys)):,} examples duplicate an earlier one.")
    return lines
