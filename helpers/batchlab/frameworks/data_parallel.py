"""Refusing `nn.DataParallel` for a model that `prepare_for_flat` has changed.

It would split a flat batch by rows, of which there is one. And whatever the batch, its replicas
would share the prepared `forward`, which is bound to the weights on the first GPU.
"""

import functools
from typing import Any

from batchlab.models.traits import traits_of

REFUSAL = (
    "A model from prepare_for_flat cannot run under nn.DataParallel, which Trainer uses when it "
    "sees several GPUs. Launch the script with torchrun, which starts one process for each GPU, "
    "or set CUDA_VISIBLE_DEVICES=0 before Python starts to use one GPU."
)


def refuse_data_parallel(model: Any) -> None:
    """Raise when `model` is wrapped, or if it was wrapped earlier, when a replica of it is run."""
    _refuse_wrapping()
    model.register_forward_pre_hook(functools.partial(_refuse_replica, model))


@functools.cache
def _refuse_wrapping() -> None:
    """DataParallel fails on a flat batch before it calls the model, so a hook there is too late."""
    import torch

    def check(parent: Any, _name: str, child: Any) -> None:
        if not isinstance(parent, torch.nn.DataParallel) or torch.cuda.device_count() < 2:
            return
        if isinstance(child, torch.nn.Module) and traits_of(child).prepared:
            raise ValueError(REFUSAL)

    torch.nn.modules.module.register_module_module_registration_hook(check)


def _refuse_replica(original: Any, called: Any, _inputs: Any) -> None:
    if called is not original:
        raise ValueError(REFUSAL)
