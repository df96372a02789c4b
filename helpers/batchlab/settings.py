"""The BATCHLAB_* variables, read and checked."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from batchlab.arguments import one_of

if TYPE_CHECKING:
    from datasets import Dataset

TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"
VARIABLES = ("BATCHLAB_DATA", "BATCHLAB_MODEL", "BATCHLAB_DEVICE", "BATCHLAB_SIZE")


@dataclass(frozen=True)
class Settings:
    """What `setup` chose. `data` is "auto", "hub", "sample" or a folder."""

    device: str
    checkpoint: str
    data: str
    size: str
    seed: int
    learning_rate: float

    def subset(self, dataset: Dataset, rows: int) -> Dataset:
        """At most `rows` random rows at the quick size, in their stored order; all at full size."""
        from batchlab.batching.randomness import Purpose, stream

        if self.size == "full" or len(dataset) <= rows:
            return dataset
        chosen = stream(self.seed, 0, Purpose.SUBSET).permutation(len(dataset))[:rows]
        return dataset.select(sorted(chosen))


def _variable(name: str, default: str) -> str:
    return os.environ.get(name, "").strip() or default


def check_variable_names() -> None:
    for name in os.environ:
        if name.startswith("BATCHLAB_") and name not in VARIABLES:
            raise ValueError(
                f"{name} is not a setting. Unset it, or use one of: {', '.join(VARIABLES)}."
            )


def data_setting() -> str:
    value = _variable("BATCHLAB_DATA", "auto")
    if value in ("auto", "hub", "sample"):
        return value
    folder = Path(value).expanduser().resolve()
    if not folder.is_dir():
        raise ValueError(
            f"BATCHLAB_DATA is {value!r}, and there is no folder {folder}. "
            "Use hub, sample, or a folder laid out like the Hub's repositories."
        )
    return str(folder)


def model_setting() -> str:
    value = _variable("BATCHLAB_MODEL", TINY_BERT)
    folder = Path(value).expanduser()
    return str(folder.resolve()) if folder.is_dir() else value


def device_setting() -> str:
    value = _variable("BATCHLAB_DEVICE", "auto")
    return one_of("BATCHLAB_DEVICE", value, ("auto", "cpu", "cuda", "mps"))


def size_setting() -> str:
    return one_of("BATCHLAB_SIZE", _variable("BATCHLAB_SIZE", "quick"), ("quick", "full"))
