"""Making the labels, the layout and the model agree, before any batch is built."""

import warnings
from collections.abc import Mapping
from typing import Any

from batchlab.arguments import one_of
from batchlab.batch.special_tokens import SpecialTokens
from batchlab.batch.task_inference import narrow_by_head, possible_tasks, task_of_columns
from batchlab.batching.dataset_columns import Column
from batchlab.models import tables
from batchlab.models.probe import Probe
from batchlab.models.traits import Traits, traits_of
from batchlab.tasks import SEQ2SEQ, UNKNOWN, Task, task_named

_USE_THE_HELPERS = (
    "Leave model= out and use batchlab.torch_loss, train_torch or predict, which then run "
    "examples of equal length together."
)


def choose_task(
    given: str | None,
    columns: Mapping[str, Column],
    tokens: SpecialTokens,
    traits: Traits | None,
    must_decide: bool,
) -> Task:
    """Decided once, from the whole column. Unless `must_decide`, both readings give one array."""
    if given is not None:
        return task_named(given)
    served, by_columns = traits.tasks if traits else (), task_of_columns(columns)
    if "labels" not in columns or by_columns in served:
        return by_columns
    ids, labels = columns["input_ids"], columns["labels"]
    if traits and traits.encoder_decoder and labels.sizes is not None and not traits.pools:
        return SEQ2SEQ
    candidates = possible_tasks(ids.values, ids.sizes, labels.values, labels.sizes, tokens.mask)
    # Labels of other lengths than their rows are more often a mistake than a decoder's.
    tasks = narrow_by_head([task for task in candidates if not task.has_decoder_labels], served)
    if len(tasks) > 1 and tasks[0].per_token and must_decide:
        raise ValueError(
            f"Every row has {ids.sizes[0]} tokens and {ids.sizes[0]} labels, which may be one for "
            "each token or several for the row. Say which, with "
            f"task={tasks[0].name!r} or task={tasks[1].name!r}."
        )
    return tasks[0] if len(tasks) == 1 else UNKNOWN


def choose_side(
    given: str | None, tokenizer: Any, task: Task, layout: str, traits: Traits | None
) -> str:
    if given is not None:
        one_of("padding_side", given, ("left", "right"))
    if layout != "padded":
        if given == "left" or task.has_decoder_labels or task.prompts:
            asked = "padding_side='left'" if given == "left" else f"task={task.name!r}"
            raise ValueError(f"{asked} needs one example a row. Use layout='padded'.")
        return "right"
    if not task.prompts or (traits and traits.encoder_decoder):
        return given or getattr(tokenizer, "padding_side", "right")
    if given == "right":
        raise ValueError(
            f"A decoder continues from the last column, so task={task.name!r} pads on the left. "
            "Leave padding_side out, or for an encoder-decoder, give model=."
        )
    return "left"


def choose_mask_dtype(traits: Traits | None) -> str:
    """On CUDA, attention needs a 4-D mask that is boolean or has the dtype of the weights."""
    if traits is None or traits.dtype == "float32":
        return "float32"
    if traits.attention is None:  # from_pretrained has not seen this config, and may change dtype
        warnings.warn(
            f"This config's checkpoint is saved in {traits.dtype}, and the packed attention mask "
            "will be float32, which is right only for a model loaded in float32. For any other "
            "dtype, give the model itself as model=.",
            stacklevel=4,
        )
        return "float32"
    if traits.dtype != "bfloat16":
        return traits.dtype
    if traits.attention == "eager":
        raise ValueError(
            f"{traits.name} is in bfloat16 with eager attention, which needs a packed attention "
            "mask in bfloat16, and NumPy has no such dtype. Load it with "
            "attn_implementation='sdpa', or leave model= out and use batchlab.torch_loss."
        )
    return "bool"


def probe_for(traits: Traits, layout: str) -> Probe:
    """A `forward` of the user's own may handle a layout itself, so the model inside is probed."""
    if traits.stock or traits.core is None:
        return Probe(traits)
    if traits.core is traits.model and layout != "padded":  # a subclass with its own forward
        return Probe(traits_of(traits.core.base_model))
    return Probe(traits_of(traits.core))


def check_padded(probe: Probe, task: Task, side: str, longest: int) -> None:
    """With these batches, `model(**batch)` must give what each example gives alone."""
    traits = probe.traits
    if side == "left" and (traits.pools or task.per_example) and not traits.causal:
        raise ValueError(
            f"{traits.name} expects its text to start in the first column, where left padding "
            "would put a pad token. Use padding_side='right'."
        )
    if not (problem := probe.padding_problem(side, longest)):
        return
    remedy = _USE_THE_HELPERS
    if side == "left" and task.prompts:
        remedy = "Generate with batch_size=1."
    elif side == "left" and not probe.padding_problem("right", longest):
        remedy = "Use padding_side='right'."
    message = f"{traits.name} cannot take rows padded on the {side}: {problem}. {remedy}"
    # Earlier releases accepted these families, and their documentation said so.
    if side == "right" and tables.sees_padding(traits):
        warnings.warn(message, stacklevel=4)
    else:
        raise ValueError(message)


def check_pad_id(traits: Traits, pad_id: int | None) -> None:
    """Only a warning, since `torch_loss` replaces the pad id, and `Trainer` may correct it."""
    expected = traits.setting("pad_token_id")
    if traits.finds_end_by_pad_id and expected not in (None, pad_id):
        warnings.warn(
            f"{traits.name} finds the end of each row by the pad id {expected}, and these batches "
            f"are padded with {pad_id}, so model(**batch) would read the padding. Set "
            f"model.config.pad_token_id = {pad_id}.",
            stacklevel=4,
        )


def check_packed(probe: Probe, longest: int, row_length: int) -> None:
    if problem := probe.packed_problem(longest, row_length):
        raise ValueError(
            f"{probe.traits.name} cannot take packed rows: {problem}. Use layout='flat' or "
            f"'padded'{'' if probe.traits.has_weights else ', or give the model itself'}."
        )


def check_flat(probe: Probe, longest: int) -> None:
    """The helpers and `prepare_for_flat` are right for any model, but not always faster."""
    traits = probe.traits
    if not (problem := probe.flat_problem(longest, longest)):
        return
    if not (traits.prepared or (probe.measured and probe.raises_on_flat_batches)):
        raise ValueError(
            f"{traits.name} cannot take flat rows: {problem}. Use layout='padded'"
            f"{'' if traits.has_weights else ', or give the model itself'}."
        )
    warnings.warn(slow_flat_notice(traits, problem), stacklevel=4)


def slow_flat_notice(traits: Traits, problem: str) -> str:
    return (
        f"{traits.name} cannot use flat attention: {problem}. Each flat batch will be padded "
        "again, so the results are correct, but no faster than with layout='padded'."
    )
