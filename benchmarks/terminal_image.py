"""Draws a Textual screen as an image, with the fonts that matplotlib includes."""

import functools
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont
from rich.cells import cell_len
from rich.style import Style
from textual.strip import Strip

CELL_WIDTH = 9
CELL_HEIGHT = 18
FONT_SIZE = 15


@functools.cache
def load_font(name: str) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), f"fonts/ttf/{name}.ttf"), FONT_SIZE)


@functools.cache
def draw_cell(character: str, foreground: str, background: str, is_bold: bool) -> Image.Image:
    font_name = "DejaVuSansMono-Bold" if is_bold else "DejaVuSansMono"
    if unicodedata.name(character, "").startswith("BRAILLE"):  # the monospaced font has none
        font_name = "DejaVuSans"
    cell = Image.new("RGB", (CELL_WIDTH * cell_len(character), CELL_HEIGHT), background)
    ImageDraw.Draw(cell).text(
        (cell.width / 2, 0), character, foreground, load_font(font_name), "ma"
    )
    return cell


def draw_screen(strips: Sequence[Strip]) -> Image.Image:
    image = Image.new("RGB", (strips[0].cell_length * CELL_WIDTH, len(strips) * CELL_HEIGHT))
    for row_index, strip in enumerate(strips):
        x = 0
        for segment in strip:
            style = segment.style or Style()
            colors = [
                color.get_truecolor().hex if color else "black"
                for color in (style.color, style.bgcolor)
            ]
            if style.reverse:
                colors.reverse()
            for character in segment.text:
                cell = draw_cell(character, *colors, bool(style.bold))
                image.paste(cell, (x, row_index * CELL_HEIGHT))
                x += cell.width
    return image
