"""What several test files build their cases from."""

import os
import subprocess
import sys

import numpy as np
from datasets import Dataset
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from tools.execution import ROOT

seeded = settings(
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
some_lengths = st.lists(st.integers(1, 16), min_size=1, max_size=60)
ORDERS = ["sequential", "shuffled", "bucketed"]
RELEASED_SHAPES = [
    {"batch_size": 4},
    {"max_tokens": 40},
    {"batch_size": 2, "layout": "packed", "row_length": 24},
    {"max_tokens": 50, "layout": "packed", "row_length": 16},
]
SHAPES = [
    *RELEASED_SHAPES,
    {"batch_size": 4, "layout": "flat"},
    {"max_tokens": 40, "layout": "flat"},
]


def tokens_of(row, length):
    return [1000 + 20 * row + position for position in range(length)]


def numbered(lengths, **columns):
    """Every token names its row, and so does the label."""
    ids = [tokens_of(row, length) for row, length in enumerate(lengths)]
    return Dataset.from_dict({"input_ids": ids, "label": list(range(len(ids))), **columns})


def random_lengths(count, longest=16):
    return np.random.RandomState(0).randint(1, longest + 1, size=count).tolist()


def members(batches):
    return [np.asarray(batch["labels"]).tolist() for batch in batches]


def flat(batches):
    return [row for batch in members(batches) for row in batch]


def plain(batches):
    return [{name: np.asarray(values).tolist() for name, values in b.items()} for b in batches]


def python(*arguments, cwd=ROOT, timeout=600, **variables):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **variables},
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
    )


def on_gpu(batch):
    import torch

    return {name: torch.as_tensor(values).to("cuda") for name, values in batch.items()}
