"""Collects class names from labels as people type them, and converts labels to class ids."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?(e[-+]?\d+)?")


def normalize(label: object) -> str:
    """Remove extra spaces, and the .0 that spreadsheets add to a whole number."""
    text = unicodedata.normalize("NFC", " ".join(str(label).split()))
    return re.sub(r"^([-+]?\d+)[.,]0+$", r"\1", text)


def match_key(label: object) -> str:
    """Two labels or column names mean the same if their keys are equal."""
    return unicodedata.normalize("NFKC", normalize(label)).casefold()


def is_number(label: object) -> bool:
    return bool(_NUMBER.fullmatch(match_key(label)))


def class_names(labels: Sequence[str]) -> list[str]:
    """Each class in its most common spelling, sorted: by value if all are numbers."""
    counts: Counter[str] = Counter()
    for label, count in Counter(labels).items():
        counts[normalize(label)] += count
    spellings: dict[str, str] = {}
    for label, _ in counts.most_common():
        spellings.setdefault(match_key(label), label)
    order = float if all(map(is_number, spellings)) else str
    return [spellings[key] for key in sorted(spellings, key=order)]


def class_ids(labels: Sequence[str], rows: Sequence[int], names: Sequence[str]) -> list[int]:
    """Each label's index in `names`. `rows` are the labels' row numbers, for the error."""
    known = {match_key(name): index for index, name in enumerate(names)}
    if isinstance(names, str) or len(known) < len(names):
        raise ValueError(f"label_names is {names!r}. Give a list that names each class once.")
    ids = {}
    for label in dict.fromkeys(labels):
        if match_key(label) not in known:
            raise ValueError(
                f"Row {rows[labels.index(label)]} has the label {label!r}, which is not in "
                f"label_names {list(names)}. Correct the row, or add the name."
            )
        ids[label] = known[match_key(label)]
    return [ids[label] for label in labels]


def suspicious_classes(ids: Sequence[int], names: Sequence[str]) -> list[int]:
    """Likely typos or totals: words among numbers, or a single row among large classes."""
    counts = Counter(ids)
    numeric = sum(n for label, n in counts.items() if is_number(names[label]))
    words = [label for label in counts if not is_number(names[label])]
    if words and numeric >= 0.75 * len(ids):
        return words
    return [label for label, n in counts.items() if n == 1 and len(ids) >= 20 * len(counts)]
