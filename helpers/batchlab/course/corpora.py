"""The corpora, and where they come from under BATCHLAB_DATA."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from batchlab.arguments import first_line, one_of
from batchlab.course import contents, hub
from batchlab.course.bundled import SAMPLE
from batchlab.course.dataset_cards import readable
from batchlab.course.notices import notice
from batchlab.course.settings import data_setting, offline_setting

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict


class Corpus(NamedTuple):
    hub_id: str
    config: str | None = None
    validation_split: str = "validation"


CORPORA = {
    "pairs": Corpus("nyu-mll/glue", "mrpc"),
    "acceptability": Corpus("nyu-mll/glue", "cola"),
    "sentiment": Corpus("nyu-mll/glue", "sst2"),
    "intents": Corpus("legacy-datasets/banking77", validation_split="test"),
    "entities": Corpus("flaitenberger/wnut_17"),
    "prose": Corpus("Salesforce/wikitext", "wikitext-2-raw-v1"),
    "problems": Corpus("openai/gsm8k", "main", validation_split="test"),
}
HUB_IDS = tuple(dict.fromkeys(corpus.hub_id for corpus in CORPORA.values()))
ARTICLE_TITLE = re.compile(r" = [^=].* = \n?")


def dataset_path(hub_id: str) -> str:
    """What to hand to `load_dataset` under the settings: the id itself, or a folder."""
    path = _folder_in_settings(hub_id) or _prepare_hub(hub_id)
    print(f"{hub_id}: {_origin(hub_id, path)}")
    return path if path == hub_id else readable(Path(path))


def load_corpus(name: str) -> DatasetDict:
    """One of the course's corpora, with `train` and `validation` and the Hub's column names."""
    hub_id, config, _ = CORPORA[one_of("The corpus", name, CORPORA)]
    path = _folder_in_settings(hub_id) or hub_id
    stored = _cached(hub_id, config) if path == hub_id else None
    if path == hub_id and stored is None:
        try:
            stored = _download(hub_id, config)[0]
        except Exception as error:  # datasets passes on its HTTP library's errors and Arrow's
            if (stored := _cached(hub_id, config)) is None:
                path = _instead_of_hub(hub_id, error)
    splits = _two_splits(name, stored if path == hub_id else _read(name, path))
    rows = f"{len(splits['train']):,} training and {len(splits['validation']):,} validation rows"
    print(f"{name}: {rows}, {_origin(hub_id, path)}")
    return splits


def configs_of(hub_id: str) -> list[str | None]:
    return [corpus.config for corpus in CORPORA.values() if corpus.hub_id == hub_id]


def missing_from_cache(hub_id: str) -> list[str | None]:
    return [config for config in configs_of(hub_id) if _cached(hub_id, config) is None]


def absent_from(root: Path) -> list[str]:
    """The later corpora that a folder was made without. It still serves the other lessons."""
    if (offline := offline_setting()) and root == offline / "corpora":
        return contents.never_fetched(offline, contents.LATER_CORPORA)
    return [name for name in contents.LATER_CORPORA if not (root / CORPORA[name].hub_id).is_dir()]


def hub_ids_without(names: Collection[str]) -> list[str]:
    return list(dict.fromkeys(c.hub_id for name, c in CORPORA.items() if name not in names))


def in_folder(root: Path, hub_id: str) -> str:
    if not (root / hub_id).is_dir():
        place = "The sample" if root == SAMPLE else f"The folder {root}"
        raise ValueError(
            f"{place} holds no dataset {hub_id!r}. Check the id, or set BATCHLAB_DATA to hub."
        )
    return str(root / hub_id)


def _folder_in_settings(hub_id: str) -> str | None:
    source = data_setting()
    if source in ("auto", "hub"):
        return None
    if (offline := offline_setting()) and Path(source) == offline / "corpora":
        contents.refuse_never_fetched([n for n, c in CORPORA.items() if c.hub_id == hub_id])
    return in_folder(SAMPLE if source == "sample" else Path(source), hub_id)


def _prepare_hub(hub_id: str) -> str:
    """The caller has yet to name a config, so the id stays good for any while the Hub answers."""
    try:
        if missing_from_cache(hub_id):
            _download(hub_id)
        else:
            hub.probe(hub_id, "dataset")
    except Exception as error:
        if (missing := missing_from_cache(hub_id)) == configs_of(hub_id):
            return _instead_of_hub(hub_id, error)
        if missing:
            notice(
                f"Only part of {hub_id} is on this machine.",
                f"The Hub did not give the rest ({first_line(error)}). If the lesson needs "
                f"{' or '.join(map(str, missing))}, run this cell again once you are connected, "
                "or set BATCHLAB_DATA to sample.",
            )
    if configs_of(hub_id):
        hub.trust_cache(hub_id)
    return hub_id


def _cached(hub_id: str, config: str | None) -> DatasetDict | None:
    import datasets

    verbosity = datasets.logging.get_verbosity()
    datasets.logging.set_verbosity_error()  # or it warns that the Hub does not have the dataset
    try:
        with hub.from_cache(hub_id):
            return datasets.load_dataset(hub_id, config)
    except Exception:  # a miss is an error of any of several classes
        return None
    finally:
        datasets.logging.set_verbosity(verbosity)


def _download(hub_id: str, first: str | None = None) -> list[DatasetDict]:
    """Every config that the course uses, so that a later lesson cannot find half a dataset."""
    from datasets import load_dataset

    missing = sorted(missing_from_cache(hub_id), key=lambda config: config != first)
    return hub.download(hub_id, "dataset", lambda: [load_dataset(hub_id, c) for c in missing])


def _instead_of_hub(hub_id: str, error: Exception) -> str:
    failure = f"The Hub did not give {hub_id!r} ({first_line(error)})."
    if data_setting() == "hub" or not (SAMPLE / hub_id).is_dir():
        raise ValueError(
            f"{failure} Check the id and your connection, or set BATCHLAB_DATA to sample "
            "or to a folder that holds it."
        ) from None
    notice(
        "THIS IS NOT THE REAL DATA. Using the synthetic sample instead.",
        f"{failure} The lesson works on the sample, but its texts and scores will differ from "
        "those of anyone who has the real corpus. To try the Hub again, run this cell again.",
    )
    return str(SAMPLE / hub_id)


def _origin(hub_id: str, path: str) -> str:
    if path == hub_id:
        return "from the Hugging Face Hub"
    return "from the synthetic sample" if Path(path) == SAMPLE / hub_id else f"from {path}"


def _read(name: str, path: str) -> DatasetDict:
    from datasets import load_dataset

    try:
        return load_dataset(readable(Path(path)), CORPORA[name].config)
    except Exception as error:  # datasets passes on Arrow's errors and its own
        raise ValueError(
            f"The corpus {name!r} could not be read from {path} ({first_line(error)}). "
            "Copy that folder again, or set BATCHLAB_DATA to hub or sample."
        ) from error


def _two_splits(name: str, splits: DatasetDict) -> DatasetDict:
    from datasets import DatasetDict

    if name == "prose":
        return DatasetDict(_split_by_article(splits["validation"]))
    return DatasetDict(train=splits["train"], validation=splits[CORPORA[name].validation_split])


def _split_by_article(lines: Dataset) -> dict[str, Dataset]:
    """Hold out every tenth article whole, so that no article is on both sides."""
    rows: dict[str, list[int]] = {"train": [], "validation": []}
    articles = 0
    for row, line in enumerate(lines["text"]):
        articles += bool(ARTICLE_TITLE.fullmatch(line))
        rows["validation" if articles % 10 == 5 else "train"].append(row)
    return {split: lines.select(chosen) for split, chosen in rows.items()}
