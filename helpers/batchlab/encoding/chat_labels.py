"""`encode_chats`: token ids and labels for conversations, from the tokenizer's chat template."""

import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any

from batchlab.arguments import one_of, whole_number
from batchlab.encoding.turns import (
    Chat,
    Span,
    TurnMarkers,
    assistant_spans,
    find_turn_markers,
    render,
)
from batchlab.tasks import IGNORED

CHUNK_SIZE = 256  # Offsets take far more memory than ids, so tokenise in chunks.


class EncodedChats(dict[str, list[list[int]]]):
    """The columns `input_ids` and `labels`, and which conversations were truncated."""

    def __init__(self) -> None:
        super().__init__(input_ids=[], labels=[])
        self.cut: list[int] = []  # the indices of the conversations that were too long
        self.dropped: list[int] = []  # those of them that had no target left, and have no row


def encode_chats(
    conversations: Iterable[Chat], tokenizer: Any, *, max_length: int, train_on: str = "assistant"
) -> EncodedChats:
    """Tokenise conversations for fine-tuning, with the loss on the assistant's turns.

    A conversation longer than `max_length` is truncated on the right, and dropped if no target
    remains. One warning counts both.

    Args:
        conversations: Lists of messages, each a dict with `role` and `content`.
        tokenizer: A fast tokenizer with a chat template.
        max_length: The maximum number of tokens in a row.
        train_on: Which tokens are targets: "assistant" (each of its turns, including the
            end-of-turn token), "last" (only its last turn) or "all".

    Returns:
        A dict of the columns `input_ids` and `labels`. The labels are not shifted, and are -100
        outside the targets. Its attributes `.cut` and `.dropped` list the indices of the
        conversations that were truncated and dropped.

    Raises:
        ValueError: If a conversation is malformed, or its turns cannot be found in the template.

    Example:
        >>> import batchlab
        >>> from transformers import AutoTokenizer
        >>> tokenizer = AutoTokenizer.from_pretrained(batchlab.TINY_BERT)
        >>> tokenizer.chat_template = (
        ...     "{% for m in messages %}{{ m.role }}: {{ m.content }}[SEP]{% endfor %}"
        ...     "{% if add_generation_prompt %}assistant: {% endif %}"
        ... )
        >>> chat = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]
        >>> columns = batchlab.encode_chats([chat], tokenizer, max_length=32)
        >>> tokenizer.convert_ids_to_tokens(columns["input_ids"][0])
        ['user', ':', 'hi', '[SEP]', 'assistant', ':', 'hello', '[SEP]']
        >>> columns["labels"]
        [[-100, -100, -100, -100, -100, -100, 7592, 102]]
    """
    max_length = whole_number("max_length", max_length, 2)
    one_of("train_on", train_on, ("assistant", "last", "all"))
    _check_tokenizer(tokenizer)
    columns = EncodedChats()
    for row, (ids, labels) in enumerate(_untruncated_rows(conversations, tokenizer, train_on)):
        if len(ids) > max_length:
            columns.cut.append(row)
            # Nothing predicts a row's first token.
            if all(label == IGNORED for label in labels[1:max_length]):
                columns.dropped.append(row)
                continue
        columns["input_ids"].append(ids[:max_length])
        columns["labels"].append(labels[:max_length])
    _report_truncation(columns, max_length)
    return columns


def _untruncated_rows(
    conversations: Iterable[Chat], tokenizer: Any, train_on: str
) -> Iterator[tuple[list[int], list[int]]]:
    markers = None if train_on == "all" else find_turn_markers(tokenizer)
    added = frozenset(n for token, n in tokenizer.get_added_vocab().items() if token.strip())
    numbered = enumerate(conversations)
    while chats := list(islice(numbered, CHUNK_SIZE)):
        rendered = [_text_and_spans(row, chat, tokenizer, markers, train_on) for row, chat in chats]
        texts = [text for text, _ in rendered]
        encoded = tokenizer(
            texts, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        for (row, chat), (_, spans), ids, offsets in zip(
            chats, rendered, encoded["input_ids"], encoded["offset_mapping"], strict=True
        ):
            _check_sanitized(row, chat, ids, tokenizer)
            yield ids, list(ids) if markers is None else _labels(ids, offsets, spans, added)


def _text_and_spans(
    row: int, chat: Chat, tokenizer: Any, markers: TurnMarkers | None, train_on: str
) -> tuple[str, list[Span]]:
    try:
        _check_messages(chat)
        text = render(chat, tokenizer)
        if markers is None:
            return text, []
        answers = [turn for turn, message in enumerate(chat) if message["role"] == "assistant"]
        if not answers:
            raise ValueError(
                'No turn has the role "assistant", so there is nothing to learn. Rename the '
                "role, or remove the conversation."
            )
        turns = answers[-1:] if train_on == "last" else answers
        return text, assistant_spans(chat, text, turns, markers, tokenizer)
    except ValueError as error:
        raise ValueError(f"Conversation {row}: {error}") from error


def _labels(
    ids: list[int], offsets: Sequence[Span], spans: Sequence[Span], added: frozenset[int]
) -> list[int]:
    """A token is a target if it covers any character of a turn."""
    labels = [IGNORED] * len(ids)
    for start, end in spans:
        first = bisect_right(offsets, start, key=itemgetter(1))
        if offsets[first][0] < start and ids[first] in added and offsets[first][1] < end:
            first += 1  # a header token that includes the space after it
        stop = bisect_left(offsets, end, key=itemgetter(0))
        labels[first:stop] = ids[first:stop]
    return labels


def _report_truncation(columns: EncodedChats, max_length: int) -> None:
    kept, cut, dropped = len(columns["input_ids"]), len(columns.cut), len(columns.dropped)
    if not kept:
        raise ValueError(
            f"max_length={max_length} leaves no conversation with a target. Increase it."
            if dropped
            else "There are no conversations. Give at least one."
        )
    if cut:
        lost = f" {dropped} of them had no target left and were dropped." if dropped else ""
        warnings.warn(
            f"max_length={max_length} cut {cut} of {kept + dropped} conversations.{lost} "
            "A cut answer does not teach the model to stop: raise max_length, or leave them out.",
            stacklevel=3,
        )


def _check_tokenizer(tokenizer: Any) -> None:
    if not getattr(tokenizer, "chat_template", None):
        raise ValueError(
            "The tokenizer has no chat template. Load the tokenizer of an instruction-tuned "
            "model, or set tokenizer.chat_template."
        )
    if not getattr(tokenizer, "is_fast", False):
        raise ValueError(
            f"A {type(tokenizer).__name__} gives no character offsets. "
            "Give a fast tokenizer; a processor has one in .tokenizer."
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
                f"Turn {turn} has tool_calls, which cannot be located in the rendered text. "
                "Write the call into its content."
            )
        if not isinstance(message, Mapping) or not all(
            isinstance(message.get(key), str) for key in ("role", "content")
        ):
            raise ValueError(f'Turn {turn} needs a "role" and a "content", both strings.')


def _check_sanitized(row: int, chat: Chat, ids: list[int], tokenizer: Any) -> None:
    """Such a tokenizer splits control tokens in messages, and its template gives no offsets."""
    if getattr(tokenizer, "sanitize_control_tokens", False) and ids != (
        tokenizer.apply_chat_template(list(chat), return_dict=False)
    ):
        raise ValueError(
            f"Conversation {row} has a control token in its text, which this tokenizer "
            "sanitizes, so its turns cannot be found. Remove the token from the text."
        )
