"""Running from a prefetched folder, and proving that a folder can be run from."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path

from batchlab.arguments import first_line
from batchlab.course import settings
from batchlab.course.checkpoints import local_file
from batchlab.course.contents import LANGUAGE_MODELS, TOKENIZERS, models_needed
from batchlab.course.corpora import CORPORA, load_corpus
from batchlab.course.devices import last_words


def use_offline_folder() -> None:
    """Under BATCHLAB_OFFLINE, point the Hub's client at the folder and forbid it any request."""
    if (folder := settings.offline_setting()) is None:
        return
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(folder / "models"))
    from huggingface_hub import constants

    # It reads the variables once, and may have been imported already.
    constants.HF_HUB_OFFLINE, constants.HF_HUB_CACHE = True, str(folder / "models")


def unreadable_models(cache: Path, without: Collection[str] = ()) -> dict[str, str]:
    """Why each model that is not whole in this Hub cache fails to load."""
    return _trial([m for m in models_needed() if m not in without], HF_HUB_CACHE=str(cache))


def unreadable_corpora(root: Path, without: Collection[str] = ()) -> dict[str, str]:
    """Why each corpus that is not whole in this folder fails to load."""
    return _trial([name for name in CORPORA if name not in without], BATCHLAB_DATA=str(root))


def _trial(names: list[str], **variables: str) -> dict[str, str]:
    """In a process with no network and empty caches, like a learner's first run."""
    if not names:
        return {}
    code = f"from {__name__} import _load_each; _load_each({names!r})"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as empty:
        caches = dict.fromkeys(("HF_HOME", "HF_DATASETS_CACHE", "HF_ASSETS_CACHE"), empty)
        environment = os.environ | caches | variables | {"HF_HUB_OFFLINE": "1"}
        environment["BATCHLAB_OFFLINE"] = ""
        command = [sys.executable, "-c", code]
        trial = subprocess.run(
            command, env=environment, capture_output=True, text=True, errors="replace"
        )
    if trial.returncode:
        raise ValueError(f"The folder could not be tried ({last_words(trial)}).")
    return json.loads(trial.stdout.splitlines()[-1])


def _load_each(names: list[str]) -> None:
    faults = {}
    for name in names:
        try:
            with contextlib.redirect_stdout(sys.stderr):
                load_corpus(name) if name in CORPORA else _load_model(name)
        except Exception as error:
            faults[name] = first_line(error.__cause__ or error)
    print(json.dumps(faults))


def _load_model(name: str) -> None:
    from transformers import AutoConfig, AutoModel, AutoTokenizer

    rows, tokens = (
        AutoConfig.from_pretrained(name).vocab_size,
        len(AutoTokenizer.from_pretrained(name)),
    )
    # Some models keep spare rows in their embedding. The course's BERTs and GPT-2 keep none.
    if tokens < (rows if name in (settings.TINY_BERT, *TOKENIZERS) else rows / 2):
        raise ValueError(f"its tokenizer has {tokens:,} of {rows:,} tokens")
    # Without this file the cased BERT's tokenizer loads, and puts everything in lower case,
    # and SmolLM2's loads without its chat template.
    if name in (*TOKENIZERS, *LANGUAGE_MODELS) and not local_file(name, "tokenizer_config.json"):
        raise ValueError("its tokenizer_config.json is missing")
    if models_needed()[name]:
        AutoModel.from_pretrained(name)
