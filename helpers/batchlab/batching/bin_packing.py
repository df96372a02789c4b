"""Which examples share a packed row. As in bin packing, such a row is called a bin."""

import numpy as np


def next_fit(lengths: np.ndarray, row_length: int) -> np.ndarray:
    """The bin of each example when their order must be kept."""
    bins, current, free = [], 0, row_length
    for length in lengths.tolist():
        if length > free:
            current, free = current + 1, row_length
        free -= length
        bins.append(current)
    return np.array(bins)


def best_fit(lengths: np.ndarray, row_length: int) -> np.ndarray:
    """The bin of each example when it goes into the fullest bin that still has room.

    No bin is searched for. `with_room[k]` lists the bins that have k free cells, and bit k of
    `rooms` is set while that list is not empty. With bins of 2, 5 and 7 free cells, `rooms` is
    0b10100100. For an example of 4 tokens, shifting by 4 drops the bins that are too full and
    leaves 0b1010. Its lowest set bit is bit 1, so the best bin has 4 + 1 free cells.
    """
    bins, opened, rooms = [], 0, 0
    with_room: list[list[int]] = [[] for _ in range(row_length + 1)]
    for length in lengths.tolist():
        enough = rooms >> length
        if enough:
            lowest_set_bit = (enough & -enough).bit_length() - 1
            free = length + lowest_set_bit
            chosen = with_room[free].pop()
            if not with_room[free]:
                rooms ^= 1 << free
        else:
            chosen, free, opened = opened, row_length, opened + 1
        with_room[free - length].append(chosen)
        rooms |= 1 << (free - length)
        bins.append(chosen)
    return np.array(bins)
