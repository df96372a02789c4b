"""`batchlab prefetch`: one folder with all that the course downloads."""

import contextlib
import errno
import json
import os
import sys
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path

from batchlab.course import contents, hub, offline, settings
from batchlab.course.checkpoints import CONFIG, WEIGHTS, download_files
from batchlab.course.corpora import (
    CORPORA,
    HUB_IDS,
    absent_from,
    configs_of,
    hub_ids_without,
    in_folder,
)
from batchlab.course.dataset_cards import CARD, copy_dataset, drop_absent_configs

_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS, errno.ENOTDIR)


def prefetch(folder: Path) -> None:
    """Gather models into a Hub cache without links, and corpora as the Hub lays them out."""
    from huggingface_hub import constants, utils

    source, folder = settings.data_setting(), folder.resolve()
    (folder / "models").mkdir(parents=True, exist_ok=True)
    constants.HF_HUB_DISABLE_SYMLINKS = True  # the file systems of most sticks have none
    warnings.filterwarnings("ignore", module="huggingface_hub")
    if not sys.stderr.isatty():
        utils.disable_progress_bars()
    with_corpora = source != "sample"
    left_out = _corpora_left_out(source)
    _fetch(folder, source, [*contents.models_needed(), *hub_ids_without(left_out)])
    if faults := _try_out(folder, left_out):
        damaged = {CORPORA[name].hub_id if name in CORPORA else name for name in faults}
        _fetch(folder, source, sorted(damaged), afresh=True)
        faults = _try_out(folder, left_out)
    if faults:
        listed = "; ".join(f"{name} ({cause})" for name, cause in faults.items())
        raise ValueError(f"{folder} does not give {listed}. Run the same command again to finish.")
    # Written last, so that a folder without it is known to be unfinished.
    draft = folder / f"{settings.OFFLINE_MANIFEST}.part"
    manifest = {"format": settings.OFFLINE_FORMAT, "corpora": with_corpora}
    additions = [name for name in contents.ADDITIONS if name not in left_out]
    draft.write_text(json.dumps(manifest | {"additions": additions}))
    draft.replace(folder / settings.OFFLINE_MANIFEST)
    data = "the corpora" if with_corpora else "no corpora, so lessons will use the synthetic sample"
    print(f"{folder} holds the models and {data}. To use it, set BATCHLAB_OFFLINE to that folder.")
    if with_corpora and left_out:
        print(contents.shortfall(folder, left_out), "Unset BATCHLAB_DATA to fetch from the Hub.")


def _corpora_left_out(source: str) -> list[str]:
    if source in ("auto", "hub"):
        return []
    return list(CORPORA) if source == "sample" else absent_from(Path(source))


def _try_out(folder: Path, left_out: list[str]) -> dict[str, str]:
    print("Loading everything from the folder, with the network off", flush=True)
    corpora = offline.unreadable_corpora(folder / "corpora", left_out)
    return offline.unreadable_models(folder / "models") | corpora


def _fetch(folder: Path, source: str, names: Collection[str], afresh: bool = False) -> None:
    for name in names:
        print(f"Fetching {name}{' again' if afresh else ''}", flush=True)
        if name in HUB_IDS:
            _fetch_corpus(name, source, folder / "corpora" / name, afresh)
            continue
        files = [CONFIG, WEIGHTS] if contents.models_needed()[name] else [CONFIG]
        with _explained(name, folder):
            options = {"cache_dir": folder / "models", "force_download": afresh}
            download_files(name, *files, tokenizer=True, **options)


def _fetch_corpus(hub_id: str, source: str, target: Path, afresh: bool) -> None:
    import huggingface_hub as hf

    wanted = tuple(f"{config}/" if config else "" for config in configs_of(hub_id))

    def work() -> None:
        # Not snapshot_download, which returns the folder as it is when the Hub fails.
        for file in hf.list_repo_files(hub_id, repo_type="dataset"):
            if file == CARD or ("/" in file and file.startswith(wanted)):
                hf.hf_hub_download(
                    hub_id, file, repo_type="dataset", local_dir=target, force_download=afresh
                )

    if source in ("auto", "hub"):
        with _explained(hub_id, target, ", or set BATCHLAB_DATA=sample to leave the corpora out"):
            hub.download(hub_id, "dataset", work)
    else:
        copy_dataset(Path(in_folder(Path(source), hub_id)), target)
    drop_absent_configs(target)


@contextlib.contextmanager
def _explained(name: str, folder: Path, alternative: str = "") -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError:
        raise
    except Exception as error:  # the Hub's client raises its HTTP library's errors and its own
        for code in _CANNOT_WRITE:  # its downloader in Rust passes on only the system's words
            if getattr(error, "errno", None) == code or os.strerror(code) in str(error):
                raise OSError(code, os.strerror(code), str(folder)) from None
        raise ValueError(
            f"{name} could not be fetched ({hub.cause_of(error)}). Check your connection and run "
            f"the same command again to finish{alternative}."
        ) from None
