"""The crops of images with a colour profile, against colours computed from the specifications."""

import itertools
import struct

import numpy as np
import pytest
from PIL import Image, ImageCms

from engine.data.crop_hash import compute_crop_hash
from engine.pipeline.images import decode_image
from tests.engine.pipeline.image_files import extract_crops

SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
D50_WHITE = (0.9642, 1.0, 0.8249)
ADOBE_RGB_COLORANTS = {
    b"rXYZ": (0.60974, 0.31111, 0.01947),
    b"gXYZ": (0.20528, 0.62567, 0.06087),
    b"bXYZ": (0.14919, 0.06322, 0.74457),
}
STORED_COLOUR = (200, 120, 90)
ADOBE_RGB_AS_SRGB = (224, 121, 88)
DISPLAY_P3_AS_SRGB = (213, 115, 83)


def encode_numbers(values):
    return b"".join(struct.pack(">i", round(value * 2**16)) for value in values)


def encode_gamma_curve(gamma):
    return struct.pack(">4s4xIH2x", b"curv", 1, round(gamma * 256))


def create_profile(colour_space, connection_space, tags):
    """Return an ICC profile of version 2, with `tags` as a mapping from signature to content."""
    data_offset = 132 + 12 * len(tags)
    table = struct.pack(">I", len(tags))
    data = b""
    for signature, content in tags.items():
        table += struct.pack(">4sII", signature, data_offset + len(data), len(content))
        data += content
    header_values = (data_offset + len(data), 2, b"scnr", colour_space, connection_space, b"acsp")
    header = struct.pack(">I4xB3x4s4s4s12x4s28x", *header_values) + encode_numbers(D50_WHITE)
    return header.ljust(128, b"\0") + table + data


def create_adobe_rgb_profile():
    tags = {tag: b"XYZ \0\0\0\0" + encode_numbers(xyz) for tag, xyz in ADOBE_RGB_COLORANTS.items()}
    tags |= dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), encode_gamma_curve(2.2))
    return create_profile(b"RGB ", b"XYZ ", tags)


def create_linear_grey_profile():
    return create_profile(b"GRAY", b"XYZ ", {b"kTRC": encode_gamma_curve(1)})


def create_cmyk_profile():
    """Return a profile in which cyan is a neutral grey with L* = 50, and any other ink is black."""
    lightness = {(0, 0, 0, 0): 255, (1, 0, 0, 0): 128}
    corners = itertools.product((0, 1), repeat=4)
    lab_table = b"".join(bytes([lightness.get(corner, 0), 128, 128]) for corner in corners)
    header = struct.pack(">4s4x3Bx", b"mft1", 4, 3, 2) + encode_numbers(np.eye(3).flat)
    curve = bytes(range(256))
    return create_profile(b"CMYK", b"Lab ", {b"A2B0": header + 4 * curve + lab_table + 3 * curve})


def extract_crop(path, image, detect="none", **options):
    image.save(path, **options)
    (crop,) = extract_crops([path], detect)
    return crop


def assert_has_colour(crop, expected_colour):
    np.testing.assert_allclose(crop.pixels[32, 32].astype(int), expected_colour, atol=2)


@pytest.mark.parametrize(
    ("file_name", "mode", "colour", "profile_factory", "expected_colour"),
    [
        ("a.jpg", "RGB", STORED_COLOUR, create_adobe_rgb_profile, ADOBE_RGB_AS_SRGB),
        ("a.png", "P", STORED_COLOUR, create_adobe_rgb_profile, ADOBE_RGB_AS_SRGB),
        ("a.png", "RGBA", (9, 9, 9, 0), create_adobe_rgb_profile, 255),
        ("a.png", "L", 3, create_linear_grey_profile, 28),
        ("a.png", "I;16", 128 * 257, create_linear_grey_profile, 188),
        ("a.jpg", "CMYK", (255, 0, 0, 0), create_cmyk_profile, 119),
        ("a.tif", "CMYK", (255, 0, 0, 0), create_cmyk_profile, 119),
    ],
)
def test_crop_is_converted_to_srgb(
    tmp_path, file_name, mode, colour, profile_factory, expected_colour
):
    image = Image.new(mode, (64, 64), colour)
    crop = extract_crop(tmp_path / file_name, image, icc_profile=profile_factory())
    assert_has_colour(crop, expected_colour)


@pytest.mark.parametrize(
    ("primaries", "expected_colour"), [(1, STORED_COLOUR), (12, DISPLAY_P3_AS_SRGB)]
)
def test_nclx_primaries_of_heic_file_are_applied(tmp_path, primaries, expected_colour):
    image = Image.new("RGB", (64, 64), STORED_COLOUR)
    options = {"color_primaries": primaries, "transfer_characteristics": 13, "quality": 90}
    assert_has_colour(extract_crop(tmp_path / "a.heic", image, **options), expected_colour)


def test_display_p3_profile_of_a_phone_is_applied(tmp_path, real_data_directory):
    with Image.open(real_data_directory / "photo-forms/pillow_heif/pug.heic") as photo:
        profile = photo.info["icc_profile"]
    image = Image.new("RGB", (64, 64), STORED_COLOUR)
    crop = extract_crop(tmp_path / "a.png", image, icc_profile=profile)
    assert_has_colour(crop, DISPLAY_P3_AS_SRGB)


@pytest.mark.parametrize(
    "profile",
    [SRGB_PROFILE, b"corrupted", create_adobe_rgb_profile()[:200], create_cmyk_profile()],
    ids=["srgb", "corrupted", "truncated", "other-mode"],
)
def test_srgb_or_unusable_profile_changes_no_pixel(tmp_path, portrait, profile):
    image = portrait.reduce(8)
    expected = extract_crop(tmp_path / "a.bmp", image)
    actual = extract_crop(tmp_path / "a.png", image, icc_profile=profile)
    np.testing.assert_array_equal(actual.pixels, expected.pixels)
    assert decode_image(tmp_path / "a.png").srgb_transform is None


@pytest.mark.parametrize(
    ("mode", "profile_factory"),
    [
        ("RGB", create_adobe_rgb_profile),
        ("L", create_linear_grey_profile),
        ("CMYK", create_cmyk_profile),
    ],
)
def test_profile_does_not_change_digest_or_hash(tmp_path, portrait, mode, profile_factory):
    image = portrait.reduce(4).convert(mode)
    unconverted = extract_crop(tmp_path / "a.tif", image, "mtcnn", icc_profile=None)
    converted = extract_crop(tmp_path / "b.tif", image, "mtcnn", icc_profile=profile_factory())
    assert compute_crop_hash(converted) == compute_crop_hash(unconverted)
    assert (converted.pixels != unconverted.pixels).any()


def test_exports_and_runs_of_preprocessing_version_1_keep_unconverted_crops(tmp_path):
    path = tmp_path / "a.png"
    Image.new("RGB", (64, 64), STORED_COLOUR).save(path, icc_profile=create_adobe_rgb_profile())
    (crop,) = extract_crops([path], "none", version=1)
    assert_has_colour(crop, STORED_COLOUR)
