import numpy as np
import pytest
from PIL import Image

from engine.pipeline.crop_region import CropRegion
from engine.pipeline.depth.sensor import crop_sensor_depth
from engine.pipeline.errors import UnusableImageError
from engine.pipeline.images import load_rgb_image
from engine.pipeline.skip_reasons import TRANSIENT_REASON_PREFIX
from tests.engine.pipeline.image_files import (
    STORED_TRANSPOSITIONS,
    extract_crops,
    save_with_orientation,
)
from tests.support.file_access import restrict_access


@pytest.fixture(scope="module")
def image(portrait):
    return portrait.reduce(2)


@pytest.fixture(scope="module")
def distances(image):
    """Distances that increase with the luminance of `image`, with a hole on the face."""
    values = 900 + np.asarray(image.convert("L")).astype(np.uint16)
    values[90:100, 120:130] = 0
    return values


@pytest.fixture(scope="module")
def upright_file(tmp_path_factory, image, distances):
    """An upright image, with a NumPy depth file that has NaN for holes."""
    directory = tmp_path_factory.mktemp("images")
    image.save(directory / "upright.bmp")
    np.save(directory / "upright_depth.npy", np.where(distances, distances, np.nan))
    return directory / "upright.bmp"


@pytest.fixture(scope="module")
def crop_pixels(upright_file):
    (crop,) = extract_crops([upright_file], depth="files")
    return crop.pixels


def crop_depth(image_file):
    region = CropRegion(x=0.5, y=0.4, side=0.5, angle=0.1)
    return crop_sensor_depth(image_file, load_rgb_image(image_file), region, size=64)


def test_depth_channel_is_aligned_with_rgb_channels(crop_pixels):
    luminance = crop_pixels[..., :3].mean(2)
    depth_map = crop_pixels[..., 3]
    is_measured = depth_map > 0
    assert np.corrcoef(luminance[is_measured], depth_map[is_measured])[0, 1] < -0.9


def test_hole_has_depth_zero(crop_pixels):
    assert 9 < (crop_pixels[..., 3] == 0).sum() < 60


@pytest.mark.parametrize("orientation", STORED_TRANSPOSITIONS)
def test_depth_file_inherits_image_orientation(
    tmp_path, image, distances, upright_file, orientation
):
    save_with_orientation(image, tmp_path / "a.png", orientation, compress_level=0)
    stored_distances = Image.fromarray(distances).transpose(STORED_TRANSPOSITIONS[orientation])
    stored_distances.save(tmp_path / "a.depth.png", compress_level=0)
    np.testing.assert_array_equal(crop_depth(tmp_path / "a.png"), crop_depth(upright_file))


def test_upright_depth_file_of_rotated_image_is_detected_by_aspect_ratio(
    tmp_path, image, distances, upright_file
):
    save_with_orientation(image, tmp_path / "a.png", 6, compress_level=0)
    Image.fromarray(distances).save(tmp_path / "a.depth.png", compress_level=0)
    np.testing.assert_array_equal(crop_depth(tmp_path / "a.png"), crop_depth(upright_file))


@pytest.mark.parametrize("unreadable_path", ["depth", "depth/a.npy"])
def test_unreadable_depth_file_gives_transient_skip_reason(
    tmp_path, image, distances, unreadable_path
):
    image.save(tmp_path / "a.bmp")
    (tmp_path / "depth").mkdir()
    np.save(tmp_path / "depth/a.npy", distances)
    (tmp_path / "a.depth.npy").symlink_to("depth/a.npy")
    expected_reason = f"^{TRANSIENT_REASON_PREFIX}: Permission denied, for its depth file"
    with (
        restrict_access(tmp_path / unreadable_path),
        pytest.raises(UnusableImageError, match=expected_reason),
    ):
        crop_depth(tmp_path / "a.bmp")
