"""From logits to decisions, for each task."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from batchlab.batch.arrays import IGNORED, to_numpy
from batchlab.batch.tasks import PER_EXAMPLE
from batchlab.batch.view import View, view_of
from batchlab.batching.batches import Batches
from batchlab.batching.state import Position
from batchlab.frameworks.adapters import refuse_for_keras, source_of
from batchlab.frameworks.keras_forward import is_keras, keras_logits
from batchlab.frameworks.torch_forward import logits_of, view_for
from batchlab.frameworks.torch_training import stated_task
from batchlab.models.traits import traits_of


@dataclass(frozen=True)
class Predictions:
    """An entry for each of the dataset's `rows`; for a label a token, a list of arrays."""

    predictions: Any
    scores: Any
    rows: np.ndarray


def predict(model: Any, batches: Any) -> Predictions:
    """Run a torch or Keras model over a `Batches`, and answer in the dataset's order.

    `scores` are each class's probability, or a regression's values. Neither the model's mode nor
    the epoch of `batches` changes.
    """
    source = source_of(batches)
    if not isinstance(source, Batches):
        raise ValueError(
            f"This is a {type(batches).__name__}, and predict needs a Batches, which knows the "
            "row of each example. For other batches, predict_torch answers in their own order."
        )
    if source.world_size > 1 and source.order != "sequential":
        raise ValueError("Shuffled ranks leave rows out. Use order='sequential' to predict.")
    plans = list(source.cursor.plans(Position(0)))
    answers: list[tuple[Any, ...]] = []  # each example's prediction and scores
    with evaluating(model):
        for batch in source.build(plans):
            view, logits = _run(model, source, batch)
            split: Any = list if view.task in PER_EXAMPLE else view.by_example
            answers += zip(*map(split, _decide(view.task, logits)), strict=True)
    rows = np.concatenate([plan.rows for plan in plans])
    gather: Any = np.array if view.task in PER_EXAMPLE else list
    predictions, scores = zip(*(answers[n] for n in np.argsort(rows)), strict=True)
    return Predictions(gather(predictions), gather(scores), np.sort(rows))


def predict_torch(model: Any, batches: Iterable[Mapping[str, Any]]) -> tuple[np.ndarray, ...]:
    """The predictions and the labels beside them, as they come, leaving out labels of -100.

    The second array is empty if the batches have no labels.
    """
    traits, predictions, labels = traits_of(model), [], []
    with evaluating(model.eval()):
        for batch in batches:
            view = view_for(traits, batch, stated_task(batches))
            logits = to_numpy(logits_of(traits, view))
            predicted = _decide(view.task, logits, with_scores=False)[0]
            truth = view.arrays.get("labels") if view.token_labels is None else view.targets
            if truth is not None:
                truth = truth.reshape(predicted.shape)
                if view.task not in ("regress", "multi_label"):
                    predicted, truth = predicted[truth != IGNORED], truth[truth != IGNORED]
                labels.append(truth)
            predictions.append(predicted if view.task in PER_EXAMPLE else predicted.ravel())
    if not predictions:
        raise ValueError("There are no batches. A generator can be read only once.")
    return np.concatenate(predictions), np.concatenate(labels or [np.empty(0, dtype=np.int64)])


@contextlib.contextmanager
def evaluating(model: Any) -> Iterator[None]:
    """No dropout and no gradients, and afterwards each layer in the mode that it had."""
    if is_keras(model):  # which has no mode, only an argument to each call
        yield
        return
    import torch

    traits_of(model).refuse_config()
    modes = [(part, part.training) for part in model.modules()]
    try:
        with torch.no_grad():
            model.eval()
            yield
    finally:
        for part, training in modes:
            part.training = training


def _run(model: Any, source: Batches, batch: Mapping[str, Any]) -> tuple[View, np.ndarray]:
    task = source.task
    if is_keras(model):
        refuse_for_keras(source)
        view = view_of(batch)
        logits = keras_logits(model, view)
    else:
        traits = traits_of(model)
        if traits.core is traits.model and not traits.tasks:
            raise ValueError(f"{traits.name} has no head that predict knows. Load one with a head.")
        if traits.tasks == ("seq2seq",) or task == "generate":
            raise ValueError("predict does not write text. Use model.generate on the batches.")
        view = view_for(traits, batch, stated_task(source))
        traits.refuse_task(stated_task(source))
        logits = to_numpy(logits_of(traits, view))
        task = view.task if traits.tasks else task
    if not task:
        task = "tag" if logits.ndim == 3 else "classify" if logits.shape[1] > 1 else "regress"
    return replace(view, task=task), logits


def _decide(task: str | None, logits: np.ndarray, with_scores: bool = True) -> tuple[Any, Any]:
    if task == "regress":
        values = logits[:, 0] if logits.shape[1:] == (1,) else logits
        return values, values
    if task == "multi_label":
        return (logits > 0).astype(np.int64), np.exp(-np.logaddexp(0, -logits))
    if not with_scores:
        return logits.argmax(-1), None
    scores = np.exp(logits - logits.max(-1, keepdims=True))
    scores /= scores.sum(-1, keepdims=True)
    # A probability for each word of the vocabulary, at each token, would not fit in memory.
    return logits.argmax(-1), scores.max(-1) if task in ("masked_lm", "causal_lm") else scores
