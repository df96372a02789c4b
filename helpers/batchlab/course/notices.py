"""Messages for the learner. They go to stdout, since Jupyter shows stderr in red."""

import builtins
import textwrap

WIDTH = 80


def notice(headline: str, explanation: str) -> None:
    """Print a warning in a frame, so that it stands out from a cell's own output."""
    lines = textwrap.wrap(explanation, WIDTH, break_long_words=False, break_on_hyphens=False)
    print("", "!" * WIDTH, headline, *lines, "!" * WIDTH, sep="\n", flush=True)


def progress(text: str) -> None:
    """Print only in a notebook, since a script's stdout may be its result."""
    if hasattr(builtins, "get_ipython"):
        print(text, end="", flush=True)
