"""A table's label column, with what is needed to name a row in a message."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass
class LabelColumn:
    """Each cell is a string, or a dict of strings if the labels are in several columns."""

    file_name: str
    rows: list[int]
    cells: list[Any]

    def error(self, index: int, problem: str) -> ValueError:
        label = repr(self.cells[index])[:60]
        return ValueError(
            f"Row {self.rows[index]} of {self.file_name} has the label {label}, {problem}"
        )

    def warn(self, message: str) -> None:
        warnings.warn(f"{self.file_name}: {message}", stacklevel=2)

    def check_none_missing(self) -> None:
        cells = zip(self.rows, self.cells, strict=True)
        if missing := [row for row, cell in cells if not str(cell).strip()]:
            raise ValueError(
                f"{self.file_name}: the label is missing in {format_rows(missing)}. Fill in or "
                "delete those rows, pass another label=, or label=False to read only the texts."
            )


def format_rows(rows: Sequence[int]) -> str:
    if len(rows) == 1:
        return f"row {rows[0]}"
    more = ", ..." if len(rows) > 5 else ""
    return f"{len(rows):,} rows ({', '.join(map(str, rows[:5]))}{more})"
