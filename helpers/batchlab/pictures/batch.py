"""Batches drawn cell by cell."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from batchlab.arguments import whole_number
from batchlab.batch.sequences import with_task
from batchlab.batch.task_inference import recognize_text_labels
from batchlab.batch.view import View, view_of
from batchlab.pictures import transcript
from batchlab.pictures.canvas import add_legend, drawable, listed, name_axes, new_picture
from batchlab.pictures.cells import (
    COLOURS,
    PADDING,
    PADDING_TARGET,
    SPECIAL_TARGET,
    TARGET,
    Side,
    cell_kinds,
    cell_words,
    label_name,
    sides_of,
)
from batchlab.tasks import task_named

WIDEST_WITH_TEXT = 20
LONGEST_WORD = 11
MOST_WRITTEN = 2000


def show_batch(
    batch: Any,
    tokenizer: Any,
    *,
    title: str | None = None,
    label_names: Sequence[str] | None = None,
    max_rows: int = 64,
    task: str | None = None,
    max_tokens: int | None = None,
) -> Figure:
    """Draw any batch: a row an example, a cell a token. Narrow batches show their tokens too.

    Under a wider grid, the first `max_tokens` tokens are written out. Left out, that is 2,000 for
    a model that writes text or for up to four rows, and otherwise none.
    """
    view = view_of(batch, tokenizer, task_named(task))
    end = getattr(tokenizer, "eos_token_id", None)
    view = with_task(
        view, view.task if task else recognize_text_labels([view.arrays], view.task, end)
    )
    sides = sides_of(view, tokenizer)
    shown = min(len(view.ids), whole_number("max_rows", max_rows, 1))
    width = max(side.kinds.shape[1] for side in sides)
    with_text = width <= WIDEST_WITH_TEXT and shown <= 16
    if max_tokens is None:
        max_tokens = MOST_WRITTEN * (view.task.writes_text or view.task.prompts or shown <= 4)
    text = None
    if whole_number("max_tokens", max_tokens, 0) and not with_text:
        text = transcript.lay_out(sides, shown, max_tokens, tokenizer, label_names)

    row_height = 0.16 if shown <= 16 else 0.07
    if with_text:
        row_height = 0.34 if view.token_labels is None else 0.64 if view.task.writes_text else 0.48
    heights = [row_height * shown] * len(sides)
    heights += [transcript.LINE_INCHES * text.lines] if text else []
    inches = max(9.0, 0.56 * width + 0.8) if with_text else 9.0
    figure, panels = _stack(title or _title(sides), _description(sides), heights, inches)
    handles = _swatches(np.concatenate([side.kinds[:shown].ravel() for side in sides]))
    for panel, side in zip(panels, sides, strict=False):
        _draw_grid(panel, side, shown, width)
        if with_text:
            _write_tokens(panel, side, shown, width, tokenizer, label_names)
    if not view.packed and (names := _row_labels(view, label_names)) and shown <= 16:
        right = panels[0].secondary_yaxis("right")
        right.set_yticks(range(shown), names[:shown], fontsize=8, parse_math=False)
        right.set_ylabel("label")
    ys, xs = np.nonzero(view.wrongly_masked[:shown])
    if len(ys):
        corner = 0.36 if with_text else 0
        handles["attention mask is wrong here"] = panels[0].scatter(
            xs + corner, ys - corner * 0.8, marker="x", color="black", s=14, linewidths=1
        )
    if text:
        transcript.draw(panels[-1], text)
    columns = 3 if sum(map(len, handles)) > 75 else 6
    add_legend(figure, [*handles.values()], [*handles], loc="outside lower center", ncols=columns)
    return figure


def show_padding(
    loaders: Mapping[str, Iterable[Any]], tokenizer: Any, *, title: str, count: int = 4
) -> Figure:
    """The first `count` batches of each loader, one under another and all to one scale."""
    grids = {
        name: [cell_kinds(view_of(batch, tokenizer)) for batch in islice(loader, count)]
        for name, loader in loaders.items()
    }
    if not grids or not all(grids.values()):
        raise ValueError("A loader gave no batch to draw. Check that its dataset is not empty.")
    width = max(grid.shape[1] for stack in grids.values() for grid in stack)
    tallest = max(sum(len(grid) for grid in stack) for stack in grids.values())
    gap = max(1, tallest // 35)
    cells = {name: np.concatenate([g.ravel() for g in stack]) for name, stack in grids.items()}
    shares = {name: f"{name}: {(x == PADDING).mean():.0%} padding" for name, x in cells.items()}
    description = f"Batches drawn to one scale. {listed(shares.values())}"
    figure, panels = new_picture(title, description, 4.4, panels=len(grids))
    for panel, (name, stack) in zip(panels, grids.items(), strict=True):
        sheet, top = np.full((tallest + gap * (count - 1), width), -1), 0
        for grid in stack:
            sheet[top : top + len(grid), : grid.shape[1]] = grid
            top += len(grid) + gap
        _paint(panel, sheet, outlined=False)
        panel.set_title(drawable(shares[name]), fontsize=10, parse_math=False)
        panel.set(xlabel="position (tokens)", yticks=[])
    panels[0].set_ylabel("rows, batch after batch")
    handles = _swatches(np.concatenate(list(cells.values())))
    add_legend(figure, [*handles.values()], [*handles], loc="outside lower center", ncols=5)
    return figure


def _title(sides: Sequence[Side]) -> str:
    rows, width = sides[0].kinds.shape
    size = f"{rows} row{'s' * (rows > 1)} of {width} token{'s' * (width > 1)}"
    kinds = np.concatenate([side.kinds.ravel() for side in sides])
    padding = f"{np.isin(kinds, (PADDING, PADDING_TARGET)).mean():.0%} is padding"
    if kinds.max() < TARGET:
        return f"{size}: {padding}"
    if len(sides) > 1:
        size += f" in and {sides[-1].kinds.shape[1]} out"
    targets = int(np.isin(kinds, (TARGET, SPECIAL_TARGET, PADDING_TARGET)).sum())
    return f"{size}: {targets:,} target{'s' * (targets != 1)}, and {padding}"


def _description(sides: Sequence[Side]) -> str:
    grids = [
        f"{f'{name.capitalize()}: a' if name else 'A'} grid of {len(kinds)} by {kinds.shape[1]} "
        f"cells, by kind: {_census(kinds)}"
        for name, _, kinds in sides
    ]
    if wrong := sides[0].view.wrongly_masked.sum():
        grids.append(f"Crosses mark {wrong} cells where the attention mask is wrong")
    return ". ".join(grids)


def _stack(
    title: str, description: str, heights: Sequence[float], inches: float
) -> tuple[Figure, list[Any]]:
    """Panels one under another, each with room for its axis."""
    figure, panels = new_picture(
        title, description, 0.9 + 0.65 * len(heights) + sum(heights), inches
    )
    if len(heights) > 1:
        panels[0].remove()
        panels = list(figure.subplots(len(heights), height_ratios=heights))
        for panel in panels:
            panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _draw_grid(panel: Any, side: Side, shown: int, width: int) -> None:
    _paint(panel, side.kinds[:shown], outlined=width <= 130)
    panel.set_xlim(-0.5, width - 0.5)
    rows = "row" if shown == len(side.kinds) else f"first {shown} rows"
    name_axes(panel, f"position in the {side.name}" if side.name else "position (tokens)", rows)
    if side.view.packed:
        ys, xs = np.nonzero(side.view.starts[:shown])
        panel.vlines(xs - 0.5, ys - 0.5, ys + 0.5, color="black", linewidth=1.6)
    ys, xs = np.nonzero(side.kinds[:shown] == SPECIAL_TARGET)
    if width > 130 and len(ys):  # one cell in hundreds is too thin to see
        panel.scatter(xs, ys, color=COLOURS["special token, a target"], edgecolor="black", s=22)


def _paint(panel: Any, kinds: np.ndarray, outlined: bool) -> None:
    rows, width = kinds.shape
    colours = ListedColormap(list(COLOURS.values()))
    cells = np.ma.masked_less(kinds, 0)
    panel.imshow(
        cells,
        cmap=colours,
        vmin=-0.5,
        vmax=len(COLOURS) - 0.5,
        aspect="auto",
        interpolation="nearest",
    )
    if outlined:
        panel.hlines(np.arange(1, rows) - 0.5, -0.5, width - 0.5, color="white", linewidth=0.8)
        panel.vlines(np.arange(1, width) - 0.5, -0.5, rows - 0.5, color="white", linewidth=0.4)
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_locator(
            MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])
        )


def _census(kinds: np.ndarray) -> str:
    counts = zip(COLOURS, np.bincount(kinds.ravel()), strict=False)
    return listed(f"{name} {count}" for name, count in counts if count)


def _swatches(kinds: np.ndarray) -> dict[str, Any]:
    present = set(np.unique(kinds))
    colours = enumerate(COLOURS.items())
    return {name: Patch(facecolor=colour) for kind, (name, colour) in colours if kind in present}


def _write_tokens(
    panel: Any, side: Side, rows: int, width: int, tokenizer: Any, names: Sequence[str] | None
) -> None:
    labels = None if side.name else side.view.token_labels
    room = 9 if width > 11 else max(12, 110 // width)  # the letters that fit across a cell
    tall = labels is None or side.view.task.writes_text

    def write(row: float, column: int, text: str, **style: Any) -> None:
        text = text if len(text) <= LONGEST_WORD + 3 else text[:LONGEST_WORD] + "…"
        if len(text) > room + 1 and tall:  # two lines, rather than tiny letters
            text = f"{text[: len(text) // 2]}\n{text[len(text) // 2 :]}"
        size = min(8.5, 6.9 * room / max(1, *map(len, text.split("\n"))))
        place = {"ha": "center", "va": "center", "color": "black", "parse_math": False}
        panel.text(column, row, text, fontsize=size, linespacing=0.95, **place, **style)

    for row, column in np.ndindex(rows, side.kinds.shape[1]):
        token, label = cell_words(side, row, column, tokenizer, names)
        write(row - 0.22 * (labels is not None), column, token)
        if label is not None:
            write(row + 0.22, column, label, fontstyle="italic")


def _row_labels(view: View, names: Sequence[str] | None) -> list[str]:
    labels = view.example_labels
    if labels is None or len(labels) * view.choices != len(view.ids):
        return []
    if view.choices > 1:
        return ["right" * (n == label) for label in labels.tolist() for n in range(view.choices)]
    rows = labels.reshape(len(labels), -1)
    if view.task.label == "multi-hot":
        rows = [np.flatnonzero(row) for row in rows]  # type: ignore[assignment]
    return [", ".join(label_name(label, names) for label in row)[:40] for row in rows]
