"""The figure that every picture is drawn on, the palette, and text that stays text."""

import base64
import contextlib
import html
import io
import textwrap
import unicodedata
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from matplotlib import font_manager, get_data_path
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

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
FONT = "DejaVu Sans"
_OWN_FONT = str(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))  # it comes with matplotlib


class Picture(Figure):
    """Shows once in a notebook, whether or not it ends its cell. Its label is its alt text."""

    def draw(self, renderer: Any) -> None:
        for text in self.findobj(Text):
            if not text.get_parse_math():  # it may be the user's, whatever their settings are
                text.set_usetex(False)
            if families := set(map(_family_for, set(text.get_text()))) - {FONT, None}:
                fallbacks = dict.fromkeys([*text.get_fontfamily(), *sorted(map(str, families))])
                text.set(fontfamily=list(fallbacks), fontweight="normal")  # it may have no bold
        super().draw(renderer)

    def _ipython_display_(self) -> None:
        from IPython.display import display

        png = io.BytesIO()
        self.savefig(png, format="png", dpi=96)
        title = " ".join(self.get_suptitle().split())
        encoded, alt = base64.b64encode(png.getvalue()).decode(), str(self.get_label())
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
    shown = drawable(title)
    room = width * 9.5 / (1 + sum(map(_is_wide, shown)) / max(1, len(shown)))
    wrapped = textwrap.fill(shown, int(room))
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
    # A legend leaves out a name that starts with an underscore, so the names go in afterwards.
    legend = owner.legend(handles, ["name"] * len(names), frameon=False, **place)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=drawable(name), parse_math=False)


def drawable(text: object) -> str:
    """A character that no font has is spelled as its code, rather than drawn as an empty box."""
    return "".join(
        character if _family_for(character) else f"<U+{ord(character):04X}>"
        for character in str(text).replace("\n", " ")
    )


def shortened(text: object, longest: int) -> str:
    """The middle goes, since names that differ often begin alike."""
    whole, half = drawable(text), longest // 2
    return whole if len(whole) <= longest else f"{whole[: longest - half - 1]}…{whole[-half:]}"


def _is_wide(character: str) -> bool:
    return unicodedata.east_asian_width(character) in ("W", "F")


def _family_for(character: str) -> str | None:
    if ord(character) in _glyphs(_OWN_FONT):
        return FONT
    # Other scripts need shaping, and emoji a colour font, which matplotlib may not manage.
    east_asian = _is_wide(character) or unicodedata.name(character, "").startswith(
        ("HALF", "HANGUL")
    )
    if not east_asian or unicodedata.category(character) == "So":
        return None
    return next((_family(x) for x in _east_asian_fonts() if ord(character) in _glyphs(x)), None)


@cache
def _east_asian_fonts() -> list[str]:
    """The files are searched, since matplotlib's own list lacks a font installed after it."""
    found = []
    for path in font_manager.findSystemFonts():
        with contextlib.suppress(OSError, RuntimeError):
            font = FT2Font(path)
            usable = font.scalable and "last" not in font.family_name.lower()  # LastResort: boxes
            if usable and any(font.get_char_index(ord(sample)) for sample in "中あ한"):
                found.append(("Serif" in font.family_name, font.style_name != "Regular", path))
    return [path for *_, path in sorted(found)]


@cache
def _family(path: str) -> str:
    font_manager.fontManager.addfont(path)
    return FT2Font(path).family_name


@cache
def _glyphs(path: str) -> frozenset[int]:
    return frozenset(font_manager.get_font(path).get_charmap())
