"""Parses a label column of classes: one in each row, or several for multi-label classification."""

import ast
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from batchlab.files.class_names import (
    class_ids,
    class_names,
    is_number,
    match_key,
    suspicious_classes,
)
from batchlab.files.formats import JsonCell
from batchlab.files.label_column import LabelColumn
from batchlab.files.opening import NESTING_LIMIT
from batchlab.files.scores import ambiguous_thousand, look_like_scores, mostly_distinct

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_LABEL_SEPARATOR = re.compile(r"[,;|]")
_FLAGS = dict.fromkeys(("1", "1.", "true", "yes", "x"), True)
_FLAGS |= dict.fromkeys(("0", "0.", "false", "no", "none", ""), False)


@dataclass
class Classes:
    """Each row's class id, or its list of class ids if `multi_label` is set."""

    ids: list[Any]
    names: list[str]
    multi_label: bool = False


def read_classes(column: LabelColumn, task: str | None, names: Sequence[str] | None) -> Classes:
    """`task` is "classify", "multi_label", or None to let the labels decide."""
    labels = _parse_cells(column, names)
    if task != "multi_label" and all(isinstance(label, str) for label in labels):
        column.check_none_missing()
        classes = _single_label(column, labels, names)
        if names is None and (warning := _warning(column, classes, task_given=task is not None)):
            column.warn(warning)
        return classes

    if task is None:  # an empty list means "no class", but an empty cell may mean "not labelled"
        column.check_none_missing()
    label_lists, mentioned = _label_lists(column, labels, names, split=task == "multi_label")
    names = mentioned if names is None else names
    not_single = [n for n, row_labels in enumerate(label_lists) if len(row_labels) != 1]
    if task == "classify" and not_single:
        raise column.error(not_single[0], 'which is not one class. Pass task="multi_label".')
    if task != "multi_label" and not not_single:
        return _single_label(column, [row_labels[0] for row_labels in label_lists], names)
    flat = [label for row_labels in label_lists for label in row_labels]
    rows = [row for row, listed in zip(column.rows, label_lists, strict=True) for _ in listed]
    flat_ids = iter(class_ids(flat, rows, names))
    ids = [sorted({next(flat_ids) for _ in row_labels}) for row_labels in label_lists]
    return Classes(ids, list(map(str, names)), multi_label=True)


def _single_label(column: LabelColumn, labels: list[str], names: Sequence[str] | None) -> Classes:
    names = class_names(labels) if names is None else names
    return Classes(class_ids(labels, column.rows, names), list(map(str, names)))


def _warning(column: LabelColumn, classes: Classes, task_given: bool) -> str | None:
    """Why these classes may not be what the user meant."""
    names, known = classes.names, set(map(match_key, classes.names))
    if thousand := ambiguous_thousand(column.cells):
        return (
            f"the label {thousand!r} is ambiguous, and was read as {match_key(thousand)}. "
            "If it has a thousands separator, delete that character."
        )
    if not task_given:
        if look_like_scores(column.cells):
            return (
                f"the labels look like scores, such as {names[len(names) // 2]}, and each of the "
                f'{len(names)} values has become a class. Pass task="regress" to get numbers, or '
                'task="classify" if they are classes.'
            )
        for name in names:
            parts = _LABEL_SEPARATOR.split(name)
            if len(parts) > 1 and known & set(map(match_key, parts)):
                return (
                    f"{name!r} looks like several labels, and has become one class. Pass "
                    'task="multi_label" to split it, or task="classify" if it is one.'
                )
        if mostly_distinct(names, column.cells):
            count = len(column.cells)
            return f"{count} rows have {len(names)} classes. Check label= and separator=."
    if suspicious := suspicious_classes(classes.ids, names)[:5]:
        listed = (f"{names[n]!r} (row {column.rows[classes.ids.index(n)]})" for n in suspicious)
        return f"{', '.join(listed)} may be a typo. Each is kept as a separate class."
    return None


def _parse_cells(column: LabelColumn, names: Sequence[str] | None) -> list[Any]:
    """Parse each distinct cell once. A class name stays a string, even one with brackets."""
    known = set(map(match_key, names or ()))
    parsed = {}
    for text in dict.fromkeys(cell for cell in column.cells if isinstance(cell, str)):
        if text.count("[") + text.count("{") > NESTING_LIMIT:
            raise column.error(
                column.cells.index(text),
                f"which opens more than the limit of {NESTING_LIMIT} brackets. Give a flat list.",
            )
        parsed[text] = text if match_key(text) in known else _parse(text)
    return [parsed[cell] if isinstance(cell, str) else cell for cell in column.cells]


def _parse(cell: str) -> Any:
    """The list or dict in a cell, as JSON, Python or NumPy write it; or else the cell itself."""
    text = cell.strip()
    if isinstance(cell, JsonCell):
        return json.loads(cell)
    if text[:1] + text[-1:] not in ("[]", "{}", "()"):
        return cell
    quoted = _QUOTED.findall(text)
    if text[0] == "[" and quoted and not _QUOTED.sub("", text[1:-1]).strip():
        text = f"[{', '.join(quoted)}]"  # NumPy writes no commas, and Python would join the names
    for load in (json.loads, ast.literal_eval):
        try:
            value = load(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(value, list | dict | tuple | set):
            return value if isinstance(value, dict) else list(value)
    if text[0] == "[" and "," in text:
        return text[1:-1].split(",")
    parts = text[1:-1].split()
    return parts if text[0] == "[" and all(map(is_number, parts)) else cell


def _label_lists(
    column: LabelColumn, labels: list[Any], names: Sequence[str] | None, split: bool
) -> tuple[list[list[str]], list[str]]:
    """Each row's labels, and every class that the column mentions, even if no row has it."""
    size = len(labels[0])
    if size > 1 and all(_is_multi_hot(label) and len(label) == size for label in labels):
        if names is not None and len(names) != size:
            raise column.error(0, f"with a 0 or 1 for each class. Give {size} label_names.")
        labels = [dict(zip(names or range(size), label, strict=True)) for label in labels]
    label_lists = []
    mentioned: list[Any] = []
    for index, label in enumerate(labels):
        if isinstance(label, str):
            label = _LABEL_SEPARATOR.split(label) if split else [label]
        if isinstance(label, dict):
            if not all(match_key(flag) in _FLAGS for flag in label.values()):
                raise column.error(index, "but each class in it needs a 0 or a 1.")
            mentioned += map(str, label)
            label = [name for name, flag in label.items() if _FLAGS[match_key(flag)]]
        if not all(map(_can_be_class_name, label)):
            raise column.error(index, "which is not a list of classes. Give names, or 0s and 1s.")
        unique = {match_key(x): str(x) for x in label if x is not None and match_key(x)}
        label_lists.append(list(unique.values()))
        mentioned += unique.values()
    return label_lists, class_names(mentioned)


def _can_be_class_name(value: Any) -> bool:
    if isinstance(value, float):
        return value.is_integer()
    return not isinstance(value, list | dict | tuple)


def _is_multi_hot(label: Any) -> bool:
    flags = ("0", "1", "0.", "1.", "true", "false")
    return isinstance(label, list) and all(match_key(value) in flags for value in label)
