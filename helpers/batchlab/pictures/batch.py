"""Batches drawn cell by cell."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from batchlab.arguments import one_of, whole_number
from batchlab.batch.special_tokens import token_name
from batchlab.batch.tasks import TASKS
from batchlab.batch.view import View, view_of
from batchlab.pictures.canvas import PALETTE, add_legend, drawable, listed, name_axes, new_picture

WIDEST_WITH_TEXT = 20
LONGEST_WORD = 11
REAL, SPECIAL, PADDING, MASKED, IGNORED_LABEL = range(5)  # the order of the palette


def show_batch(
    batch: Any,
    tokenizer: Any,
    *,
    title: str | None = None,
    label_names: Sequence[str] | None = None,
    max_rows: int = 64,
    task: str | None = None,
) -> Figure:
    """Draw any batch: a row an example, a cell a token. Narrow batches show their tokens too."""
    view = view_of(batch, tokenizer, task and one_of("task", task, TASKS))
    kinds = _cell_kinds(view)
    rows, width = kinds.shape
    shown = min(rows, whole_number("max_rows", max_rows, 1))
    with_text = width <= WIDEST_WITH_TEXT and shown <= 16
    row_height = 0.16 if shown <= 16 else 0.07
    if with_text:
        row_height = 0.34 if view.token_labels is None else 0.48
    size = f"{rows} row{'s' * (rows > 1)} of {width} token{'s' * (width > 1)}"
    padding = f"{size}: {(kinds == PADDING).mean():.0%} is padding"
    inches = max(9.0, 0.56 * width + 0.8) if with_text else 9.0
    wrong = view.wrongly_masked
    description = f"A grid of {rows} by {width} cells, by kind: {_census(kinds)}"
    if wrong.any():
        description += f". Crosses mark {wrong.sum()} cells where the attention mask is wrong"
    height = 1.55 + row_height * shown
    figure, (panel,) = new_picture(title or padding, description, height, inches)
    _paint(panel, kinds[:shown], outlined=width <= 130)
    name_axes(panel, "position (tokens)", "row" if shown == rows else f"first {shown} rows")
    if with_text:
        _write_tokens(panel, view, shown, tokenizer, label_names)
    if view.packed:
        ys, xs = np.nonzero(view.starts[:shown])
        panel.vlines(xs - 0.5, ys - 0.5, ys + 0.5, color="black", linewidth=1.6)
    elif (names := _row_labels(view, label_names)) and shown <= 16:
        side = panel.secondary_yaxis("right")
        side.set_yticks(range(shown), names[:shown], fontsize=8, parse_math=False)
        side.set_ylabel("label")
    handles = _swatches(kinds[:shown])
    ys, xs = np.nonzero(wrong[:shown])
    if len(ys):
        corner = 0.36 if with_text else 0
        handles["attention mask is wrong here"] = panel.scatter(
            xs + corner, ys - corner * 0.8, marker="x", color="black", s=14, linewidths=1
        )
    add_legend(figure, [*handles.values()], [*handles], loc="outside lower center", ncols=6)
    return figure


def show_padding(
    loaders: Mapping[str, Iterable[Any]], tokenizer: Any, *, title: str, count: int = 4
) -> Figure:
    """The first `count` batches of each loader, one under another and all to one scale."""
    grids = {
        name: [_cell_kinds(view_of(batch, tokenizer)) for batch in islice(loader, count)]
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


def _cell_kinds(view: View) -> np.ndarray:
    kinds = np.full(view.ids.shape, REAL)
    if view.token_labels is not None and view.task != "masked_lm":
        kinds[~view.labelled] = IGNORED_LABEL
    kinds[np.isin(view.ids, list(view.tokens.all))] = SPECIAL
    kinds[view.ids == view.tokens.mask] = MASKED
    kinds[~view.real] = PADDING
    if view.task == "masked_lm":
        kinds[view.labelled] = MASKED
    return kinds


def _paint(panel: Any, kinds: np.ndarray, outlined: bool) -> None:
    rows, width = kinds.shape
    colours = ListedColormap(list(PALETTE.values()))
    cells = np.ma.masked_less(kinds, 0)
    panel.imshow(cells, cmap=colours, vmin=-0.5, vmax=4.5, aspect="auto", interpolation="nearest")
    if outlined:
        panel.hlines(np.arange(1, rows) - 0.5, -0.5, width - 0.5, color="white", linewidth=0.8)
        panel.vlines(np.arange(1, width) - 0.5, -0.5, rows - 0.5, color="white", linewidth=0.4)
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_locator(
            MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])
        )


def _census(kinds: np.ndarray) -> str:
    counts = zip(PALETTE, np.bincount(kinds.ravel()), strict=False)
    return listed(f"{name} {count}" for name, count in counts if count)


def _swatches(kinds: np.ndarray) -> dict[str, Any]:
    present = set(np.unique(kinds))
    colours = enumerate(PALETTE.items())
    return {name: Patch(facecolor=colour) for kind, (name, colour) in colours if kind in present}


def _write_tokens(
    panel: Any, view: View, rows: int, tokenizer: Any, label_names: Sequence[str] | None
) -> None:
    labels, width = view.token_labels, view.ids.shape[1]
    room = 9 if width > 11 else 12

    def write(row: float, column: int, text: str, **style: Any) -> None:
        text = text if len(text) <= LONGEST_WORD + 3 else text[:LONGEST_WORD] + "…"
        if len(text) > room + 1 and labels is None:  # two lines, rather than tiny letters
            text = f"{text[: len(text) // 2]}\n{text[len(text) // 2 :]}"
        size = min(8.5, 6.9 * room / max(1, *map(len, text.split("\n"))))
        place = {"ha": "center", "va": "center", "color": "black", "parse_math": False}
        panel.text(column, row, text, fontsize=size, linespacing=0.95, **place, **style)

    def token(number: Any) -> str:
        return drawable(token_name(tokenizer, number))

    for row, column in np.ndindex(rows, width):
        write(row - 0.17 * (labels is not None), column, token(view.ids[row, column]))
        if labels is not None and view.labelled[row, column]:
            label = labels[row, column]
            name = _label_name(label, label_names) if view.task == "tag" else token(label)
            write(row + 0.22, column, name, fontstyle="italic")


def _row_labels(view: View, names: Sequence[str] | None) -> list[str]:
    labels = view.example_labels
    if labels is None or len(labels) * view.choices != len(view.ids):
        return []
    if view.choices > 1:
        return ["right" * (n == label) for label in labels.tolist() for n in range(view.choices)]
    rows = labels.reshape(len(labels), -1)
    if view.task == "multi_label":
        rows = [np.flatnonzero(row) for row in rows]  # type: ignore[assignment]
    return [", ".join(_label_name(label, names) for label in row)[:40] for row in rows]


def _label_name(label: Any, names: Sequence[str] | None) -> str:
    if names is not None and isinstance(label, np.integer) and 0 <= label < len(names):
        return drawable(names[int(label)])
    return f"{label:.3g}" if isinstance(label, np.floating) else drawable(label)
