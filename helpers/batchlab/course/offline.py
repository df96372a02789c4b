"""A folder that holds all that the course downloads: making it, and running from it."""

import json
import os
import shutil
from pathlib import Path

from batchlab.arguments import first_line
from batchlab.course import hub, settings
from batchlab.course.corpora import CORPORA, in_folder

TOKENIZERS = ("google-bert/bert-base-cased", "openai-community/gpt2")


def prefetch(folder: Path) -> None:
    """Gather models into a Hub cache without links, and corpora as the Hub lays them out."""
    from huggingface_hub import constants

    source = settings.data_setting()
    folder.mkdir(parents=True, exist_ok=True)
    constants.HF_HUB_DISABLE_SYMLINKS = True  # the file systems of most sticks have none
    models = [m for m in (settings.TINY_BERT, settings.model_setting()) if not Path(m).is_dir()]
    for name in dict.fromkeys([*models, *TOKENIZERS]):
        print(f"Fetching {name}", flush=True)
        _fetch_model(name, folder / "models", with_weights=name in models)
    hub_ids = [] if source == "sample" else dict.fromkeys(c.hub_id for c in CORPORA.values())
    for hub_id in hub_ids:
        print(f"Fetching {hub_id}", flush=True)
        _fetch_corpus(hub_id, source, folder / "corpora" / hub_id)
    # Written last, so that a folder without it is known to be unfinished.
    manifest = {"format": settings.OFFLINE_FORMAT, "corpora": bool(hub_ids)}
    (folder / settings.OFFLINE_MANIFEST).write_text(json.dumps(manifest))
    data = "the corpora" if hub_ids else "no corpora, so the lessons will use the synthetic sample"
    print(f"{folder} holds the models and {data}. To use it, set BATCHLAB_OFFLINE to that folder.")


def _fetch_model(name: str, cache: Path, with_weights: bool) -> None:
    import huggingface_hub as hf
    from transformers import AutoTokenizer

    try:
        hub.ask(lambda: hf.get_hf_file_metadata(hf.hf_hub_url(name, "config.json")))
        for file in ["config.json", "model.safetensors"][: 1 + with_weights]:
            hf.hf_hub_download(name, file, cache_dir=cache)
        AutoTokenizer.from_pretrained(name, cache_dir=cache)
    except Exception as error:  # the Hub's client raises its HTTP library's errors and its own
        raise _stopped(name, error, "") from None


def _fetch_corpus(hub_id: str, source: str, target: Path) -> None:
    import huggingface_hub as hf

    if source not in ("auto", "hub"):
        original = Path(in_folder(Path(source), hub_id))
        for file in (path for path in original.rglob("*") if path.is_file()):
            copy = target / file.relative_to(original)
            if copy.resolve() != file.resolve():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
        return
    configs = [corpus.config for corpus in CORPORA.values() if corpus.hub_id == hub_id]
    wanted = ["README.md", *(f"{config}/*" if config else "*/*" for config in configs)]
    try:
        hub.ask(lambda: hf.HfApi().dataset_info(hub_id))
        hf.snapshot_download(hub_id, repo_type="dataset", local_dir=target, allow_patterns=wanted)
    except Exception as error:
        raise _stopped(
            hub_id, error, ", or set BATCHLAB_DATA=sample to leave the corpora out"
        ) from None


def _stopped(name: str, error: Exception, alternative: str) -> ValueError:
    return ValueError(
        f"{name} could not be fetched ({first_line(error)}). Check your connection and run the "
        f"same command again to finish{alternative}."
    )


def use_offline_folder() -> None:
    """Under BATCHLAB_OFFLINE, point the Hub's client at the folder and forbid it any request."""
    if (folder := settings.offline_setting()) is None:
        return
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(folder / "models"))
    from huggingface_hub import constants

    # It reads the variables once, and may have been imported already.
    constants.HF_HUB_OFFLINE, constants.HF_HUB_CACHE = True, str(folder / "models")
