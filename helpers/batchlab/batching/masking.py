"""BERT's masking rule: choose 15% of the tokens, then hide 80%, replace 10% and keep 10%."""

import numpy as np

from batchlab.batch.arrays import IGNORED


def choose_targets(
    lots: np.ndarray, eligible: np.ndarray, probability: float, batch_starts: np.ndarray
) -> np.ndarray:
    """Flat positions of the targets. Each batch gets one, or its loss would be NaN."""
    chosen = (lots < int(probability * 2**32)) & eligible
    stops = [*batch_starts[1:], len(lots)]
    for batch in np.flatnonzero(~np.logical_or.reduceat(chosen, batch_starts)):
        candidates = batch_starts[batch] + np.flatnonzero(
            eligible[batch_starts[batch] : stops[batch]]
        )
        chosen[candidates[lots[candidates].argmin()]] = True
    return np.flatnonzero(chosen)


def corrupt(
    ids: np.ndarray, targets: np.ndarray, draws: np.ndarray, mask_id: int, replacements: np.ndarray
) -> np.ndarray:
    """Change `ids` in place at `targets`, each as its draw decides, and return the labels."""
    originals = ids.take(targets)
    labels = np.full(ids.shape, IGNORED)
    labels.put(targets, originals)
    word, fate = np.divmod(draws, 10)
    replaced = replacements.take(word % len(replacements))
    ids.put(targets, np.where(fate < 8, mask_id, np.where(fate == 8, replaced, originals)))
    return labels
