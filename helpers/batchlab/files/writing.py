"""Results as a spreadsheet in which no text can turn into a formula or a number."""

import base64
import html
import io
import re
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from batchlab.arguments import first_line
from batchlab.files.opening import PathLike, existing_file

MOST_ROWS, LONGEST_CELL = 1_048_575, 32_767
LARGEST_LINKED = 20_000_000
# What XML cannot hold, and anything that looks like the escape that XLSX has for it.
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def write_table(
    path: PathLike, columns: Mapping[str, Iterable[Any]], *, overwrite: bool = False
) -> None:
    """Write named columns to an XLSX file. CSV has no way to say that a cell is text."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    file = Path(path).expanduser()
    if (
        file.suffix.lower() != ".xlsx"
        or (file.exists() and not overwrite)
        or not file.parent.is_dir()
    ):
        raise ValueError(
            f"Cannot write {file}. Give a new name ending in .xlsx, in an existing folder, "
            "or pass overwrite=True to replace a file."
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
    try:
        # The file gets its name only once it is whole.
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".writing-") as folder:
            (draft := Path(folder, "draft.xlsx")).write_bytes(contents.getvalue())
            draft.replace(file)
    except OSError as error:
        raise ValueError(
            f"Cannot write {file} ({first_line(error)}), and nothing was changed. "
            "Close the file if it is open, free some space, or give another name."
        ) from None


def _escaped(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", value)


def unused_path(path: PathLike) -> Path:
    """`path`, or if that is taken the first free one of name-2, name-3 and so on."""
    wanted = Path(path).expanduser()
    wanted = wanted.resolve() if wanted.name in ("", "..") else wanted
    stem, ending = (wanted.name, "") if wanted.is_dir() else (wanted.stem, wanted.suffix)
    number, free = 1, wanted
    while free.exists():
        number += 1
        free = wanted.with_name(f"{stem}-{number}{ending}")
    return free


@dataclass(frozen=True, repr=False)
class Link:
    file: Path

    def __repr__(self) -> str:
        return "<a link for download>"

    def _repr_html_(self) -> str:
        name, place = html.escape(self.file.name), html.escape(str(self.file))
        if self.file.stat().st_size > LARGEST_LINKED:
            return f"<code>{place}</code> is too large for a link. Use the file browser."
        address = "data:application/octet-stream;base64,"
        address += base64.b64encode(self.file.read_bytes()).decode()
        return f'<a download="{name}" href="{address}">Download {name}</a>'


def download_link(path: PathLike) -> Link:
    """A link for a notebook to show. It holds the file itself, so no server has to find it."""
    return Link(existing_file(path))
