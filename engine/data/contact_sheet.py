"""Renders a contact sheet: sample training crops, each with its depth map and its label."""

import importlib.resources
import io
import math

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from engine.data.crop_reader import CropReader
from engine.data.store import Dataset, DatasetStore

_MAX_CROP_COUNT = 64
_TILES_PER_ROW = 12
# Sizes in pixels.
_TILE_SIZE = 96
_CAPTION_HEIGHT = 18
_CELL_GAP = 6


def render_contact_sheet(store: DatasetStore, dataset: Dataset) -> bytes:
    """Return the contact sheet of the training split of `dataset`, as a PNG file."""
    reader = CropReader(store, dataset, "train")
    labels = np.array(dataset.splits["train"].label)
    indices = _sample_evenly_by_class(labels)
    font_file = importlib.resources.files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"
    font = ImageFont.truetype(str(font_file), 11)
    cells = [
        _render_cell(pixels, dataset.labels[label], font)
        for label, pixels in zip(labels[indices], reader.read_pixels(indices.tolist()), strict=True)
    ]
    png = io.BytesIO()
    _arrange_in_grid(cells).save(png, "png", compress_level=1)
    return png.getvalue()


def _sample_evenly_by_class(labels: np.ndarray) -> np.ndarray:
    """Return indices into the sorted `labels`, equally many for large and small classes."""
    class_sizes = np.bincount(labels)
    class_starts = class_sizes.cumsum(0) - class_sizes
    # A position's integer part selects a class, and its fractional part an image of that class.
    positions = np.linspace(0, len(class_sizes), _MAX_CROP_COUNT, endpoint=False)
    class_indices = positions.astype(int)
    offsets = (positions % 1 * class_sizes[class_indices]).astype(int)
    return np.unique(class_starts[class_indices] + offsets)


def _render_cell(pixels: np.ndarray, caption: str, font: ImageFont.FreeTypeFont) -> Image.Image:
    """Draw the RGB tile of one crop, its depth tile if it has one, and `caption` below them."""
    channel_groups = [pixels[..., :3], *pixels[..., 3:].transpose(2, 0, 1)]
    cell_size = (_TILE_SIZE * len(channel_groups), _TILE_SIZE + _CAPTION_HEIGHT)
    cell = Image.new("RGB", cell_size, "white")
    for index, channels in enumerate(channel_groups):
        tile = Image.fromarray(channels).resize((_TILE_SIZE, _TILE_SIZE))
        cell.paste(tile, (index * _TILE_SIZE, 0))
    ImageDraw.Draw(cell).text((0, _TILE_SIZE + 2), caption, "black", font)
    return cell


def _arrange_in_grid(cells: list[Image.Image]) -> Image.Image:
    column_width = cells[0].width + _CELL_GAP
    row_height = cells[0].height + _CELL_GAP
    column_count = _TILES_PER_ROW * _TILE_SIZE // cells[0].width
    row_count = math.ceil(len(cells) / column_count)
    sheet_size = (column_count * column_width + _CELL_GAP, row_count * row_height)
    sheet = Image.new("RGB", sheet_size, "white")
    for index, cell in enumerate(cells):
        row, column = divmod(index, column_count)
        sheet.paste(cell, (_CELL_GAP + column * column_width, _CELL_GAP + row * row_height))
    return sheet
