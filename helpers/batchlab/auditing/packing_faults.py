"""Examples that share a row, and can attend to each other."""

import numpy as np

from batchlab.auditing.counting import occurrences, shift
from batchlab.auditing.expectations import Expectations
from batchlab.auditing.fault import fault
from batchlab.auditing.reading import Reading
from batchlab.batch.view import View


def separated_by_positions(view: View) -> bool:
    """With no mask and no cache, a transformers decoder starts an example where they restart."""
    has_positions = view.task.next_token and view.positions is not None
    return has_positions and "attention_mask" not in view.arrays


def has_boolean_4d_mask(view: View) -> bool:
    mask = view.arrays.get("attention_mask")
    return mask is not None and mask.ndim == 4 and mask.dtype == bool


@fault(
    "packing-leak",
    lesson="11",
    in_torch="Give a decoder position_ids that restart, no attention_mask, and use_cache=False. "
    "Give an encoder a 4-D additive mask: 0 within an example and the lowest float across "
    "examples. A decoder's 4-D mask must block later tokens too.",
    in_tensorflow="keras-hub's models take no mask for pairs of tokens. Use buckets instead of "
    "packing.",
)
def packing_leak(reading: Reading) -> str | None:
    if reading.model is None:  # with the model, batch-changes-output measures both
        packed = [view for view in reading.views if view.packed]
        if any(map(separated_by_positions, packed)):
            reading.skip(
                "packing-leak through the key-value cache: position_ids separate the examples only "
                "with use_cache=False"
            )
        if any(map(has_boolean_4d_mask, packed)):
            reading.skip("packing-leak under eager attention, where a boolean mask leaks")
    return reading.count_positions(
        lambda view: view.attends_to_others & (not separated_by_positions(view)),
        "{} tokens can attend to another example in their row",
    ) or reading.count_positions(
        lambda view: _unmarked_starts(view, reading.expected),
        "{} examples follow another in their row, with no position_ids",
    )


def _unmarked_starts(view: View, expected: Expectations) -> np.ndarray:
    """Where the labels or the start tokens of a row show a boundary that the model is not told.

    Concatenated text has none: all its tokens are targets, and it is meant to span documents.
    """
    has_pair_mask = np.ndim(view.arrays.get("attention_mask", 0)) > 2
    if not view.task.next_token or view.packed or has_pair_mask or separated_by_positions(view):
        return np.zeros(0, bool)
    if (sequence_numbers := view.arrays.get("seq_idx")) is not None:
        return np.diff(sequence_numbers) > 0
    labelled, ids = view.labelled, view.ids
    targets_follow = np.logical_or.accumulate(labelled[:, ::-1], axis=1)[:, ::-1]
    gaps = view.real & ~labelled & ~view.starts & (ids != view.tokens.pad) & targets_follow
    if (chat := expected.chat) and occurrences(ids, chat.header).any():
        return gaps & occurrences(ids, chat.opening) & bool(chat.opening)
    gaps &= shift(labelled, 1)
    if len(ids) == 1 and "attention_mask" not in view.arrays:
        return gaps
    return gaps & shift(np.isin(ids, expected.ends), 1) & shift(labelled, -1)
