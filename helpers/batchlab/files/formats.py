"""Each table format as numbered rows of text cells, with no idea yet of what they mean."""

import contextlib
import csv
import io
import json
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from batchlab.arguments import first_line
from batchlab.files.opening import SIZE_LIMIT, check_size, read_text

Rows = list[tuple[int, list[str]]]
SEPARATORS = [",", ";", "\t", "|"]
NO_SEPARATOR = "\0"  # no text that was read holds it
SNIFFED_CHARACTERS = 200_000  # CleverCSV takes seconds for each megabyte


def delimited_rows(
    file: Path, encoding: str | None, separator: str | None, quoted: bool | None
) -> Rows:
    import clevercsv

    text = read_text(file, encoding)
    if declared := re.match(r'"?sep=(.)"?[,;]*(?=[\r\n])', text):
        separator, text = separator or declared[1], text[declared.end() :]
    if separator is not None and len(separator) != 1:
        raise ValueError(f"separator is {separator!r}. Give one character, such as ';' or '\\t'.")
    if not text.strip():
        return []
    sample = text[: text.rfind("\n", 0, SNIFFED_CHARACTERS)] if text[SNIFFED_CHARACTERS:] else text
    # An apostrophe or a backslash is part of a text, and must not be taken for quoting.
    sample = sample.strip("\r\n").replace("'", "").replace("\\", "")
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=[separator] if separator else SEPARATORS)
    if dialect is None and separator is None:
        raise ValueError(f"The separator of {file.name} is unclear. Name it, as in separator=';'.")
    separator = separator or (dialect and dialect.delimiter) or NO_SEPARATOR
    if quoted is None:
        quoted = separator in ",;" or dialect is None or dialect.quotechar == '"'
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=f'{separator} "' in sample and f'{separator}"' not in sample,
        strict=True,
    )
    rows: Rows = []
    usual_limit = csv.field_size_limit(SIZE_LIMIT)
    try:
        for number, cells in enumerate(reader, 1):
            rows.append((number, cells))
    except csv.Error as error:
        raise ValueError(
            f"Row {len(rows) + 1} of {file.name} has a quotation mark out of place ({error}). "
            "Mend that row, or pass quoted=False if quotation marks are just part of the texts."
        ) from None
    finally:
        csv.field_size_limit(usual_limit)
    return rows


def jsonl_rows(file: Path, encoding: str | None) -> Rows:
    records = {}
    for number, line in enumerate(io.StringIO(read_text(file, encoding), newline=None), 1):
        if not line.strip():
            continue
        try:
            records[number] = record = json.loads(line, parse_int=str, parse_float=str)
        except json.JSONDecodeError as error:
            record = error.msg
        if not isinstance(record, dict):
            raise ValueError(
                f"Row {number} of {file.name} is not a JSON object. Write one object a line, "
                'such as {"text": "...", "label": "..."}.'
            )
    names = list(dict.fromkeys(name for record in records.values() for name in record))
    return [(0, names), *((n, [_cell(r.get(name)) for name in names]) for n, r in records.items())]


def parquet_rows(file: Path) -> Rows:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(file) as source:
            groups = map(source.metadata.row_group, range(source.num_row_groups))
            check_size(file, sum(group.total_byte_size for group in groups))
            rows: Rows = [(0, source.schema_arrow.names)]
            unpacked = 0  # repeated texts are stored once, so the stated size can be far too low
            for batch in source.iter_batches(batch_size=1024):
                check_size(file, unpacked := unpacked + batch.nbytes)
                columns = [map(_cell, column.to_pylist()) for column in batch.columns]
                rows += enumerate(map(list, zip(*columns, strict=True)), len(rows))
    except (pa.ArrowException, OSError) as error:
        raise _unreadable(file, "Parquet", error) from None
    return rows


def spreadsheet_rows(file: Path, sheet: str | None) -> Rows:
    try:
        with zipfile.ZipFile(file) as archive:
            check_size(file, sum(member.file_size for member in archive.infolist()))
        rows = _sheet_rows(file, sheet, results=False)
        if any(cell.startswith("=") for _, cells in rows for cell in cells):
            # A formula gives its stored result. Without one, it is a text that starts with "=".
            for (_, typed), (_, shown) in zip(rows, _sheet_rows(file, sheet, True), strict=True):
                typed[:] = [result or text for text, result in zip(typed, shown, strict=True)]
    except (zipfile.BadZipFile, KeyError, SyntaxError, OSError) as error:
        raise _unreadable(file, "XLSX", error) from None
    return rows


def _sheet_rows(file: Path, name: str | None, results: bool) -> Rows:
    from openpyxl import load_workbook
    from openpyxl.utils.escape import unescape

    with contextlib.closing(load_workbook(file, read_only=True, data_only=results)) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs state a wrong size, which would cut rows off
        filled = [s.title for s in book.worksheets if any(any(row) for row in s.values)]
        if name is not None and name not in book.sheetnames:
            raise ValueError(f"{file.name} has no sheet {name!r}. Use one of {book.sheetnames}.")
        if name is None and len(filled) > 1 and not results:
            message = (
                f"{file.name} has the sheets {filled}. Reading the first; sheet= picks another."
            )
            warnings.warn(message, stacklevel=5)
        values = book[name or (filled or book.sheetnames)[0]].values
        return [(n, [unescape(_cell(value)) for value in row]) for n, row in enumerate(values, 1)]


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None or value != value:  # NaN is how pandas stores a missing number
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _unreadable(file: Path, kind: str, error: Exception) -> ValueError:
    return ValueError(
        f"{file.name} is not a readable {kind} file ({first_line(error)}). "
        "Save it again without a password, or correct the ending of its name."
    )
