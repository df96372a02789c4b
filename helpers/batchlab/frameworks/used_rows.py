"""Training only those rows of the embedding table that a corpus uses.

A row that no batch holds never has a gradient, so AdamW does nothing to it but weight decay. Yet
clipping and the update pass over all the rows at every step, which for a small model and a narrow
corpus is much of the step.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from batchlab.batching.batches import Batches
from batchlab.frameworks.adapters import source_of
from batchlab.frameworks.torch_loader import to_tensors
from batchlab.models.traits import traits_of


@contextlib.contextmanager
def only_used_rows(model: Any, batches: Any) -> Iterator[list[float]]:
    """Gives the model a table of the used rows, and afterwards writes them into the whole one.

    Append each step's decay factor to the list, for the other rows. Where this could change the
    result, the model keeps its table.
    """
    decays: list[float] = []
    if (ids := _ids_in(model, batches)) is None:
        yield decays
        return
    whole = model.get_input_embeddings()
    rows = torch.as_tensor(ids, device=whole.weight.device)
    place = torch.full((whole.num_embeddings,), -1, device=rows.device)
    place[rows] = torch.arange(len(rows), device=rows.device)
    pad = None if whole.padding_idx is None else int(place[whole.padding_idx])
    part = torch.nn.Embedding.from_pretrained(whole.weight[rows].detach(), False, pad)
    part.register_forward_pre_hook(lambda _, inputs: place[inputs[0]])
    model.set_input_embeddings(part)
    try:
        yield decays
    finally:
        with torch.no_grad():
            whole.weight.mul_(math.prod(decays))[rows] = part.weight
        model.set_input_embeddings(whole.train(part.training))


def _ids_in(model: Any, batches: Any) -> np.ndarray | None:
    traits, source = traits_of(model), source_of(batches)
    as_built = getattr(batches, "collate_fn", to_tensors) is to_tensors
    if type(source) is not Batches or not as_built or model is not traits.core or not traits.stock:
        return None
    table = model.get_input_embeddings()
    plain = type(table) is torch.nn.Embedding and table.weight.dtype == torch.float32
    watched = table._forward_hooks or table._forward_pre_hooks or table.weight._backward_hooks
    if not plain or watched or not table.weight.requires_grad or table.weight.grad is not None:
        return None
    if model.get_output_embeddings() is not None:  # a language model's head may share the table
        return None
    pads = [traits.tokens.pad or 0, table.padding_idx or 0]
    ids = np.union1d(source.distinct_ids(), pads).astype(np.int64)
    return ids if ids[0] >= 0 and ids[-1] < table.num_embeddings else None
