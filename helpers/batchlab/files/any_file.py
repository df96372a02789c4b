"""`read_file`: whether a file is a table, tags or chats, and what task its labels are for."""

from __future__ import annotations

import inspect
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from batchlab.arguments import one_of
from batchlab.files.chat_files import is_chat, read_chats, records_of
from batchlab.files.conll import looks_tagged, read_conll, tagged_dataset
from batchlab.files.delimited import SNIFFED_CHARACTERS
from batchlab.files.opening import PathLike, existing_file, read_text
from batchlab.files.table import KEYED_ENDINGS, SPREADSHEET_ENDINGS, UNREAD_ENDINGS, read_table

if TYPE_CHECKING:
    from datasets import Dataset

TAG_ENDINGS = (".conll", ".conllu", ".iob", ".iob2", ".bio")
WORD_LISTS, TAG_LISTS = ("tokens", "words"), ("ner_tags", "tags")
UNLABELLED = {"table": {"label": False}, "tags": {"tag": False}, "chats": {"answered": False}}


@dataclass(frozen=True)
class Examples:
    """`inputs` and `target` name columns of `dataset`. Without labels there is no task."""

    dataset: Dataset
    kind: str
    task: str | None
    inputs: list[str]
    target: str | None
    label_names: list[str]


def read_file(
    path: PathLike, *, kind: str | None = None, labelled: bool = True, **options: Any
) -> Examples:
    """Read a "table", "tags" or "chats", with each example's origin. `options` go to the reader."""
    file = existing_file(path)
    kind = _kind(file, options) if kind is None else one_of("kind", kind, UNLABELLED)
    readers: dict[str, Callable[..., Dataset]] = {
        "table": read_table,
        "tags": _read_word_lists if file.suffix.lower() in KEYED_ENDINGS else read_conll,
        "chats": read_chats,
    }
    known = [*inspect.signature(readers[kind]).parameters][1:]
    if unknown := [name for name in options if name not in known]:
        raise ValueError(
            f"{file.name} is read as {kind}, and {unknown[0]!r} is no option for that. "
            f"Use {', '.join(known)}; or kind= if it is not {kind}."
        )
    defaults = {"origin": True, "task": "auto"} if kind == "table" else {"origin": True}
    dataset = readers[kind](file, **defaults | options | ({} if labelled else UNLABELLED[kind]))

    features = dataset.features
    inputs = [name for name in ("text", "text_pair", "tokens", "messages") if name in features]
    target = next((name for name in ("label", "ner_tags") if name in features), None)
    if target is None:
        task = "causal_lm" if kind == "chats" and labelled else None
        return Examples(dataset, kind, task, inputs, None, [])
    several = hasattr(features[target], "feature")
    names = getattr(features[target].feature if several else features[target], "names", [])
    task = "multi_label" if several else "classify" if names else "regress"
    return Examples(dataset, kind, "tag" if kind == "tags" else task, inputs, target, names)


def _kind(file: Path, options: dict[str, Any]) -> str:
    ending, encoding = file.suffix.lower(), options.get("encoding")
    if ending in TAG_ENDINGS or options.keys() & {"word", "tag"}:
        return "tags"
    if ending in (".csv", *SPREADSHEET_ENDINGS, *UNREAD_ENDINGS) or options.keys() & {
        "text",
        "label",
    }:
        return "table"
    with warnings.catch_warnings(action="ignore"):  # the reader will say the same
        if ending not in KEYED_ENDINGS:
            head = read_text(file, encoding)[:SNIFFED_CHARACTERS]
            if re.match(r'[\s[]*{\s*"', head) and any(
                map(is_chat, records_of(file, encoding).values())
            ):
                return "chats"
            return "tags" if looks_tagged(head) else "table"
        records = list(records_of(file, encoding).values())[:20]
    if any(map(is_chat, records)):
        return "chats"
    return "tags" if any(map(_is_sentence, records)) else "table"


def _is_sentence(record: Any) -> bool:
    words = _list_in(record, WORD_LISTS)
    return bool(words) and ("text" not in record or len(_list_in(record, TAG_LISTS)) == len(words))


def _list_in(record: Any, names: Sequence[str]) -> list[Any]:
    values = map(record.get, names) if isinstance(record, dict) else ()
    return next((value for value in values if isinstance(value, list)), [])


def _read_word_lists(
    file: Path,
    *,
    label_names: Sequence[str] | None = None,
    encoding: str | None = None,
    tag: str | bool | None = None,
    origin: bool = False,
) -> Dataset:
    """Sentences as `datasets` exports them: a list of words and a list of tags in each row."""
    from datasets import Dataset

    keys = [tag] if isinstance(tag, str) else TAG_LISTS
    sentences, tags, rows = [], [], []
    for row, record in records_of(file, encoding).items():
        words, marks = _list_in(record, WORD_LISTS), _list_in(record, keys)
        if not words or (tag is not False and len(words) != len(marks)):
            raise ValueError(
                f"Row {row} of {file.name} has {len(words)} words and {len(marks)} tags. Give a "
                f"list of words as tokens, and a tag for each as {keys[0]} or name it in tag=."
            )
        sentences.append([str(word) for word in words])
        tags += marks
        rows += [row] * len(words)
    if tag is False:
        first = list(dict.fromkeys(rows))
        origins = {"row": [[n] * len(words) for n, words in zip(first, sentences, strict=True)]}
        return Dataset.from_dict({"tokens": sentences} | (origins if origin else {}))
    named = dict(enumerate(label_names or ()))  # exported tags are numbers
    tags = [str(named.get(mark, mark) if isinstance(mark, int) else mark) for mark in tags]
    columns: dict[str, list[Any]] = {"tokens": [word for words in sentences for word in words]}
    if origin:
        cells = zip(columns["tokens"], tags, strict=True)
        columns |= {"row": rows, "cells": [{"word": word, "tag": mark} for word, mark in cells]}
    return tagged_dataset(file, columns, list(map(len, sentences)), tags, rows, label_names)
