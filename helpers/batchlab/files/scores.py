"""Recognises and parses a label column of scores, for regression."""

import math
import re
from collections import Counter
from collections.abc import Sequence, Sized
from typing import Any

from batchlab.files.label_column import LabelColumn

_SCORE = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def is_score(cell: object) -> bool:
    return bool(_SCORE.fullmatch(_clean(cell)))


def look_like_scores(cells: Sequence[Any]) -> bool:
    """Most cells are numbers, and either some have a fraction or few of them repeat."""
    counts = {cell: count for cell, count in Counter(map(str, cells)).items() if is_score(cell)}
    distinct = set(map(_value, counts))
    has_fractions = not all(number.is_integer() for number in distinct)
    mostly_numbers = sum(counts.values()) > len(cells) / 2
    return mostly_numbers and (has_fractions or mostly_distinct(distinct, cells))


def mostly_distinct(distinct: Sized, cells: Sized) -> bool:
    return len(distinct) > max(10, len(cells) // 2)


def missing_scores(cells: Sequence[str]) -> list[int] | None:
    """The indices of cells without a digit, such as "n/a". None if the cells are not scores."""
    if not look_like_scores([cell for cell in cells if cell.strip()]):
        return None
    missing = [n for n, cell in enumerate(cells) if not re.search(r"\d", cell)]
    # A frequent word beside a few frequent numbers is a class, as in "none", 0.5 and 1.5.
    numbers = set(cells) - {cells[n] for n in missing}
    return missing if len(missing) < max(len(numbers), len(cells) / 10) else None


def ambiguous_thousand(cells: Sequence[Any]) -> str | None:
    """A label such as 1,000 becomes the class 1, which may be wrong beside a plain 950."""
    labels = dict.fromkeys(map(_clean, cells))
    if not any(label.isdigit() for label in labels):
        return None
    return next((x for x in labels if _MAYBE_THOUSANDS.fullmatch(x) and x.endswith("000")), None)


def read_scores(column: LabelColumn) -> list[float]:
    """Accept a decimal point or comma, and refuse one that may be a thousands separator."""
    column.check_none_missing()
    texts = list(map(_clean, column.cells))
    unambiguous = "".join(text for text in texts if not _MAYBE_THOUSANDS.fullmatch(text))
    decimal_comma, decimal_point = "," in unambiguous, "." in unambiguous
    for index, text in enumerate(texts):
        if not _SCORE.fullmatch(text) or math.isinf(_value(text)):
            raise column.error(
                index,
                'but a score must be a plain number, such as 3.8. Fix it, or pass task="classify".',
            )
        is_decimal = not decimal_comma if "." in text else decimal_comma and not decimal_point
        if _MAYBE_THOUSANDS.fullmatch(text) and not is_decimal:
            raise column.error(
                index,
                "which is ambiguous: it has either a thousands separator or a decimal separator. "
                "Write every score as 1200 or 1.2.",
            )
    if not decimal_point and (ambiguous := next((text for text in texts if "." in text), None)):
        column.warn(
            f"the score {ambiguous} is ambiguous, and was read as a fraction. "
            "If the points are thousands separators, delete them."
        )
    *others, last = scores = list(map(_value, texts))
    if len(others) > 2 and last > max(others) and math.isclose(last, sum(others)):
        column.warn(f"row {column.rows[-1]} is the sum of the others. If it is a total, delete it.")
    return scores


def _clean(cell: object) -> str:
    """`match_key` would not do here, since it turns "1,000" into 1."""
    return str(cell).strip().lower().replace("\N{MINUS SIGN}", "-")


def _value(cell: object) -> float:
    return float(_clean(cell).replace(",", "."))
