"""The faults that show only in what the model makes of a batch."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from batchlab.arguments import first_line
from batchlab.auditing.packing_faults import parted_by_positions
from batchlab.auditing.report import Fault
from batchlab.auditing.summary import Reading
from batchlab.batch.arrays import to_numpy
from batchlab.batch.view import View
from batchlab.frameworks.keras_forward import is_keras, keras_output
from batchlab.frameworks.prediction import evaluating
from batchlab.frameworks.torch_forward import direct_call, logits_of
from batchlab.models import calls, heads
from batchlab.models.embeddings import (
    TIMES_ROUNDING,
    measuring,
    perturbed_embeddings,
    tracked_embeddings,
)
from batchlab.models.probe import Probe
from batchlab.models.traits import Traits, traits_of

MOST_ALONE = 12
# Rounding stays below this share of the outputs' size, for the coarsest type that is in use.
TOLERANCES = {"bfloat16": 0.1, "float16": 0.02, "float32": 2e-4, "float64": 1e-6}


class Outputs(NamedTuple):
    by_token: np.ndarray | None  # hidden states, or else logits
    by_example: np.ndarray | None
    tolerance: float


def _batch_changes_output(reading: Reading) -> str | None:
    if reading.model is None:
        reading.skip("batch-changes-output and sees-future, which need model")
        if any(batch.boolean_blocks for batch in reading.batches):
            reading.skip("packing-leak under eager attention, where a boolean mask leaks")
        return None
    found: list[tuple[float, str, str]] = []
    largest = rounding = 0.0
    for view in reading.first.kept:
        if _is_padded_again(reading, view):
            reading.skip("batch-changes-output, as this model pads each flat batch again")
            continue
        together = _outputs(reading.model, _as_called(reading, view))
        places = view.by_example(np.arange(view.ids.size).reshape(view.ids.shape))
        # From the shortest, which has the most padding, to the longest.
        by_length = np.argsort(view.lengths, kind="stable")
        for example in by_length[:: -(-len(by_length) // MOST_ALONE)]:
            lone = view.right_padded(np.array([example]), 0)
            alone = _outputs(reading.model, lone)
            pairs = {}
            if together.by_token is not None and alone.by_token is not None:
                cells = together.by_token.reshape(view.ids.size, -1)[places[example]]
                pairs["a token's output"] = cells, alone.by_token[0]
            if together.by_example is not None and alone.by_example is not None:
                pairs["an example's output"] = together.by_example[example], alone.by_example[0]
            for what, (batched, single) in pairs.items():
                gap = _gap(batched, single)
                largest = max(largest, gap)
                if gap <= max(together.tolerance, TIMES_ROUNDING * rounding) * _size(single):
                    continue
                if not found:
                    rounding = max(rounding, _rounding(reading, lone, alone))
                if gap > TIMES_ROUNDING * rounding * _size(single):
                    found.append((gap, what, _cause(reading.model, view, what)))
                    break
    if not found and (view := next((x for x in reading.first.kept if _leaks(reading, x)), None)):
        cause = _cause(reading.model, view, "a token's output")
        return f"The gradient shows that an example's output depends on its neighbours. {cause}"
    if not found:
        if TIMES_ROUNDING * rounding > TOLERANCES["float16"]:
            reading.skip("batch-changes-output for faults that this model's rounding would hide")
        figure = f"In a batch and alone, the model's outputs differ by at most ≈ {largest:.0e}."
        reading.report.figures.append(figure)
        return None
    gap, what, cause = max(found)
    return f"In a batch, {what} differs by up to ≈ {gap:.2g} from what it is alone. {cause}"


def _rounding(reading: Reading, example: View, exact: Outputs) -> float:
    """By what share of their size the outputs move when the embeddings' last digits do."""
    traits = reading.expected.traits
    if traits is None or traits.core is None:
        return 0.0
    with perturbed_embeddings(traits):
        nudged = _outputs(reading.model, example)
    pairs = zip(nudged[:2], exact[:2], strict=True)
    return max(_gap(one, other) / _size(other) for one, other in pairs if other is not None)  # type: ignore[arg-type]


def _leaks(reading: Reading, view: View) -> bool:
    """The probe's exact test, which sees a leak that is smaller than any tolerance."""
    traits = reading.expected.traits
    if traits is None or view.starts.sum(axis=1).max() < 2:
        return False
    watched = view.real & (view.segment_ids % 2 == 1)
    with measuring(traits), tracked_embeddings(traits) as tracked:
        outputs = _torch_outputs(traits, view)
        by_token = [x[watched.nonzero()] for x in outputs[:1] if x.shape[:2] == view.ids.shape]
        by_example = [x[1::2] for x in outputs if len(x) == len(view.lengths)]
        influence = tracked.influence_on(by_token or by_example)
    if influence is None or influence.shape != view.ids.shape:
        return False
    return bool(influence[view.real & ~watched].any())


def _runs_as_flat(traits: Traits, view: View) -> bool:
    return view.needs_flat_attention or (view.flat and traits.prepared)


def _is_padded_again(reading: Reading, view: View) -> bool:
    traits = reading.expected.traits
    return bool(traits and _runs_as_flat(traits, view) and not direct_call(traits, view))


def _uses_cache(traits: Traits, view: View) -> bool:
    return bool(view.arrays.get("use_cache", traits.setting("use_cache")))


def _as_called(reading: Reading, view: View) -> View:
    """`generate` numbers each prompt's tokens from the mask, where the batch does not."""
    traits = reading.expected.traits
    if not view.task.prompts or view.positions is not None or not (traits and traits.causal):
        return view
    return replace(view, arrays=view.arrays | {"position_ids": view.offsets})


def _cause(model: Any, view: View, what: str) -> str:
    traits = None if is_keras(model) else traits_of(model)
    mask, first = view.arrays.get("attention_mask"), Probe(traits).first_position if traits else 0
    columns = np.indices(view.ids.shape)[1] + first
    positions = columns if view.positions is None else view.positions
    causes = {
        "there is padding and no attention mask": mask is None and not view.real.all(),
        "the mask disagrees with the padding": view.wrongly_masked.any(),
        "examples in one row can attend to each other": (
            view.attends_to_others.any() and not parted_by_positions(view)
        ),
        "the key-value cache is on, so restarted position_ids do not separate the examples; pass "
        "use_cache=False": (
            view.packed and mask is None and traits and traits.causal and _uses_cache(traits, view)
        ),
        "the mask lets a token of this causal model see later ones": (
            traits
            and traits.causal
            and view.pair_mask is not None
            and np.triu(view.pair_mask, 1).any()
        ),
        "the head reads another token than it does alone, or pools over the padding": (
            what == "an example's output" and traits and traits.config is not None
        ),
        f"each example's position_ids must count from {first} for this model, and they do not": (
            (positions != view.offsets + first)[view.real].any()
        ),
        "eager attention adds a boolean mask to its scores, which blocks nothing": (
            mask is not None and mask.ndim == 4 and mask.dtype == bool
        ),
        "the model lets padding or other rows in, whatever the mask says": True,
    }
    return f"The likely cause: {next(cause for cause, holds in causes.items() if holds)}."


def _sees_future(reading: Reading) -> str | None:
    gaps = []
    for view in reading.first.kept if reading.model is not None else []:
        traits = None if is_keras(reading.model) else traits_of(reading.model)
        causal = traits and (traits.causal or any(task.next_token for task in traits.tasks))
        words = np.unique(view.ids[view.real & (view.ids != view.tokens.pad)])
        if not (causal or view.task.next_token) or len(words) < 2:
            continue
        # Change the second half of each row's last example, and watch all that comes before it.
        in_last = view.segment_ids == view.segment_ids.max(axis=1, keepdims=True)
        later = view.real & in_last & (2 * view.offsets >= view.lengths[view.segment_ids])
        other_ids = np.where(later, np.where(view.ids == words[0], words[1], words[0]), view.ids)
        before = _outputs(reading.model, view)
        after = _outputs(
            reading.model, replace(view, arrays=view.arrays | {"input_ids": other_ids})
        )
        if before.by_token is None or after.by_token is None:
            reading.skip("sees-future, as the model gives no output for each token")
            continue
        earlier = view.real & ~later
        gap = _gap(after.by_token[earlier], before.by_token[earlier])
        # The same shapes round in the same way, so even half precision needs little allowance.
        gaps += [gap] * (gap > min(before.tolerance, 0.02) * _size(before.by_token[earlier]))
    if not gaps:
        return None
    return f"Changing later tokens moved the output at earlier ones by up to ≈ {max(gaps):.2g}."


def _gap(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.nan_to_num(np.abs(one.astype(float) - other), nan=np.inf).max())


def _size(outputs: np.ndarray) -> float:
    return max(1.0, float(np.abs(outputs).max()))


def _outputs(model: Any, view: View) -> Outputs:
    """Of the batch as it is, mask and positions included."""
    try:
        arrays, types = (
            _keras_arrays(model, view) if is_keras(model) else _torch_arrays(model, view)
        )
    except Exception as error:  # whatever the user's model raises
        raise ValueError(
            f"The model could not run a batch of shape {view.ids.shape} ({first_line(error)}). "
            "Give the model that takes these batches, as in model(**batch)."
        ) from error
    by_token = next((x for x in arrays if x.ndim == 3 and x.shape[:2] == view.ids.shape), None)
    by_example = arrays[-1].reshape(-1, 1) if view.choices > 1 else arrays[-1]
    one_each = by_example.ndim < 3 and len(by_example) == len(view.lengths)
    if by_token is None and not one_each:
        raise ValueError(
            f"The model's output has shape {arrays[-1].shape}, which is neither one for each of "
            f"{len(view.lengths)} examples nor one for each token. Give the model inside it."
        )
    tolerance = max(TOLERANCES.get(str(kind).removeprefix("torch."), 0) for kind in types)
    return Outputs(by_token, by_example if one_each else None, tolerance)


def _keras_arrays(model: Any, view: View) -> tuple[list[np.ndarray], list[Any]]:
    model = getattr(model, "backbone", model)
    return [keras_output(model, view).astype(np.float32)], [model.compute_dtype]


def _torch_arrays(model: Any, view: View) -> tuple[list[np.ndarray], list[Any]]:
    import torch

    with evaluating(model):
        outputs = _torch_outputs(traits_of(model), view)
    types = [outputs[-1].dtype, *(weight.dtype for weight in model.parameters())]
    if outputs[-1].is_cuda and torch.get_float32_matmul_precision() != "highest":
        types.append("float16")  # TF32 has its precision
    return [to_numpy(output) for output in outputs], types


def _torch_outputs(traits: Traits, view: View) -> list[Any]:
    """The hidden states for each token, and the logits if they can show another fault."""
    arrays = dict(view.arrays)
    writes = any(task.has_decoder_labels for task in traits.tasks)
    if writes and not {"labels", "decoder_input_ids"} & arrays.keys():
        arrays["decoder_input_ids"] = np.zeros((len(view.ids), 1), np.int64)  # prompts have none
    call: Any = partial(calls.call_as_given, traits, view, arrays)
    if _runs_as_flat(traits, view) and (call := direct_call(traits, view)) is None:
        return [logits_of(traits, view)]
    # A stock head that works token by token can add no fault, and its logits may be huge.
    by_token = traits.stock and any(task.per_token for task in traits.tasks)
    with heads.hidden_states(traits) as hidden:
        logits = calls.logits_at(traits, view.starts if by_token else None, call)
    if len(hidden) != 1:  # the head bypasses the body's forward
        return [calls.logits_at(traits, None, call) if by_token else logits]
    states = hidden[0]
    if view.packed and len(states) != len(view.ids):  # padded again, for a pooling head
        padded, states = states, states.new_zeros((*view.ids.shape, states.shape[-1]))
        states[view.real.nonzero()] = padded[view.padded_index[1].nonzero()]
    return [states] if by_token or (writes and logits.ndim == 3) else [states, logits]


MODEL_FAULTS = [
    Fault(
        "batch-changes-output",
        "13",
        _batch_changes_output,
        "Mend that cause. Batches(..., tokenizer=tokenizer, model=model) makes the mask and the "
        "positions that this model needs.",
        "Mend that cause. keras-hub's models need padding on the right, and its padding_mask.",
    ),
    Fault(
        "sees-future",
        "11",
        _sees_future,
        "A 4-D mask replaces the model's causal one, so it must block later tokens too. With no "
        "such mask, use a decoder, or set is_decoder=True.",
        "Use a decoder's backbone, or give each attention layer use_causal_mask=True.",
    ),
]
