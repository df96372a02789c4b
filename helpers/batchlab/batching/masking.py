"""BERT's masking rule: of the chosen tokens, mask 80%, replace 10% at random and keep 10%."""

import numpy as np

from batchlab.tasks import IGNORED


def choose_targets(
    draws: np.ndarray, eligible: np.ndarray, probability: float, batch_starts: np.ndarray
) -> np.ndarray:
    """The positions of the targets in the flattened batches, from a uint32 draw for each token.

    Each batch gets at least one target, since its loss would be NaN otherwise.
    """
    chosen = (draws < int(probability * 2**32)) & eligible
    stops = [*batch_starts[1:], len(draws)]
    for batch in np.flatnonzero(~np.logical_or.reduceat(chosen, batch_starts)):
        candidates = batch_starts[batch] + np.flatnonzero(
            eligible[batch_starts[batch] : stops[batch]]
        )
        chosen[candidates[draws[candidates].argmin()]] = True
    return np.flatnonzero(chosen)


def mask_targets(
    ids: np.ndarray, targets: np.ndarray, draws: np.ndarray, mask_id: int, replacements: np.ndarray
) -> np.ndarray:
    """Change `ids` in place at `targets`, with one draw for each, and return the labels."""
    originals = ids.take(targets)
    labels = np.full(ids.shape, IGNORED)
    labels.put(targets, originals)
    replacement, action = np.divmod(draws, 10)
    replaced = replacements.take(replacement % len(replacements))
    # The draw's last digit decides: 0 to 7 masks, 8 replaces and 9 keeps.
    ids.put(targets, np.where(action < 8, mask_id, np.where(action == 8, replaced, originals)))
    return labels
