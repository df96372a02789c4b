"""Why an example's output in a batch differs from its output alone."""

from dataclasses import replace

import numpy as np

from batchlab.auditing.model_outputs import gradient_shows_leak
from batchlab.auditing.packing_faults import has_boolean_4d_mask, separated_by_positions
from batchlab.auditing.padding_faults import unmasked_padding
from batchlab.batch.view import View
from batchlab.models.probe import Probe
from batchlab.models.traits import Traits


def likely_cause(traits: Traits | None, view: View, only_in_head: bool = False) -> str:
    """`only_in_head` says that the hidden states agree, and the logits do not."""
    has_mask = "attention_mask" in view.arrays
    if traits and traits.causal and view.packed and not has_mask and _cache_leaks(traits, view):
        return (
            "the key-value cache is on, so position_ids that restart do not separate the examples. "
            "Set model.config.use_cache = False, or pass use_cache=False"
        )
    if unmasked_padding(view).any():
        return "there is padding and no attention mask"
    if view.wrongly_masked.any():
        return "the mask disagrees with the padding"
    if view.attends_to_others.any() and not separated_by_positions(view):
        return "examples in one row can attend to each other"
    if traits and traits.causal and view.pair_mask is not None and np.triu(view.pair_mask, 1).any():
        return "the mask lets a token of this causal model see later ones"
    if only_in_head and traits and traits.config is not None:
        return "the head reads another token than it does alone, or pools over the padding"
    first = Probe(traits).first_position if traits else 0
    columns = np.indices(view.ids.shape)[1]
    positions = columns + first if view.positions is None else view.positions
    if (positions != view.offsets + first)[view.real].any():
        return (
            f"each example's position_ids must count from {first} for this model, and they do not"
        )
    if has_boolean_4d_mask(view) and traits and traits.attention == "eager":
        return "eager attention adds a boolean mask to its scores, which blocks nothing"
    return "the model itself mixes in padding or other examples, whatever the mask says"


def _cache_leaks(traits: Traits, view: View) -> bool:
    """The cache is on, and turning it off stops the leak."""
    if not view.arrays.get("use_cache", traits.setting("use_cache")):
        return False
    without_cache = replace(view, arrays=view.arrays | {"use_cache": np.array(False)})
    return not gradient_shows_leak(traits, without_cache)
