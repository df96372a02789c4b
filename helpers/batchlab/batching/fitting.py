"""Making the labels, the layout and the model agree, before any batch is built."""

import warnings
from collections.abc import Mapping
from typing import Any

from batchlab.arguments import one_of
from batchlab.batch.special_tokens import SpecialTokens
from batchlab.batch.tasks import PER_EXAMPLE, TASKS, possible_tasks
from batchlab.batching.columns import Column
from batchlab.models.traits import Traits


def choose_task(
    given: str | None,
    columns: Mapping[str, Column],
    tokens: SpecialTokens,
    traits: Traits | None,
    must_decide: bool,
) -> str | None:
    """Decided once, for the whole column. Unless `must_decide`, both readings give one array."""
    if given is not None:
        return one_of("task", given, TASKS)
    if "labels" not in columns:
        return None
    (ids, lengths, _), (labels, sizes, _) = columns["input_ids"], columns["labels"]
    served = traits.tasks if traits else ()
    if traits and traits.encoder_decoder and sizes is not None and not traits.pools:
        return "seq2seq"
    # Labels of other lengths than their rows are more often a slip than an encoder-decoder's.
    tasks = [t for t in possible_tasks(ids, lengths, labels, sizes, tokens.mask) if t != "seq2seq"]
    tasks = [task for task in tasks if task in served] or tasks
    # Only the head can tell that whole numbers are scores, or that some id is the mask token.
    if (tasks, served) in [(["classify"], ("regress",)), (["tag"], ("masked_lm",))]:
        return served[0]
    if tasks in (["multi_label"], ["regress"]) and served in (("multi_label",), ("regress",)):
        return served[0]
    if len(tasks) > 1 and "tag" in tasks and must_decide:
        raise ValueError(
            f"Every row has {lengths[0]} tokens and {lengths[0]} labels, which may be one for each "
            f"token or several for the row. Say which, with task={tasks[0]!r} or task={tasks[1]!r}."
        )
    return tasks[0] if len(tasks) == 1 else None


def choose_side(
    given: str | None, tokenizer: Any, task: str | None, layout: str, traits: Traits | None
) -> str:
    if given is not None:
        one_of("padding_side", given, ("left", "right"))
    if layout != "padded":
        if given == "left" or task in ("seq2seq", "generate"):
            asked = "padding_side='left'" if given == "left" else f"task={task!r}"
            raise ValueError(f"{asked} needs one example a row. Use layout='padded'.")
        return "right"
    if task != "generate" or (traits and traits.encoder_decoder):
        return given or getattr(tokenizer, "padding_side", "right")
    if given == "right":
        raise ValueError(
            "A decoder goes on from the last column, so task='generate' pads on the left. Leave "
            "padding_side out, or for an encoder-decoder, give model=."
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


def refuse_misfit(
    traits: Traits | None, task: str | None, layout: str, side: str, longest_example: int
) -> None:
    """With these batches, `model(**batch)` must give what each example gives alone."""
    if traits is None:
        return
    traits.refuse_task(task)
    traits.refuse_long(longest_example)
    if layout != "padded" and (cause := traits.cannot_share_rows(longest_example)):
        raise ValueError(f"{traits.name} cannot take {layout} rows: {cause}. Use layout='padded'.")
    reads_first = traits.pools == "first" or (task in PER_EXAMPLE and not traits.causal)
    if side == "left" and (reads_first or not (traits.causal or traits.known)):
        raise ValueError(
            f"{traits.name} expects its text to start in the first column, where left padding "
            "would put a pad token. Use padding_side='right'."
        )
