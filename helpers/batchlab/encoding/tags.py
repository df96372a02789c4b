"""Tags from words to subwords, and predictions from subwords back to words."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from numbers import Integral
from typing import Any

from batchlab.arguments import whole_number
from batchlab.batch.arrays import IGNORED

NO_WORD = -1


def align_tags(
    sentences: Iterable[Sequence[str]],
    tags: Iterable[Sequence[int]],
    tokenizer: Any,
    *,
    max_length: int,
) -> dict[str, list[list[int]]]:
    """The columns of a tokenised dataset, with each word's tag on its first subword.

    `word_ids` gives the word of each token, or -1. A word that would get no token, such as a
    zero-width space, becomes the unknown token and so keeps its tag. Words past `max_length` are
    cut; `tags_for_words` gives them back as missed.
    """
    word_rows, tag_rows = list(sentences), list(tags)
    _check_rows(word_rows, tag_rows)
    limit = whole_number("max_length", max_length, 3)
    distinct = list({word for words in word_rows for word in words})
    pieces = tokenizer(distinct, add_special_tokens=False, verbose=False)["input_ids"]
    tokenless = {w for w, ids in zip(distinct, pieces, strict=True) if not ids or w.isspace()}
    if tokenless and not (stand_in := tokenizer.unk_token):
        raise ValueError(
            f"The word {min(tokenless)!r} gives no token, and this tokenizer has no unknown token "
            "to stand in for it. Remove such words, with their tags."
        )
    spelled = [[stand_in if word in tokenless else word for word in row] for row in word_rows]
    # Many tokenizers spell a word by the space before it, so they must see the running sentence.
    options = {"truncation": True, "max_length": limit, "return_offsets_mapping": True}
    encoded = tokenizer([" ".join(words) for words in spelled], **options)
    word_ids = [
        _word_ids(words, spans, encoded.sequence_ids(row))
        for row, (words, spans) in enumerate(
            zip(spelled, encoded.pop("offset_mapping"), strict=True)
        )
    ]
    labels = [[IGNORED] * len(words) for words in word_ids]
    for row, words in enumerate(word_ids):
        for word, position in _first_positions(words).items():
            labels[row][position] = int(tag_rows[row][word])
    return {**encoded, "labels": labels, "word_ids": word_ids}


def tags_for_words(
    predictions: Sequence[int], word_ids: Sequence[int | None], word_count: int, *, missing: int = 0
) -> list[int]:
    """A tag for each word of one sentence: its first subword's, or `missing` if it has none."""
    first = _first_positions(word_ids)
    if len(predictions) < len(word_ids) or max(first, default=0) >= word_count:
        raise ValueError(
            f"{len(predictions)} predictions, {len(word_ids)} word ids and {word_count} words "
            "cannot belong to one sentence. Check that the rows are in the same order."
        )
    return [int(predictions[first[w]]) if w in first else missing for w in range(word_count)]


def _word_ids(
    words: Sequence[str], spans: Sequence[tuple[int, int]], sequences: Sequence[int | None]
) -> list[int]:
    """A token belongs to the word in which it starts, and a space to the word after it."""
    spaces = list(accumulate((len(word) + 1 for word in words[:-1]), initial=-1))
    return [
        NO_WORD if sequence is None else bisect_right(spaces, start) - 1
        for (start, _), sequence in zip(spans, sequences, strict=True)
    ]


def _first_positions(word_ids: Sequence[int | None]) -> dict[int, int]:
    first: dict[int, int] = {}
    for position, word in enumerate(word_ids):
        if word is not None and word != NO_WORD:
            first.setdefault(int(word), position)
    return first


def _check_rows(sentences: list[Sequence[str]], tags: list[Sequence[int]]) -> None:
    if len(sentences) != len(tags) or not sentences:
        raise ValueError(
            f"There are {len(sentences)} sentences and {len(tags)} rows of tags. "
            "Give at least one sentence, and one row of tags for each."
        )
    for row, (words, numbers) in enumerate(zip(sentences, tags, strict=True)):
        if isinstance(words, str) or not words or not all(isinstance(w, str) for w in words):
            raise ValueError(f"Row {row} is not a list of words. Split each sentence first.")
        if numbers is None or not all(isinstance(tag, Integral) for tag in numbers):
            raise ValueError(f"Row {row} has a tag that is not a number. Number the tags first.")
        if len(words) != len(numbers):
            raise ValueError(
                f"Row {row} has {len(words)} words but {len(numbers)} tags. Give one tag a word."
            )
