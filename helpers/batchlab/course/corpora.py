"""The six corpora, and where they come from under BATCHLAB_DATA."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from batchlab.arguments import first_line, one_of
from batchlab.course import hub
from batchlab.course.bundled import SAMPLE
from batchlab.course.settings import data_setting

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
}
ARTICLE_TITLE = re.compile(r" = [^=].* = \n?")


def dataset_path(hub_id: str) -> str:
    """What to hand to `load_dataset` under the settings: the id itself, or a folder."""
    path = locate(hub_id)
    print(f"{hub_id}: {_origin(hub_id, path)}")
    return path


def load_corpus(name: str) -> DatasetDict:
    """One of the course's corpora, with `train` and `validation` and the Hub's column names."""
    corpus = CORPORA[one_of("The corpus", name, CORPORA)]
    path = locate(corpus.hub_id)
    try:
        splits = _read(name, path)
    except Exception as error:  # datasets passes on its HTTP library's errors and Arrow's
        if path != corpus.hub_id:
            raise ValueError(
                f"The corpus {name!r} could not be read from {path} ({first_line(error)}). "
                "Copy that folder again, or set BATCHLAB_DATA to hub or sample."
            ) from error
        path = _instead_of_hub(corpus.hub_id, error)
        splits = _read(name, path)
    rows = f"{len(splits['train']):,} training and {len(splits['validation']):,} validation rows"
    print(f"{name}: {rows}, {_origin(corpus.hub_id, path)}")
    return splits


def locate(hub_id: str) -> str:
    from huggingface_hub import HfApi

    source = data_setting()
    if source not in ("auto", "hub"):
        return in_folder(SAMPLE if source == "sample" else Path(source), hub_id)
    try:
        hub.ask(lambda: HfApi().dataset_info(hub_id, timeout=hub.PATIENCE_SECONDS + 1))
    except Exception as error:
        return _instead_of_hub(hub_id, error)
    return hub_id


def in_folder(root: Path, hub_id: str) -> str:
    if not (root / hub_id).is_dir():
        place = "The sample" if root == SAMPLE else f"The folder {root}"
        raise ValueError(
            f"{place} holds no dataset {hub_id!r}. Check the id, or set BATCHLAB_DATA to hub."
        )
    return str(root / hub_id)


def _instead_of_hub(hub_id: str, error: Exception) -> str:
    failure = f"The Hub did not give {hub_id!r} ({first_line(error)})."
    if data_setting() == "hub" or not (SAMPLE / hub_id).is_dir():
        raise ValueError(
            f"{failure} Check the id and your connection, or set BATCHLAB_DATA to sample "
            "or to a folder that holds it."
        ) from None
    print(f"{failure} Using the synthetic sample instead.")
    return str(SAMPLE / hub_id)


def _origin(hub_id: str, path: str) -> str:
    if path == hub_id:
        return "from the Hugging Face Hub"
    return "from the synthetic sample" if Path(path) == SAMPLE / hub_id else f"from {path}"


def _read(name: str, path: str) -> DatasetDict:
    from datasets import DatasetDict, load_dataset

    corpus = CORPORA[name]
    splits = load_dataset(path, corpus.config)
    if name == "prose":
        return DatasetDict(_split_by_article(splits["validation"]))
    return DatasetDict(train=splits["train"], validation=splits[corpus.validation_split])


def _split_by_article(lines: Dataset) -> dict[str, Dataset]:
    """Hold out every tenth article whole, so that no article is on both sides."""
    rows: dict[str, list[int]] = {"train": [], "validation": []}
    articles = 0
    for row, line in enumerate(lines["text"]):
        articles += bool(ARTICLE_TITLE.fullmatch(line))
        rows["validation" if articles % 10 == 5 else "train"].append(row)
    return {split: lines.select(chosen) for split, chosen in rows.items()}
