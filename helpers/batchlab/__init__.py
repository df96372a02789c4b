"""Helpers for a course on how text becomes batches. The names in `__all__` are public."""

from batchlab.batching.batches import Batches
from batchlab.batching.masked_lm import MaskedLMBatches
from batchlab.corpora import dataset_path, load_corpus
from batchlab.exercises import exercise
from batchlab.faults import expect_error
from batchlab.frameworks.adapters import to_dataloader, to_tf_dataset
from batchlab.frameworks.keras_training import (
    load_keras_backbone,
    load_keras_classifier,
    load_keras_masked_lm,
    train_keras,
)
from batchlab.frameworks.torch_training import predict_torch, torch_logits, torch_loss, train_torch
from batchlab.pictures.batch import show_batch, show_padding
from batchlab.pictures.charts import show_bars, show_curves, show_lengths, show_matrix, show_order
from batchlab.settings import TINY_BERT
from batchlab.startup import setup

__all__ = [
    "TINY_BERT",
    "Batches",
    "MaskedLMBatches",
    "dataset_path",
    "exercise",
    "expect_error",
    "load_corpus",
    "load_keras_backbone",
    "load_keras_classifier",
    "load_keras_masked_lm",
    "predict_torch",
    "setup",
    "show_bars",
    "show_batch",
    "show_curves",
    "show_lengths",
    "show_matrix",
    "show_order",
    "show_padding",
    "to_dataloader",
    "to_tf_dataset",
    "torch_logits",
    "torch_loss",
    "train_keras",
    "train_torch",
]
