"""Photos that are rotated with no EXIF tag, and photos that are already cropped."""

import json
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from engine.data.pipeline_models import get_model
from engine.data.store import Preprocessing, TightCropFraming
from engine.pipeline.crops import CropPipeline
from engine.pipeline.face_detection import FaceDetector
from engine.pipeline.skip_reasons import NO_FACE_REASON

FRAMING = TightCropFraming(margin=0.9, offset=0.05, image_side=64)


def create_pipeline(version=3, **traits):
    """Create the pipeline as an export does, from JSON."""
    preprocessing = Preprocessing(version=version, size=64, detect="mtcnn", depth="none", **traits)
    return CropPipeline.from_preprocessing(json.loads(preprocessing.model_dump_json()), get_model)


def extract_crop(pipeline, image, **options):
    [crops] = pipeline.extract_faces([image], **options)
    return crops[0] if isinstance(crops, list) else crops


@pytest.fixture(scope="module")
def image(portrait):
    return portrait.reduce(4)


@pytest.fixture(scope="module")
def pipeline():
    return create_pipeline()


@pytest.fixture(scope="module")
def tight_pipeline():
    return create_pipeline(tight_crops=FRAMING)


@pytest.fixture(scope="module")
def upright_crop(pipeline, image):
    return extract_crop(pipeline, image)


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotated_photo_has_upright_crop_and_its_own_coordinates(
    pipeline, image, upright_crop, quarter_turns
):
    crop = extract_crop(pipeline, image.rotate(-90 * quarter_turns, expand=True), all_faces=True)
    assert crop.quarter_turns == quarter_turns
    np.testing.assert_allclose(crop.pixels, upright_crop.pixels, atol=1)
    points = np.concatenate([upright_crop.landmarks, np.reshape(upright_crop.box, (2, 2))])
    width, height = image.size
    for _ in range(quarter_turns):
        points = np.column_stack([height - points[:, 1], points[:, 0]])
        width, height = height, width
    np.testing.assert_allclose(pipeline.get_landmarks(crop), points[:5], atol=0.01)
    np.testing.assert_allclose(crop.box, np.sort(points[5:], axis=0).ravel(), atol=1)


def test_earlier_version_does_not_rotate(image):
    crop = extract_crop(create_pipeline(version=2), image.rotate(90, expand=True))
    assert getattr(crop, "quarter_turns", 0) == 0


@pytest.mark.parametrize(("has_face", "expected_count"), [(True, 1), (False, 4)])
def test_each_orientation_is_searched_at_most_once(pipeline, image, has_face, expected_count):
    search = FaceDetector._search_scales
    with mock.patch.object(
        FaceDetector, "_search_scales", autospec=True, side_effect=search
    ) as spy:
        extract_crop(pipeline, image if has_face else Image.new("RGB", image.size))
    assert spy.call_count == expected_count


def test_wide_photo_is_cropped_to_match_tight_crops(tight_pipeline, image, upright_crop):
    wide_crop = extract_crop(tight_pipeline, image)
    assert wide_crop.region.side * wide_crop.margin == pytest.approx(
        FRAMING.margin * upright_crop.region.side, rel=0.15
    )
    assert wide_crop.region.y < upright_crop.region.y


@pytest.mark.parametrize("degrees", [0, 90])
def test_tight_crop_is_used_as_it_is_with_its_landmarks(
    pipeline, tight_pipeline, portrait, degrees
):
    left, top, side = 175, 140, 176
    tight_image = portrait.resize((64, 64), box=(left, top, left + side, top + side))
    crop = extract_crop(tight_pipeline, tight_image.rotate(degrees))
    np.testing.assert_allclose(crop.pixels, tight_image, atol=1)
    wider_image = portrait.crop((left - 64, top - 64, left + side + 64, top + side + 64))
    landmarks = (extract_crop(pipeline, wider_image).landmarks - 64) * 64 / side
    if degrees:
        landmarks = np.column_stack([landmarks[:, 1], 64 - landmarks[:, 0]])
    np.testing.assert_allclose(tight_pipeline.get_landmarks(crop), landmarks, atol=4)


def test_image_without_detection_is_used_only_at_the_size_of_the_set(tight_pipeline):
    crop = extract_crop(tight_pipeline, Image.new("RGB", (64, 64), "grey"))
    assert crop.pixels.min() == 128
    assert tight_pipeline.get_landmarks(crop).shape == (5, 2)
    assert str(extract_crop(tight_pipeline, Image.new("RGB", (100, 100)))) == NO_FACE_REASON
