"""Creates the transform from an image's embedded colour profile to sRGB."""

import functools
import io
import itertools
import struct
from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageCms

# The variants of the sRGB profile differ from each other by up to this many of 255 levels.
_SRGB_TOLERANCE = 2
_PROBE_LEVELS = (0, 16, 64, 128, 192, 255)

# The code points of ITU-T H.273 that a HEIC file can have instead of an ICC profile.
_NCLX_DISPLAY_P3_PRIMARIES = 12
_NCLX_SRGB_LIKE_TRANSFER_FUNCTIONS = (1, 2, 6, 13)
# The XYZ coordinates of the primaries, adapted to D50, by ICC tag.
_DISPLAY_P3_COLORANTS = {
    b"rXYZ": (0.51512, 0.24120, -0.00105),
    b"gXYZ": (0.29198, 0.69225, 0.04189),
    b"bXYZ": (0.15710, 0.06657, 0.78407),
}


def get_srgb_transform(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    """Return the transform to sRGB for `image`. Its input mode is "RGB", "L" or "CMYK".

    Return None if the profile is absent, equivalent to sRGB, corrupted, or for another mode.
    """
    profile = image.info.get("icc_profile") or _convert_nclx(image.info.get("nclx_profile", {}))
    if not isinstance(profile, bytes):
        return None
    if image.mode == "CMYK":
        return _create_transform(profile, "CMYK")
    return _create_transform(profile, "L" if Image.getmodebase(image.mode) == "L" else "RGB")


@functools.lru_cache(maxsize=16)
def _create_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    # For one channel, LittleCMS optimises to a table of 33 points, which distorts dark levels.
    flags = ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE
    srgb_profile = ImageCms.createProfile("sRGB")
    try:
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), srgb_profile, mode, "RGB", flags=flags
        )
    except ImageCms.PyCMSError:
        return None
    return None if _is_identity(transform) else transform


def _is_identity(transform: ImageCms.ImageCmsTransform) -> bool:
    """Return whether `transform` gives the colours that `Image.convert` gives without a profile."""
    channel_count = Image.getmodebands(transform.input_mode)
    colours = list(itertools.product(_PROBE_LEVELS, repeat=channel_count))
    probe = Image.frombytes(transform.input_mode, (len(colours), 1), b"".join(map(bytes, colours)))
    differences = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return np.abs(differences).max() <= _SRGB_TOLERANCE


def _convert_nclx(nclx: Mapping[str, int]) -> bytes | None:
    """Return the ICC profile for `nclx` if it specifies Display P3, or else None."""
    if (
        nclx.get("color_primaries") == _NCLX_DISPLAY_P3_PRIMARIES
        and nclx["transfer_characteristics"] in _NCLX_SRGB_LIKE_TRANSFER_FUNCTIONS
    ):
        return _create_display_p3_profile()
    return None


@functools.cache
def _create_display_p3_profile() -> bytes:
    """Replace the primaries of the sRGB profile, which has the same white point and curves."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    for tag, coordinates in _DISPLAY_P3_COLORANTS.items():
        # The tag table has each tag's offset. The 16.16 fixed-point values follow an 8-byte header.
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + len(tag))
        fixed_point_values = (round(coordinate * 2**16) for coordinate in coordinates)
        struct.pack_into(">3i", profile, offset + 8, *fixed_point_values)
    return bytes(profile)
