"""A PyTorch model without its wrappers and adapters, as stock transformers can load it."""

from __future__ import annotations

import copy
import warnings
from typing import Any

from batchlab.arguments import first_line
from batchlab.models.traits import unwrapped


def plain_model(model: Any, tokenizer: Any) -> Any:
    """The transformers model inside `model`, or if it has adapters a copy with them merged."""
    import torch

    model = unwrapped(model)
    if not isinstance(model, torch.nn.Module) or not hasattr(model, "save_pretrained"):
        raise ValueError(
            f"This is a {type(model).__name__}, which load_model could not rebuild. Give a "
            "transformers or Keras model. For a module of your own, use torch.save."
        )
    if not getattr(model, "peft_config", None):
        return model
    try:
        return _merged(model, tokenizer)
    except Exception as error:  # each kind of adapter has its own way to refuse
        cause = str(error) if isinstance(error, ValueError) else first_line(error)
        raise ValueError(
            f"The adapter cannot be merged into the model's weights ({cause}), so nothing was "
            "saved. Save it with model.save_pretrained, and load it with peft."
        ) from error


def _merged(model: Any, tokenizer: Any) -> Any:
    import torch
    from transformers import PreTrainedModel

    if any(config.is_prompt_learning for config in model.peft_config.values()):
        raise ValueError("prompt tuning and prefix tuning add tokens, and change no weight")
    if getattr(model.config, "quantization_config", None):
        raise ValueError("the weights are quantized")
    duplicate = _untied_copy(model)
    ids = tokenizer("Does merging change it?", return_tensors="pt")["input_ids"]
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):  # peft's are about tying
        duplicate.set_attn_implementation("eager")  # FlashAttention does not run on a CPU
        before = duplicate(input_ids=ids)[0]
        if isinstance(duplicate, PreTrainedModel):
            duplicate = _wrapped_by_peft(duplicate)
        merged = duplicate.merge_and_unload(safe_merge=True).eval()
        _tie_if_still_equal(merged)
        after = merged(input_ids=ids)[0]
    if not torch.allclose(after, before, rtol=0, atol=1e-3 * before.abs().max().item()):
        raise ValueError("merging changes the outputs, as it does if the adapter is disabled")
    return merged


def _untied_copy(model: Any) -> Any:
    """On the CPU to spare a GPU's memory, and in float32, since half precision would round a
    small update away. Each layer gets its own weights, so merging into one changes no other."""
    import torch

    shared = {id(weight): weight for weight in model.parameters()}
    duplicate = copy.deepcopy(model, memo=shared)
    for layer in duplicate.modules():
        for name, weight in list(layer.named_parameters(recurse=False, remove_duplicate=False)):
            values = weight.detach().to("cpu", torch.float32, copy=True)
            setattr(layer, name, torch.nn.Parameter(values, requires_grad=False))
    return duplicate.to("cpu", torch.float32).eval()


def _wrapped_by_peft(model: Any) -> Any:
    """`add_adapter` puts an adapter's layers in a model, and only a `PeftModel` can merge them."""
    from peft import PeftModel

    if len(model.peft_config) > 1:
        raise ValueError("the model has several adapters, and is not a PeftModel")
    ((name, config),) = model.peft_config.items()
    trained = copy.deepcopy(model.state_dict())
    wrapped = PeftModel(model, config, name)  # which initializes the adapter again
    model.load_state_dict(trained)
    model._hf_peft_config_loaded = False  # or save_pretrained would look for the adapter
    return wrapped


def _tie_if_still_equal(model: Any) -> None:
    import torch

    if (output := model.get_output_embeddings()) is not None:
        equal = torch.equal(output.weight, model.get_input_embeddings().weight)
        model.config.tie_word_embeddings = equal
        model.tie_weights()
