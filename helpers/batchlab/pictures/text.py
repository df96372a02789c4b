"""A user's text in a picture: which font has each character, and what to draw if none has."""

import unicodedata
from functools import cache
from pathlib import Path

from matplotlib import font_manager, get_data_path

FONT = "DejaVu Sans"  # it comes with matplotlib
_FONT_FILE = str(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))


def drawable(text: object) -> str:
    """A character that no font has is spelled as its code, rather than drawn as an empty box."""
    return "".join(
        character if family_for(character) else f"<U+{ord(character):04X}>"
        for character in str(text).replace("\n", " ")
    )


def shortened(text: object, longest: int) -> str:
    """The middle is left out, since different names often begin alike."""
    whole, half = drawable(text), longest // 2
    return whole if len(whole) <= longest else f"{whole[: longest - half - 1]}…{whole[-half:]}"


def is_wide(character: str) -> bool:
    return unicodedata.east_asian_width(character) in ("W", "F")


@cache
def family_for(character: str) -> str | None:
    """The first of matplotlib's fonts that has this character."""
    if _has(_FONT_FILE, character):
        return FONT
    # Other scripts need shaping, and emoji a colour font, which matplotlib may not manage.
    name = unicodedata.name(character, "")
    east_asian = is_wide(character) or name.startswith(("HALFWIDTH", "HANGUL"))
    if not east_asian or unicodedata.category(character) == "So":
        return None
    # The font Last Resort draws every character as a box.
    fonts = sorted(font_manager.fontManager.ttflist, key=lambda x: ("Serif" in x.name, x.name))
    usable = (font for font in fonts if "last" not in font.name.lower())
    return next((font.name for font in usable if _has(font.fname, character)), None)


def _has(font_file: str, character: str) -> bool:
    try:
        return bool(font_manager.get_font(font_file).get_char_index(ord(character)))
    except OSError:  # the font was removed after matplotlib listed it
        return False
