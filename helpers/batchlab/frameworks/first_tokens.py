"""Training an encoder's last layer on only the tokens that a classifier's head reads.

The head reads each example's first token. In the last layer the other tokens still serve as keys
and values, but their own outputs reach nothing, so working them out changes no loss or gradient.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from batchlab.models.traits import traits_of


@contextlib.contextmanager
def only_first_tokens(model: Any) -> Iterator[None]:
    """For flat batches. Any other batch, and a layer that has hooks, goes through whole."""
    layer = traits_of(model).last_pooled_layer
    if layer is None or any(x._forward_hooks or x._forward_pre_hooks for x in layer.modules()):
        yield
        return
    groups = None

    def ask_for_first(_layer: Any, inputs: Any, named: dict[str, Any]) -> Any:
        nonlocal groups
        groups = named.get("flat_groups")
        return groups and (inputs, named | {"flat_groups": groups._replace(queries=1)})

    def keep_first(_part: Any, inputs: Any) -> Any:
        return groups and tuple(states.index_select(1, groups.starts) for states in inputs)

    def put_back(_layer: Any, _inputs: Any, first: Any) -> Any:
        if groups is None:
            return None
        row = first.new_zeros(1, len(groups.back), first.shape[-1])
        return row.index_copy_(1, groups.starts, first)

    with (
        layer.register_forward_pre_hook(ask_for_first, with_kwargs=True),
        layer.attention.output.register_forward_pre_hook(keep_first),
        layer.register_forward_hook(put_back),
    ):
        yield
