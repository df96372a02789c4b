"""The same batches as a torch `DataLoader` or a `tf.data.Dataset`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from batchlab.batch.arrays import IGNORED, KERAS_NAMES, Batch
from batchlab.batching.epochs import Epochs
from batchlab.batching.masked_lm import MaskedLMBatches

if TYPE_CHECKING:
    import tensorflow as tf
    from torch.utils.data import DataLoader

_DECIDED_BY_BATCHES = ("batch_size", "shuffle", "sampler", "batch_sampler", "drop_last")


def to_dataloader(batches: Epochs, *, stateful: bool = False, **options: Any) -> DataLoader:
    """A `DataLoader` of tensors, or with `stateful` a torchdata `StatefulDataLoader`.

    `options` go to it: `num_workers`, `pin_memory` and so on.
    """
    from batchlab.frameworks.torch_loader import make_loader

    _check_source(batches)
    for name in _DECIDED_BY_BATCHES:
        if name in options:
            raise ValueError(
                f"to_dataloader takes no {name}: the batches are made already. "
                "Set their size and order on Batches."
            )
    if not options.get("in_order", True):
        raise ValueError("in_order=False would lose the seed's order and resuming. Leave it out.")
    return make_loader(batches, stateful, **options)


def to_tf_dataset(batches: Epochs, *, keep: Sequence[str] = ()) -> tf.data.Dataset:
    """A dataset of known length that keras-hub's BERT accepts; each pass is the next epoch.

    An element is `(features, labels)`, with sample weights after them when there is a label a
    token. Columns that BERT does not take are left out, unless `keep` names them.
    """
    import tensorflow as tf

    _check_source(batches)
    first = batches._build(next(batches._tickets(0)))
    if "example_starts" in first:
        raise ValueError("keras-hub's BERT cannot take packed rows. Use layout='padded'.")
    if unknown := set(keep) - set(first):
        raise ValueError(f"keep names {sorted(unknown)}, but the columns are {list(first)}.")
    masked = isinstance(batches, MaskedLMBatches)
    per_token = masked or "labels" in batches._store.per_token  # type: ignore[attr-defined]

    def convert(batch: Batch) -> Any:
        batch.setdefault("token_type_ids", np.zeros_like(batch["input_ids"]))
        features = {theirs: batch[ours].astype(np.int32) for ours, theirs in KERAS_NAMES.items()}
        features |= {name: batch[name] for name in keep}
        if "labels" not in batch:
            return features
        labels = batch["labels"]
        if not per_token:
            return features, labels
        if masked:
            features["mask_positions"] = _target_positions(labels)
            labels = np.take_along_axis(labels, features["mask_positions"], axis=1)
        counted = labels != IGNORED
        return features, labels * counted, counted.astype(np.float32)

    signature = tf.nest.map_structure(
        lambda array: tf.TensorSpec([None] * array.ndim, array.dtype), convert(first)
    )
    dataset = tf.data.Dataset.from_generator(
        lambda: map(convert, batches), output_signature=signature
    )
    # A generator has nothing to tune, and an epoch's end can wait seconds for the tuner to wake.
    options = tf.data.Options()
    options.autotune.enabled = False
    known_length = tf.data.experimental.assert_cardinality(len(batches))
    return dataset.apply(known_length).with_options(options)


def _target_positions(labels: np.ndarray) -> np.ndarray:
    """Each row's targets first; the positions after them only fill the rectangle."""
    ignored = labels == IGNORED
    most = max(1, (~ignored).sum(axis=1).max())
    return np.argsort(ignored, axis=1, kind="stable")[:, :most].astype(np.int32)


def _check_source(batches: object) -> None:
    if not isinstance(batches, Epochs):
        raise ValueError(
            f"This is a {type(batches).__name__}. Give a Batches or a MaskedLMBatches."
        )
