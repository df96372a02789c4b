"""The block-diagonal attention mask of a packed batch."""

import numpy as np

# What an additive mask holds where attention is blocked. Attention scores can differ by more
# than float16's lowest number, so that number would not block them.
BLOCKED = {"float16": -np.inf, "float32": np.finfo(np.float32).min, "float64": -np.inf}


def block_mask(segment_ids: np.ndarray, causal: bool, dtype: str) -> np.ndarray:
    """Of shape (rows, 1, width, width). It is additive, or for "bool", True where allowed."""
    # Padding attends to padding, since a position that may attend to nothing can give NaN.
    allowed = segment_ids[:, None, :, None] == segment_ids[:, None, None, :]
    if causal:
        allowed &= np.tri(segment_ids.shape[1], dtype=bool)
    if dtype == "bool":
        return allowed
    # Negative zero keeps the batches bit for bit as they were released.
    return np.where(allowed, np.array(-0.0, dtype), np.array(BLOCKED[dtype], dtype))
