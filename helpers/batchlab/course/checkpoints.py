"""Finding a BERT checkpoint's files, and a learning rate that suits its size."""

import json
import math
from pathlib import Path
from typing import Any

from batchlab.arguments import first_line
from batchlab.course import hub


def checkpoint_file(checkpoint: str, name: str) -> Path:
    """One file of a checkpoint: from its folder, from the cache, or downloaded."""
    import huggingface_hub as hf

    if Path(checkpoint).is_dir():
        if not (Path(checkpoint) / name).is_file():
            raise ValueError(
                f"The model folder {checkpoint} has no {name}. "
                "Name a folder written by save_pretrained, or a model on the Hub."
            )
        return Path(checkpoint) / name
    try:
        cached = hf.try_to_load_from_cache(checkpoint, name)
        if isinstance(cached, str):
            return Path(cached)
        hub.ask(lambda: hf.get_hf_file_metadata(hf.hf_hub_url(checkpoint, name)))
        return Path(hf.hf_hub_download(checkpoint, name))
    except Exception as error:  # the Hub's client raises its HTTP library's errors and its own
        raise ValueError(
            f"The model {checkpoint!r} could not be downloaded ({name}: {first_line(error)}). "
            "Check its name and your connection, or set BATCHLAB_MODEL to a folder that holds it."
        ) from None


def fetch_bert(checkpoint: str) -> dict[str, Any]:
    """Make sure that the weights are at hand, and return the configuration."""
    config = json.loads(checkpoint_file(checkpoint, "config.json").read_bytes())
    if config.get("model_type") != "bert":
        raise ValueError(
            f"The model {checkpoint!r} is of type {config.get('model_type')!r}, and the lessons "
            "load BERT. Set BATCHLAB_MODEL to a BERT, such as google-bert/bert-base-cased."
        )
    checkpoint_file(checkpoint, "model.safetensors")
    return config


def learning_rate_for(hidden_size: int) -> float:
    """The power law through two rates that work: 3e-4 at width 128, and 3e-5 at width 768."""
    rate = 3e-4 * 0.1 ** math.log(max(hidden_size, 128) / 128, 6)
    return float(f"{rate:.0e}")
