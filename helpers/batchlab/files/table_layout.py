"""Finding the table among the parsed rows, and the texts and labels among its columns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from batchlab.files.class_names import key
from batchlab.files.formats import Rows

Column = str | int
TEXT_NAMES = {"text", "sentence", "review", "message", "comment", "tweet", "content", "body"}
LABEL_NAMES = {"label", "labels", "category", "category_index", "class", "target", "sentiment"}
INDEX_NAMES = {"", "unnamed: 0", "index", "id", "idx", "#", "no", "__index_level_0__"}


@dataclass
class Table:
    names: list[str]
    rows: Rows
    under_title: bool = False  # with no empty row between that and the header

    def column(self, position: int) -> list[str]:
        return [cells[position] if position < len(cells) else "" for _, cells in self.rows]

    def headings(self) -> list[str]:
        """A distinct name for each column."""
        found: dict[str, None] = {}
        for position, name in enumerate(self.names):
            name = name or f"column {position}"
            found[f"{name} (column {position})" if name in found else name] = None
        return list(found)

    def records(self, positions: Sequence[int]) -> list[dict[str, str]]:
        headings = self.headings()
        names, rows = (
            [headings[n] for n in positions],
            zip(*map(self.column, positions), strict=True),
        )
        return [dict(zip(names, map(str, row), strict=True)) for row in rows]

    def describe(self) -> str:
        return ", ".join(
            f"{n} {name[:30]!r}" if name else str(n) for n, name in enumerate(self.names)
        )


def filled_width(cells: list[str]) -> int:
    return max((n for n, cell in enumerate(cells, 1) if cell.strip()), default=0)


def is_one_column(
    rows: Rows, header: bool, wanted: Sequence[Column | None], labelled: bool
) -> bool:
    """Whether the separators at which `rows` were cut are only the punctuation of their texts."""
    top = [cells for _, cells in rows[:200]]
    above = list(takewhile(lambda cells: len(cells) == 1, top)) if header else []
    below = top[len(above) :]
    if (header and not above) or all(filled_width(cells) < 2 for _, cells in rows):
        return False
    names = TEXT_NAMES | {key(name) for name in wanted if isinstance(name, str)}
    headed = any(key(cells[0]) in names for cells in above[:5])
    even, prose = len(set(map(len, below))) < 2, reads_as_prose(below)
    for position, cells in enumerate(below[:20] if header else ()):
        found = {key(cell) for cell in cells}
        several = len(found & (names | LABEL_NAMES | INDEX_NAMES - {"", "no"})) > 1
        if found & names and (several or (position == 0 and (not prose or (even and not headed)))):
            return False  # the header of a table, under its title
    return headed or (not labelled and prose and (header or not even))


def reads_as_prose(rows: Sequence[list[str]]) -> bool:
    """People type a space after a comma, and programs write none."""
    later = [cell for cells in rows for cell in cells[1:] if cell]
    return bool(later) and sum(cell[0] == " " for cell in later) >= 0.7 * len(later)


def find_table(rows: Rows, header: bool, wanted: Sequence[Column | None]) -> Table:
    if not header:
        width = Counter(filled_width(cells) for _, cells in rows[:1000]).most_common(1)[0][0]
        return Table([""] * width, rows)
    at = _header_position([cells for _, cells in rows[:200]], wanted)
    names = [name.strip() for name in rows[at][1]]
    under_title = at > 0 and rows[at - 1][0] == rows[at][0] - 1
    return Table(names[: filled_width(names)], rows[at + 1 :], under_title)


def _header_position(top: list[list[str]], wanted: Sequence[Column | None]) -> int:
    """Anything above the header is a title."""
    asked = {key(name) for name in wanted if isinstance(name, str)}
    counts = [sum(bool(cell.strip()) for cell in cells) for cells in top]
    usual = Counter(counts[len(counts) // 2 :]).most_common(1)[0][0]
    # An index column has no name, so a header may have one cell fewer than the rows.
    wide = [n for n, count in enumerate(counts) if count >= min(usual, max(2, usual - 1))]
    for position, cells in enumerate(top[:20]):
        found = {key(cell) for cell in cells}
        if (asked and asked <= found) or (found & TEXT_NAMES and found & LABEL_NAMES):
            return position
    if usual == 1:
        return next((n for n, cells in enumerate(top[:5]) if key(cells[0]) in TEXT_NAMES), 0)
    return wide[0]


def choose_columns(
    table: Table, texts: Sequence[Column], labels: Sequence[Column], labelled: bool
) -> tuple[list[int], list[int]]:
    text_at = [_position(table, "text", column) for column in texts]
    label_at = [_position(table, "label", column) for column in labels]
    if len({*text_at, *label_at}) < len(text_at + label_at):
        raise ValueError("text and label name the same column twice. Give each its own.")

    def free() -> list[int]:
        taken = text_at + label_at
        return [n for n in range(len(table.names)) if n not in taken and not _is_index(table, n)]

    def called(names: set[str]) -> list[int]:
        return [n for n in free() if key(table.names[n]) in names]

    text_at = text_at or _only(called(TEXT_NAMES))
    if labelled:
        label_at = label_at or _only(called(LABEL_NAMES))
        if not text_at and not label_at and len(free()) == 2:
            few, many = sorted((len(set(map(key, table.column(n)))), n) for n in free())
            label_at = [few[1]] if few[0] < many[0] else []
        label_at = label_at or (_only(free()) if text_at else [])
    text_at = text_at or _only(free())
    if not text_at:  # a file to be labelled often has an empty column for that
        text_at = _only([n for n in free() if any(map(str.strip, table.column(n)))])
    if not text_at or (labelled and not label_at):
        raise ValueError(
            f"It is unclear which column holds the {'label' if text_at else 'text'}. The columns "
            f"are: {table.describe()}. Pass text= and label=, by name or position; label=False if "
            "there are no labels; header=False if the first row is data."
        )
    return text_at, label_at


def _only(positions: list[int]) -> list[int]:
    return positions if len(positions) == 1 else []


def _is_index(table: Table, position: int) -> bool:
    """Row numbers, or a column with neither a name nor a value."""
    if key(table.names[position]) not in INDEX_NAMES:
        return False
    values = [value.strip() for value in table.column(position)]
    return not any(values) or (all(map(str.isdigit, values)) and len(set(values)) == len(values))


def _position(table: Table, argument: str, column: Column) -> int:
    if isinstance(column, int):
        matches = (
            [column % len(table.names)] if -len(table.names) <= column < len(table.names) else []
        )
    else:
        matches = [n for n, name in enumerate(table.names) if name == column]
        matches = matches or [n for n, name in enumerate(table.names) if key(name) == key(column)]
    if len(matches) != 1:
        raise ValueError(
            f"{argument}={column!r} matches {len(matches) or 'none'} of the columns, which are: "
            f"{table.describe()}. Give one's name or position, or header=False if that row is data."
        )
    return matches[0]
