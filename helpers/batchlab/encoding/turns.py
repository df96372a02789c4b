"""Where the assistant's turns lie in the text that a chat template writes.

Few templates say so, and rendering each prefix of a conversation is quadratic, and wrong for a
template that rewrites earlier turns. So a made-up chat shows, once, what the template writes
before and after an answer. Each real chat is then rendered twice: as it is, and with a numbered
mark at the end of each message. Without its marks the second text must equal the first.

    <|im_start|>user⏎Hi[0]<|im_end|>⏎<|im_start|>assistant⏎Hello[1]<|im_end|>⏎
                          |------------ opening ----------|        |closing-|
                                                           |---- turn ------|
"""

# ruff: noqa: RUF071 (commonprefix is given text here, and no paths)

import re
from collections.abc import Mapping, Sequence
from os.path import commonprefix
from typing import Any, NamedTuple

from batchlab.arguments import first_line

Chat = Sequence[Mapping[str, Any]]
Span = tuple[int, int]

# Private-use characters, which no template trims or escapes.
MARK = "\ue000\uf8fe{}\ue001"
MARKS = re.compile(MARK.format(r"(\d+)"))
UNFINISHED_TAG = re.compile(r"<[^<>]*$")
REMEDY = 'Use another template, or train_on="all".'


class Frame(NamedTuple):
    """What a template may write around an answer: the last turn can differ from the others."""

    openings: frozenset[str]  # what the model is given before it answers
    closings: frozenset[str]  # what it must write after the answer, up to the end-of-turn token


def render(chat: Chat, tokenizer: Any, *, prompt: bool = False) -> str:
    try:
        return tokenizer.apply_chat_template(
            list(chat), tokenize=False, add_generation_prompt=prompt
        )
    except Exception as error:  # A template is a program, and may raise anything.
        roles = ", ".join(message["role"] for message in chat[:8])
        raise ValueError(
            f"The chat template refuses turns by {roles} ({first_line(error)}). "
            "Change the conversation to suit it, or use another template."
        ) from error


def learn_frame(tokenizer: Any) -> Frame:
    chat = [
        {"role": role, "content": MARK.format(turn)}
        for turn, role in enumerate(["user", "assistant"] * 2)
    ]
    pieces = MARKS.split(render(chat, tokenizer))
    if pieces[1::2] != ["0", "1", "2", "3"]:
        raise ValueError(f"The chat template does not write each message once, in order. {REMEDY}")
    before_earlier, after_earlier, before_last, after_last = pieces[2::2]
    after_question, prompt = (
        MARKS.split(render(chat[:3], tokenizer, prompt=prompt))[-1] for prompt in (False, True)
    )
    added = sorted(filter(str.strip, tokenizer.get_added_vocab()), key=len, reverse=True)
    token = re.compile("|".join(map(re.escape, added)) or "(?!)")

    openings = {_opening(gap, after_question, prompt) for gap in (before_earlier, before_last)}
    if not all(map(str.strip, openings)):
        raise ValueError(f"The chat template writes nothing to open an assistant's turn. {REMEDY}")
    # An answer that follows no user's turn has the header without the end of that turn.
    headers = {token.split(opening, maxsplit=1)[-1].lstrip() for opening in openings}
    closings = _closings(after_earlier, after_last, after_question, token, tokenizer.eos_token)
    return Frame(frozenset(openings | set(filter(token.match, headers))), closings)


def assistant_spans(
    chat: Chat, text: str, turns: Sequence[int], frame: Frame, tokenizer: Any
) -> list[Span]:
    """The characters of `text` that each of `turns` covers, with its end-of-turn token."""
    pieces = MARKS.split(render([_marked(m, turn) for turn, m in enumerate(chat)], tokenizer))
    if "".join(pieces[::2]) != text:
        raise ValueError(
            "The chat template rewrites the end of a message, or treats an empty one apart, so "
            f"its turns cannot be told from one another. Remove empty messages. {REMEDY}"
        )
    stretches: dict[int, list[Span]] = {}  # from the end of the message before to a message's end
    position = 0
    for piece, turn in zip(pieces[:-1:2], pieces[1::2], strict=True):
        stretches.setdefault(int(turn), []).append((position, position + len(piece)))
        position += len(piece)
    spans = []
    for turn in turns:
        if len(found := stretches.get(turn, [])) != 1:
            raise ValueError(f"The chat template writes turn {turn} {len(found)} times. {REMEDY}")
        start = _turn_start(text, found[0], frame)
        end = _turn_end(text, found[0][1], chat[turn]["content"], frame)
        if start is None or end is None:
            lacking = "assistant's header" if start is None else "end-of-turn token"
            raise ValueError(
                f"The chat template gives turn {turn} no {lacking}. Let the user and the "
                f"assistant take turns, the user first. {REMEDY}"
            )
        spans.append((start, end))
    return spans


def _opening(gap: str, after_question: str, prompt: str) -> str:
    """The part of the gap before an answer that the generation prompt supplies."""
    given = commonprefix([gap, prompt])
    if len(given) <= len(commonprefix([gap, after_question])):  # The prompt adds no header.
        return gap.rstrip(" ")
    return given if given in (gap, prompt) else UNFINISHED_TAG.sub("", given)


def _closings(
    after_earlier: str, after_last: str, after_question: str, token: re.Pattern, eos: str | None
) -> frozenset[str]:
    if eos and eos in (shared := commonprefix([after_earlier, after_last])):
        return frozenset({shared[: shared.index(eos) + len(eos)]})
    if not (last := token.search(after_last)):
        raise ValueError(
            f"The chat template ends the last answer with {after_last!r}, which holds no special "
            "token of this tokenizer, so a model would not learn to stop. Make the template write "
            "eos_token after each answer, or add its end-of-turn token to the tokenizer."
        )
    closings = {after_last[: last.end()]}
    # The first token after an earlier answer may only be the header of the user's turn.
    earlier = token.search(after_earlier)
    if earlier and earlier[0] in after_last + after_question:
        closings.add(after_earlier[: earlier.end()])
    return frozenset(closings)


def _marked(message: Mapping[str, Any], turn: int) -> dict[str, Any]:
    """The mark goes before any trailing space, which the template may trim."""
    content, end = message["content"], len(message["content"].rstrip())
    return {**message, "content": content[:end] + MARK.format(turn) + content[end:]}


def _turn_start(text: str, stretch: Span, frame: Frame) -> int | None:
    """After the first opening in the stretch; of two that begin together, the longer."""
    found = [(text.find(opening, *stretch), len(opening)) for opening in frame.openings]
    first = min((at for at, _ in found if at >= 0), default=None)
    return None if first is None else first + max(size for at, size in found if at == first)


def _turn_end(text: str, mark: int, content: str, frame: Frame) -> int | None:
    space = content[len(content.rstrip()) :]
    endings = (
        space[:kept] + closing for kept in range(len(space), -1, -1) for closing in frame.closings
    )
    return next((mark + len(ending) for ending in endings if text.startswith(ending, mark)), None)
