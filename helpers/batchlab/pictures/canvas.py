"""The figure that every picture is drawn on, the palette, and text that stays text."""

import base64
import html
import io
import textwrap
from collections.abc import Iterable
from functools import cache
from typing import Any

import matplotlib.pyplot as plt
from matplotlib import font_manager
from matplotlib.figure import Figure

# From Okabe and Ito's colour-blind-safe set. Curves and bars keep clear of the cells' colours.
PALETTE = {
    "real token": "#56B4E9",
    "special token": "#E69F00",
    "padding": "#E2E2E2",
    "masked": "#CC79A7",
    "ignored label": "#F0E442",
}
SERIES = ("#0072B2", "#D55E00", "#009E73", "#000000")
WIDTH_INCHES = 9.0


class Picture(Figure):
    """Shows once in a notebook, whether or not it ends its cell. Its label is its alt text."""

    def _ipython_display_(self) -> None:
        from IPython.display import display

        png = io.BytesIO()
        self.savefig(png, format="png", dpi=96)
        title = " ".join(self.get_suptitle().split())
        encoded, alt = base64.b64encode(png.getvalue()).decode(), self.get_label()
        shown = {"image/png": encoded, "text/plain": f"<Picture: {title}>"}
        # JupyterLab ignores the alt text in a PNG's metadata, and prefers HTML where there is some.
        shown["text/html"] = f'<img alt="{html.escape(alt)}" src="data:image/png;base64,{encoded}">'
        display(shown, metadata={"image/png": {"alt": alt}}, raw=True)
        plt.close(self)


def new_picture(
    title: str, description: str, height: float, width: float = WIDTH_INCHES, panels: int = 1
) -> tuple[Figure, list[Any]]:
    """`description` follows the title for a reader who cannot see the picture."""
    figure = plt.figure(FigureClass=Picture, figsize=(width, height), layout="constrained")
    figure.set_label(" ".join(f"{title}. {description}.".split()))
    wrapped = textwrap.fill(drawable(title), int(width * 9.5))
    figure.suptitle(wrapped, fontsize=12, fontweight="bold", parse_math=False)
    axes = list(figure.subplots(1, panels, sharey=True, squeeze=False)[0])
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def listed(parts: Iterable[object]) -> str:
    return "; ".join(map(str, parts))


def name_axes(panel: Any, x: str, y: str) -> None:
    panel.set_xlabel(drawable(x), parse_math=False)
    panel.set_ylabel(drawable(y), parse_math=False)


def add_legend(owner: Any, handles: list[Any], names: list[str], **place: Any) -> None:
    legend = owner.legend(handles, [drawable(name) for name in names], frameon=False, **place)
    for text in legend.get_texts():
        text.set_parse_math(False)


def drawable(text: object) -> str:
    """A character that the font lacks is spelled as its code, rather than drawn as an empty box."""
    return "".join(
        character if ord(character) in _glyphs() else f"<U+{ord(character):04X}>"
        for character in str(text).replace("\n", " ")
    )


@cache
def _glyphs() -> frozenset[int]:
    return frozenset(font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap())
