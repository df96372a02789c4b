"""Checks on arguments, worded the same everywhere."""

from collections.abc import Collection
from numbers import Integral
from typing import Any


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} is {value!r}. Give a whole number of at least {least}.")
    return int(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(
            f"{name} is {value!r}, which is unknown. Use one of: {', '.join(choices)}."
        )
    return value


def first_line(error: BaseException) -> str:
    """Another library's failure, short enough to quote in a message of ours."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__
