from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from engine.evaluation.annotation import NAMED_COLOR, UNNAMED_COLOR, draw_faces
from engine.evaluation.fonts import DEFAULT_FONT_FILE, render_text, split_by_font


def create_prediction(box, label="Ada", nearest="Ada", reason=None):
    return SimpleNamespace(box=box, label=label, nearest=nearest, reason=reason)


def draw_one_face(**fields):
    prediction = create_prediction((100, 100, 200, 200), **fields)
    return draw_faces(Image.new("RGB", (400, 400)), [prediction])


def test_box_color_tells_named_from_unknown_and_input_is_unchanged():
    image = Image.new("L", (600, 400))
    predictions = [
        create_prediction((50, 50, 150, 150)),
        create_prediction((300, 50, 400, 150), label=None),
        create_prediction(None, label=None, nearest=None),
    ]
    annotated = draw_faces(image, predictions)
    assert annotated.size == image.size
    assert annotated.getpixel((50, 100)) == NAMED_COLOR
    assert annotated.getpixel((300, 100)) == UNNAMED_COLOR
    assert annotated.getpixel((100, 100)) == (0, 0, 0)
    assert image.getbbox() is None


@pytest.mark.parametrize("side", [1, 32, 250, 2000])
def test_caption_is_legible_and_inside_image_when_face_exceeds_it(side):
    prediction = create_prediction((-side, -side, 2 * side, 2 * side), label="Ada" * 100)
    pixels = np.asarray(draw_faces(Image.new("RGB", (side, side)), [prediction]))
    caption_row_count = (pixels == NAMED_COLOR).all(2)[:, 20:-20].any(1).sum()
    assert caption_row_count >= max(16, side / 30)


def test_nearest_person_is_shown_only_by_model_without_threshold():
    assert draw_one_face(label=None, nearest="Ada") == draw_one_face(label=None, nearest="Bo")
    assert draw_one_face(label=None, reason="no threshold") != draw_one_face(label=None)


@pytest.mark.parametrize("names", [("Ольга", "Мария"), ("王伟", "李娜"), ("علي", "عمر")])
def test_different_names_render_differently_in_any_script(names):
    assert draw_one_face(label=names[0]) != draw_one_face(label=names[1])


def test_control_and_unassigned_characters_are_escaped():
    assert split_by_font("a\n\u0378") == [(DEFAULT_FONT_FILE, r"a\x0a\u0378")]


def test_elided_text_fits_and_keeps_its_end():
    first, second = (render_text(f"{'long ' * 20}{number}", 14, 100) for number in (1, 2))
    assert first.width <= 100
    assert first != second
