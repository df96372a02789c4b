"""How each task's logits become predictions. Each function returns the predictions and scores."""

import numpy as np

Decision = tuple[np.ndarray, np.ndarray]


def classes(logits: np.ndarray) -> Decision:
    return logits.argmax(-1), _softmax(logits, axis=-1)


def tokens(logits: np.ndarray) -> Decision:
    """Only the best token's probability is kept, since all of them would not fit in memory."""
    return logits.argmax(-1), _softmax(logits, axis=-1).max(-1)


def multi_hot(logits: np.ndarray) -> Decision:
    return (logits > 0).astype(np.int64), np.exp(-np.logaddexp(0, -logits))


def values(logits: np.ndarray) -> Decision:
    numbers = logits[:, 0] if logits.shape[1:] == (1,) else logits
    return numbers, numbers


def spans(logits: np.ndarray) -> Decision:
    """From (examples, tokens, 2), the most probable span whose end is not before its start."""
    starts, ends = np.moveaxis(_softmax(logits, axis=1), -1, 0)
    best_ending_here = np.maximum.accumulate(starts, axis=1) * ends
    end = best_ending_here.argmax(axis=1)
    start = np.where(np.arange(starts.shape[1]) <= end[:, None], starts, -1).argmax(axis=1)
    return np.stack([start, end], axis=1), best_ending_here.max(axis=1)


def _softmax(logits: np.ndarray, axis: int) -> np.ndarray:
    weights = logits - logits.max(axis, keepdims=True)
    np.exp(weights, out=weights)
    weights /= weights.sum(axis, keepdims=True)
    return weights
