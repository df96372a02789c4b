"""`read_table`: reads a file of texts and labels into a `Dataset`."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from batchlab.arguments import one_of
from batchlab.files import formats
from batchlab.files.class_labels import read_classes
from batchlab.files.class_names import match_key
from batchlab.files.delimited import delimited_rows
from batchlab.files.label_column import LabelColumn, format_rows
from batchlab.files.opening import PathLike, check_density, existing_file
from batchlab.files.scores import is_score, missing_scores, read_scores
from batchlab.files.table_layout import (
    TEXT_NAMES,
    Column,
    Table,
    choose_columns,
    filled_width,
    find_table,
    is_one_column,
    looks_like_prose,
    without_empty_rows,
)

if TYPE_CHECKING:
    from datasets import Dataset

RECORD_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet")  # formats with named fields
SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm")
UNSUPPORTED_SUFFIXES = (".xls", ".ods", ".numbers", ".zip", ".gz")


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
    r"""Read texts and labels from a CSV, TSV, XLSX, JSON, JSONL or Parquet file.

    Args:
        path: The file. Its extension gives the format; an unknown one means delimited text.
        text: The text column, by name or by position from 0, or two columns for text pairs.
            By default, the column with a common name such as "text" or "review".
        label: The label column, or several columns with a 0 or 1 for each class. `False` reads
            only the texts.
        label_names: The classes, in the order of their ids. By default they are sorted.
        header: Whether the file has a header row.
        encoding: The text encoding, if it is not UTF-8, UTF-16 or Windows-1252.
        separator: The character between cells, or "" if each line is one text. Detected by default.
        quoted: Whether cells may be in quotation marks, or the mark itself. Detected by default.
        sheet: The sheet of a workbook. By default, the first one that is not empty.
        task: "classify", "multi_label" or "regress". By default the labels are classes, and "auto"
            also recognises scores.
        origin: Whether to add `row`, the row's number in the file, and `cells`, all its values.

    Returns:
        A `Dataset` with `text`, `text_pair` for pairs, and `label`: a `ClassLabel`, a list of
        them, or a float.

    Raises:
        ValueError: If the file cannot be read, the columns are unclear, or a label is invalid.

    Example:
        >>> from pathlib import Path
        >>> import batchlab
        >>> _ = Path("reviews.csv").write_text("text,label\nGreat film,good\nToo long,bad\n")
        >>> dataset = batchlab.read_table("reviews.csv")
        >>> dataset[0]
        {'text': 'Great film', 'label': 1}
        >>> dataset.features["label"].names
        ['bad', 'good']
    """
    from datasets import Dataset, Features, Value

    file = existing_file(path)
    if task is not None:
        one_of("task", task, ("classify", "multi_label", "regress", "auto"))
    texts, labelled = _as_list(text), label is not False
    if len(texts) > 2 or label is True:
        raise ValueError("text takes one column or two, and label takes columns or False.")
    labels = _as_list(label) if labelled else []
    suffix, requested = file.suffix.lower(), texts + labels
    if suffix in UNSUPPORTED_SUFFIXES:
        raise ValueError(
            f"{suffix} files are not supported. Save or unpack {file.name} as XLSX or CSV."
        )
    if suffix in RECORD_SUFFIXES:
        table = record_table(file, encoding)
    elif suffix in SPREADSHEET_SUFFIXES:
        table = find_table(formats.spreadsheet_rows(file, sheet), header, requested)
    else:
        table = _delimited_table(file, header, requested, labelled, encoding, separator, quoted)
    if not table.rows:
        raise ValueError(
            f"{file.name} has no rows of data. If its only row is data, pass header=False."
        )
    check_density(file, len(table.names) * len(table.rows), sum(len(x) for _, x in table.rows))
    text_at, label_at = choose_columns(table, texts, labels, labelled)
    _check_extra_cells(file, table, text_at, label_at)
    if header and suffix not in RECORD_SUFFIXES:
        _check_header(file, table, text_at, label_at, requested)
    if task == "auto":
        task = None
        if len(label_at) == 1 and label_names is None:
            missing = missing_scores(table.column(label_at[0]))
            if missing is not None:
                task = "regress"
                _drop_rows_without_score(file, table, label_at[0], missing)

    columns: dict[str, Any] = {
        name: _texts(file, table, index)
        for name, index in zip(("text", "text_pair"), text_at, strict=False)
    }
    features: dict[str, Any] = {name: Value("string") for name in columns}
    if label_at:
        columns["label"], features["label"] = _labels(file, table, label_at, task, label_names)
    if empty := [n for (n, _), x in zip(table.rows, columns["text"], strict=True) if not x.strip()]:
        message = f"{file.name}: the text is empty in {format_rows(empty)}. Such rows are kept."
        warnings.warn(message, stacklevel=2)
    if origin:
        names = table.unique_names()
        columns |= {"row": table.row_numbers(), "cells": table.records(range(len(names)))}
        features |= {"row": Value("int64"), "cells": dict.fromkeys(names, Value("string"))}
    return Dataset.from_dict(columns, features=Features(features))


def _as_list(columns: Any) -> list[Column]:
    if columns is None:
        return []
    return [columns] if isinstance(columns, str | int) else list(columns)


def record_table(file: Path, encoding: str | None) -> Table:
    parquet = file.suffix.lower() == ".parquet"
    rows = formats.parquet_rows(file) if parquet else formats.json_rows(file, encoding)
    return Table(rows[0][1], rows[1:])


def _delimited_table(
    file: Path,
    header: bool,
    requested: list[Column],
    labelled: bool,
    encoding: str | None,
    separator: str | None,
    quoted: bool | str | None,
) -> Table:
    """Read the file again as one column if the detected separator was only punctuation."""
    rows = without_empty_rows(delimited_rows(file, encoding, separator, quoted))
    table = find_table(rows, header, requested)
    if separator is not None or not rows:
        return table
    extra_cells = len(table.names) == 1 and any(filled_width(cells) > 1 for _, cells in rows)
    if (extra_cells and not labelled) or is_one_column(rows, header, requested, labelled):
        return find_table(delimited_rows(file, encoding, "", quoted), header, requested)
    if not labelled and len(table.names) > 1 and not _any_by_name(requested):
        unknown_header = table.under_title and not TEXT_NAMES & set(map(match_key, table.names))
        if unknown_header or looks_like_prose([cells for _, cells in rows]):
            warnings.warn(
                f"{file.name} was split into {len(table.names)} columns at what may be "
                "punctuation. If each line is one text, pass separator='', and header=False if "
                "the first line is a text too. Otherwise name the separator.",
                stacklevel=3,
            )
    return table


def _any_by_name(requested: list[Column]) -> bool:
    """A user who names a column has confirmed the header."""
    return any(isinstance(column, str) for column in requested)


def _check_header(
    file: Path, table: Table, text_at: list[int], label_at: list[int], requested: list[Column]
) -> None:
    """Nothing in a file marks a row as the header, so warn if that row may be data."""
    if table.names == [str(n) for n in range(max(2, len(table.names)))]:  # pandas' default names
        return
    if label_at:
        name, labels = table.names[label_at[0]], table.column(label_at[0])
        same = next((x for x in set(labels) if x.strip() and match_key(x) == match_key(name)), None)
        if same is not None and len(label_at) == 1:
            raise ValueError(
                f"{file.name}: the label column is named {name!r}, which is also the label in "
                f"row {table.rows[labels.index(same)][0]}. If the first row is data, pass "
                "header=False. If the header is repeated there, delete that row."
            )
        may_be_data = is_score(name) or name.startswith(("[", "{"))
    else:  # in a single column, a title above a common name may be a text as well
        may_be_data = table.under_title and len(table.names) == 1
        may_be_data |= not any(match_key(table.names[n]) in TEXT_NAMES for n in text_at)
    if may_be_data and not _any_by_name(requested):
        warnings.warn(
            f"{file.name}: {table.names[text_at[0]][:40]!r} was taken for the header, so the texts "
            f"start in row {table.rows[0][0]}. If it is a text, pass header=False. If it is the "
            "header, pass it as text= to silence this warning.",
            stacklevel=3,
        )


def _drop_rows_without_score(file: Path, table: Table, label_at: int, missing: list[int]) -> None:
    if not missing:
        return
    warnings.warn(
        f"{file.name}: the labels are scores, but there is none in "
        f"{format_rows([table.rows[n][0] for n in missing])}. Such rows are dropped. "
        f'If {table.column(label_at)[missing[0]][:40]!r} is a class, pass task="classify".',
        stacklevel=3,
    )
    dropped = set(missing)
    table.rows = [row for n, row in enumerate(table.rows) if n not in dropped]


def _check_extra_cells(file: Path, table: Table, text_at: list[int], label_at: list[int]) -> None:
    width = len(table.names)
    too_wide = [n for n, cells in table.rows if len(cells) > width and filled_width(cells) > width]
    if not too_wide:
        return
    cause = f"{file.name}: there are cells beyond the {width} columns in {format_rows(too_wide)}"
    if label_at and max(label_at) > min(text_at):
        raise ValueError(
            f"{cause}, so their labels cannot be trusted. Put quotation marks around a text that "
            "contains the separator, give the extra column a name, or pass separator=."
        )
    warnings.warn(f"{cause}. They are ignored, so those texts may be incomplete.", stacklevel=3)


def _texts(file: Path, table: Table, index: int) -> list[str]:
    texts = table.column(index)
    for (row, _), text in zip(table.rows, texts, strict=True):
        if isinstance(text, formats.JsonCell):
            raise ValueError(
                f"Row {row} of {file.name} has {text[:40]} in {table.names[index]!r}, which is not "
                "a text. Pass another text=, or use read_file, which also reads tags and chats."
            )
    return texts


def _labels(
    file: Path, table: Table, indices: list[int], task: str | None, names: Sequence[str] | None
) -> tuple[list[Any], Any]:
    """The values of the label column, and its feature."""
    from datasets import ClassLabel, List, Value

    cells: list[Any] = table.records(indices) if len(indices) > 1 else table.column(indices[0])
    column = LabelColumn(file.name, table.row_numbers(), cells)
    if task == "regress":
        if names is not None:
            raise ValueError('task="regress" has no classes. Leave label_names out.')
        return read_scores(column), Value("float64")
    classes = read_classes(column, task, names)
    if len(classes.names) < 2:
        raise ValueError(
            f"{file.name} has one class only, {classes.names}. Check label= against the columns "
            f"({table.describe()}), or list every class in label_names."
        )
    feature = ClassLabel(names=classes.names)
    return classes.ids, List(feature) if classes.multi_label else feature
