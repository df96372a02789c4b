"""Parses CSV, TSV and other delimited text into numbered rows. CleverCSV detects the dialect."""

import contextlib
import csv
import io
import re
from pathlib import Path
from typing import Any

from batchlab.files.formats import Rows
from batchlab.files.opening import SIZE_LIMIT, read_text

SEPARATORS = ",;\t|"
NO_SEPARATOR = "\0"  # a character that text files do not contain
SNIFFED_CHARACTERS = 200_000  # CleverCSV takes seconds for each megabyte
_SINGLE_QUOTED = r"'((?:[^'\\]|''|\\.)*+)'"  # an apostrophe inside is doubled or escaped


def delimited_rows(
    file: Path, encoding: str | None, separator: str | None, quoted: bool | str | None
) -> Rows:
    """Parse a file. The arguments are those of `read_table`, where None means "detect it"."""
    if separator is not None and len(separator) > 1:
        raise ValueError(f"separator is {separator!r}. Give one character, such as ';' or '\\t'.")
    if quoted not in (None, True, False, '"', "'"):
        raise ValueError(f"quoted is {quoted!r}. Give True, False or the quotation mark itself.")
    text = read_text(file, encoding)
    separator = NO_SEPARATOR if separator == "" else separator
    if declared := re.match(r'"?sep=(.)"?[,;]*(?=[\r\n])', text):  # Excel's first line
        separator, text = separator or declared[1], text[declared.end() :]
    if not text.strip():
        return []
    if separator == NO_SEPARATOR and quoted is None:
        with contextlib.suppress(ValueError):  # then the quotation marks are part of the texts
            return _parse(file, text, NO_SEPARATOR, '"')
        return _parse(file, text, NO_SEPARATOR, None)

    sample, candidates = _first_lines(text), separator or SEPARATORS
    if quoted == "'" or (quoted is None and _may_be_single_quoted(sample, candidates)):
        dialect = _sniff(sample.replace('"', ""), candidates)
        if dialect and dialect.delimiter and (quoted or dialect.quotechar == "'"):
            with contextlib.suppress(ValueError):  # then they are apostrophes
                return _parse(file, text, dialect.delimiter, "'", dialect.escapechar or None)

    # In prose, CleverCSV takes apostrophes for quotation marks and backslashes for escapes.
    dialect = _sniff(re.sub(r"['\\]", "", sample), candidates)
    unquoted = re.sub(r'"[^"]*"', "", sample)
    if dialect is None and separator is None and set(unquoted) & set(SEPARATORS):
        raise ValueError(f"The separator of {file.name} is unclear. Name it, as in separator=';'.")
    separator = separator or (dialect and dialect.delimiter) or NO_SEPARATOR
    if quoted is None:  # TSV files often have no quoting, but CSV files always may
        quoted = separator in ",;" or dialect is None or dialect.quotechar == '"'
    return _parse(file, text, separator, '"' if quoted is True else quoted or None)


def _first_lines(text: str) -> str:
    if len(text) > SNIFFED_CHARACTERS:
        text = text[: text.rfind("\n", 0, SNIFFED_CHARACTERS)]
    return text.strip("\r\n")


def _may_be_single_quoted(sample: str, separators: str) -> bool:
    """Programs quote every text, or those that need it. A lone 'Great' was typed that way."""
    separator = f"[{re.escape(separators)}]"
    if re.search(f'(?m)(^|{separator})"', sample):
        return False
    cells = re.findall(rf"(?m)(?:^|{separator} ?){_SINGLE_QUOTED}(?={separator}|\r?$)", sample)
    in_every_row = len(cells) >= max(2, sum(map(bool, sample.splitlines())) - 1)
    return in_every_row or any(re.search(f"{separator}|['\n]", cell) for cell in cells)


def _sniff(sample: str, separators: str) -> Any:
    import clevercsv

    return clevercsv.Sniffer().sniff(sample, delimiters=list(separators))


def _parse(
    file: Path, text: str, separator: str, quote: str | None, escape: str | None = None
) -> Rows:
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=separator,
        quotechar=quote,
        quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
        escapechar=escape,
        skipinitialspace=bool(quote) and _has_space_before_quotes(text, separator, quote),
        strict=True,
    )
    rows: Rows = []
    previous_limit = csv.field_size_limit(SIZE_LIMIT)
    try:
        for number, cells in enumerate(reader, 1):
            rows.append((number, cells))
    except csv.Error as error:
        raise ValueError(
            f"Row {len(rows) + 1} of {file.name} has a quotation mark out of place ({error}). "
            "Fix that row, or pass quoted=False if quotation marks are just part of the texts."
        ) from None
    finally:
        csv.field_size_limit(previous_limit)
    return rows


def _has_space_before_quotes(text: str, separator: str, quote: str | None) -> bool:
    return f"{separator} {quote}" in text and f"{separator}{quote}" not in text
