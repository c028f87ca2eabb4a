import numpy as np
import pytest
from PIL import Image

from engine.pipeline.errors import UnusableImageError
from engine.pipeline.images import decode_image, load_rgb_image
from engine.pipeline.skip_reasons import (
    FLOAT_PIXELS_REASON,
    TRANSIENT_REASON_PREFIX,
    UNKNOWN_FORMAT_REASON,
)
from tests.engine.pipeline.image_files import STORED_TRANSPOSITIONS, save_with_orientation


@pytest.fixture(scope="module")
def grey_image(portrait):
    return portrait.convert("L").reduce(8)


def assert_decodes_to(path, expected):
    np.testing.assert_array_equal(load_rgb_image(path), expected.convert("RGB"))


@pytest.mark.parametrize(
    ("mode", "file_name"),
    [("L", "a.PGM"), ("RGB", "a.ppm"), ("RGB", "a.bmp"), ("RGBA", "a.png"), ("P", "a.gif")],
)
def test_lossless_format_decodes_to_original_pixels(tmp_path, grey_image, mode, file_name):
    grey_image.convert(mode).save(tmp_path / file_name)
    assert_decodes_to(tmp_path / file_name, grey_image)


@pytest.mark.parametrize("file_name", ["a.png", "a.tif", "a.pgm"])
def test_16_bit_image_is_scaled_to_8_bits(tmp_path, grey_image, file_name):
    Image.fromarray(np.asarray(grey_image).astype(np.uint16) * 257).save(tmp_path / file_name)
    assert_decodes_to(tmp_path / file_name, grey_image)


def test_format_is_detected_without_file_extension(tmp_path, grey_image):
    grey_image.save(tmp_path / "no extension é", "png")
    assert_decodes_to(tmp_path / "no extension é", grey_image)


@pytest.mark.parametrize(
    ("suffix", "options"), [("png", {}), ("tiff", {}), ("webp", {"lossless": True, "method": 0})]
)
def test_exif_orientation_is_applied(tmp_path, grey_image, suffix, options):
    for orientation in STORED_TRANSPOSITIONS:
        path = tmp_path / f"{orientation}.{suffix}"
        save_with_orientation(grey_image, path, orientation, **options)
        assert_decodes_to(path, grey_image)


@pytest.mark.integration
def test_sample_files_of_real_encoders_are_decoded(real_data_directory):
    files = (real_data_directory / "photo-forms").glob("*/*")
    pixels = {
        file.name: np.asarray(load_rgb_image(file)) for file in files if file.name != "LICENSE"
    }
    assert len(pixels) == 26
    assert [name for name, values in pixels.items() if values.std() <= 10] == []
    assert 60 < pixels["L_16__128x128.png"].mean() < 200


@pytest.mark.filterwarnings("error")
def test_image_above_pixel_limit_is_rejected_from_its_header(tmp_path):
    (tmp_path / "large").write_bytes(b"P5 12000 11000 255 ")
    with pytest.raises(UnusableImageError, match="120 megapixels"):
        load_rgb_image(tmp_path / "large")


@pytest.mark.parametrize(
    ("mode", "file_name", "expected_reason"),
    [("F", "float.tif", FLOAT_PIXELS_REASON), ("RGB", "script.eps", UNKNOWN_FORMAT_REASON)],
)
def test_unsupported_image_is_rejected(tmp_path, mode, file_name, expected_reason):
    Image.new(mode, (64, 64)).save(tmp_path / file_name)
    with pytest.raises(UnusableImageError, match=expected_reason):
        load_rgb_image(tmp_path / file_name)


def test_operating_system_error_gives_transient_skip_reason(tmp_path):
    with pytest.raises(UnusableImageError, match=f"^{TRANSIENT_REASON_PREFIX}"):
        load_rgb_image(tmp_path / "missing.png")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.zeros((8, 8, 3)), r"float64 with shape \(8, 8, 3\)"),
        (np.zeros((3, 8, 8), np.uint8), r"uint8 with shape \(3, 8, 8\)"),
        (np.zeros((0, 8, 3), np.uint8), "no pixels"),
        (b"bytes", "not bytes"),
    ],
)
def test_invalid_object_gets_its_cause(source, cause):
    with pytest.raises(UnusableImageError, match=cause):
        decode_image(source)


def test_image_object_is_decoded_like_its_file_and_stays_unchanged(tmp_path, portrait):
    path = tmp_path / "rotated.png"
    save_with_orientation(portrait.reduce(8), path, 6)
    expected = decode_image(path)
    with Image.open(path) as image:
        for source in (image, image, np.asarray(portrait.reduce(8))):
            actual = decode_image(source)
            assert actual.full_size == expected.full_size == (64, 75)
            assert actual.rgb_image.tobytes() == expected.rgb_image.tobytes()
