"""Lengths, orders, curves, bars and matrices. Each takes a title that states its finding."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from batchlab.batch.arrays import to_numpy
from batchlab.pictures.canvas import (
    PALETTE,
    SERIES,
    add_legend,
    drawable,
    listed,
    name_axes,
    new_picture,
    shortened,
)

LONGEST_WRITTEN = 45


def show_lengths(lengths: Iterable[int], *, title: str, limits: Sequence[int] = ()) -> Figure:
    """A histogram of example lengths, with the share that each of `limits` would cut."""
    values = np.fromiter(lengths, dtype=int)
    if not len(values):
        raise ValueError("There are no lengths to draw. Check that the dataset is not empty.")
    span = f"{values.min()} to {values.max()} tokens, with a median of {np.median(values):.0f}"
    figure, (panel,) = new_picture(title, f"A histogram of lengths from {span}", 3.2)
    step = max(1, values.max() // 100)
    panel.hist(values, np.arange(0, values.max() + step + 1, step), color=PALETTE["real token"])
    for limit in limits:
        panel.axvline(limit, color="black", linestyle="--", linewidth=1)
        note = f"{limit} cuts {(values > limit).mean():.1%} "
        place = {"transform": panel.get_xaxis_transform(), "ha": "right", "va": "top"}
        panel.text(limit, 1, note, rotation=90, fontsize=9, **place)
    name_axes(panel, "length (tokens)", "examples")
    return figure


def show_order(
    orders: Mapping[str, Iterable[Any]],
    *,
    title: str,
    x: str = "order of arrival, left to right; a gap ends a batch",
) -> Figure:
    """One strip for each sequence of batches of integers, shaded from low to high."""
    strips = [
        np.concatenate([[*np.atleast_1d(to_numpy(batch)), np.nan] for batch in batches])[:-1]
        for batches in orders.values()
    ]
    sheet = np.full((2 * len(strips) - 1, max(map(len, strips))), np.nan)
    for number, strip in enumerate(strips):
        sheet[2 * number, : len(strip)] = strip
    spelled = listed(f"{name}: {_spell(x)}" for name, x in zip(orders, strips, strict=True))
    description = f"Strips of numbers in their order, with | between batches. {spelled}"
    figure, (panel,) = new_picture(title, description, 1.15 + 0.46 * len(strips))
    image = panel.imshow(sheet, cmap="cividis", aspect="auto", interpolation="nearest")
    if sheet.shape[1] <= LONGEST_WRITTEN:
        _write_values(panel, sheet, image.norm(sheet) < 0.55, "{:.0f}")
    else:
        figure.colorbar(image, label="value", aspect=8, pad=0.02)
    names = [drawable(name) for name in orders]
    panel.set_yticks(range(0, len(sheet), 2), names, parse_math=False)
    panel.set_xticks([])
    name_axes(panel, x, "")
    panel.spines[:].set_visible(False)
    panel.tick_params(length=0)
    return figure


def _spell(strip: np.ndarray) -> str:
    if len(strip) > LONGEST_WRITTEN:
        parts = np.array_split(strip[~np.isnan(strip)], 5)
        return "on average " + ", then ".join(f"{part.mean():.0f}" for part in parts)
    return " ".join("|" if np.isnan(value) else f"{value:.0f}" for value in strip)


def show_curves(
    curves: Mapping[str, Any],
    *,
    title: str,
    x: str = "step",
    y: str = "loss",
    smooth: int = 1,
    dots: bool = False,
    log: bool = False,
) -> Figure:
    """Each curve is a list of values, or a dict from x to y. `smooth` averages that many."""
    figure, (panel,) = new_picture(title, f"A plot of {y} against {x}: {listed(curves)}", 3.4)
    styles = zip(cycle(SERIES), cycle(["-", "--", "-.", ":"]), cycle("os^x"))
    for curve, (colour, dashes, marker) in zip(curves.values(), styles, strict=False):
        points = curve if isinstance(curve, Mapping) else dict(enumerate(curve, 1))
        window = max(1, min(smooth, len(points)))
        ys = np.convolve(list(points.values()), np.ones(window) / window, "valid")
        marks = marker if dots or len(ys) <= 20 else ""
        look = {"linestyle": "" if dots else dashes, "markersize": 2 if len(ys) > 60 else 4}
        panel.plot(list(points)[window - 1 :], ys, color=colour, marker=marks, **look)
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    panel.set_yscale("log" if log else "linear")
    name_axes(panel, x, y if smooth == 1 else f"{y} (mean of {smooth} steps)")
    if len(curves) > 1:
        place = {"loc": "outside lower center", "ncols": 4, "markerscale": 1.5}
        add_legend(figure, list(panel.lines), list(curves), **place)
    return figure


def show_bars(values: Mapping[str, float], *, title: str, x: str, form: str = "{:.2f}") -> Figure:
    """One named bar for each value, with the value written at its end in the format `form`."""
    spelled = listed(f"{name}: {form.format(value)}" for name, value in values.items())
    figure, (panel,) = new_picture(title, f"Bars of {x}. {spelled}", 1.2 + 0.3 * len(values))
    bars = panel.barh(range(len(values)), list(values.values()), color=SERIES[0])
    written = [drawable(form.format(value)) for value in values.values()]
    panel.bar_label(bars, written, padding=3, parse_math=False)
    names = [shortened(name, 80) for name in values]
    panel.set_yticks(range(len(values)), names, parse_math=False)
    panel.set_ylim(len(values) - 0.4, -0.6)
    panel.margins(x=0.12)
    name_axes(panel, x, "")
    return figure


def show_matrix(
    matrices: Mapping[str, Any], *, title: str, ticks: Sequence[str], x: str, y: str, unit: str
) -> Figure:
    """Square matrices side by side on one scale, such as attention maps or confusion counts."""
    grids = [to_numpy(matrix) for matrix in matrices.values()]
    description = f"Shaded squares ({unit}), with {y} down the side and {x} across"
    if len(grids) == 1 and grids[0].dtype.kind == "i" and len(ticks) <= 14:
        description += f". {listed(map('{}: {}'.format, ticks, grids[0].tolist()))}"
    figure, panels = new_picture(title, description, 4.8, 6.2 if len(grids) == 1 else 9, len(grids))
    highest = max(grid.max() for grid in grids)
    names = [shortened(tick, 28) for tick in ticks]
    for panel, name, grid in zip(panels, matrices, grids, strict=True):
        image = panel.imshow(grid, cmap="Greys", vmin=0, vmax=highest)
        panel.spines[:].set_visible(True)
        panel.set_title(drawable(name), fontsize=10, parse_math=False)
        panel.set_xticks(range(len(names)), names, rotation=90, fontsize=8, parse_math=False)
        panel.set_yticks(range(len(names)), names, fontsize=8, parse_math=False)
        name_axes(panel, x, y if panel is panels[0] else "")
        if grid.dtype.kind == "i" and len(grid) <= 14:
            _write_values(panel, grid, grid > highest / 2, "{}")
    figure.colorbar(image, ax=panels, shrink=0.8).set_label(drawable(unit), parse_math=False)
    return figure


def _write_values(panel: Any, grid: np.ndarray, on_dark: Any, form: str) -> None:
    for row, column in zip(*np.nonzero(~np.isnan(grid)), strict=True):
        colour = "white" if on_dark[row, column] else "black"
        text = form.format(grid[row, column])
        panel.text(column, row, text, ha="center", va="center", fontsize=8, color=colour)
