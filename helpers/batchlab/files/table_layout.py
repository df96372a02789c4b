"""Finds the header among a file's rows, and the text and label columns in the table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from batchlab.files.class_names import match_key
from batchlab.files.formats import Rows

Column = str | int
TEXT_NAMES = {"text", "sentence", "review", "message", "comment", "tweet", "content", "body"}
LABEL_NAMES = {"label", "labels", "category", "category_index", "class", "target", "sentiment"}
INDEX_NAMES = {"", "unnamed: 0", "index", "id", "idx", "#", "no", "__index_level_0__"}


@dataclass
class Table:
    """Column names, and the rows of data with their numbers in the file."""

    names: list[str]
    rows: Rows
    under_title: bool = False  # whether a title is directly above the header

    def column(self, index: int) -> list[str]:
        return [cells[index] if index < len(cells) else "" for _, cells in self.rows]

    def row_numbers(self) -> list[int]:
        return [number for number, _ in self.rows]

    def unique_names(self) -> list[str]:
        found: dict[str, None] = {}
        for index, name in enumerate(self.names):
            name = name or f"column {index}"
            found[f"{name} (column {index})" if name in found else name] = None
        return list(found)

    def records(self, indices: Sequence[int]) -> list[dict[str, str]]:
        """Each row as a dict of the given columns."""
        unique = self.unique_names()
        names = [unique[index] for index in indices]
        rows = zip(*map(self.column, indices), strict=True)
        return [dict(zip(names, map(str, row), strict=True)) for row in rows]

    def describe(self) -> str:
        return ", ".join(
            f"{n} {name[:30]!r}" if name else str(n) for n, name in enumerate(self.names)
        )


def filled_width(cells: list[str]) -> int:
    """The number of cells up to the last one that is not empty."""
    return max((n for n, cell in enumerate(cells, 1) if cell.strip()), default=0)


def is_one_column(rows: Rows, header: bool, requested: Sequence[Column], labelled: bool) -> bool:
    """Whether `rows` are single texts that were split at their punctuation.

    CleverCSV cannot tell "text" above lines with commas from a title above a table.
    """
    top = [cells for _, cells in rows[:200]]
    above = list(takewhile(lambda cells: len(cells) == 1, top)) if header else []
    below = top[len(above) :]
    if (header and not above) or all(filled_width(cells) < 2 for _, cells in rows):
        return False
    text_names = TEXT_NAMES | _requested_names(requested)
    known_names = text_names | LABEL_NAMES | (INDEX_NAMES - {"", "no"})
    has_text_header = any(match_key(cells[0]) in text_names for cells in above[:5])
    same_width = len(set(map(len, below))) < 2
    prose = looks_like_prose(below)
    header_may_follow = not prose or (same_width and not has_text_header)
    for index, cells in enumerate(below[:20] if header else ()):
        found = set(map(match_key, cells))
        several_known = len(found & known_names) > 1
        if found & text_names and (several_known or (index == 0 and header_may_follow)):
            return False  # this is the header of a table, and the lines above are its title
    return has_text_header or (not labelled and prose and (header or not same_width))


def looks_like_prose(rows: Sequence[list[str]]) -> bool:
    """People type a space after a comma, and programs do not."""
    later = [cell for cells in rows for cell in cells[1:] if cell]
    return bool(later) and sum(cell[0] == " " for cell in later) >= 0.7 * len(later)


def find_table(rows: Rows, header: bool, requested: Sequence[Column]) -> Table:
    """Skip empty rows and any title above the header."""
    rows = without_empty_rows(rows)
    if not rows:
        return Table([], [])
    if not header:
        width = Counter(filled_width(cells) for _, cells in rows[:1000]).most_common(1)[0][0]
        return Table([""] * width, rows)
    index = _header_index([cells for _, cells in rows[:200]], requested)
    number, cells = rows[index]
    names = [name.strip() for name in cells[: filled_width(cells)]]
    under_title = index > 0 and rows[index - 1][0] == number - 1
    return Table(names, rows[index + 1 :], under_title)


def without_empty_rows(rows: Rows) -> Rows:
    return [row for row in rows if any(map(str.strip, row[1]))]


def _requested_names(requested: Sequence[Column]) -> set[str]:
    return {match_key(column) for column in requested if isinstance(column, str)}


def _header_index(top: list[list[str]], requested: Sequence[Column]) -> int:
    """The first row with known column names, or else the first one as wide as the data."""
    names = _requested_names(requested)
    for index, cells in enumerate(top[:20]):
        found = set(map(match_key, cells))
        if (names and names <= found) or (found & TEXT_NAMES and found & LABEL_NAMES):
            return index
    counts = [sum(bool(cell.strip()) for cell in cells) for cells in top]
    usual = Counter(counts[len(counts) // 2 :]).most_common(1)[0][0]
    if usual == 1:
        return next((n for n, cells in enumerate(top[:5]) if match_key(cells[0]) in TEXT_NAMES), 0)
    # An index column has no name, so a header may have one cell fewer than the rows.
    return next(n for n, count in enumerate(counts) if count >= max(2, usual - 1))


def choose_columns(
    table: Table, texts: Sequence[Column], labels: Sequence[Column], labelled: bool
) -> tuple[list[int], list[int]]:
    """The indices of the text columns and of the label columns."""
    text_at = [_column_index(table, "text", column) for column in texts]
    label_at = [_column_index(table, "label", column) for column in labels]
    if len({*text_at, *label_at}) < len(text_at + label_at):
        raise ValueError("text and label name the same column twice. Choose different columns.")

    def unused() -> list[int]:
        used = text_at + label_at
        return [n for n in range(len(table.names)) if n not in used and not _is_index(table, n)]

    def named(names: set[str]) -> list[int]:
        return [n for n in unused() if match_key(table.names[n]) in names]

    text_at = text_at or _if_single(named(TEXT_NAMES))
    if labelled:
        label_at = label_at or _if_single(named(LABEL_NAMES))
        if not text_at and not label_at and len(unused()) == 2:  # labels repeat more than texts
            distinct = {n: len(set(map(match_key, table.column(n)))) for n in unused()}
            label_at = _if_single([n for n in distinct if distinct[n] == min(distinct.values())])
        if text_at and not label_at:
            label_at = _if_single(unused())
    text_at = text_at or _if_single(unused())
    if not text_at:  # an unlabelled file often has an empty label column
        text_at = _if_single([n for n in unused() if any(map(str.strip, table.column(n)))])
    if not text_at or (labelled and not label_at):
        raise ValueError(
            f"It is unclear which column holds the {'label' if text_at else 'text'}. The columns "
            f"are: {table.describe()}. Pass text= and label=, by name or position; label=False if "
            "there are no labels; header=False if the first row is data."
        )
    return text_at, label_at


def _if_single(indices: list[int]) -> list[int]:
    return indices if len(indices) == 1 else []


def _is_index(table: Table, index: int) -> bool:
    """Whether a column holds row numbers, or has neither a name nor a value."""
    if match_key(table.names[index]) not in INDEX_NAMES:
        return False
    values = [value.strip() for value in table.column(index)]
    return not any(values) or (all(map(str.isdigit, values)) and len(set(values)) == len(values))


def _column_index(table: Table, argument: str, column: Column) -> int:
    width = len(table.names)
    if isinstance(column, int):
        matches = [column % width] if -width <= column < width else []
    else:
        exact = [n for n, name in enumerate(table.names) if name == column]
        similar = [n for n, name in enumerate(table.names) if match_key(name) == match_key(column)]
        matches = exact or similar
    if len(matches) != 1:
        raise ValueError(
            f"{argument}={column!r} matches {len(matches) or 'none'} of the columns, which are: "
            f"{table.describe()}. Give one's name or position, or header=False if that row is data."
        )
    return matches[0]
