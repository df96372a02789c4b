"""A table's label cells as one class a row, several classes a row, or a score."""

from __future__ import annotations

import ast
import json
import math
import re
import warnings
from collections import Counter
from collections.abc import Sequence, Sized
from dataclasses import dataclass
from typing import Any

from batchlab.files.class_names import (
    doubtful_classes,
    is_number,
    key,
    listed_rows,
    names_found,
    number_labels,
)
from batchlab.files.formats import Nested
from batchlab.files.opening import NESTING_LIMIT

TABLE_TASKS = ("classify", "multi_label", "regress")
_SCORE = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_BETWEEN = re.compile(r"[,;|]")
_FLAGS = dict.fromkeys(("1", "1.", "true", "yes", "x"), True)
_FLAGS |= dict.fromkeys(("0", "0.", "false", "no", "none", ""), False)


@dataclass
class Targets:
    task: str
    values: list[Any]
    names: list[str]


@dataclass
class LabelCells:
    """The cells of a label column, or for several columns a dict of them, and where they stand."""

    file: str
    rows: list[int]
    cells: list[Any]

    def refuse(self, position: int, fault: str) -> ValueError:
        label = repr(self.cells[position])[:60]
        return ValueError(
            f"Row {self.rows[position]} of {self.file} has the label {label}, {fault}"
        )


def read_targets(column: LabelCells, task: str | None, names: Sequence[str] | None) -> Targets:
    if task == "regress":
        if names is not None:
            raise ValueError('task="regress" has no classes. Leave label_names out.')
        return Targets(task, _scores(column), [])
    named = {key(name) for name in names or ()}
    texts = dict.fromkeys(cell for cell in column.cells if isinstance(cell, str))
    if deep := next((x for x in texts if x.count("[") + x.count("{") > NESTING_LIMIT), None):
        fault = f"which opens more than the limit of {NESTING_LIMIT} brackets. Give a flat list."
        raise column.refuse(column.cells.index(deep), fault)
    parsed = {text: text if key(text) in named else _parse(text) for text in texts}
    labels = [parsed[cell] if isinstance(cell, str) else cell for cell in column.cells]
    if task != "multi_label" and all(isinstance(label, str) for label in labels):
        _refuse_missing(column)
        found = _classes(column, labels, names)
        if names is None:
            _warn_of_doubts(column, found, guessed=task is None)
        return found

    if task is None and "" in (cell.strip() for cell in parsed):
        _refuse_missing(column)  # an empty list says "none of them", and an empty cell may not
    sets, offered = _sets(column, labels, names, split=task == "multi_label")
    names = offered if names is None else names
    not_one = [n for n, classes in enumerate(sets) if len(classes) != 1]
    if task == "classify" and not_one:
        raise column.refuse(not_one[0], 'which is not one class. Pass task="multi_label".')
    if task != "multi_label" and not not_one:
        return _classes(column, [classes[0] for classes in sets], names)
    flat = [name for classes in sets for name in classes]
    rows = [row for row, classes in zip(column.rows, sets, strict=True) for _ in classes]
    numbers = iter(number_labels(flat, rows, names))
    values = [sorted({next(numbers) for _ in classes}) for classes in sets]
    return Targets("multi_label", values, list(map(str, names)))


def is_score(cell: object) -> bool:
    return bool(_SCORE.fullmatch(_as_typed(cell)))


def _as_typed(cell: object) -> str:
    """Not `key`, which would make 1 of "1,000"."""
    return str(cell).strip().lower().replace("\u2212", "-")


def _look_like_scores(cells: Sequence[Any]) -> bool:
    """Most are numbers, and either some of those have a fraction or few of them repeat."""
    numbers = {cell: count for cell, count in Counter(map(str, cells)).items() if is_score(cell)}
    distinct = {float(_as_typed(number).replace(",", ".")) for number in numbers}
    fractions = not all(number.is_integer() for number in distinct)
    return 2 * sum(numbers.values()) > len(cells) and (fractions or _hardly_repeat(distinct, cells))


def missing_scores(cells: Sequence[str]) -> list[int] | None:
    """Where a column of scores has no digit, as in "n/a". None if it is not one of scores."""
    if not _look_like_scores([cell for cell in cells if cell.strip()]):
        return None
    missing = [n for n, cell in enumerate(cells) if not re.search(r"\d", cell)]
    # A word that is frequent, beside numbers that are too, is a class: "none", 0.5 and 1.5.
    numbers = set(cells) - {cells[n] for n in missing}
    return missing if len(missing) < max(len(numbers), len(cells) / 10) else None


def _hardly_repeat(distinct: Sized, cells: Sequence[Any]) -> bool:
    return len(distinct) > max(10, len(cells) // 2)


def _classes(column: LabelCells, labels: list[str], names: Sequence[str] | None) -> Targets:
    names = names_found(labels) if names is None else names
    return Targets("classify", number_labels(labels, column.rows, names), list(map(str, names)))


def _refuse_missing(column: LabelCells) -> None:
    cells = zip(column.rows, column.cells, strict=True)
    if missing := [row for row, cell in cells if not str(cell).strip()]:
        raise ValueError(
            f"{column.file}: the label is missing in {listed_rows(missing)}. Fill in or delete "
            "those rows, pass another label=, or pass label=False to read the texts alone."
        )


def _warn_of_doubts(column: LabelCells, found: Targets, guessed: bool) -> None:
    names, known = found.names, set(map(key, found.names))
    joined = [x for x in names if _BETWEEN.search(x) and known & set(map(key, _BETWEEN.split(x)))]
    if shortened := _thousands_read_as_units(column.cells):
        doubt = (
            f"the label {shortened!r} is ambiguous, and was read as {key(shortened)}. "
            "If its point or comma separates thousands, delete that character."
        )
    elif guessed and _look_like_scores(column.cells):
        doubt = (
            f"the labels look like scores, such as {names[len(names) // 2]}, and each of the "
            f'{len(names)} values has become a class. Pass task="regress" to get numbers, or '
            'task="classify" if they are classes.'
        )
    elif guessed and joined:
        doubt = (
            f"{joined[0]!r} looks like several labels, and has become one class. Pass "
            'task="multi_label" to split it, or task="classify" if it is one.'
        )
    elif guessed and _hardly_repeat(names, column.cells):
        doubt = f"{len(column.cells)} rows have {len(names)} classes. Check label= and separator=."
    elif doubtful := doubtful_classes(found.values, names)[:5]:
        slips = (f"{names[n]!r} (row {column.rows[found.values.index(n)]})" for n in doubtful)
        doubt = f"{', '.join(slips)} may be a slip. Each is kept as a class of its own."
    else:
        return
    warnings.warn(f"{column.file}: {doubt}", stacklevel=2)


def _thousands_read_as_units(cells: Sequence[Any]) -> str | None:
    """A label such as 1,000 becomes the class 1, which is in doubt beside a plain 950."""
    labels = dict.fromkeys(map(_as_typed, cells))
    if not any(label.isdigit() for label in labels):
        return None
    return next((x for x in labels if _THOUSANDS.fullmatch(x) and x.endswith("000")), None)


def _scores(column: LabelCells) -> list[float]:
    _refuse_missing(column)
    texts = list(map(_as_typed, column.cells))
    fractions = "".join(text for text in texts if not _THOUSANDS.fullmatch(text))
    comma, point = "," in fractions, "." in fractions  # the marks that are surely decimal
    for position, text in enumerate(texts):
        if not _SCORE.fullmatch(text) or math.isinf(float(text.replace(",", "."))):
            fault = 'and a score is a plain number, such as 3.8. Fix it, or pass task="classify".'
            raise column.refuse(position, fault)
        if _THOUSANDS.fullmatch(text) and (comma if "." in text else point or not comma):
            fault = "which is ambiguous: its mark may be for thousands or for a fraction."
            raise column.refuse(position, f"{fault} Write every score as 1200 or 1.2.")
    if not point and (doubtful := next((text for text in texts if "." in text), None)):
        message = "is ambiguous, and was read as a fraction. If points mark thousands, delete them."
        warnings.warn(f"{column.file}: the score {doubtful} {message}", stacklevel=2)
    *others, last = scores = [float(text.replace(",", ".")) for text in texts]
    if len(others) > 2 and last > max(others) and math.isclose(last, sum(others)):
        message = f"row {column.rows[-1]} is the sum of the others. If it is a total, delete it."
        warnings.warn(f"{column.file}: {message}", stacklevel=2)
    return scores


def _parse(cell: str) -> Any:
    """The list or dict that a cell spells, as JSON, Python or NumPy write one; or else the cell."""
    text = cell.strip()
    if isinstance(cell, Nested):
        return json.loads(cell)
    if text[:1] + text[-1:] not in ("[]", "{}", "()"):
        return cell
    if (
        text[0] == "["
        and (quoted := _QUOTED.findall(text))
        and not _QUOTED.sub("", text[1:-1]).strip()
    ):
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
    return parts if text[0] == "[" and all(is_number(x.rstrip(".")) for x in parts) else cell


def _sets(
    column: LabelCells, labels: list[Any], names: Sequence[str] | None, split: bool
) -> tuple[list[list[str]], list[str]]:
    """Each row's classes, and every class that the column mentions, whether set or not."""
    size = len(labels[0])
    if size > 1 and all(_is_flags(label) and len(label) == size for label in labels):
        if names is not None and len(names) != size:
            raise column.refuse(0, f"a 0 or 1 for each class. Give {size} label_names.")
        labels = [dict(zip(names or range(size), label, strict=True)) for label in labels]
    sets = []
    mentioned: list[Any] = []
    for position, label in enumerate(labels):
        if isinstance(label, str):
            label = _BETWEEN.split(label) if split else [label]
        if isinstance(label, dict):
            if not all(key(flag) in _FLAGS for flag in label.values()):
                raise column.refuse(position, "and each class in it needs a 0 or a 1.")
            mentioned += map(str, label)
            label = [name for name, flag in label.items() if _FLAGS[key(flag)]]
        if any(
            isinstance(x, list | dict | tuple) or (isinstance(x, float) and x % 1) for x in label
        ):
            raise column.refuse(position, "which is no list of classes. Give names, or 0s and 1s.")
        sets.append(list({key(x): str(x) for x in label if x is not None and key(x)}.values()))
        mentioned += sets[-1]
    return sets, names_found(mentioned)


def _is_flags(label: Any) -> bool:
    flags = ("0", "1", "0.", "1.", "true", "false")
    return isinstance(label, list) and all(key(value) in flags for value in label)
