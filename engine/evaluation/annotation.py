"""Draws the box and the name of each face on a photo."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from PIL import Image, ImageDraw

from engine.evaluation.fonts import render_text

NAMED_COLOR = (17, 122, 62)
UNNAMED_COLOR = (194, 65, 12)
# Sizes in pixels.
_MIN_IMAGE_SIDE = 400
_MIN_FONT_SIZE = 13


class FacePrediction(Protocol):
    @property
    def label(self) -> str | None: ...
    @property
    def nearest(self) -> str | None: ...
    @property
    def reason(self) -> str | None: ...
    @property
    def box(self) -> Sequence[float] | None: ...


class _Rectangle(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    def compute_overlap(self, other: "_Rectangle") -> int:
        width = min(self.right, other.right) - max(self.left, other.left)
        height = min(self.bottom, other.bottom) - max(self.top, other.top)
        return max(0, width) * max(0, height)


def draw_faces(image: Image.Image, predictions: Iterable[FacePrediction]) -> Image.Image:
    """Return an RGB copy of `image` with a box and a caption for each prediction that has a box.

    A box is (left, top, right, bottom) in the pixels of `image`. An image that is too small for
    legible text is enlarged by an integer factor.
    """
    scale = math.ceil(_MIN_IMAGE_SIDE / max(image.size))
    canvas = image.convert("RGB").resize((scale * image.width, scale * image.height))
    faces = [
        (_scale_box(prediction.box, scale, canvas), prediction)
        for prediction in predictions
        if prediction.box is not None
    ]
    if not faces:
        return canvas
    boxes = [box for box, _ in faces]
    font_size = _select_font_size(boxes, max(canvas.size))
    padding = font_size // 4
    draw = ImageDraw.Draw(canvas)
    for box, prediction in faces:
        line_width = max(2, font_size // 7)
        # The white line keeps the box visible on a background of its own colour.
        draw.rectangle(box, outline="white", width=line_width + max(1, line_width // 3))
        draw.rectangle(box, outline=_get_color(prediction), width=line_width)
    occupied = list(boxes)
    for box, prediction in faces:
        mask = render_text(_format_caption(prediction), font_size, canvas.width - 2 * padding)
        caption = _position_caption(box, mask.width + 2 * padding, mask.height, canvas, occupied)
        occupied.append(caption)
        draw.rectangle(caption, fill=_get_color(prediction))
        canvas.paste("white", (caption.left + padding, caption.top), mask)
    return canvas


def _scale_box(box: Sequence[float], scale: int, canvas: Image.Image) -> _Rectangle:
    """Scale `box`, and clip it to `canvas`."""
    limits = 2 * canvas.size
    return _Rectangle._make(
        min(max(0, round(scale * value)), limit - 1)
        for value, limit in zip(box, limits, strict=True)
    )


def _select_font_size(boxes: Sequence[_Rectangle], image_side: int) -> int:
    """Follow the size of the faces, within what is legible when the image fits a screen."""
    face_width = statistics.median(box.right - box.left for box in boxes)
    return round(max(_MIN_FONT_SIZE, image_side / 90, min(face_width / 6, image_side / 30)))


def _get_color(prediction: FacePrediction) -> tuple[int, int, int]:
    return NAMED_COLOR if prediction.label else UNNAMED_COLOR


def _format_caption(prediction: FacePrediction) -> str:
    if prediction.label:
        return prediction.label
    # A reason beside `nearest` means that the model has no threshold, so it rejected no one.
    if prediction.nearest and prediction.reason:
        return f"nearest: {prediction.nearest}"
    return "unknown"


def _position_caption(
    box: _Rectangle, width: int, height: int, canvas: Image.Image, occupied: Sequence[_Rectangle]
) -> _Rectangle:
    """Return the position beside `box`, inside `canvas`, that covers the least of `occupied`."""
    candidates = []
    for preferred_top in (box.bottom, box.top - height):
        for preferred_left in (box.left, box.right - width):
            left = max(0, min(preferred_left, canvas.width - width))
            top = max(0, min(preferred_top, canvas.height - height))
            candidates.append(_Rectangle(left, top, left + width, top + height))
    return min(candidates, key=lambda candidate: sum(map(candidate.compute_overlap, occupied)))
