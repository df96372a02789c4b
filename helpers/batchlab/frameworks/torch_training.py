"""The loop of lesson 04, for later lessons to call."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from batchlab.arguments import whole_number
from batchlab.batch.arrays import IGNORED, to_numpy

if TYPE_CHECKING:
    import torch

_INPUTS = ("input_ids", "token_type_ids", "attention_mask", "position_ids")


def _inputs(model: Any, batch: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    import torch

    names = [name for name in _INPUTS if name in batch]
    return {name: torch.as_tensor(batch[name], device=model.device) for name in names}


def torch_logits(model: Any, batch: Mapping[str, Any]) -> torch.Tensor:
    """A BERT's logits for a padded or a packed batch, in the order of the batch's labels."""
    import torch

    if "example_starts" not in batch or getattr(model.base_model, "pooler", None) is None:
        return model(**_inputs(model, batch)).logits
    hidden = model.bert(**_inputs(model, batch)).last_hidden_state
    rows, columns = torch.as_tensor(batch["example_starts"], device=model.device).T
    pooled = model.bert.pooler(hidden[rows, columns].unsqueeze(1))
    return model.classifier(model.dropout(pooled))


def torch_loss(model: Any, batch: Mapping[str, Any]) -> torch.Tensor:
    """The mean cross-entropy of a BERT classifier, tagger or masked LM on one batch."""
    import torch
    from torch.nn.functional import cross_entropy

    if "labels" not in batch:
        raise ValueError(
            f"The batch has no 'labels'; its keys are {list(batch)}. Add or rename it."
        )
    labels = torch.as_tensor(batch["labels"], device=model.device)
    if not hasattr(model, "cls"):
        return cross_entropy(torch_logits(model, batch).flatten(0, -2), labels.flatten())
    # The head scores the whole vocabulary at each position it gets, so it gets only the targets.
    targets = labels != IGNORED
    hidden = model.bert(**_inputs(model, batch)).last_hidden_state
    return cross_entropy(model.cls(hidden[targets]), labels[targets])


def train_torch(model: Any, batches: Any, *, learning_rate: float, epochs: int = 1) -> list[float]:
    """Fine-tune with AdamW, 10% warm-up, linear decay and clipping. Returns each step's loss."""
    import torch
    from tqdm import tqdm
    from transformers import get_linear_schedule_with_warmup

    steps = whole_number("epochs", epochs, 1) * len(batches)
    optimizer = torch.optim.AdamW(model.parameters(), lr=learning_rate, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    model.train()
    losses = []
    for batch in tqdm((b for _ in range(epochs) for b in batches), total=steps, leave=False):
        loss = torch_loss(model, batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    model.eval()
    return [loss.item() for loss in losses]


def predict_torch(model: Any, batches: Iterable[Mapping[str, Any]]) -> tuple[np.ndarray, ...]:
    """The predicted classes and the labels beside them, leaving out labels of -100.

    The second array is empty if the batches have no labels.
    """
    import torch

    model.eval()
    predictions, labels = [], [np.empty(0, dtype=np.int64)]
    with torch.no_grad():
        for batch in batches:
            predicted = to_numpy(torch_logits(model, batch).argmax(-1))
            if "labels" in batch:
                truth = to_numpy(batch["labels"])
                labels.append(truth[truth != IGNORED])
                predicted = predicted[truth != IGNORED]
            predictions.append(predicted.ravel())
    return np.concatenate(predictions), np.concatenate(labels)
