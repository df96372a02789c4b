"""Calls a learner's function so that it comes back, even if it would loop or yield for ever."""

import re
import sys
import sysconfig
from collections.abc import Callable, Iterator
from itertools import islice
from types import FrameType
from typing import Any

MOST_ITEMS = 10_000
_STANDARD = re.escape(sysconfig.get_path("stdlib"))
_LIBRARY = re.compile(rf"^<frozen |^{_STANDARD}|[\\/](site|dist)-packages[\\/]", re.IGNORECASE)


class Endless(BaseException):
    """Not an `Exception`, so that a learner's `except Exception` lets it through."""


def run(function: Callable[..., Any], arguments: tuple[Any, ...], most_turns: int) -> Any:
    """The result, with its generators read into lists.

    Turns of the learner's own loops are counted, not seconds, so every machine gives one verdict.
    Libraries are not counted: importing one takes millions.
    """
    turns = {"line": 0, "opcode": 0}

    def on_call(frame: FrameType, *_: Any) -> Any:
        if frame.f_globals is globals() or _LIBRARY.search(frame.f_code.co_filename):
            return None
        frame.f_trace_opcodes = True  # in Python 3.11, `while True: pass` starts no new line
        reached = {"line": -1, "opcode": -1}

        def on_step(frame: FrameType, event: str, _: Any) -> Any:
            if event in reached:
                went_back, reached[event] = frame.f_lasti <= reached[event], frame.f_lasti
                turns[event] += went_back
                if went_back and turns[event] > most_turns:
                    raise Endless(f"a loop was stopped after {most_turns:,} turns; does it end?")
            return on_step

        return on_step

    debugger = sys.gettrace()
    sys.settrace(on_call)
    try:
        return _read_out(function(*arguments))
    finally:
        sys.settrace(debugger)


def _read_out(value: Any) -> Any:
    if isinstance(value, Iterator):
        items = [_read_out(item) for item in islice(value, MOST_ITEMS + 1)]
        if len(items) > MOST_ITEMS:
            raise Endless(f"it was still yielding after {MOST_ITEMS:,} items; does it end?")
        return items
    if type(value) in (list, tuple) and any(isinstance(item, Iterator) for item in value):
        return type(value)(map(_read_out, value))
    return value
