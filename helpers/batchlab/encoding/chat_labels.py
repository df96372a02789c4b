"""Conversations to ids and targets, through the tokenizer's own chat template."""

import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any

from batchlab.arguments import one_of, whole_number
from batchlab.batch.arrays import IGNORED
from batchlab.encoding.turns import Chat, Frame, Span, assistant_spans, learn_frame, render

CHATS_AT_ONCE = 256  # Offsets take far more memory than ids, so few are held at a time.


class EncodedChats(dict[str, list[list[int]]]):
    """The columns `input_ids` and `labels`, and what `max_length` did to the conversations."""

    def __init__(self) -> None:
        super().__init__(input_ids=[], labels=[])
        self.cut: list[int] = []  # the numbers of the conversations that were too long
        self.dropped: list[int] = []  # those of them that had no target left, and have no row


def encode_chats(
    conversations: Iterable[Chat], tokenizer: Any, *, max_length: int, train_on: str = "assistant"
) -> EncodedChats:
    """The template's `input_ids`, and unshifted `labels` that are -100 outside the targets.

    `train_on` is "assistant" (each of its turns, with the end-of-turn token), "last" (only its
    last turn) or "all" (every token). A row longer than `max_length` loses its end, and one that
    is left with no target is dropped. A warning counts both; `.cut` and `.dropped` list them.
    """
    limit = whole_number("max_length", max_length, 2)
    one_of("train_on", train_on, ("assistant", "last", "all"))
    _check_tokenizer(tokenizer)
    columns = EncodedChats()
    for row, (ids, labels) in enumerate(_whole_rows(conversations, tokenizer, train_on)):
        if len(ids) > limit:
            columns.cut.append(row)
            # Nothing predicts a row's first token.
            if all(label == IGNORED for label in labels[1:limit]):
                columns.dropped.append(row)
                continue
        columns["input_ids"].append(ids[:limit])
        columns["labels"].append(labels[:limit])
    _report_cuts(columns, limit)
    return columns


def _whole_rows(
    conversations: Iterable[Chat], tokenizer: Any, train_on: str
) -> Iterator[tuple[list[int], list[int]]]:
    frame = None if train_on == "all" else learn_frame(tokenizer)
    added = frozenset(n for token, n in tokenizer.get_added_vocab().items() if token.strip())
    numbered = enumerate(conversations)
    while chats := list(islice(numbered, CHATS_AT_ONCE)):
        written = [_write(row, chat, tokenizer, frame, train_on) for row, chat in chats]
        texts = [text for text, _ in written]
        encoded = tokenizer(
            texts, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        for (row, chat), (_, spans), ids, offsets in zip(
            chats, written, encoded["input_ids"], encoded["offset_mapping"], strict=True
        ):
            _check_sanitized(row, chat, ids, tokenizer)
            yield ids, list(ids) if frame is None else _labels(ids, offsets, spans, added)


def _write(
    row: int, chat: Chat, tokenizer: Any, frame: Frame | None, train_on: str
) -> tuple[str, list[Span]]:
    try:
        _check_messages(chat)
        text = render(chat, tokenizer)
        if frame is None:
            return text, []
        answers = [turn for turn, message in enumerate(chat) if message["role"] == "assistant"]
        if not answers:
            raise ValueError(
                'No turn has the role "assistant", so there is nothing to learn. Rename the '
                "role, or remove the conversation."
            )
        turns = answers[-1:] if train_on == "last" else answers
        return text, assistant_spans(chat, text, turns, frame, tokenizer)
    except ValueError as error:
        raise ValueError(f"Conversation {row}: {error}") from error


def _labels(
    ids: list[int], offsets: Sequence[Span], spans: Sequence[Span], added: frozenset[int]
) -> list[int]:
    """A token is a target if it holds any character of a turn."""
    labels = [IGNORED] * len(ids)
    for start, end in spans:
        first = bisect_right(offsets, start, key=itemgetter(1))
        if offsets[first][0] < start and ids[first] in added and offsets[first][1] < end:
            first += 1  # a header's token, which has swallowed the space after it
        stop = bisect_left(offsets, end, key=itemgetter(0))
        labels[first:stop] = ids[first:stop]
    return labels


def _report_cuts(columns: EncodedChats, limit: int) -> None:
    kept, cut, dropped = len(columns["input_ids"]), len(columns.cut), len(columns.dropped)
    if not kept:
        raise ValueError(
            f"max_length={limit} leaves no conversation with a target. Raise it."
            if dropped
            else "There are no conversations. Give at least one."
        )
    if cut:
        lost = f" {dropped} of them had no target left and were dropped." if dropped else ""
        warnings.warn(
            f"max_length={limit} cut {cut} of {kept + dropped} conversations.{lost} "
            "A cut answer does not teach the model to stop: raise max_length, or leave them out.",
            stacklevel=3,
        )


def _check_tokenizer(tokenizer: Any) -> None:
    if not getattr(tokenizer, "chat_template", None):
        raise ValueError(
            "The tokenizer has no chat template. Load that of an instruction-tuned model with "
            "transformers, or set tokenizer.chat_template."
        )
    if not getattr(tokenizer, "is_fast", False):
        raise ValueError(
            f"A {type(tokenizer).__name__} cannot say which characters a token covers. "
            "Give a fast tokenizer; a processor keeps its own in .tokenizer."
        )


def _check_messages(chat: Any) -> None:
    if isinstance(chat, str | Mapping) or not hasattr(chat, "__len__") or not len(chat):
        raise ValueError(
            "It is not a list of messages. Give a list of conversations, such as "
            'dataset["messages"], each a list of {"role": ..., "content": ...}.'
        )
    for turn, message in enumerate(chat):
        if isinstance(message, Mapping) and message.get("tool_calls"):
            raise ValueError(
                f"Turn {turn} has tool_calls, whose place in the text cannot be told. "
                "Write the call into its content."
            )
        if not isinstance(message, Mapping) or not all(
            isinstance(message.get(key), str) for key in ("role", "content")
        ):
            raise ValueError(f'Turn {turn} needs a "role" and a "content", both strings.')


def _check_sanitized(row: int, chat: Chat, ids: list[int], tokenizer: Any) -> None:
    """Such a tokenizer spells out control tokens in messages, and then gives no offsets."""
    if getattr(tokenizer, "sanitize_control_tokens", False) and ids != (
        tokenizer.apply_chat_template(list(chat), return_dict=False)
    ):
        raise ValueError(
            f"Conversation {row} has a control token in its text, which this tokenizer spells "
            "out, so its turns cannot be found. Remove the token from the text."
        )
