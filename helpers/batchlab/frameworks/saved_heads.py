"""Whether a model has the head for its task, and its folder has every weight."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from batchlab.frameworks.keras_forward import is_keras
from batchlab.models.traits import traits_of
from batchlab.tasks import REGRESS, TASKS, Task, names_of

SAVED_TASKS = [name for name, task in TASKS.items() if task.auto_class]


class HeadMismatchError(ValueError):
    """The files can be read, but do not make a model for the task."""


def require_matching_head(
    model: Any, tokenizer: Any, task: Task, label_names: Sequence[str]
) -> None:
    if is_keras(model):
        outputs = _keras_outputs(model, task)
        if task.predicts_tokens and outputs < tokenizer.vocab_size:
            raise _mismatch(task, f"the model has {outputs} outputs, fewer than the vocabulary")
    else:
        traits = traits_of(model)
        if traits.tasks and task not in traits.tasks:
            raise _mismatch(task, f"this {traits.name} does {names_of(traits.tasks)}")
        if not traits.tasks or traits.tasks == (REGRESS,):
            return  # the weights will show whether a head of an unknown name fits
        outputs = model.config.num_labels
    if task.label == "number" and outputs != 1:
        raise _mismatch(task, f"the model has {outputs} outputs, where a score needs one")
    if task.label in ("class", "multi-hot") and len(label_names) != outputs:
        raise HeadMismatchError(
            f"The model has {outputs} outputs, and label_names has {len(label_names)} names. "
            "Give the name of each class, in the order of their numbers."
        )


def _keras_outputs(model: Any, task: Task) -> int:
    shape = getattr(getattr(model, "output", None), "shape", None)
    if shape is None:
        raise HeadMismatchError(
            f"The Keras model {model.name!r} has no single output. Put a head on it, and give "
            "keras.Model(inputs, logits)."
        )
    if len(shape) != (2 if task.per_example else 3):
        needed = "each example" if task.per_example else "each token"
        raise _mismatch(task, f"an output of shape {tuple(shape)} is not a row for {needed}")
    return shape[-1]


def load_torch_model(folder: Path, task: Task, **options: Any) -> Any:
    """`from_pretrained` would fill what the folder lacks with random weights, and go on."""
    import torch
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder)
    # A tagger's weights can have the same names and shapes as a classifier's.
    for name in config.architectures or ():
        if kind := getattr(transformers, name, None):
            with torch.device("meta"):
                served = traits_of(kind(config)).tasks
            if served and task not in served:
                raise _mismatch(task, f"this {name} does {names_of(served)}")
    model, report = getattr(transformers, str(task.auto_class)).from_pretrained(
        folder,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
        use_kernels=False,  # on a GPU they would be downloaded from the Hub
        **options,
    )
    name = type(model).__name__
    if lacking := {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}:
        raise HeadMismatchError(
            f"For the task {task.name!r}, a {name} needs weights that are missing or have another "
            f"shape, and would be random: {_some(lacking)}. Train and save a whole model of that "
            "class, or correct the task."
        )
    if unused := report["unexpected_keys"]:
        warnings.warn(
            f"The model loads as a {name}, which does not use these weights: {_some(unused)}. "
            "If its predictions depend on them, load the folder with your own class.",
            stacklevel=2,
        )
    return model


def _some(keys: set[str]) -> str:
    return ", ".join(sorted(keys)[:4]) + (f" and {len(keys) - 4} more" if len(keys) > 4 else "")


def _mismatch(task: Task, cause: str) -> HeadMismatchError:
    return HeadMismatchError(
        f"The task is {task.name!r}, but {cause}. Correct the task, or save a model whose head, "
        "num_labels and problem_type fit it."
    )
