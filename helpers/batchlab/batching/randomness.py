"""Random number streams that stay the same across releases of batchlab and NumPy."""

from enum import IntEnum

import numpy as np


class Purpose(IntEnum):
    """Gives each use an independent stream. Changing a value would change seeded orders."""

    ORDER = 1
    TEMPLATE = 2
    MASKS = 3
    SUBSET = 4


def bits(seed: int, epoch: int, purpose: Purpose) -> np.random.PCG64:
    return np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(epoch, int(purpose))))


def stream(seed: int, epoch: int, purpose: Purpose) -> np.random.RandomState:
    # NumPy has frozen RandomState's methods and PCG64's bits, but not Generator's methods.
    return np.random.RandomState(bits(seed, epoch, purpose))
