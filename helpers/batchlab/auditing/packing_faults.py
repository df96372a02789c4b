"""Examples that share a row, and can read each other."""

import numpy as np

from batchlab.auditing.expectations import Expectations
from batchlab.auditing.measuring import Figures, Measured, moved, occurrences
from batchlab.auditing.report import Fault
from batchlab.auditing.summary import Reading
from batchlab.batch.view import View


def parted_by_positions(view: View) -> bool:
    """With no mask, a transformers decoder starts a new example where the positions restart."""
    decodes = view.task.next_token and view.positions is not None
    return decodes and "attention_mask" not in view.arrays


def _leaks(view: View, expected: Expectations) -> Figures:
    if parted_by_positions(view):
        return 0, 0, view.packed
    return view.attends_to_others.sum(), _unmarked_starts(view, expected).sum(), False


def _unmarked_starts(view: View, expected: Expectations) -> np.ndarray:
    """Where a flattened row's labels, or its start tokens, betray a boundary that nothing marks.

    Running text has none, as all its tokens are targets: to read on across documents is its design.
    """
    if not view.task.next_token or view.packed or view.pair_mask is not None:
        return np.zeros(0, bool)
    if (sequences := view.arrays.get("seq_idx")) is not None:
        return np.diff(sequences) > 0
    labelled, ids = view.labelled, view.ids
    gaps = view.real & ~labelled & ~view.starts & (ids != view.tokens.pad)
    gaps &= np.logical_or.accumulate(labelled[:, ::-1], axis=1)[:, ::-1]  # targets still follow
    if (chat := expected.chat) and occurrences(ids, chat.header).any():
        return gaps & occurrences(ids, chat.opening) & bool(chat.opening)
    gaps &= moved(labelled, 1)
    if len(ids) == 1 and "attention_mask" not in view.arrays:
        return gaps
    return gaps & moved(np.isin(ids, expected.ends), 1) & moved(labelled, -1)


def _packing_leak(
    reading: Reading, tokens: np.ndarray, unmarked: np.ndarray, by_positions: np.ndarray
) -> str | None:
    if by_positions.any():
        reading.skip("packing-leak in a call without use_cache=False, where positions part nothing")
    if tokens.any():
        found = f"{tokens.sum():,} tokens can attend to another example in their row"
    elif unmarked.any():
        found = f"{unmarked.sum():,} examples follow another in their row, with no position_ids"
    else:
        return None
    return f"{found}. Batch {np.flatnonzero(tokens + unmarked)[0]} is the first to show it."


PACKING_FAULTS = [
    Fault(
        "packing-leak",
        "11",
        Measured(_leaks, _packing_leak),
        "Give a decoder position_ids that restart, no attention_mask, and use_cache=False. Give an "
        "encoder a 4-D additive mask: 0 within an example and the lowest float across examples. A "
        "decoder's 4-D mask must block later tokens too.",
        "keras-hub's models take no mask for pairs of tokens. Use buckets instead of packing.",
    ),
]
