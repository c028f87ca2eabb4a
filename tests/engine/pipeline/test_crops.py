import numpy as np
import pytest
from PIL import Image

from engine.data.crop_hash import compute_crop_hash
from engine.data.pipeline_models import create_crop_pipeline
from engine.data.store import Preprocessing
from engine.pipeline.chip_region import fit_chip_region
from engine.pipeline.skip_reasons import NO_FACE_REASON
from tests.engine.pipeline.image_files import extract_crops, save_images, save_with_orientation


def test_images_without_face_do_not_affect_their_batch(tmp_path, portrait):
    image = portrait.reduce(4)
    blank_images = [Image.new("RGB", size) for size in (image.size, (16, 16), (3000, 2))]
    *errors, crop = extract_crops(save_images(tmp_path, [*blank_images, image]))
    assert list(map(str, errors)) == [NO_FACE_REASON] * 3
    assert crop.pixels.shape == (64, 64, 3)


def test_crop_and_hash_do_not_depend_on_file_format_or_orientation(tmp_path, portrait):
    image = portrait.reduce(4)
    image.save(tmp_path / "upright.bmp")
    save_with_orientation(image, tmp_path / "rotated.tiff", 6)
    expected, actual = extract_crops([tmp_path / "upright.bmp", tmp_path / "rotated.tiff"])
    np.testing.assert_array_equal(actual.pixels, expected.pixels)
    assert compute_crop_hash(actual) == compute_crop_hash(expected)


@pytest.mark.parametrize("is_tight", [False, True])
def test_aligned_crop_is_verifier_chip_with_unchanged_hash(portrait, is_tight):
    image = portrait.reduce(2)
    framing = {"margin": 2, "offset": 0, "image_side": max(image.size)} if is_tight else None
    crops = []
    for is_aligned in (False, True):
        preprocessing = Preprocessing(
            size=64, detect="mtcnn", depth="none", tight_crops=framing, aligned=is_aligned
        )
        pipeline = create_crop_pipeline(preprocessing)
        crops += next(pipeline.extract_faces([image]))
    plain, aligned = crops
    region = fit_chip_region(pipeline.get_landmarks(plain), image.width)
    np.testing.assert_allclose(aligned.pixels, np.asarray(region.crop_image(image, 64)), atol=1)
    assert compute_crop_hash(aligned) == compute_crop_hash(plain)
