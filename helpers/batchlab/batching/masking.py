"""BERT's masking rule: choose 15% of the tokens, then hide 80%, replace 10% and keep 10%."""

import numpy as np

from batchlab.arrays import IGNORED


def mask_tokens(
    ids: np.ndarray,
    eligible: np.ndarray,
    mask_id: int,
    replacements: np.ndarray,
    probability: float,
    bits: np.random.BitGenerator,
) -> np.ndarray:
    """Corrupt `ids` in place, and return the labels."""
    # One draw a token: the low half chooses it, and the high half decides what becomes of it.
    draws = bits.random_raw(ids.size)
    lots = draws & 0xFFFFFFFF
    chosen = np.flatnonzero((lots < int(probability * 2**32)) & eligible.ravel())
    if not len(chosen) and eligible.any():  # a batch without a target has a loss of NaN
        candidates = np.flatnonzero(eligible)
        chosen = candidates[[lots[candidates].argmin()]]
    labels = np.full(ids.shape, IGNORED)
    originals = ids.take(chosen)
    labels.put(chosen, originals)
    word, fate = np.divmod(draws[chosen] >> 32, 10)
    replaced = replacements[word % len(replacements)]
    ids.put(chosen, np.where(fate < 8, mask_id, np.where(fate == 8, replaced, originals)))
    return labels
