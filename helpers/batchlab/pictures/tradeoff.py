"""One measured quantity against another, with the spread of each."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from batchlab.pictures.canvas import SERIES, add_legend, listed, name_axes, new_picture


def show_tradeoff(
    runs: Mapping[str, tuple[Sequence[float], Sequence[float]]], *, title: str, x: str, y: str
) -> Figure:
    """A mark at the medians of each name's xs and ys, with bars from the lowest to the highest."""
    if not runs or not all(len(xs) and len(ys) for xs, ys in runs.values()):
        raise ValueError("Each name needs at least one value for x and one for y.")
    spans = {name: [np.quantile(v, [0, 0.5, 1]) for v in pair] for name, pair in runs.items()}
    spelled = listed(f"{name}: {xs[1]:.4g} and {ys[1]:.3g}" for name, (xs, ys) in spans.items())
    figure, (panel,) = new_picture(title, f"A plot of {y} against {x}. {spelled}", 4.2)
    marks, styles = [], zip(cycle(SERIES), cycle("os^DvP*"))
    for (xs, ys), (colour, marker) in zip(spans.values(), styles, strict=False):
        bars = {"xerr": np.diff(xs)[:, None], "yerr": np.diff(ys)[:, None], "capsize": 3}
        marks.append(panel.errorbar(xs[1], ys[1], fmt=marker, color=colour, ms=9, **bars)[0])
    panel.set_xlim(left=min(0, panel.get_xlim()[0]))
    name_axes(panel, x, y)
    add_legend(figure, marks, list(runs), loc="outside right center")
    return figure
