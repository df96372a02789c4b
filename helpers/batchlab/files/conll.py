"""`read_conll`: a file of one word a line, with an empty line after each sentence."""

from __future__ import annotations

import io
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from batchlab.files.labels import names_found, number_labels
from batchlab.files.opening import PathLike, existing_file, read_text

if TYPE_CHECKING:
    from datasets import Dataset

_COMMENT = re.compile(r"# ?[\w. ]+ = ")


def read_conll(
    path: PathLike, *, label_names: Sequence[str] | None = None, encoding: str | None = None
) -> Dataset:
    """Read the first column as `tokens` and the last as `ner_tags`.

    Tags are numbered with O first and the rest sorted, or as in `label_names`.
    """
    from datasets import ClassLabel, Dataset, Features, List, Value

    file = existing_file(path)
    words: list[str] = []
    tags, lines, widths, ends = [], [], [], [0]
    for number, line in enumerate(io.StringIO(read_text(file, encoding), newline=None), 1):
        # Only tabs and plain spaces separate: any other kind of space may be a word.
        line = line.strip(" \t\n")
        fields = re.split(" *\t[ \t]*" if "\t" in line else " +", line)
        if not line or fields[0] == "-DOCSTART-":
            ends.append(len(words))
        elif not (ends[-1] == len(words) and _COMMENT.match(line)):
            words.append(fields[0])
            tags.append(fields[-1])
            lines.append(number)
            widths.append(len(fields))
    if not words:
        raise ValueError(f"{file.name} has no words. Give a file with a word and its tag a line.")
    usual = max(2, Counter(widths).most_common(1)[0][0])
    for number, width, word in zip(lines, widths, words, strict=True):
        if width != usual:
            raise ValueError(
                f"Row {number} of {file.name} ({word[:30]!r}) has {width} of the {usual} columns. "
                "Give each word its tag, and leave the line between sentences empty."
            )
    names = label_names
    if names is None:
        names = sorted(names_found(tags), key=lambda name: name != "O")
    if len(names) < 2:
        raise ValueError(f"{file.name} has one tag only, {list(names)}. List all in label_names.")
    numbers = number_labels(tags, lines, names)
    spans = [slice(*span) for span in pairwise([*ends, len(words)]) if span[0] < span[1]]
    columns = {"tokens": [words[s] for s in spans], "ner_tags": [numbers[s] for s in spans]}
    kinds = {"tokens": List(Value("string")), "ner_tags": List(ClassLabel(names=list(names)))}
    return Dataset.from_dict(columns, features=Features(kinds))
