"""Calls a learner's function and stops it if it loops or yields forever."""

import re
import sys
import sysconfig
from collections.abc import Callable, Iterator
from itertools import islice
from types import FrameType
from typing import Any

MAX_ITEMS = 10_000
_STDLIB = re.escape(sysconfig.get_path("stdlib"))
_LIBRARY = re.compile(rf"^<frozen |^{_STDLIB}|[\\/](site|dist)-packages[\\/]", re.IGNORECASE)


class EndlessLoop(BaseException):
    """Not an `Exception`, so that a learner's `except Exception` lets it through."""


def run(function: Callable[..., Any], arguments: tuple[Any, ...], limit: int) -> Any:
    """Call the function and return its result, with any generators converted to lists.

    The limit is on iterations of the learner's own loops, not on time, so every machine gives the
    same verdict. Loops in libraries are not counted, since an import alone takes millions.
    """
    iterations = {"line": 0, "opcode": 0}

    def on_call(frame: FrameType, *_: Any) -> Any:
        if frame.f_globals is globals() or _LIBRARY.search(frame.f_code.co_filename):
            return None
        frame.f_trace_opcodes = True  # in Python 3.11, `while True: pass` starts no new line
        last_offset = {"line": -1, "opcode": -1}

        def on_step(frame: FrameType, event: str, _: Any) -> Any:
            if event in last_offset:
                jumped_back = frame.f_lasti <= last_offset[event]
                last_offset[event] = frame.f_lasti
                if jumped_back:
                    iterations[event] += 1
                if jumped_back and iterations[event] > limit:
                    raise EndlessLoop(f"a loop ran for over {limit:,} iterations; does it end?")
            return on_step

        return on_step

    debugger = sys.gettrace()
    sys.settrace(on_call)
    try:
        return _materialize(function(*arguments))
    finally:
        sys.settrace(debugger)


def _materialize(value: Any) -> Any:
    if isinstance(value, Iterator):
        items = [_materialize(item) for item in islice(value, MAX_ITEMS + 1)]
        if len(items) > MAX_ITEMS:
            raise EndlessLoop(f"it was still yielding after {MAX_ITEMS:,} items; does it end?")
        return items
    if type(value) in (list, tuple) and any(isinstance(item, Iterator) for item in value):
        return type(value)(map(_materialize, value))
    return value
