"""Giving a stock model's head other tokens than it would take by itself.

Each function calls the whole model, and changes by a hook what passes from body to head. So LoRA,
DDP and whatever the head does to its logits all work as usual.
"""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from batchlab.batch.view import View
from batchlab.models.traits import Traits


def logits_in(output: Any) -> Any:
    """From what any module returns. A model without a head gives its hidden states."""
    if isinstance(output, Mapping):
        named = [output[name] for name in ("logits", "last_hidden_state") if name in output]
        output = named or list(output.values())
    if isinstance(output, tuple | list):
        return next(part for part in output if getattr(part, "ndim", 0))  # past any loss
    return getattr(output, "logits", output)


def token_logits(traits: Traits, inputs: Mapping[str, Any], cells: np.ndarray) -> Any:
    """The logits at `cells` alone. A language model's head costs more than all the rest."""

    def choose(_body: Any, _inputs: Any, output: Any) -> None:
        output.last_hidden_state = output.last_hidden_state[cells.nonzero()][None]

    with traits.core.base_model.register_forward_hook(choose):
        # Not [0], whose backward pass would fill and copy a tensor of the logits' size.
        return traits.model(**inputs, return_dict=True).logits.squeeze(0)


def example_logits(traits: Traits, inputs: Mapping[str, Any], view: View) -> Any:
    """A classifier's logits for each example, where its head expects one example a row."""
    if traits.pools == "last":
        return _at_last_tokens(traits, inputs, view)

    def choose(body: Any, _inputs: Any, output: Any) -> None:
        output.last_hidden_state = output.last_hidden_state[view.starts.nonzero()][:, None]
        if getattr(body, "pooler", None) is not None:
            output.pooler_output = body.pooler(output.last_hidden_state)

    with traits.core.base_model.register_forward_hook(choose):
        return traits.model(**inputs, return_dict=True).logits


def _at_last_tokens(traits: Traits, inputs: Mapping[str, Any], view: View) -> Any:
    """A decoder's head scores every token, and keeps the last that is not the config's pad id."""
    scores = []
    with traits.core.score.register_forward_hook(lambda _head, _inputs, x: scores.append(x)):
        traits.model(**inputs)
    cells = np.flatnonzero(view.starts | (view.real & (view.ids != traits.config.pad_token_id)))
    is_last = np.diff(view.owner.flat[cells], append=-1) != 0
    return scores[0].flatten(0, 1)[cells[is_last]]


@contextlib.contextmanager
def hidden_states(traits: Traits) -> Iterator[list[Any]]:
    """Collects what the body gives the head, in a list that stays empty if there is no body."""
    found: list[Any] = []
    with contextlib.ExitStack() as hooks:
        if traits.core is not None and not hasattr(traits.model, "_orig_mod"):
            body = traits.core.get_encoder() if traits.encoder_decoder else traits.core.base_model
            hooks.enter_context(body.register_forward_hook(lambda *call: found.append(call[2][0])))
        yield found
