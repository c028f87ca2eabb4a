"""Renders names in any script, with installed fonts for the characters that DejaVu Sans lacks."""

import contextlib
import functools
import itertools
import math
import unicodedata
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.ft2font import FT2Font
from PIL import Image, ImageDraw, ImageFont

from engine.common.text import escape_terminal_controls

DEFAULT_FONT_FILE = str(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"))
_LINE_HEIGHT = 1.35
_BASELINE = 1.02
"""Both are multiples of the font size, and leave room for stacked accents."""
_MAX_CHARACTER_COUNT = 200
# Marks, joiners and spaces stay in the preceding run, since shaping does not cross runs.
_DEPENDENT_CATEGORIES = ("Mn", "Mc", "Me", "Cf", "Zs")


class TextRun(NamedTuple):
    font_file: str
    text: str


def split_by_font(text: str) -> list[TextRun]:
    r"""Split `text` into runs that one font can render each.

    A character that no font has becomes an escape, such as `\u738b`, so names stay distinct.
    """
    characters: list[TextRun] = []
    for character in escape_terminal_controls(text):
        font_file: str | None = characters[-1].font_file if characters else DEFAULT_FONT_FILE
        is_dependent = unicodedata.category(character) in _DEPENDENT_CATEGORIES
        if not (font_file and is_dependent and _has_glyph(font_file, character)):
            font_file = _find_font_file(character)
        if font_file:
            characters.append(TextRun(font_file, character))
        else:
            characters.append(TextRun(DEFAULT_FONT_FILE, ascii(character)[1:-1]))
    return [
        TextRun(font_file, "".join(run.text for run in runs))
        for font_file, runs in itertools.groupby(characters, lambda run: run.font_file)
    ]


def render_text(text: str, font_size: int, max_width: int) -> Image.Image:
    """Return one line of `text` as a mask. Its middle is elided if it exceeds `max_width`."""
    for kept_count in range(min(len(text), _MAX_CHARACTER_COUNT), -1, -1):
        runs = split_by_font(elide_text(text, kept_count))
        widths = [_load_font(run.font_file, font_size).getlength(run.text) for run in runs]
        if sum(widths) <= max_width:
            break
    mask = Image.new("L", (max(1, math.ceil(sum(widths))), round(_LINE_HEIGHT * font_size)))
    for run, left in zip(runs, itertools.accumulate(widths, initial=0.0), strict=False):
        font = _load_font(run.font_file, font_size)
        ImageDraw.Draw(mask).text((left, _BASELINE * font_size), run.text, 255, font, anchor="ls")
    return mask


def elide_text(text: str, kept_count: int) -> str:
    """Keep `kept_count` characters from both ends, as names and paths often differ at the end."""
    if len(text) <= kept_count:
        return text
    return f"{text[: (kept_count + 1) // 2]}…{text[len(text) - kept_count // 2 :]}"


@functools.cache
def _find_font_file(character: str) -> str | None:
    if _has_glyph(DEFAULT_FONT_FILE, character):
        return DEFAULT_FONT_FILE
    return next((file for file in _list_installed_fonts() if _has_glyph(file, character)), None)


def _has_glyph(font_file: str, character: str) -> bool:
    return ord(character) in _read_code_points(font_file)


@functools.lru_cache(16)
def _read_code_points(font_file: str) -> frozenset[int]:
    return frozenset(FT2Font(font_file).get_charmap())


@functools.cache
def _list_installed_fonts() -> list[str]:
    """Return the scalable fonts, with regular sans-serif ones first."""
    from matplotlib.font_manager import findSystemFonts  # slow to import

    sort_keys = {}
    for file in findSystemFonts():
        with contextlib.suppress(OSError, RuntimeError):  # FreeType cannot read it
            font = FT2Font(file)
            if font.scalable:
                is_regular = font.style_name in ("Regular", "Book")
                sort_keys[file] = (not is_regular, "Sans" not in font.family_name, file)
    return sorted(sort_keys, key=sort_keys.__getitem__)


@functools.lru_cache(32)
def _load_font(font_file: str, font_size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(font_file, font_size)
