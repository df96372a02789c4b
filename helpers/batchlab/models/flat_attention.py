"""Attention over a flat row, in which each example sees only itself.

The examples are gathered into a few padded groups of like length, each group goes through stock
attention, and the results are put back in the row. So the work is close to the sum of the
examples' squared lengths, where a mask over the row would cost the square of their sum.
"""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from batchlab.models.traits import FLAT_ATTENTION, Traits

GROUP_COST = 10_000  # one more call of attention costs about as much as this many scores


class Groups(NamedTuple):
    """`cells` lays the row's tokens out as each group's rectangle in turn, and `back` undoes it."""

    cells: torch.Tensor
    back: torch.Tensor
    shapes: list[tuple[int, int]]
    masks: list[torch.Tensor | None]
    starts: torch.Tensor
    queries: int | None = None  # with 1, every token gets the result of its example's first


def group_by_length(lengths: np.ndarray, group_cost: float) -> list[np.ndarray]:
    """The cheapest groups, if each costs `group_cost` and its rows times its width squared."""
    widths, counts = np.unique(lengths, return_counts=True)
    shorter = np.append(0, np.cumsum(counts))
    # The best way to group the n shortest widths costs least[n]; its last group starts at cut[n].
    least, cut = np.zeros(len(widths) + 1), [0]
    for n, width in enumerate(widths.tolist(), 1):
        costs = least[:n] + (shorter[n] - shorter[:n]) * width**2
        cut.append(int(costs.argmin()))
        least[n] = costs[cut[n]] + group_cost
    order, groups, n = np.argsort(lengths, kind="stable"), [], len(widths)
    while n:
        groups.append(order[shorter[cut[n]] : shorter[n]])
        n = cut[n]
    return groups


def groups_for(traits: Traits, lengths: np.ndarray) -> Groups:
    """Worked out once for a batch, and read by every layer."""
    starts, causal, device = np.cumsum(lengths) - lengths, traits.causal, traits.device
    cells, reals, masks = [], [], []
    for group in group_by_length(lengths, GROUP_COST / traits.config.num_attention_heads):
        offsets = np.arange(lengths[group].max())
        real = offsets < lengths[group, None]
        cells.append((starts[group, None] + offsets * real).ravel())
        reals.append(real)
        # Padding comes last, so causal attention never reaches it.
        unmasked = causal or real.all()
        masks.append(None if unmasked else torch.as_tensor(real[:, None, None], device=device))
    laid_out = np.concatenate(cells)
    places = np.flatnonzero(np.concatenate([real.ravel() for real in reals]))
    back = places[np.argsort(laid_out[places])]
    tensor = partial(torch.as_tensor, device=device)
    shapes = [real.shape for real in reals]
    return Groups(tensor(laid_out), tensor(back), shapes, masks, tensor(starts))


def flat_attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *,
    flat_groups: Groups | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Takes (1, heads, tokens, size) and gives (1, tokens, heads, size). Without groups, sdpa."""
    if flat_groups is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    cells, back, shapes, masks, _, queries = flat_groups
    sizes = [rows * width for rows, width in shapes]
    pieces = [
        x.squeeze(0).transpose(0, 1).index_select(0, cells).split(sizes)
        for x in (query, key, value)
    ]
    outputs = []
    for shape, mask, *parts in zip(shapes, masks, *pieces, strict=True):
        q, k, v = (part.unflatten(0, shape).transpose(1, 2) for part in parts)
        output, _ = sdpa_attention_forward(module, q[:, :, :queries], k, v, mask, **options)
        outputs.append(output.expand(*shape, -1, -1).flatten(0, 1))
    return torch.cat(outputs).index_select(0, back).unsqueeze(0), None


AttentionInterface.register(FLAT_ATTENTION, flat_attention)
AttentionMaskInterface.register(FLAT_ATTENTION, sdpa_mask)


@contextlib.contextmanager
def using_flat_attention(traits: Traits) -> Iterator[None]:
    before = traits.config._attn_implementation
    traits.config._attn_implementation = FLAT_ATTENTION
    try:
        yield
    finally:
        # Checkpointing runs attention again in the backward pass, which is still to come.
        runs_again = any(vars(part).get("gradient_checkpointing") for part in traits.core.modules())
        if not (runs_again and torch.is_grad_enabled()):
            traits.config._attn_implementation = before
