"""Labels as people type them, numbered."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?(e[-+]?\d+)?")


def tidy(label: object) -> str:
    """Without stray spaces, and without the .0 that spreadsheets give a whole number."""
    text = unicodedata.normalize("NFC", " ".join(str(label).split()))
    return re.sub(r"^([-+]?\d+)[.,]0+$", r"\1", text)


def key(label: object) -> str:
    return unicodedata.normalize("NFKC", tidy(label)).casefold()


def is_number(label: object) -> bool:
    return bool(_NUMBER.fullmatch(key(label)))


def names_found(labels: Sequence[str]) -> list[str]:
    """Each class under its commonest spelling, in sorted order: by value if all are numbers."""
    counts: Counter[str] = Counter()
    for label, count in Counter(labels).items():
        counts[tidy(label)] += count
    spellings: dict[str, str] = {}
    for label, _ in counts.most_common():
        spellings.setdefault(key(label), label)
    if all(_NUMBER.fullmatch(name) for name in spellings):
        return sorted(spellings.values(), key=float)
    return [spellings[name] for name in sorted(spellings)]


def doubtful_classes(numbers: Sequence[int], names: Sequence[str]) -> list[int]:
    """A lone word among numbers, or a lone row among large classes: a typo, or a row of totals."""
    counts = Counter(numbers)
    numeric = sum(n for label, n in counts.items() if is_number(names[label]))
    words = [label for label in counts if not is_number(names[label])]
    if words and numeric >= 0.75 * len(numbers):
        return words
    return [label for label, n in counts.items() if n == 1 and len(numbers) >= 20 * len(counts)]


def number_labels(labels: Sequence[str], rows: Sequence[int], names: Sequence[str]) -> list[int]:
    known = {key(name): number for number, name in enumerate(names)}
    if isinstance(names, str) or len(known) < len(names):
        raise ValueError(f"label_names is {names!r}. Give a list that names each class once.")
    numbers = {}
    for label in dict.fromkeys(labels):
        if key(label) not in known:
            raise ValueError(
                f"Row {rows[labels.index(label)]} has the label {label!r}, which is not in "
                f"label_names {list(names)}. Correct the row, or add the name."
            )
        numbers[label] = known[key(label)]
    return [numbers[label] for label in labels]


def listed_rows(rows: Sequence[int]) -> str:
    first = ", ".join(map(str, rows[:5])) + ", ..." * (len(rows) > 5)
    return f"row {first}" if len(rows) == 1 else f"{len(rows):,} rows ({first})"
