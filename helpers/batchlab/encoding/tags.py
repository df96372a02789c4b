"""Aligns word tags to subword tokens, and maps token predictions back to words."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from numbers import Integral
from typing import Any

from batchlab.arguments import whole_number
from batchlab.tasks import IGNORED

NO_WORD = -1


def align_tags(
    sentences: Iterable[Sequence[str]],
    tags: Iterable[Sequence[int]],
    tokenizer: Any,
    *,
    max_length: int,
) -> dict[str, list[list[int]]]:
    """Tokenise sentences for token classification, with each word's tag on its first subword.

    A word that gives no token, such as a zero-width space, becomes the unknown token and keeps its
    tag. Words beyond `max_length` are truncated; `tags_for_words` gives them its `missing` tag.

    Args:
        sentences: A list of words for each sentence.
        tags: A list of tag ids for each sentence, one per word.
        tokenizer: A fast tokenizer.
        max_length: The maximum number of tokens in a row, including special tokens.

    Returns:
        A dict of the tokenizer's columns, `labels` and `word_ids`. A label is -100 except on a
        word's first subword. `word_ids` has each token's word index, or -1 for a special token.

    Raises:
        ValueError: If a sentence is not a list of words, or does not have one tag id per word.

    Example:
        >>> import batchlab
        >>> from transformers import AutoTokenizer
        >>> tokenizer = AutoTokenizer.from_pretrained(batchlab.TINY_BERT)
        >>> columns = batchlab.align_tags([["Ada", "yodels"]], [[1, 0]], tokenizer, max_length=16)
        >>> tokenizer.convert_ids_to_tokens(columns["input_ids"][0])
        ['[CLS]', 'ada', 'yo', '##del', '##s', '[SEP]']
        >>> columns["labels"], columns["word_ids"]
        ([[-100, 1, 0, -100, -100, -100]], [[-1, 0, 1, 1, 1, -1]])
    """
    word_rows, tag_rows = list(sentences), list(tags)
    _check_rows(word_rows, tag_rows)
    max_length = whole_number("max_length", max_length, 3)
    distinct = list({word for words in word_rows for word in words})
    pieces = tokenizer(distinct, add_special_tokens=False, verbose=False)["input_ids"]
    without_tokens = {w for w, ids in zip(distinct, pieces, strict=True) if not ids or w.isspace()}
    if without_tokens and not (unknown := tokenizer.unk_token):
        raise ValueError(
            f"The word {min(without_tokens)!r} gives no token, and this tokenizer has no unknown "
            "token to replace it. Remove such words, with their tags."
        )
    replaced = [[unknown if word in without_tokens else word for word in row] for row in word_rows]
    # Many tokenizers include the space before a word in its token, so they need the whole sentence.
    options = {"truncation": True, "max_length": max_length, "return_offsets_mapping": True}
    encoded = tokenizer([" ".join(words) for words in replaced], **options)
    word_ids = [
        _word_ids(words, spans, encoded.sequence_ids(row))
        for row, (words, spans) in enumerate(
            zip(replaced, encoded.pop("offset_mapping"), strict=True)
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
    """Map one sentence's token predictions back to its words.

    Args:
        predictions: The predicted tag id of each token. Padding may follow.
        word_ids: Each token's word index, from `align_tags` or the tokenizer's `word_ids()`.
        word_count: The number of words in the sentence.
        missing: The tag id for a word that has no token, such as one that was truncated.

    Returns:
        A tag id for each word: the prediction for its first subword.

    Raises:
        ValueError: If the arguments cannot belong to the same sentence.

    Example:
        >>> import batchlab
        >>> batchlab.tags_for_words([0, 1, 2, 5, 0], word_ids=[-1, 0, 1, 1, -1], word_count=3)
        [1, 2, 0]
    """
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
            raise ValueError(f"Row {row} has a tag that is not a number. Convert the tags to ids.")
        if len(words) != len(numbers):
            raise ValueError(
                f"Row {row} has {len(words)} words but {len(numbers)} tags. Give one tag per word."
            )
