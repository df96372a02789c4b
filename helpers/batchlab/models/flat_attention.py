"""Attention over a flat row, in which each example attends only to itself.

The examples are gathered into a few padded groups of similar length. Each group goes through the
model's own attention function, under the model's own mask, so sliding windows, soft-capping and
attention sinks work as usual. The work is close to the sum of the examples' squared lengths,
where one mask over the row would cost the square of their sum.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import bidirectional_mask_function, causal_mask_function, sdpa_mask

from batchlab.models.traits import Traits

NAME = "batchlab_flat"
GROUP_COST = 10_000  # one more call of attention costs about as much as this many scores


@dataclass(frozen=True)
class Groups:
    """`gather` lays the row out as each group's padded rows in turn, and `scatter` undoes that."""

    gather: torch.Tensor
    scatter: torch.Tensor
    real: list[np.ndarray]  # for each group, the 2-D attention mask
    eager: bool


@dataclass(frozen=True)
class GroupMasks:
    """What the model's layers receive in place of an attention mask."""

    groups: Groups
    masks: list[torch.Tensor | None]  # None leaves a causal mask to sdpa


_current_groups: ContextVar[Groups] = ContextVar("flat_attention_groups")


@contextlib.contextmanager
def using_flat_attention(traits: Traits, lengths: np.ndarray) -> Iterator[None]:
    """Inside this block, the model takes one row of these examples, with a mask of ones."""
    core, original = traits.core, _implementations(traits.config)
    token = _current_groups.set(_groups_for(traits, lengths))
    try:
        with _switched(core, original), _switched_when_recomputing(core, original):
            yield
    finally:
        _current_groups.reset(token)


def group_by_length(lengths: np.ndarray, group_cost: float) -> list[np.ndarray]:
    """The cheapest groups, if each costs `group_cost` plus its rows times its width squared."""
    distinct, counts = np.unique(lengths, return_counts=True)
    shorter = [0, *np.cumsum(counts).tolist()]
    # The best way to group the n shortest widths costs least[n]; its last group starts at cut[n].
    least, cut = [0.0], [0]
    for n, width in enumerate(distinct.tolist(), 1):
        costs = [least[start] + (shorter[n] - shorter[start]) * width**2 for start in range(n)]
        least.append(min(costs) + group_cost)
        cut.append(costs.index(min(costs)))
    order, groups, n = np.argsort(lengths, kind="stable"), [], len(distinct)
    while n:
        groups.append(order[shorter[cut[n]] : shorter[n]])
        n = cut[n]
    return groups


def _groups_for(traits: Traits, lengths: np.ndarray) -> Groups:
    starts, heads = np.cumsum(lengths) - lengths, traits.setting("num_attention_heads") or 1
    sources, reals = [], []
    for group in group_by_length(lengths, GROUP_COST / heads):
        offsets = np.arange(lengths[group].max())
        reals.append(offsets < lengths[group, None])
        sources.append((starts[group, None] + offsets * reals[-1]).ravel())
    gather = np.concatenate(sources)
    real_entries = np.flatnonzero(np.concatenate([real.ravel() for real in reals]))
    scatter = np.empty_like(real_entries)
    scatter[gather[real_entries]] = real_entries
    tensor = partial(torch.as_tensor, device=traits.device)
    return Groups(tensor(gather), tensor(scatter), reals, eager=traits.attention == "eager")


def _group_masks(
    *,
    mask_function: Callable[..., Any],
    dtype: torch.dtype,
    device: torch.device,
    use_vmap: bool = False,
    **_: Any,
) -> GroupMasks:
    """The model calls this once for each kind of layer, with the rule for that kind's mask."""
    groups = _current_groups.get()

    def mask_for(real: np.ndarray) -> torch.Tensor | None:
        if mask_function is causal_mask_function and not groups.eager:
            return None  # padding comes last, so no real token attends to it
        allowed, width = torch.as_tensor(real[:, None, None], device=device), real.shape[1]
        if mask_function is not bidirectional_mask_function:
            allowed = allowed & sdpa_mask(
                batch_size=1,
                q_length=width,
                kv_length=width,
                mask_function=mask_function,
                allow_is_causal_skip=False,
                use_vmap=use_vmap,
                device=device,
            )
        if not groups.eager:
            return allowed
        additive = torch.zeros(allowed.shape, dtype=dtype, device=device)
        return additive.masked_fill(~allowed, torch.finfo(dtype).min)

    return GroupMasks(groups, [mask_for(real) for real in groups.real])


def _attend_in_groups(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: GroupMasks,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Takes (1, heads, tokens, size) and returns (1, tokens, heads, size)."""
    groups, attend = attention_mask.groups, sdpa_attention_forward
    if groups.eager:  # each model's file defines its own
        attend = sys.modules[type(module).forward.__module__].eager_attention_forward
    gather, sizes = groups.gather.to(query.device), [real.size for real in groups.real]
    pieces = [
        x.squeeze(0).transpose(0, 1).index_select(0, gather).split(sizes)
        for x in (query, key, value)
    ]
    outputs = []
    for real, mask, *parts in zip(groups.real, attention_mask.masks, *pieces, strict=True):
        q, k, v = (part.view(*real.shape, *part.shape[1:]).transpose(1, 2) for part in parts)
        output, _ = attend(module, q, k, v, None if mask is None else mask.to(q.device), **options)
        outputs.append(output.flatten(0, 1))
    return torch.cat(outputs).index_select(0, groups.scatter.to(query.device)).unsqueeze(0), None


AttentionInterface.register(NAME, _attend_in_groups)
AttentionMaskInterface.register(NAME, _group_masks)


def _implementations(config: Any) -> dict[str, str]:
    """Of a config and its parts, in the form that `set_attn_implementation` takes."""
    parts = {"": config} | {name: getattr(config, name) for name in config.sub_configs}
    return {name: part._attn_implementation for name, part in parts.items() if part is not None}


@contextlib.contextmanager
def _switched(model: Any, original: dict[str, str]) -> Iterator[None]:
    model.set_attn_implementation(NAME)
    try:
        yield
    finally:
        model.set_attn_implementation(original)


@contextlib.contextmanager
def _switched_when_recomputing(model: Any, original: dict[str, str]) -> Iterator[None]:
    """Gradient checkpointing runs each layer again in the backward pass, after our block has ended.

    transformers has no public way to wrap what it checkpoints, so this uses a private attribute.
    """

    def run_switched(layer_call: Callable[..., Any], *inputs: Any, **named: Any) -> Any:
        if _current_groups.get(None) is not None:  # the forward pass, which is switched already
            return layer_call(*inputs, **named)
        with _switched(model, original):
            return layer_call(*inputs, **named)

    def checkpoint(stock: Callable[..., Any], layer_call: Any, *inputs: Any, **named: Any) -> Any:
        return stock(partial(run_switched, layer_call), *inputs, **named)

    attribute = "_gradient_checkpointing_func"
    stock = {part: vars(part)[attribute] for part in model.modules() if attribute in vars(part)}
    try:
        for part, function in stock.items():
            setattr(part, attribute, partial(checkpoint, function))
        yield
    finally:
        for part, function in stock.items():
            setattr(part, attribute, function)
