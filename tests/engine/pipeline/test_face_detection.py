import math

import pytest
from PIL import Image

from engine.data.pipeline_models import get_model
from engine.pipeline.face_detection import FaceDetector
from engine.pipeline.images import load_rgb_image


@pytest.fixture(scope="module")
def detect_regions():
    detector = FaceDetector(get_model)
    return lambda images: [detector.detect_subject(image).region for image in images]


@pytest.fixture(scope="module")
def rotated_portrait(portrait):
    return portrait.rotate(15, Image.Resampling.BILINEAR)


def test_region_angle_follows_face_rotation(detect_regions, portrait, rotated_portrait):
    upright_region, rotated_region = detect_regions([portrait, rotated_portrait])
    assert math.degrees(upright_region.angle - rotated_region.angle) == pytest.approx(15, abs=4)


def test_crop_of_rotated_face_has_level_eyes(detect_regions, rotated_portrait):
    (region,) = detect_regions([rotated_portrait])
    (crop_region,) = detect_regions([region.scale_by(2).crop_image(rotated_portrait, 200)])
    assert math.degrees(crop_region.angle) == pytest.approx(0, abs=4)


def test_central_face_is_selected_over_larger_peripheral_face(detect_regions, portrait):
    image = Image.new("RGB", (1100, 600))
    image.paste(portrait.crop((100, 0, 400, 600)), (0, 0))
    image.paste(portrait.resize((384, 450)), (358, 130))
    (region,) = detect_regions([image])
    assert region.x == pytest.approx(0.5, abs=0.04)


@pytest.mark.integration
def test_labelled_subject_is_selected_in_lfw_images(detect_regions, real_data_directory):
    """LFW centres each image on its labelled subject, and many images have further faces."""
    paths = sorted((real_data_directory / "lfw62").glob("*/*.jpg"))[::30]
    regions = detect_regions([load_rgb_image(path) for path in paths])
    assert regions
    for path, region in zip(paths, regions, strict=True):
        assert math.hypot(region.x - 0.5, region.y - 0.5) < region.side / 2, path
