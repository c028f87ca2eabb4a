"""Selects an evaluation's worst errors, and renders their crops as a contact sheet."""

import io
import math
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from engine.evaluation.fonts import render_text
from engine.evaluation.identification import Evaluation, PhotoResult

_COLUMN_COUNT = 8
_MAX_PHOTO_COUNT = 2 * _COLUMN_COUNT  # per section
# Sizes in pixels.
_TILE_SIZE = 160
_GAP = 12
_HEADING_FONT_SIZE = 18
_HEADING_HEIGHT = 34
_CAPTION_FONT_SIZE = 12
_CAPTION_LINE_HEIGHT = 17
_CELL_HEIGHT = _TILE_SIZE + 4 * _CAPTION_LINE_HEIGHT + _GAP
_SHEET_WIDTH = _COLUMN_COUNT * (_TILE_SIZE + _GAP) + _GAP
_TEXT_COLOR = "#1c2430"
_ERROR_COLOR = "#b42318"
_DETAIL_COLOR = "#5b6676"

type ErrorSections = dict[str, list[PhotoResult]]
"""The photos by heading, the worst first."""


def select_worst_errors(evaluation: Evaluation) -> ErrorSections:
    """Return the wrong names with the highest scores, and the rejections with the lowest."""
    faces = [photo for photo in evaluation.list_scored_photos() if photo.nearest is not None]
    faces.sort(key=lambda photo: photo.naming_threshold, reverse=True)
    known = [photo for photo in faces if photo.known]
    strangers = [photo for photo in faces if not photo.known]
    if evaluation.threshold is None:
        confused = [photo for photo in known if not photo.is_nearest_correct]
        sections = {
            "Known people who are nearest to another": confused,
            "Strangers with the highest scores": strangers,
        }
    else:
        misnamed = [photo for photo in known if photo.label and not photo.is_identified]
        sections = {
            "Known people with a wrong name": misnamed,
            "Strangers who were named": [photo for photo in strangers if photo.label],
            "Known people called unknown": [photo for photo in known[::-1] if not photo.label],
        }
    return {
        f"{title}: {min(len(photos), _MAX_PHOTO_COUNT)} of {len(photos):,}": photos[
            :_MAX_PHOTO_COUNT
        ]
        for title, photos in sections.items()
        if photos
    }


def render_error_sheet(sections: ErrorSections, crops: Mapping[str, np.ndarray]) -> bytes:
    """Return a PNG file. `crops` has the uint8 pixels by path; a missing one stays blank."""
    heights = [
        _HEADING_HEIGHT + math.ceil(len(photos) / _COLUMN_COUNT) * _CELL_HEIGHT
        for photos in sections.values()
    ]
    sheet = Image.new("RGB", (_SHEET_WIDTH, _GAP + sum(heights)), "white")
    section_top = _GAP
    for (heading, photos), height in zip(sections.items(), heights, strict=True):
        mask = render_text(heading, _HEADING_FONT_SIZE, _SHEET_WIDTH)
        sheet.paste(_TEXT_COLOR, (_GAP, section_top), mask)
        for index, photo in enumerate(photos):
            row, column = divmod(index, _COLUMN_COUNT)
            left = _GAP + column * (_TILE_SIZE + _GAP)
            top = section_top + _HEADING_HEIGHT + row * _CELL_HEIGHT
            sheet.paste(_render_cell(photo, crops.get(photo.path)), (left, top))
        section_top += height
    png = io.BytesIO()
    sheet.save(png, "png", compress_level=1)
    return png.getvalue()


def _render_cell(photo: PhotoResult, pixels: np.ndarray | None) -> Image.Image:
    cell = Image.new("RGB", (_TILE_SIZE, _CELL_HEIGHT), "white")
    if pixels is not None:
        cell.paste(Image.fromarray(pixels[..., :3]).resize((_TILE_SIZE, _TILE_SIZE)))
    for index, (text, color) in enumerate(_format_caption(photo)):
        mask = render_text(text, _CAPTION_FONT_SIZE, _TILE_SIZE)
        cell.paste(color, (0, _TILE_SIZE + 2 + index * _CAPTION_LINE_HEIGHT), mask)
    return cell


def _format_caption(photo: PhotoResult) -> Sequence[tuple[str, str]]:
    """Return the text and the colour of each line."""
    answer = f"named {photo.label}" if photo.label else f"nearest {photo.nearest}"
    if photo.is_nearest_correct:
        answer = "unknown"
    score = "no score" if photo.score is None else f"score {photo.score:.3f}"
    return (
        (photo.person, _TEXT_COLOR),
        (answer, _ERROR_COLOR),
        (f"{score}, trained on" if photo.trained_on else score, _DETAIL_COLOR),
        (photo.path, _DETAIL_COLOR),
    )
