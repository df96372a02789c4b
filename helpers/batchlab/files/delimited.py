"""Separated text as numbered rows of cells: which separator it has, and which quotation mark."""

import contextlib
import csv
import io
import re
from collections import Counter
from pathlib import Path
from typing import Any

from batchlab.files.formats import Rows
from batchlab.files.opening import SIZE_LIMIT, read_text

SEPARATORS = [",", ";", "\t", "|"]
NO_SEPARATOR = "\0"  # no text that was read holds it
SNIFFED_CHARACTERS = 200_000  # CleverCSV takes seconds for each megabyte


def delimited_rows(
    file: Path, encoding: str | None, separator: str | None, quoted: bool | str | None
) -> Rows:
    import clevercsv

    if separator is not None and len(separator) > 1:
        raise ValueError(f"separator is {separator!r}. Give one character, such as ';' or '\\t'.")
    if quoted not in (None, True, False, '"', "'"):
        raise ValueError(f"quoted is {quoted!r}. Give True, False or the quotation mark itself.")
    text = read_text(file, encoding)
    separator = NO_SEPARATOR if separator == "" else separator
    if declared := re.match(r'"?sep=(.)"?[,;]*(?=[\r\n])', text):
        separator, text = separator or declared[1], text[declared.end() :]
    if not text.strip():
        return []
    if separator == NO_SEPARATOR and quoted is None:
        return _lines(file, text)

    candidates = [separator] if separator else SEPARATORS
    sample = text[: text.rfind("\n", 0, SNIFFED_CHARACTERS)] if text[SNIFFED_CHARACTERS:] else text
    # An apostrophe or a backslash is mostly part of a text, and must not be taken for quoting.
    sample = sample.strip("\r\n").replace("'", "").replace("\\", "")
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=candidates)
    found = separator or (dialect and dialect.delimiter) or NO_SEPARATOR
    if quoted is None:
        mark = '"' if found in ",;" or dialect is None or dialect.quotechar == '"' else None
    else:
        mark = '"' if quoted is True else quoted or None
    spaced = f"{found} {mark}" in text and f"{found}{mark}" not in text
    if quoted in (None, "'") and (rows := _single_quoted(file, text, candidates, quoted)):
        return rows
    unquoted = re.sub(r'"[^"]*"', "", sample)
    if dialect is None and separator is None and any(x in unquoted for x in SEPARATORS):
        raise ValueError(f"The separator of {file.name} is unclear. Name it, as in separator=';'.")
    return _parse(file, text, found, mark, skipinitialspace=spaced)


def _parse(file: Path, text: str, separator: str, mark: str | None, **dialect: Any) -> Rows:
    quoting: dict[str, Any] = {"quotechar": mark} if mark else {"quoting": csv.QUOTE_NONE}
    lines = io.StringIO(text, newline="")
    rows: Rows = []
    usual_limit = csv.field_size_limit(SIZE_LIMIT)
    try:
        reader = csv.reader(lines, delimiter=separator, strict=True, **quoting, **dialect)
        for number, cells in enumerate(reader, 1):
            rows.append((number, cells))
    except csv.Error as error:
        raise ValueError(
            f"Row {len(rows) + 1} of {file.name} has a quotation mark out of place ({error}). "
            "Fix that row, or pass quoted=False if quotation marks are just part of the texts."
        ) from None
    finally:
        csv.field_size_limit(usual_limit)
    return rows


def _lines(file: Path, text: str) -> Rows:
    """One column. Its quotation marks enclose cells if they all can, and are text otherwise."""
    try:
        return _parse(file, text, NO_SEPARATOR, '"')
    except ValueError:
        return _parse(file, text, NO_SEPARATOR, None)


def _single_quoted(file: Path, text: str, separators: list[str], asked: object) -> Rows | None:
    """The rows with ' as the quotation mark, where that explains the file and apostrophes don't."""
    head = text[:SNIFFED_CHARACTERS]
    if not re.search(rf"(^|[{re.escape(''.join(separators))}] ?)'", text, re.MULTILINE):
        return None
    for separator in sorted(separators, key=head.count, reverse=True):
        spaced = f"{separator} '" in head and f"{separator}'" not in head
        for escape in (None, "\\") if separator in head else ():
            with contextlib.suppress(ValueError):
                rows = _parse(
                    file, text, separator, "'", escapechar=escape, skipinitialspace=spaced
                )
                if _width(rows) > 1 and (asked or _beats_plain(file, text, separator, rows)):
                    return rows
    return None


def _beats_plain(file: Path, text: str, separator: str, rows: Rows) -> bool:
    try:
        plain = _parse(file, text, separator, '"')
    except ValueError:
        plain = _parse(file, text, separator, None)
    if _uneven(rows) != _uneven(plain):
        return _uneven(rows) < _uneven(plain) and _uneven(rows, after_title=True) == 0
    if re.search(rf'(^|{re.escape(separator)})"', text, re.MULTILINE):
        return False
    cells = [[cell.strip() for cell in row] for _, row in plain if len(row) == _width(rows)]
    wrapped = [[len(cell) > 1 and cell[0] == cell[-1] == "'" for cell in row] for row in cells]
    doubled = bool(re.search(r"\w(''|\\')\w", text)) and rows != plain
    return doubled or (len(cells) > 2 and any(map(all, zip(*wrapped[1:], strict=True))))


def _width(rows: Rows) -> int:
    widths = Counter(len(cells) for _, cells in rows if any(cells))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _uneven(rows: Rows, after_title: bool = False) -> int:
    usual, widths = _width(rows), [len(cells) for _, cells in rows if any(cells)]
    return sum(width != usual for width in widths[widths.index(usual) if after_title else 0 :])
