"""`write_table`: results as a spreadsheet in which no text can turn into a formula or a number."""

import io
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from batchlab.files.opening import PathLike

MOST_ROWS, LONGEST_CELL = 1_048_575, 32_767
# What XML cannot hold, and anything that looks like the escape that XLSX has for it.
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def write_table(path: PathLike, columns: Mapping[str, Iterable[Any]]) -> None:
    """Write named columns to a new XLSX file. CSV has no way to say that a cell is text."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    file = Path(path).expanduser()
    if file.suffix.lower() != ".xlsx" or file.exists() or not file.parent.is_dir():
        raise ValueError(
            f"Cannot write {file}. Give a new name ending in .xlsx, in an existing folder."
        )
    values = [[_escaped(value) for value in (name, *column)] for name, column in columns.items()]
    heights = sorted({len(column) - 1 for column in values})
    if len(heights) != 1 or heights[0] > MOST_ROWS:
        raise ValueError(
            f"The columns have {heights} rows. Give equally many, up to {MOST_ROWS:,}."
        )
    rows = list(zip(*values, strict=True))
    for number, row in enumerate(rows, 1):
        if any(isinstance(value, str) and len(value) > LONGEST_CELL for value in row):
            raise ValueError(
                f"Row {number} has a text over a cell's {LONGEST_CELL:,} characters. Cut it."
            )

    book = Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in rows:
        cells = [WriteOnlyCell(sheet, value) for value in row]
        for cell, value in zip(cells, row, strict=True):
            if isinstance(value, str):
                cell.data_type, cell.number_format = "s", "@"
        sheet.append(cells)
    book.save(contents := io.BytesIO())
    file.write_bytes(contents.getvalue())


def _escaped(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", value)
