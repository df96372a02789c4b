"""Logits and losses that equal those of each example run alone, for any model and layout.

A batch padded on the right goes to the model as it is. Packed rows go to the families that
`models.traits` lists, with the mask and positions that the model needs, and a flat row goes to
them with `models.flat_attention`. Anything else is first laid out again, one example to a row.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from batchlab.arguments import one_of
from batchlab.batch.arrays import EMPTY_MASK, Batch
from batchlab.batch.tasks import PER_EXAMPLE, PER_TOKEN, TASKS
from batchlab.batch.view import View, view_of
from batchlab.batching.packed import blocked_pairs
from batchlab.models import heads
from batchlab.models.traits import Traits, traits_of

if TYPE_CHECKING:
    import torch


def torch_logits(model: Any, batch: Mapping[str, Any]) -> torch.Tensor:
    """A classifier's logits have a row for each example; others lie as the batch's tokens do."""
    traits = traits_of(model)
    return logits_of(traits, view_for(traits, batch))


def torch_loss(model: Any, batch: Mapping[str, Any], *, task: str | None = None) -> torch.Tensor:
    """The mean loss that the model's head calls for. `task` settles what the labels leave open."""
    import torch
    from torch.nn import functional

    from batchlab.frameworks.next_token_loss import NextTokenLoss

    traits = traits_of(model)
    view = view_for(traits, batch, task)
    if "labels" not in view.arrays:
        raise ValueError(
            f"The batch has no 'labels'; its keys are {list(batch)}. Add or rename it."
        )
    traits.refuse_task(view.task)
    if view.task in PER_TOKEN:
        if view.token_labels is None:
            raise _misfit(view, traits, "a label for each token")
        logits, labels = logits_of(traits, view, view.scored), view.targets[view.scored]
    else:
        logits, labels = logits_of(traits, view), view.arrays["labels"]
    logits = logits.float() if logits.element_size() < 4 else logits
    if view.task in ("regress", "multi_label"):
        if labels.size != logits.numel():
            raise _misfit(view, traits, f"labels of shape {tuple(logits.shape)}")
        traits.remember(view.task)
        truth = torch.as_tensor(labels).to(logits).reshape(logits.shape)
        if view.task == "regress":
            return functional.mse_loss(logits, truth)
        return functional.binary_cross_entropy_with_logits(logits, truth)
    logits = logits.flatten(0, -2)
    if labels.size != len(logits) or (labels.dtype.kind == "f" and (labels % 1).any()):
        raise _misfit(view, traits, f"{len(logits)} whole numbers, or num_labels=1 for scores")
    loss_of = NextTokenLoss.apply if view.task == "causal_lm" else functional.cross_entropy
    return loss_of(logits, torch.as_tensor(labels).long().ravel().to(logits.device))


def view_for(traits: Traits, batch: Any, task: str | None = None) -> View:
    """The batch as this model is to read it. Its head settles the task, as far as it can."""
    traits.refuse_config()
    view = view_of(batch, task=task and one_of("task", task, TASKS))
    if view.token_mask is None and "example_starts" not in view.arrays:
        view = replace(view, tokens=traits.tokens)  # only the pad id can tell what is padding
    if task:
        return view
    labels = view.arrays.get("labels")
    if traits.tasks != PER_EXAMPLE:
        return replace(view, task=traits.tasks[0]) if traits.tasks else view
    if labels is None or labels.ndim == 1 or labels.shape[1] == 1:
        return replace(view, task="classify")
    if labels.dtype.kind != "f" and view.task in PER_TOKEN and (labels // 2).any():
        return view  # tags, which this head will refuse
    return replace(view, task="regress" if ((labels < 0) | (labels > 1)).any() else "multi_label")


def logits_of(traits: Traits, view: View, cells: np.ndarray | None = None) -> torch.Tensor:
    """With `cells`, a row of logits for each of those cells."""
    longest = int(view.lengths.max(initial=0))
    traits.refuse_long(longest)
    arrays = dict(view.arrays)
    if view.packed:
        if not traits.stock or traits.cannot_share_rows(longest):
            return _laid_out_again(traits, view, cells)
        if view.flat and view.real.all():
            arrays["attention_mask"] = np.zeros(EMPTY_MASK)
        else:
            arrays["attention_mask"] = np.where(
                blocked_pairs(view.owner, traits.causal), -np.inf, 0
            )
        arrays["position_ids"] = view.offsets + traits.first_position
    elif not (view.real.all() if traits.sees_padding else view.real[:, 0].all()):
        return _laid_out_again(traits, view, cells)
    else:
        if not view.real.all():
            arrays.setdefault("attention_mask", view.real.astype(np.int64))
        if (positions := view.positions) is not None and (positions == view.offsets)[
            view.real
        ].all():
            del arrays["position_ids"]  # the model knows best where its own positions start
    if traits.pools == "last":
        arrays["input_ids"] = np.where(view.real, view.ids, traits.pooling_pad_id(len(view.ids)))
    return run(traits, view, arrays, cells)


def run(traits: Traits, view: View, arrays: Batch, cells: np.ndarray | None = None) -> Any:
    """Call the model on `arrays` as they are, or on a flat row as a prepared model takes it."""
    mask = arrays.get("attention_mask")
    inputs = {name: _tensor(traits, arrays[name]) for name in arrays.keys() & traits.input_names}
    if not view.flat or not (traits.prepared if mask is None else mask.shape == EMPTY_MASK):
        return _call(traits, view, arrays, inputs, cells)
    from batchlab.models.flat_attention import using_flat_attention

    traits.refuse_flat(int(view.lengths.max()))
    with using_flat_attention(traits):
        return _call(traits, view, arrays, inputs | flat_inputs(traits, view), cells)


def flat_inputs(traits: Traits, view: View) -> dict[str, Any]:
    """What keeps a flat row's examples apart. A mask of four axes stops the model making one."""
    from batchlab.models.flat_attention import groups_for

    if not view.real.all():
        raise ValueError("This flat batch has tokens after its last boundary. Leave it unpadded.")
    return {
        "flat_groups": groups_for(traits, view.lengths),
        "attention_mask": _tensor(traits, np.zeros(EMPTY_MASK)),
        "position_ids": _tensor(traits, view.offsets + traits.first_position),
    } | ({"use_cache": False} if traits.causal else {})


def _call(
    traits: Traits, view: View, arrays: Batch, inputs: dict[str, Any], cells: np.ndarray | None
) -> Any:
    if traits.takes_choices:
        inputs = {name: x.unflatten(0, (-1, view.choices)) for name, x in inputs.items()}
    if traits.tasks == ("seq2seq",) and "labels" in arrays:  # it makes the decoder's input of them
        inputs["labels"] = _tensor(traits, arrays["labels"])
    if traits.stock and traits.causal:
        inputs["use_cache"] = False
    if traits.stock and view.packed and traits.pools:
        return heads.example_logits(traits, inputs, view)
    if traits.stock and cells is not None and traits.tasks != ("tag",):
        return heads.token_logits(traits, inputs, cells)
    logits = heads.logits_in(traits.model(**inputs))
    if cells is None:
        return logits
    if logits.shape[:2] != cells.shape:
        raise ValueError(
            f"{traits.name} gave logits of shape {tuple(logits.shape)} for tokens of shape "
            f"{cells.shape}, so they cannot be matched to the labels. Use the model's own loss."
        )
    return logits[cells.nonzero()]


def _laid_out_again(traits: Traits, view: View, cells: np.ndarray | None) -> torch.Tensor:
    """A model that sees its padding gets only examples of one length together."""
    import torch

    kinds = view.lengths if traits.sees_padding else np.zeros_like(view.lengths)
    groups = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]
    parts = [view.right_padded(group, traits.tokens.pad or 0) for group in groups]
    outputs = [logits_of(traits, part) for part in parts]
    if outputs[0].ndim < 3 or view.task == "seq2seq":
        logits = torch.cat(outputs)[np.argsort(np.concatenate(groups))]
        return logits.reshape(-1, view.choices) if traits.takes_choices else logits
    logits = outputs[0].new_zeros((*view.ids.shape, outputs[0].shape[-1]))
    for group, part, output in zip(groups, parts, outputs, strict=True):
        logits[np.isin(view.owner, group).nonzero()] = output[part.real.nonzero()]
    return logits if cells is None else logits[cells.nonzero()]


def _tensor(traits: Traits, values: np.ndarray) -> torch.Tensor:
    import torch

    weight, tensor = next(traits.model.parameters()), torch.tensor(values)
    if tensor.is_floating_point():  # a mask's lowest float is lower than half precision's
        tensor = tensor.clamp(min=torch.finfo(weight.dtype).min).to(weight.dtype)
    return tensor.to(weight.device)


def _misfit(view: View, traits: Traits, needed: str) -> ValueError:
    labels = view.arrays["labels"]
    return ValueError(
        f"The labels are {labels.dtype} of shape {labels.shape}, and for {view.task!r} this "
        f"{traits.name} needs {needed}. Check the model's head against the labels."
    )
