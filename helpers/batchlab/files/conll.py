"""`read_conll`: reads a file with one word per line and an empty line after each sentence."""

from __future__ import annotations

import io
import re
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from batchlab.files.class_names import class_ids, class_names
from batchlab.files.formats import Rows
from batchlab.files.opening import PathLike, existing_file, read_text
from batchlab.files.table_layout import Table

if TYPE_CHECKING:
    from datasets import Dataset

_COMMENT = re.compile(r"# ?[\w.:-][\w.: -]* =( |$)|# [\w.:-]+=|# new(doc|par)\b")
_WORD_INDEX = re.compile(r"\d+([-.]\d+)?")
_SPAN_TAG = re.compile(r"O|[BIESLUM]([-_].+)?")
_PARTS_OF_SPEECH = (
    "ADJ ADP ADV AUX CCONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X _"
)
_UPOS_COLUMN, _CONLLU_WIDTH = 3, 10


def read_conll(
    path: PathLike,
    *,
    label_names: Sequence[str] | None = None,
    encoding: str | None = None,
    word: int | None = None,
    tag: int | bool | None = None,
    origin: bool = False,
) -> Dataset:
    r"""Read tagged sentences from a CoNLL or CoNLL-U file.

    Args:
        path: The file, with one word per line and an empty line after each sentence.
        label_names: The tags, in the order of their ids. By default "O" is first and the rest are
            sorted.
        encoding: The text encoding, if it is not UTF-8, UTF-16 or Windows-1252.
        word: The column of the words, by position from 0. By default, the first after any index.
        tag: The column of the tags, detected by default. `False` reads only the words.
        origin: Whether to add `row`, each word's line number, and `cells`, all its fields.

    Returns:
        A `Dataset` with a row for each sentence: `tokens`, the words, and `ner_tags`, the tag ids.

    Raises:
        ValueError: If a line has the wrong number of columns, or the tag column is unclear.

    Example:
        >>> from pathlib import Path
        >>> import batchlab
        >>> _ = Path("names.conll").write_text("Ada B-PER\nsings O\n\nRome B-LOC\n")
        >>> dataset = batchlab.read_conll("names.conll")
        >>> dataset[0]
        {'tokens': ['Ada', 'sings'], 'ner_tags': [2, 0]}
        >>> dataset.features["ner_tags"].feature.names
        ['O', 'B-LOC', 'B-PER']
    """
    from datasets import Dataset

    file = existing_file(path)
    sentences = _split_sentences(read_text(file, encoding))
    if not sentences:
        raise ValueError(f"{file.name} has no words. Give a file with a word and its tag per line.")
    rows = [row for sentence in sentences for row in sentence]
    table = Table([""] * max(1 if tag is False else 2, _usual_width(rows)), rows)
    for number, fields in rows:
        if len(fields) != len(table.names):
            raise ValueError(
                f"Row {number} of {file.name} ({fields[0][:30]!r}) has {len(fields)} of the "
                f"{len(table.names)} columns. "
                "Give each word its tag, and leave the line between sentences empty."
            )
    word_at = _first_data_column(rows) if word is None else _column_index(table, "word", word)
    columns: dict[str, list[Any]] = {"tokens": table.column(word_at)}
    if origin:
        columns["row"] = table.row_numbers()
        headings = ["word" if n == word_at else name for n, name in enumerate(table.unique_names())]
        columns["cells"] = [dict(zip(headings, fields, strict=True)) for _, fields in rows]
    lengths = [len(sentence) for sentence in sentences]
    if tag is False:
        return Dataset.from_dict(_by_sentence(columns, lengths))
    tag_at = _tag_column(file, table, word_at) if tag is None else _column_index(table, "tag", tag)
    if tag_at == word_at:
        raise ValueError("word and tag name the same column. Choose different columns.")
    return tagged_dataset(
        file, columns, lengths, table.column(tag_at), table.row_numbers(), label_names
    )


def tagged_dataset(
    file: Path,
    columns: dict[str, list[Any]],
    lengths: list[int],
    tags: list[str],
    rows: list[int],
    names: Sequence[str] | None,
) -> Dataset:
    """`columns`, `tags` and `rows` have an entry for each word, sentence after sentence."""
    from datasets import ClassLabel, Dataset, List

    if names is None:
        names = sorted(class_names(tags), key=lambda name: name != "O")
    if len(names) < 2:
        raise ValueError(f"{file.name} has one tag only, {list(names)}. List all in label_names.")
    columns = {"tokens": columns["tokens"], "ner_tags": class_ids(tags, rows, names)} | columns
    dataset = Dataset.from_dict(_by_sentence(columns, lengths))
    return dataset.cast_column("ner_tags", List(ClassLabel(names=list(names))))


def _by_sentence(columns: dict[str, list[Any]], lengths: list[int]) -> dict[str, list[Any]]:
    spans = [slice(*span) for span in pairwise(accumulate(lengths, initial=0))]
    return {name: [column[span] for span in spans] for name, column in columns.items()}


def _split_sentences(text: str) -> list[Rows]:
    """Each sentence's lines as numbered fields, skipping those that are not words."""
    blocks: list[Rows] = [[]]
    maybe_comments = set()  # a line such as "# id 17" is a comment unless it fits the columns
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        # Only tabs and plain spaces separate: any other kind of space may be a word.
        line = line.strip(" \t\n")
        fields = re.split(" *\t[ \t]*" if "\t" in line else " +", line)
        at_start = not blocks[-1] or blocks[-1][-1][0] in maybe_comments
        if not line or fields[0] == "-DOCSTART-":
            blocks.append([])
        elif not (at_start and _COMMENT.match(line)):
            blocks[-1].append((number, fields))
            if at_start and line.startswith("# "):
                maybe_comments.add(number)
    certain = [row for block in blocks for row in block if row[0] not in maybe_comments]
    usual, numbered = _usual_width(certain), _has_word_indices(certain)

    def is_word(number: int, fields: list[str]) -> bool:
        if numbered:  # CoNLL-U also has 1-2 for a contraction and 1.1 for an empty node
            return fields[0].isdigit()
        return number not in maybe_comments or (len(fields) == usual and fields[0] == "#")

    return [kept for block in blocks if (kept := [row for row in block if is_word(*row)])]


def looks_tagged(text: str) -> bool:
    """Whether a text has one word per line, and so is not a table."""
    sentences = _split_sentences(text)
    rows = [row for sentence in sentences for row in sentence]
    width = _usual_width(rows)
    even = [row for row in rows if len(row[1]) == width and " " not in row[1][0]]
    if not rows or len(even) < 0.9 * len(rows):
        return False
    table = Table([""] * width, even)
    if any("O" in tags and _are_entity_tags(tags) for tags in map(table.column, range(1, width))):
        return True
    separated = sum(bool(re.search(r"\w[,;|]|[,;|]\w", " ".join(x))) for _, x in rows)
    return 2 < len(sentences) <= len(rows) / 2 and separated < len(rows) / 2


def _usual_width(rows: Rows) -> int:
    widths = Counter(len(fields) for _, fields in rows)
    return max(widths, key=widths.__getitem__, default=0)


def _has_word_indices(rows: Rows) -> bool:
    return _usual_width(rows) > 1 and all(_WORD_INDEX.fullmatch(x[0]) for _, x in rows)


def _first_data_column(rows: Rows) -> int:
    return 1 if _has_word_indices(rows) else 0


def _are_entity_tags(tags: list[str]) -> bool:
    """Tags such as B-LOC, or tags without a prefix, such as LOC, among a majority of O."""
    counts = Counter(tags)
    prefixed = sum(count for tag, count in counts.items() if _SPAN_TAG.fullmatch(tag))
    return prefixed >= 0.9 * len(tags) or counts["O"] > len(tags) / 2


def _tag_column(file: Path, table: Table, word_at: int) -> int:
    first = _first_data_column(table.rows)
    others = {n: table.column(n) for n in range(first, len(table.names)) if n != word_at}
    varied = [n for n, tags in others.items() if len(set(tags)) > 1]
    entities = [n for n, tags in others.items() if _are_entity_tags(tags)]
    entities = [n for n in entities if n in varied] or entities
    # CoNLL-2003 has chunk tags in the column before the entity tags.
    entities = [n for n in entities if not {"B-NP", "I-NP"} & set(others[n])] or entities
    conllu = first and len(table.names) == _CONLLU_WIDTH and _UPOS_COLUMN in varied
    upos = conllu and set(others[_UPOS_COLUMN]) <= set(_PARTS_OF_SPEECH.split())
    found = entities or ([_UPOS_COLUMN] if upos else varied) or list(others)
    if len(found) != 1:
        raise ValueError(
            f"It is unclear which column of {file.name} holds the tags. {_describe(table)} "
            "Pass word= and tag= by position, or tag=False if there are no tags."
        )
    return found[0]


def _column_index(table: Table, argument: str, column: Any) -> int:
    width = len(table.names)
    if isinstance(column, bool) or not isinstance(column, int) or not -width <= column < width:
        raise ValueError(f"{argument} is {column!r}. Give a position. {_describe(table)}")
    return column % width


def _describe(table: Table) -> str:
    samples = (list(dict.fromkeys(table.column(n)))[:3] for n in range(len(table.names)))
    return f"The columns are: {'; '.join(f'{n} {values}' for n, values in enumerate(samples))}."
