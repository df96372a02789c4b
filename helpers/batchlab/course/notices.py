"""Telling the learner what is going on. All of it goes to stdout, which Jupyter leaves white."""

import sys
import textwrap

WIDTH = 80


def notice(headline: str, explanation: str) -> None:
    """A change of plan, framed so that it stands out from a cell's own output."""
    lines = textwrap.wrap(explanation, WIDTH, break_long_words=False, break_on_hyphens=False)
    print("", "!" * WIDTH, headline, *lines, "!" * WIDTH, sep="\n", flush=True)


def progress(words: str) -> None:
    """Only in a notebook: a script's stdout may be its result."""
    if "ipykernel" in sys.modules:
        print(words, end="", flush=True)
