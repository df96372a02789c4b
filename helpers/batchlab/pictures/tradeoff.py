"""One measured quantity against another, with the spread of each."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from batchlab.pictures.canvas import SERIES, add_legend, listed, name_axes, new_picture


def show_tradeoff(
    runs: Mapping[str, tuple[Sequence[float], Sequence[float]]], *, title: str, x: str, y: str
) -> Figure:
    """Plot one measurement against another, with the spread of each over several runs.

    Args:
        runs: For each name, its x values and its y values. The mark is at their medians, and the
            bars reach from the lowest to the highest.
        title: The title of the figure.
        x: The label of the x axis.
        y: The label of the y axis.

    Returns:
        A matplotlib figure.

    Example:
        >>> import batchlab
        >>> runs = {"padded": ([90, 110], [0.7, 0.8]), "flat": ([190, 210], [0.7, 0.8])}
        >>> batchlab.show_tradeoff(runs, title="Faster", x="speed", y="accuracy").get_label()
        'Faster. A plot of accuracy against speed. padded: 100 and 0.75; flat: 200 and 0.75.'
    """
    if not runs or not all(len(xs) and len(ys) for xs, ys in runs.values()):
        raise ValueError("Each name needs at least one value for x and one for y.")
    spans = {name: [np.quantile(v, [0, 0.5, 1]) for v in pair] for name, pair in runs.items()}
    in_words = listed(f"{name}: {xs[1]:.4g} and {ys[1]:.3g}" for name, (xs, ys) in spans.items())
    figure, (panel,) = new_picture(title, f"A plot of {y} against {x}. {in_words}", 4.2)
    marks, styles = [], zip(cycle(SERIES), cycle("os^DvP*"))
    for (xs, ys), (colour, marker) in zip(spans.values(), styles, strict=False):
        bars = {"xerr": np.diff(xs)[:, None], "yerr": np.diff(ys)[:, None], "capsize": 3}
        marks.append(panel.errorbar(xs[1], ys[1], fmt=marker, color=colour, ms=9, **bars)[0])
    panel.set_xlim(left=min(0, panel.get_xlim()[0]))
    name_axes(panel, x, y)
    add_legend(figure, marks, list(runs), loc="outside right center")
    return figure
