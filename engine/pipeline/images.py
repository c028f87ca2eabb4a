"""Decodes image files into upright RGB images."""

import contextlib
import math
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from .colour_profiles import get_srgb_transform
from .crop_region import CropRegion
from .errors import UnusableImageError
from .skip_reasons import (
    EMPTY_FILE_REASON,
    FLOAT_PIXELS_REASON,
    READ_ERROR_REASON,
    TOO_MANY_PIXELS_REASON,
    TRANSIENT_REASON_PREFIX,
    UNKNOWN_FORMAT_REASON,
)

MAX_PIXEL_COUNT = 120_000_000
_TOO_MANY_PIXELS_REASON = TOO_MANY_PIXELS_REASON.format(max_megapixels=MAX_PIXEL_COUNT // 10**6)
# Faces are cropped from a copy of at most this side. JPEG files are decoded to about this size.
MAX_DECODED_SIDE = 2048

# Pillow would pass some other formats, such as EPS, to external programs.
_ALLOWED_FORMATS = ["JPEG", "PNG", "BMP", "PPM", "GIF", "TIFF", "WEBP", "AVIF", "JPEG2000"]
_HEIF_SUFFIXES = (".heic", ".heif")
_NO_HEIF_DECODER_REASON = "a HEIC photo needs `pip install pillow-heif`"

with contextlib.suppress(ImportError):
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    _ALLOWED_FORMATS.append("HEIF")

# These apply to the whole process, so they keep Pillow's protection for a program that imports us.
Image.MAX_IMAGE_PIXELS = MAX_PIXEL_COUNT
warnings.simplefilter("error", Image.DecompressionBombWarning)


@dataclass(frozen=True)
class DecodedImage:
    rgb_image: Image.Image
    """The pixels without their colour profile. The stored digests and hashes depend on them."""
    full_size: tuple[int, int]
    """The (width, height) of the upright photo, of which `rgb_image` can be a smaller copy."""
    srgb_transform: ImageCms.ImageCmsTransform | None = None
    cmyk_image: Image.Image | None = None
    """The input of `srgb_transform` for a CMYK file, since `rgb_image` has no black channel."""

    def crop_to_srgb(self, region: CropRegion, size: int) -> Image.Image:
        """Return `region` in sRGB, resampled to `size` × `size` pixels."""
        transform = self.srgb_transform
        if transform is None:
            return region.crop_image(self.rgb_image, size)
        if self.cmyk_image is not None:  # a crop is padded with zeros, which in CMYK are white
            return region.crop_image(transform.apply(self.cmyk_image), size)
        # Converting only the crop is many times as fast as converting the image.
        crop = region.crop_image(self.rgb_image, size)
        return transform.apply(crop.convert(transform.input_mode))


@contextlib.contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open `path` and read only its header. Raise `UnusableImageError` if it is too large."""
    # Given a path instead of a file, Pillow memory-maps it, which corrupts a TIFF rotated by 90°.
    try:
        with path.open("rb") as file, Image.open(file, formats=_ALLOWED_FORMATS) as image:
            _validate_pixel_count(image)
            yield image
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise UnusableImageError(_TOO_MANY_PIXELS_REASON) from None


def load_rgb_image(path: Path) -> Image.Image:
    """Return the `rgb_image` of `decode_image`."""
    return decode_image(path).rgb_image


def decode_image(source: Path | Image.Image | np.ndarray) -> DecodedImage:
    """Return the image upright and limited in size, or raise `UnusableImageError`."""
    try:
        if isinstance(source, str | os.PathLike):
            return _decode_file(Path(source))
        image = source if isinstance(source, Image.Image) else _convert_array(source)
        _validate_pixel_count(image)
        if 0 in image.size:
            raise ValueError("the image has no pixels")
        upright_image = ImageOps.exif_transpose(image)  # a copy, so `source` stays unchanged
        return _create_decoded_image(upright_image, upright_image.size)
    except UnusableImageError:
        raise
    except Exception as error:  # decoders raise many exception types for a corrupted file
        reason = get_transient_reason(error) or READ_ERROR_REASON.format(cause=error)
        raise UnusableImageError(reason) from None


def _decode_file(path: Path) -> DecodedImage:
    try:
        with open_image(path) as image:
            shorter_side, longer_side = sorted(image.size)
            image.draft("RGB", (MAX_DECODED_SIDE // 2, MAX_DECODED_SIDE // 2))
            ImageOps.exif_transpose(image, in_place=True)
            if image.width >= image.height:
                return _create_decoded_image(image, (longer_side, shorter_side))
            return _create_decoded_image(image, (shorter_side, longer_side))
    except UnidentifiedImageError:
        if path.suffix.lower() in _HEIF_SUFFIXES and "HEIF" not in _ALLOWED_FORMATS:
            raise UnusableImageError(_NO_HEIF_DECODER_REASON) from None
        reason = UNKNOWN_FORMAT_REASON if path.stat().st_size else EMPTY_FILE_REASON
        raise UnusableImageError(reason) from None


def _convert_array(array: object) -> Image.Image:
    if not isinstance(array, np.ndarray):
        raise TypeError(f"expected a path, a PIL image or an array, not {type(array).__name__}")
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,)):
        raise ValueError(
            "expected a uint8 array with shape (height, width, 3) or (height, width), "
            f"not {array.dtype} with shape {array.shape}"
        )
    return Image.fromarray(array)


def _validate_pixel_count(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXEL_COUNT:
        raise UnusableImageError(_TOO_MANY_PIXELS_REASON)


def _create_decoded_image(upright_image: Image.Image, full_size: tuple[int, int]) -> DecodedImage:
    rgb_image = _limit_size(_convert_to_rgb(upright_image))
    transform = get_srgb_transform(upright_image)
    cmyk_image = _limit_size(upright_image) if transform and upright_image.mode == "CMYK" else None
    return DecodedImage(rgb_image, full_size, transform, cmyk_image)


def _limit_size(image: Image.Image) -> Image.Image:
    # Downscaling by an integer factor is ten times as fast as general resampling.
    return image.reduce(math.ceil(max(image.size) / MAX_DECODED_SIDE))


def get_transient_reason(error: Exception) -> str | None:
    """Return the skip reason for `error` if its cause is not the file's content, or else None."""
    if isinstance(error, MemoryError):
        return f"{TRANSIENT_REASON_PREFIX}: no memory"
    # A decoder's OSError has no strerror; the operating system's has one.
    if isinstance(error, OSError) and error.strerror:
        return f"{TRANSIENT_REASON_PREFIX}: {error.strerror}"
    return None


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise UnusableImageError(FLOAT_PIXELS_REASON)
    if image.mode.startswith("I"):  # `convert` would clip 16-bit values to white
        values = np.asarray(image)
        # Sensors store 10 or 12 bits in 16-bit files, and the header does not say how many.
        bit_depth = next((bits for bits in (8, 10, 12) if values.max() < 2**bits), 16)
        image = Image.fromarray((values >> (bit_depth - 8)).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:  # the colour of a transparent pixel is arbitrary
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image.convert("RGB")
