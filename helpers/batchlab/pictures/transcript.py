"""Rows too wide for a grid's cells, written out as running text with each token in its colour."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from matplotlib.collections import PolyCollection

from batchlab.pictures.cells import COLOURS, PADDING, PADDING_TARGET, Side, cell_words

LINE_INCHES = 0.165
POINTS = 7.5
LETTERS = 124  # that fit a line, in a font whose letters are all as wide
SHORT = {"encoder input": "encoder", "decoder input": "decoder", "decoder labels": "labels"}


class Chip(NamedTuple):
    line: int
    left: float
    text: str
    kind: int


class Transcript(NamedTuple):
    chips: list[Chip]
    headings: dict[int, str]  # by line
    omitted: str  # what `max_tokens` left out

    @property
    def lines(self) -> int:
        return self.chips[-1].line + 1


def lay_out(
    sides: Sequence[Side], rows: int, max_tokens: int, tokenizer: Any, names: Sequence[str] | None
) -> Transcript:
    """Each example starts a line. A run of padding is one chip, which gives its length."""
    chips: list[Chip] = []
    headings: dict[int, str] = {}
    line, written = -1, 0
    for heading, words in _passages(sides, rows, tokenizer, names):
        line, left = line + 1, 0.0
        for text, kind, count in words:
            if written >= max_tokens:
                total = sum(side.kinds.size for side in sides)
                note = f"The first {written:,} of {total:,} tokens. Raise max_tokens for the rest."
                return Transcript(chips, headings, note)
            if not left:
                headings[line] = heading
            elif left + len(text) > LETTERS:
                line, left = line + 1, 0.0
            chips.append(Chip(line, left, text, kind))
            left, written = left + len(text) + 0.7, written + count
    return Transcript(chips, headings, "")


def draw(panel: Any, transcript: Transcript) -> None:
    colours, boxes = list(COLOURS.values()), []
    style = {"family": "DejaVu Sans Mono", "fontsize": POINTS, "color": "black"}
    for line, left, text, _ in transcript.chips:
        right, top, bottom = left + len(text) + 0.5, line - 0.44, line + 0.44
        boxes.append([(left, top), (right, top), (right, bottom), (left, bottom)])
        place = {"ha": "center", "va": "baseline", "in_layout": False, "parse_math": False}
        panel.text((left + right) / 2, line + 0.22, text, **place, **style)
    faces = [colours[chip.kind] for chip in transcript.chips]
    panel.add_collection(PolyCollection(boxes, facecolors=faces, linewidths=0))
    panel.set(xlim=(0, LETTERS + 1), ylim=(transcript.lines - 0.5, -0.5), xticks=[])
    panel.set_yticks([*transcript.headings], [*transcript.headings.values()], fontsize=8)
    panel.set_xlabel(transcript.omitted)
    panel.spines[:].set_visible(False)


def _passages(
    sides: Sequence[Side], rows: int, tokenizer: Any, names: Sequence[str] | None
) -> Iterator[tuple[str, Iterator[tuple[str, int, int]]]]:
    for row in range(rows):
        for side in sides:
            view = side.view
            cuts = np.flatnonzero(view.starts[row])[1:]
            for part, columns in enumerate(np.split(np.arange(view.ids.shape[1]), cuts)):
                heading = f"{row} {SHORT[side.name]}" if side.name else f"row {row}"
                words = _words(side, row, columns, tokenizer, names)
                yield f"at {columns[0]}" if part else heading, words


def _words(
    side: Side, row: int, columns: np.ndarray, tokenizer: Any, names: Sequence[str] | None
) -> Iterator[tuple[str, int, int]]:
    """The text of each chip, its kind, and how many tokens it stands for."""

    def chip(column: int) -> tuple[str, int]:
        token, label = cell_words(side, row, column, tokenizer, names)
        # A causal LM's labels are its tokens, and the colour says which of them count.
        told = label is None or side.view.task.next_token
        return token if told else f"{token}→{label}", side.kinds[row, column]

    for (text, kind), run in groupby(map(chip, columns)):
        count = len(list(run))
        if kind in (PADDING, PADDING_TARGET) and count > 1:
            yield f"{text} ({count} times)", kind, count
        else:
            yield from [(text, kind, 1)] * count
