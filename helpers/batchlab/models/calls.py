"""The ways to call a model on a view. The probe finds out which of them are right for a model."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from batchlab.batch.arrays import Batch
from batchlab.batch.block_mask import BLOCKED, block_mask
from batchlab.batch.view import View
from batchlab.models import heads, tables
from batchlab.models.traits import Traits


def call_as_given(traits: Traits, view: View, arrays: Batch, **extra: Any) -> Any:
    """With the mask and the positions in `arrays`. Returns the model's output."""
    inputs = _inputs(traits, arrays)
    if traits.takes_choices:
        inputs = {name: x.unflatten(0, (-1, view.choices)) for name, x in inputs.items()}
    if "labels" in arrays and any(task.has_decoder_labels for task in traits.tasks):
        inputs["labels"] = _tensor(traits, arrays["labels"])  # it shifts them for the decoder
    if not (view.packed and traits.pools and traits.stock):
        return traits.call(**inputs | extra)
    with heads.padded_for_head(traits, view, inputs) as padded:
        return traits.call(**padded | extra)


def call_padded(traits: Traits, view: View) -> Any:
    """For a batch that is padded on the right, or not at all."""
    arrays = dict(view.arrays)
    if not view.real.all():
        arrays.setdefault("attention_mask", view.real.astype(np.int64))
    if view.positions is not None and (view.positions == view.offsets)[view.real].all():
        del arrays["position_ids"]  # the model knows where its own positions start
    if traits.finds_end_by_pad_id:
        pad = traits.pad_id_for_pooling(len(view.ids))
        arrays["input_ids"] = np.where(view.real, view.ids, pad)
    return call_as_given(traits, view, arrays, **_stock_options(traits))


def call_packed(traits: Traits, view: View, first_position: int) -> Any:
    """With a block-diagonal mask, and positions that restart for each example."""
    dtype = traits.dtype if traits.dtype in BLOCKED else "float32"
    arrays = view.arrays | {
        "attention_mask": block_mask(view.segment_ids, traits.causal, dtype),
        "position_ids": view.offsets + first_position,
    }
    return call_as_given(traits, view, arrays, **_stock_options(traits))


def call_flat(traits: Traits, view: View, first_position: int, **extra: Any) -> Any:
    """With flat attention. The mask of ones stops the model from looking for boundaries itself."""
    from batchlab.models.flat_attention import using_flat_attention

    arrays = view.arrays | {
        "attention_mask": np.ones_like(view.ids),
        "position_ids": view.offsets + first_position,
    }
    arrays.pop("cu_seq_lens_q")  # by which a prepared model would do all this again
    with using_flat_attention(traits, view.lengths):
        return call_as_given(traits, view, arrays, **extra | _stock_options(traits))


def logits_at(traits: Traits, selected: np.ndarray | None, call: Callable[[], Any]) -> Any:
    """The logits of `call()`. With `selected`, one row for each of those positions."""
    if selected is None:
        return heads.logits_in(call())
    saves_work = traits.stock and any(task.predicts_tokens for task in traits.tasks)
    saves_work = saves_work and not (traits.encoder_decoder or tables.adapter_problem(traits))
    with heads.only_at(traits, selected) if saves_work else contextlib.nullcontext():
        logits = heads.logits_in(call())
    if saves_work and logits.shape[:2] == (1, selected.sum()):  # not if the head bypassed the body
        return logits.squeeze(0)  # the backward pass of [0] would copy the logits
    require_one_for_each_token(traits, logits, selected.shape)
    return logits[selected.nonzero()]


def require_one_for_each_token(traits: Traits, logits: Any, shape: tuple[int, ...]) -> None:
    if logits.shape[:2] != shape:
        raise ValueError(
            f"{traits.name} gave logits of shape {tuple(logits.shape)} for tokens of shape "
            f"{shape}, so they cannot be matched to the labels. Use the model's own loss."
        )


def _stock_options(traits: Traits) -> dict[str, bool]:
    """Our hooks read outputs by name, and a key-value cache would only cost memory."""
    if not traits.stock:
        return {}
    has_cache = traits.causal and traits.setting("use_cache") is not None
    return {"return_dict": True} | ({"use_cache": False} if has_cache else {})


def _inputs(traits: Traits, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    return {name: _tensor(traits, arrays[name]) for name in arrays.keys() & traits.input_names}


def _tensor(traits: Traits, values: np.ndarray) -> Any:
    import torch

    tensor, dtype = torch.tensor(values), getattr(torch, traits.dtype)
    if tensor.is_floating_point() and tensor.element_size() > dtype.itemsize:
        tensor = tensor.clamp(min=torch.finfo(dtype).min)  # or a mask would become infinite
    return tensor.to(traits.device, dtype if tensor.is_floating_point() else None)
