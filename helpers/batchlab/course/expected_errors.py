"""Showing a deliberate error without stopping Run All."""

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

    Only the lines of the message that contain the match are printed, since TensorFlow wraps a
    one-line cause in pages of traceback.

    Args:
        kind: The expected exception class, or a tuple of them. Any other exception propagates.
        match: Plain text or a regular expression to find in the error message.

    Returns:
        A context manager.

    Raises:
        AssertionError: If the block raises nothing, or the message does not match.

    Example:
        >>> import batchlab
        >>> with batchlab.expect_error(ValueError, "invalid literal"):
        ...     int("seven")
        ValueError: invalid literal for int() with base 10: 'seven'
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
