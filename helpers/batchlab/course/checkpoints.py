"""Fetching a checkpoint's files, and a learning rate that suits its size."""

import contextlib
import json
import math
from pathlib import Path
from typing import Any

from batchlab.course import hub, settings

CONFIG, WEIGHTS = "config.json", "model.safetensors"
# A model has some of each. The vocabulary is fetched last, so where it is, the rest is too.
_SETTINGS = (
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "merges.txt",
)
_VOCABULARIES = ("tokenizer.json", "vocab.json", "vocab.txt")
_OWN_MODEL = (
    "Check its name and your connection, and log in with `hf auth login` if it is private. "
    "Or set BATCHLAB_MODEL to a folder that holds it."
)


def local_file(checkpoint: str, name: str) -> Path | None:
    """One file of a checkpoint, if its folder or the cache has it."""
    import huggingface_hub as hf
    from huggingface_hub.errors import HFValidationError

    if Path(checkpoint).is_dir():
        return path if (path := Path(checkpoint, name)).is_file() else None
    with contextlib.suppress(HFValidationError):  # a download will report it
        if isinstance(cached := hf.try_to_load_from_cache(checkpoint, name), str):
            return Path(cached)
    return None


def download_files(checkpoint: str, *names: str, tokenizer: bool, **options: Any) -> None:
    """File by file, since `from_pretrained` takes a file that failed for one that does not exist,
    and returns a tokenizer of special tokens alone."""
    import huggingface_hub as hf

    def work() -> None:
        for name in (*names, *(_SETTINGS + _VOCABULARIES if tokenizer else ())):
            try:
                hf.hf_hub_download(checkpoint, name, **options)
            except Exception as error:
                if name in names or hub.status_of(error) != 404:
                    raise

    hub.download(checkpoint, "model", work)


def fetch_bert(checkpoint: str) -> dict[str, Any]:
    """Make sure that the weights and the tokenizer are at hand, and return the configuration."""
    config = json.loads(_fetch(checkpoint, CONFIG).read_bytes())
    if config.get("model_type") != "bert":
        raise ValueError(
            f"The model {checkpoint!r} is of type {config.get('model_type')!r}, and the lessons "
            "load BERT. Set BATCHLAB_MODEL to a BERT, such as google-bert/bert-base-cased."
        )
    _fetch(checkpoint, WEIGHTS, tokenizer=True)
    return config


def fetch_language_model(name: str) -> None:
    remedy = "Check your connection, or set BATCHLAB_OFFLINE to a prefetched folder."
    if settings.offline_setting():
        remedy = "Copy the offline folder again, or run batchlab prefetch to mend it."
    _fetch(name, CONFIG, remedy=remedy)
    _fetch(name, WEIGHTS, tokenizer=True, remedy=remedy)


def _fetch(checkpoint: str, name: str, tokenizer: bool = False, remedy: str = _OWN_MODEL) -> Path:
    has_vocabulary = any(local_file(checkpoint, file) for file in _VOCABULARIES)
    whole = local_file(checkpoint, name) and (has_vocabulary or not tokenizer)
    if not whole and not Path(checkpoint).is_dir():
        try:
            download_files(checkpoint, name, tokenizer=tokenizer)
        except Exception as error:  # the Hub's client raises its HTTP library's errors and its own
            raise ValueError(
                f"The model {checkpoint!r} could not be downloaded ({hub.cause_of(error)}). "
                + remedy
            ) from None
    if (path := local_file(checkpoint, name)) is None:
        raise ValueError(
            f"The model folder {checkpoint} has no {name}. "
            "Name a folder written by save_pretrained, or a model on the Hub."
        )
    return path


def learning_rate_for(hidden_size: int) -> float:
    """The power law through two rates that work: 3e-4 at width 128, and 3e-5 at width 768."""
    rate = 3e-4 * 0.1 ** math.log(max(hidden_size, 128) / 128, 6)
    return float(f"{rate:.0e}")
