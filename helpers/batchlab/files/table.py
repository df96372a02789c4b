"""`read_table`: a file of texts and labels as a `Dataset`."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from batchlab.arguments import one_of
from batchlab.files import formats
from batchlab.files.class_names import key, listed_rows
from batchlab.files.delimited import delimited_rows
from batchlab.files.label_column import (
    TABLE_TASKS,
    LabelCells,
    is_score,
    missing_scores,
    read_targets,
)
from batchlab.files.opening import PathLike, check_density, existing_file
from batchlab.files.table_layout import (
    TEXT_NAMES,
    Column,
    Table,
    choose_columns,
    filled_width,
    find_table,
    is_one_column,
    reads_as_prose,
)

if TYPE_CHECKING:
    from datasets import Dataset

KEYED_ENDINGS = (*formats.JSON_ENDINGS, ".parquet")
SPREADSHEET_ENDINGS = (".xlsx", ".xlsm")
UNREAD_ENDINGS = (".xls", ".ods", ".numbers", ".zip", ".gz")


def read_table(
    path: PathLike,
    *,
    text: Column | Sequence[Column] | None = None,
    label: Column | Sequence[Column] | bool | None = None,
    label_names: Sequence[str] | None = None,
    header: bool = True,
    encoding: str | None = None,
    separator: str | None = None,
    quoted: bool | str | None = None,
    sheet: str | None = None,
    task: str | None = None,
    origin: bool = False,
) -> Dataset:
    """Read CSV, TSV, XLSX, JSON, JSONL or Parquet into the columns `text` and `label`.

    Columns go by name or by position from 0. Two for `text` add `text_pair`, and `label=False`
    reads an unlabelled file. Classes are numbered in sorted order, or as in `label_names`.
    `task` is "classify", "multi_label", "regress", or "auto" to take scores as scores unasked.
    `origin` adds `row`, the row's number in the file, and `cells`, all that it holds.
    """
    from datasets import Dataset, Features, Value

    file = existing_file(path)
    if task is not None:
        one_of("task", task, (*TABLE_TASKS, "auto"))
    texts, labelled = _columns(text), label is not False
    if len(texts) > 2 or label is True:
        raise ValueError("text takes one column or two, and label takes columns or False.")
    labels = _columns(label) if labelled else []
    ending, wanted = file.suffix.lower(), texts + labels
    if ending in UNREAD_ENDINGS:
        raise ValueError(f"{ending} files are not read. Save or unpack {file.name} as XLSX or CSV.")
    if ending in KEYED_ENDINGS:
        table = keyed_table(file, encoding)
    elif ending in SPREADSHEET_ENDINGS:
        table = _table(formats.spreadsheet_rows(file, sheet), header, wanted)
    else:
        table = _separated_table(file, header, wanted, labelled, encoding, separator, quoted)
    if not table.rows:
        raise ValueError(
            f"{file.name} has no rows of data. If its only row is one, pass header=False."
        )
    check_density(file, len(table.names) * len(table.rows), sum(len(x) for _, x in table.rows))
    text_at, label_at = choose_columns(table, texts, labels, labelled)
    _check_spilled_cells(file, table, text_at, label_at)
    if header and ending not in KEYED_ENDINGS:
        _check_header(file, table, text_at, label_at, wanted)
    if task == "auto":
        one_column = len(label_at) == 1 and label_names is None
        task = "regress" if one_column and _keep_scored_rows(file, table, label_at[0]) else None

    columns: dict[str, Any] = dict(
        zip(("text", "text_pair"), (_texts(file, table, n) for n in text_at), strict=False)
    )
    features: dict[str, Any] = {name: Value("string") for name in columns}
    if label_at:
        columns["label"], features["label"] = _labels(file, table, label_at, task, label_names)
    if empty := [n for (n, _), x in zip(table.rows, columns["text"], strict=True) if not x.strip()]:
        message = f"{file.name}: the text is empty in {listed_rows(empty)}; kept."
        warnings.warn(message, stacklevel=2)
    if origin:
        headings = table.headings()
        columns["row"] = [number for number, _ in table.rows]
        columns["cells"] = table.records(range(len(headings)))
        features |= {"row": Value("int64"), "cells": dict.fromkeys(headings, Value("string"))}
    return Dataset.from_dict(columns, features=Features(features))


def _columns(given: Any) -> list[Column]:
    return [] if given is None else [given] if isinstance(given, str | int) else list(given)


def keyed_table(file: Path, encoding: str | None) -> Table:
    parquet = file.suffix.lower() == ".parquet"
    rows = formats.parquet_rows(file) if parquet else formats.json_rows(file, encoding)
    return Table(rows[0][1], rows[1:])


def _filled(rows: formats.Rows) -> formats.Rows:
    return [row for row in rows if any(map(str.strip, row[1]))]


def _table(rows: formats.Rows, header: bool, wanted: list[Column]) -> Table:
    rows = _filled(rows)
    return find_table(rows, header, wanted) if rows else Table([], [])


def _separated_table(
    file: Path,
    header: bool,
    wanted: list[Column],
    labelled: bool,
    encoding: str | None,
    separator: str | None,
    quoted: bool | str | None,
) -> Table:
    rows = _filled(delimited_rows(file, encoding, separator, quoted))
    table = _table(rows, header, wanted)
    if separator is None and rows:
        spills = len(table.names) == 1 and any(filled_width(cells) > 1 for _, cells in rows)
        if (spills and not labelled) or is_one_column(rows, header, wanted, labelled):
            return _table(delimited_rows(file, encoding, "", quoted), header, wanted)
        if not labelled and len(table.names) > 1 and _may_be_one_column(rows, table, wanted):
            warnings.warn(
                f"{file.name} was cut into {len(table.names)} columns at what may be punctuation. "
                "If each line is one text, pass separator='', and header=False if the first is "
                "one too. Otherwise name the separator.",
                stacklevel=3,
            )
    return table


def _may_be_one_column(rows: formats.Rows, table: Table, wanted: list[Column]) -> bool:
    if any(isinstance(column, str) for column in wanted):
        return False
    unusual = table.under_title and not TEXT_NAMES & set(map(key, table.names))
    return unusual or reads_as_prose([cells for _, cells in rows])


def _check_header(
    file: Path, table: Table, text_at: list[int], label_at: list[int], wanted: list[Column]
) -> None:
    """Nothing in a file says that a row is its header, so say when it may as well be data."""
    if table.names == [str(n) for n in range(max(2, len(table.names)))]:  # as pandas writes
        return
    if label_at:
        heading, labels = table.names[label_at[0]], table.column(label_at[0])
        same = next((x for x in set(labels) if x.strip() and key(x) == key(heading)), None)
        if same is not None and len(label_at) == 1:
            raise ValueError(
                f"{file.name}: the label column is headed {heading!r}, which is also the label in "
                f"row {table.rows[labels.index(same)][0]}. If the first row is data, pass "
                "header=False. If the header is repeated there, delete that row."
            )
        doubtful = is_score(heading) or heading.startswith(("[", "{"))
    else:  # in one column, what looks like a title above a usual name may be texts as well
        doubtful = table.under_title and len(table.names) == 1
        doubtful |= not any(key(table.names[n]) in TEXT_NAMES for n in text_at)
    if doubtful and not any(isinstance(column, str) for column in wanted):
        warnings.warn(
            f"{file.name}: {table.names[text_at[0]][:40]!r} was taken for the header, so the texts "
            f"start in row {table.rows[0][0]}. If it is a text, pass header=False. If it is the "
            "header, passing it as text= ends this warning.",
            stacklevel=3,
        )


def _keep_scored_rows(file: Path, table: Table, position: int) -> bool:
    """Whether the column holds scores. If so, the rows that lack one leave the table."""
    cells = table.column(position)
    if missing := missing_scores(cells):
        warnings.warn(
            f"{file.name}: the labels are scores, but there is none in "
            f"{listed_rows([table.rows[n][0] for n in missing])}; left out. "
            f'If {cells[missing[0]][:40]!r} is a class, pass task="classify".',
            stacklevel=3,
        )
        left_out = set(missing)
        table.rows = [row for n, row in enumerate(table.rows) if n not in left_out]
    return missing is not None


def _check_spilled_cells(file: Path, table: Table, text_at: list[int], label_at: list[int]) -> None:
    width = len(table.names)
    spilled = [n for n, cells in table.rows if len(cells) > width and filled_width(cells) > width]
    if not spilled:
        return
    cause = f"{file.name}: cells lie beyond the {width} columns in {listed_rows(spilled)}"
    if label_at and max(label_at) > min(text_at):
        raise ValueError(
            f"{cause}, so their labels cannot be trusted. Put quotation marks around a text that "
            "holds the separator, give the extra column a name, or pass separator=."
        )
    warnings.warn(f"{cause}, and are left out. Those texts may be cut short.", stacklevel=3)


def _texts(file: Path, table: Table, position: int) -> list[str]:
    texts = table.column(position)
    for (row, _), text in zip(table.rows, texts, strict=True):
        if isinstance(text, formats.Nested):
            raise ValueError(
                f"Row {row} of {file.name} has {text[:40]} in {table.names[position]!r}, which is "
                "no text. Pass another text=, or use read_file, which also knows tags and chats."
            )
    return texts


def _labels(
    file: Path, table: Table, positions: list[int], task: str | None, names: Sequence[str] | None
) -> tuple[list[Any], Any]:
    """The column of labels and its feature."""
    from datasets import ClassLabel, List, Value

    cells: list[Any] = table.column(positions[0])
    if len(positions) > 1:  # a column for each class
        cells = table.records(positions)
    found = read_targets(LabelCells(file.name, [n for n, _ in table.rows], cells), task, names)
    if found.task == "regress":
        return found.values, Value("float64")
    if len(found.names) < 2:
        raise ValueError(
            f"{file.name} has one class only, {found.names}. Check label= against the columns "
            f"({table.describe()}), or list every class in label_names."
        )
    classes = ClassLabel(names=found.names)
    return found.values, classes if found.task == "classify" else List(classes)
