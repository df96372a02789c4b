"""`read_table`: a file of texts and labels as a `Dataset`."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from batchlab.files import formats
from batchlab.files.columns import Column, Table, choose_columns, filled_width, find_table
from batchlab.files.labels import doubtful_classes, key, names_found, number_labels
from batchlab.files.opening import PathLike, existing_file

if TYPE_CHECKING:
    from datasets import Dataset

_KEYED = (".jsonl", ".ndjson", ".json", ".parquet")


def read_table(
    path: PathLike,
    *,
    text: Column | Sequence[Column] | None = None,
    label: Column | bool | None = None,
    label_names: Sequence[str] | None = None,
    header: bool = True,
    encoding: str | None = None,
    separator: str | None = None,
    quoted: bool | None = None,
    sheet: str | None = None,
) -> Dataset:
    """Read CSV, TSV, XLSX, JSONL or Parquet into the columns `text` and `label`.

    Columns go by name or by position from 0. Two for `text` add `text_pair`, and `label=False`
    reads an unlabelled file. Labels are numbered in sorted order, or as in `label_names`.
    """
    from datasets import ClassLabel, Dataset, Features, Value

    file = existing_file(path)
    texts = [] if text is None else [text] if isinstance(text, str | int) else list(text)
    if len(texts) > 2 or label is True:
        raise ValueError("text takes one column or two, and label takes one column or False.")
    labelled, label = label is not False, None if label is False else label
    rows = _rows(file, encoding, separator, quoted, sheet)
    if file.suffix.lower() in _KEYED and rows:
        table = Table(rows[0][1], rows[1:])
    else:
        table = find_table(rows, header, [*texts, label]) if rows else Table([], [])
    if not table.rows:
        raise ValueError(
            f"{file.name} has no rows of data. If its only row is one, pass header=False."
        )
    if len(table.names) == 1 and not labelled and separator is None:
        # In a table of one column, a comma is part of the text.
        options: dict[str, Any] = {"header": header, "encoding": encoding, "quoted": quoted}
        if any(filled_width(cells) > 1 for _, cells in table.rows):
            return read_table(
                file, text=text, label=False, separator=formats.NO_SEPARATOR, sheet=sheet, **options
            )
    text_at, label_at = choose_columns(table, texts, label, labelled)
    _check_spilled_cells(file, table, text_at, label_at)

    columns: dict[str, Any] = dict(
        zip(("text", "text_pair"), map(table.column, text_at), strict=False)
    )
    features = {name: Value("string") for name in columns}
    if label_at is not None:
        labels = _labels(file, table, label_at)
        names = names_found(labels) if label_names is None else label_names
        if len(names) < 2:
            raise ValueError(
                f"{file.name} has one class only, {list(names)}. Check label= against the columns "
                f"({table.describe()}), or list every class in label_names."
            )
        columns["label"] = number_labels(labels, [number for number, _ in table.rows], names)
        if label_names is None:
            _warn_of_doubtful_classes(file, table, columns["label"], names)
        features["label"] = ClassLabel(names=[str(name) for name in names])
    if empty := [n for (n, _), x in zip(table.rows, columns["text"], strict=True) if not x.strip()]:
        warnings.warn(f"{file.name}: the text is empty in {_listed(empty)}; kept.", stacklevel=2)
    return Dataset.from_dict(columns, features=Features(features))


def _rows(
    file: Path, encoding: str | None, separator: str | None, quoted: bool | None, sheet: str | None
) -> formats.Rows:
    ending = file.suffix.lower()
    if ending in (".xls", ".ods", ".numbers", ".zip", ".gz"):
        raise ValueError(f"{ending} files are not read. Save or unpack {file.name} as XLSX or CSV.")
    if ending == ".parquet":
        return formats.parquet_rows(file)
    if ending in _KEYED:
        return formats.jsonl_rows(file, encoding)
    if ending in (".xlsx", ".xlsm"):
        rows = formats.spreadsheet_rows(file, sheet)
    else:
        rows = formats.delimited_rows(file, encoding, separator, quoted)
    return [row for row in rows if any(map(str.strip, row[1]))]


def _check_spilled_cells(
    file: Path, table: Table, text_at: list[int], label_at: int | None
) -> None:
    width = len(table.names)
    spilled = [n for n, cells in table.rows if len(cells) > width and filled_width(cells) > width]
    if not spilled:
        return
    cause = f"{file.name}: cells lie beyond the {width} columns in {_listed(spilled)}"
    if label_at is not None and label_at > min(text_at):
        raise ValueError(
            f"{cause}, so their labels cannot be trusted. Put quotation marks around a text that "
            "holds the separator, give the extra column a name, or pass separator=."
        )
    warnings.warn(f"{cause}, and are left out. Those texts may be cut short.", stacklevel=3)


def _labels(file: Path, table: Table, position: int) -> list[str]:
    labels, heading = table.column(position), table.names[position]
    if missing := [n for (n, _), x in zip(table.rows, labels, strict=True) if not x.strip()]:
        raise ValueError(
            f"{file.name}: the label is missing in {_listed(missing)}. Fill in or delete those "
            "rows, pass another label=, or pass label=False to read the texts alone."
        )
    numbered_header = table.names == [str(n) for n in range(len(table.names))]  # as pandas writes
    same = next((label for label in set(labels) if key(label) == key(heading)), None)
    if same is not None and not numbered_header:
        raise ValueError(
            f"{file.name}: the label column is headed {heading!r}, which is also the label in row "
            f"{table.rows[labels.index(same)][0]}. If the first row is data, pass header=False. "
            "If the header is repeated there, delete that row."
        )
    return labels


def _warn_of_doubtful_classes(
    file: Path, table: Table, numbers: list[int], names: Sequence[str]
) -> None:
    if doubtful := doubtful_classes(numbers, names)[:5]:
        found = ", ".join(f"{names[n]!r} (row {table.rows[numbers.index(n)][0]})" for n in doubtful)
        message = f"{file.name}: {found} may be a slip. Each is kept as a class of its own."
        warnings.warn(message, stacklevel=3)


def _listed(rows: list[int]) -> str:
    first = ", ".join(map(str, rows[:5])) + ", ..." * (len(rows) > 5)
    return f"row {first}" if len(rows) == 1 else f"{len(rows):,} rows ({first})"
