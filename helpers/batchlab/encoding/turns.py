"""Finds the assistant's turns in the text that a chat template renders.

Few templates mark them. Rendering each prefix of a conversation takes quadratic time, and is wrong
for a template that rewrites earlier turns. So a dummy chat is rendered once, to see what the
template writes before and after an answer. Each real chat is then rendered twice: unchanged, and
with a numbered sentinel at the end of each message. Without the sentinels, the texts must be equal.

    <|im_start|>user⏎Hi[0]<|im_end|>⏎<|im_start|>assistant⏎Hello[1]<|im_end|>⏎
                          |------------ opening ----------|        |closing-|
                                                           |---- turn ------|
"""

# ruff: noqa: RUF071 (commonprefix is used on text here, not on paths)

import re
from collections.abc import Mapping, Sequence
from os.path import commonprefix
from typing import Any, NamedTuple

from batchlab.arguments import first_line

Chat = Sequence[Mapping[str, Any]]
Span = tuple[int, int]

# Private-use characters, which no template trims or escapes.
SENTINEL = "\ue000\uf8fe{}\ue001"
SENTINELS = re.compile(SENTINEL.format(r"(\d+)"))
UNFINISHED_TAG = re.compile(r"<[^<>]*$")
REMEDY = 'Use another template, or train_on="all".'


class TurnMarkers(NamedTuple):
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
            f"The chat template raised an error for the roles {roles} ({first_line(error)}). "
            "Change the conversation to suit it, or use another template."
        ) from error


def find_turn_markers(tokenizer: Any) -> TurnMarkers:
    chat = [
        {"role": role, "content": SENTINEL.format(turn)}
        for turn, role in enumerate(["user", "assistant"] * 2)
    ]
    pieces = SENTINELS.split(render(chat, tokenizer))
    if pieces[1::2] != ["0", "1", "2", "3"]:
        raise ValueError(f"The chat template does not write each message once, in order. {REMEDY}")
    before_earlier, after_earlier, before_last, after_last = pieces[2::2]
    after_question, prompt = (
        SENTINELS.split(render(chat[:3], tokenizer, prompt=prompt))[-1] for prompt in (False, True)
    )
    added = sorted(filter(str.strip, tokenizer.get_added_vocab()), key=len, reverse=True)
    token = re.compile("|".join(map(re.escape, added)) or "(?!)")

    openings = {_opening(gap, after_question, prompt) for gap in (before_earlier, before_last)}
    if not all(map(str.strip, openings)):
        raise ValueError(f"The chat template writes no header for an assistant's turn. {REMEDY}")
    # An answer that does not follow a user's turn has only the header, without that turn's end.
    headers = {token.split(opening, maxsplit=1)[-1].lstrip() for opening in openings}
    closings = _closings(after_earlier, after_last, after_question, token, tokenizer.eos_token)
    return TurnMarkers(frozenset(openings | set(filter(token.match, headers))), closings)


def assistant_spans(
    chat: Chat, text: str, turns: Sequence[int], markers: TurnMarkers, tokenizer: Any
) -> list[Span]:
    """The characters of `text` that each of `turns` covers, with its end-of-turn token."""
    pieces = SENTINELS.split(
        render([_with_sentinel(m, turn) for turn, m in enumerate(chat)], tokenizer)
    )
    if "".join(pieces[::2]) != text:
        raise ValueError(
            "The chat template rewrites the end of a message, or treats an empty one differently, "
            f"so the turns cannot be found. Remove empty messages. {REMEDY}"
        )
    regions: dict[int, list[Span]] = {}  # from the previous message's end to this one's
    position = 0
    for piece, turn in zip(pieces[:-1:2], pieces[1::2], strict=True):
        regions.setdefault(int(turn), []).append((position, position + len(piece)))
        position += len(piece)
    spans = []
    for turn in turns:
        if len(found := regions.get(turn, [])) != 1:
            raise ValueError(f"The chat template writes turn {turn} {len(found)} times. {REMEDY}")
        start = _turn_start(text, found[0], markers)
        end = _turn_end(text, found[0][1], chat[turn]["content"], markers)
        if start is None or end is None:
            missing = "assistant's header" if start is None else "end-of-turn token"
            raise ValueError(
                f"The chat template gives turn {turn} no {missing}. Alternate the user's and the "
                f"assistant's turns, starting with the user. {REMEDY}"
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
            f"The chat template ends the last answer with {after_last!r}, which has no special "
            "token of this tokenizer, so a model would not learn to stop. Make the template write "
            "eos_token after each answer, or add its end-of-turn token to the tokenizer."
        )
    closings = {after_last[: last.end()]}
    # The first token after an earlier answer may just be the header of the user's turn.
    earlier = token.search(after_earlier)
    if earlier and earlier[0] in after_last + after_question:
        closings.add(after_earlier[: earlier.end()])
    return frozenset(closings)


def _with_sentinel(message: Mapping[str, Any], turn: int) -> dict[str, Any]:
    """The sentinel goes before any trailing space, which the template may trim."""
    content, end = message["content"], len(message["content"].rstrip())
    return {**message, "content": content[:end] + SENTINEL.format(turn) + content[end:]}


def _turn_start(text: str, region: Span, markers: TurnMarkers) -> int | None:
    """After the first opening in the region; if two start together, after the longer."""
    found = [(text.find(opening, *region), len(opening)) for opening in markers.openings]
    first = min((at for at, _ in found if at >= 0), default=None)
    return None if first is None else first + max(size for at, size in found if at == first)


def _turn_end(text: str, start: int, content: str, markers: TurnMarkers) -> int | None:
    space = content[len(content.rstrip()) :]
    endings = (
        space[:kept] + closing for kept in range(len(space), -1, -1) for closing in markers.closings
    )
    return next((start + len(x) for x in endings if text.startswith(x, start)), None)
