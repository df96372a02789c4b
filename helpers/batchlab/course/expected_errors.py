"""Faults made on purpose, shown without stopping Run All."""

import contextlib
import re
import textwrap
from collections.abc import Iterator

# Colour codes, and the names of graph nodes and devices that TensorFlow puts around a cause.
_NOISE = re.compile(
    r"\x1b\[[0-9;]*m|\{\{function_node \S+\}\}| \[Op:\w+\] name:.*| for '\{\{node .*"
)


@contextlib.contextmanager
def expect_error(
    kind: type[BaseException] | tuple[type[BaseException], ...], match: str
) -> Iterator[None]:
    """Print the error that the block raises, and fail if it raises no such error.

    `match` is plain text or a regular expression. Only the lines of the message that it touches
    are printed, since TensorFlow wraps a one-line cause in pages of traceback.
    """
    try:
        yield
    except kind as error:
        message = _NOISE.sub("", str(error))
        found = _search(match, message)
        if found is None:
            raise AssertionError(
                f"Expected an error about {match!r}, but got: {message}"
            ) from error
        before = message[: found.start()].rpartition("\n")[2]
        after = message[found.end() :].partition("\n")[0]
        name = f"{type(error).__name__}: "
        cause = (before + found.group() + after).strip().removeprefix(name)
        print(textwrap.fill(name + cause, 100, break_long_words=False))
    else:
        raise AssertionError(f"Expected an error about {match!r}, but the code ran without one.")


def _search(match: str, message: str) -> re.Match[str] | None:
    try:
        return re.search(re.escape(match), message) or re.search(match, message)
    except re.error:  # plain text with a stray bracket
        return None
