"""`prepare_for_flat`, for trainers that call `model(**batch)` themselves."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from batchlab.batch.arrays import IGNORED
from batchlab.frameworks.data_parallel import REFUSAL, refuse_data_parallel
from batchlab.frameworks.torch_forward import flat_inputs, logits_of, view_for
from batchlab.models.traits import traits_of

_BOUNDARIES = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")


def prepare_for_flat(model: Any) -> Any:
    """Make `model(**batch)` right for flat batches too, and return the model.

    Its weights, what it saves and what it makes of other batches stay as they were.
    """
    import torch

    traits = traits_of(model)
    traits.refuse_config()
    if isinstance(model, torch.nn.DataParallel):
        raise ValueError(REFUSAL)
    traits.refuse_flat(0)
    if not traits.tasks:
        raise ValueError(
            f"{traits.name} has no head, and pooling of your own would take a flat row for one "
            "example. Load it with a head, or use layout='padded'."
        )
    if not traits.prepared:
        # Not a hook, since LoRA calls forward directly; not a closure, so that it can be copied.
        core = traits.core
        forward = functools.partial(_forward, core, core.forward)
        core.forward = functools.update_wrapper(forward, core.forward)
        core.forward.takes_flat_batches = True
        refuse_data_parallel(core)
    return model


def _forward(core: Any, forward: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    if named.get("cu_seq_lens_q") is None:
        return forward(*arguments, **named)
    import torch
    from transformers.loss.loss_utils import ForSequenceClassificationLoss
    from transformers.modeling_outputs import SequenceClassifierOutput

    from batchlab.models.flat_attention import using_flat_attention

    if len(arguments) > 1:
        raise ValueError("Give a flat batch's parts by name, as in model(**batch).")
    named = {**dict(zip(["input_ids"], arguments, strict=False)), **named}
    traits, labels = traits_of(core), named.get("labels")
    view = view_for(traits, {name: x for name, x in named.items() if torch.is_tensor(x)})
    traits.refuse_flat(int(view.lengths.max()))
    if traits.pools:  # the stock head would read one example of the row
        logits = logits_of(traits, view)
        loss = (
            None if labels is None else ForSequenceClassificationLoss(labels, logits, core.config)
        )
        return SequenceClassifierOutput(loss=loss, logits=logits)
    if labels is not None and traits.tasks == ("causal_lm",):
        named["labels"] = labels.masked_fill(
            torch.as_tensor(view.starts).to(labels.device), IGNORED
        )
    named = {name: x for name, x in named.items() if name not in _BOUNDARIES}
    with using_flat_attention(traits):
        return forward(**named | flat_inputs(traits, view))
