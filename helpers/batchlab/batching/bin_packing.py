"""Bin packing: decides which examples share a packed row, called a bin."""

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

    A bit mask avoids searching the bins. `bins_with_space[k]` lists the bins with k free positions,
    and bit k of `spaces` is set while that list is not empty. With bins of 2, 5 and 7 free
    positions, `spaces` is 0b10100100. For an example of 4 tokens, shifting by 4 drops the bins that
    are too full and leaves 0b1010. Its lowest set bit is bit 1, so the best bin has 4 + 1 free.
    """
    bins, opened, spaces = [], 0, 0
    bins_with_space: list[list[int]] = [[] for _ in range(row_length + 1)]
    for length in lengths.tolist():
        enough = spaces >> length
        if enough:
            lowest_set_bit = (enough & -enough).bit_length() - 1
            free = length + lowest_set_bit
            chosen = bins_with_space[free].pop()
            if not bins_with_space[free]:
                spaces ^= 1 << free
        else:
            chosen, free, opened = opened, row_length, opened + 1
        bins_with_space[free - length].append(chosen)
        spaces |= 1 << (free - length)
        bins.append(chosen)
    return np.array(bins)
