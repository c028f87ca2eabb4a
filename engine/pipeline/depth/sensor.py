"""Reads measured depth from an image's depth file: values in any unit, 0 or NaN for holes."""

from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ..crop_region import CropRegion
from ..errors import UnusableImageError
from ..images import MAX_PIXEL_COUNT, get_transient_reason, open_image
from ..skip_reasons import (
    DEPTH_ASPECT_RATIO_REASON,
    DEPTH_FORMAT_REASON,
    DEPTH_READ_ERROR_REASON,
    NO_DEPTH_FILE_REASON,
    NO_DEPTH_ON_FACE_REASON,
)
from .depth_files import find_depth_file
from .raster import quantise_depth

_ORIENTATION_TAG = ExifTags.Base.Orientation
_UPRIGHT_ORIENTATION = 1
_ASPECT_RATIO_TOLERANCE = 0.02
_MAX_CHANNEL_DIFFERENCE = 2
# Across the middle of a face, the largest plausible distance divided by the smallest.
_MAX_DISTANCE_RATIO = 1.2
_INSPECTED_SIZE = 32


def crop_sensor_depth(
    image_file: Path, image: Image.Image, region: CropRegion, size: int, is_inverse: bool = False
) -> np.ndarray:
    """Return the depth map of `region` in `image`, which is the upright content of `image_file`.

    The file holds distances, or with `is_inverse` values that are larger for nearer points. Raise
    `UnusableImageError` if it is missing or invalid.
    """
    distances, is_measured = _crop_values(image_file, image, region, size)
    # Only the centre of the crop sets the scale, so that a distant background does not affect it.
    centre = (slice(size // 4, -size // 4),) * 2
    if not is_measured[centre].any():
        raise UnusableImageError(NO_DEPTH_ON_FACE_REASON)
    if is_inverse:
        distances = _invert_values(distances, is_measured, distances[centre][is_measured[centre]])
    near_distance, far_distance = np.percentile(distances[centre][is_measured[centre]], (1, 90))
    depth_range = max(3 * (far_distance - near_distance), 1e-9)
    return quantise_depth(255 * (1 - (distances - near_distance) / depth_range), is_measured)


def detect_inverse_depth(image_file: Path, image: Image.Image, region: CropRegion) -> bool | None:
    """Return whether the depth file's values are larger in the middle of `region` than around it.

    The middle of a face is its nearest part. Return None if the values do not tell.
    """
    values, is_measured = _crop_values(image_file, image, region, _INSPECTED_SIZE)
    radii = np.hypot(*(np.indices(values.shape) + 0.5) / _INSPECTED_SIZE - 0.5)
    middle = values[is_measured & (radii < 0.1)]
    ring = values[is_measured & (radii > 0.2) & (radii < 0.4)]
    if not (middle.size and ring.size) or np.median(middle) == np.median(ring):
        return None
    return bool(np.median(middle) > np.median(ring))


def _crop_values(
    image_file: Path, image: Image.Image, region: CropRegion, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the depth file's values in `region`, and a mask of those that are not holes."""
    value_map, has_orientation = _read_depth_file(image_file)
    # A depth file without an orientation tag is stored in the same orientation as its image.
    orientation = _UPRIGHT_ORIENTATION if has_orientation else _read_orientation(image_file)
    value_map = _align_with_image(value_map, orientation, image)
    values = np.asarray(region.crop_image(value_map, size, interpolate=False))
    return values, np.isfinite(values) & (values > 0)


def _invert_values(
    values: np.ndarray, is_measured: np.ndarray, face_values: np.ndarray
) -> np.ndarray:
    """Convert inverse depth to distances, in an arbitrary unit."""
    far_value, near_value = np.percentile(face_values, (10, 99)).tolist()
    # A monocular model's output has an unknown shift, which shows as an implausibly deep face.
    shift = max(0, (near_value - far_value) / (_MAX_DISTANCE_RATIO - 1) - far_value)
    return (near_value + shift) / (np.where(is_measured, values, near_value).astype(float) + shift)


def _read_depth_file(image_file: Path) -> tuple[Image.Image, bool]:
    """Return the distances, and whether the depth file had an orientation tag that was applied."""
    try:
        depth_file = find_depth_file(image_file)
        depth_content = _decode_depth_file(depth_file) if depth_file else None
    except Exception as error:  # decoders raise many exception types for a corrupted file
        reason = get_transient_reason(error)
        raise UnusableImageError(
            f"{reason}, for its depth file" if reason else DEPTH_READ_ERROR_REASON
        ) from None
    if depth_content is None:
        raise UnusableImageError(NO_DEPTH_FILE_REASON)
    values, has_orientation = depth_content
    is_numeric = values.dtype.kind in "uif"
    if is_numeric and values.ndim == 3 and values.size <= 4 * MAX_PIXEL_COUNT:
        values = _merge_grey_channels(values)
    if values.ndim != 2 or not is_numeric or not 0 < values.size <= MAX_PIXEL_COUNT:
        raise UnusableImageError(DEPTH_FORMAT_REASON)
    return Image.fromarray(values.astype(np.float32)), has_orientation


def _merge_grey_channels(values: np.ndarray) -> np.ndarray:
    """Return the one channel of a grey image, with holes where it is transparent.

    Return `values` unchanged if they are coloured.
    """
    channel_count = values.shape[2]
    if channel_count not in (2, 3, 4):
        return values
    colours = values[..., : 1 if channel_count == 2 else 3]
    tolerance = _MAX_CHANNEL_DIFFERENCE if values.dtype == np.uint8 else 0  # for lossy formats
    if (np.ptp(colours, axis=2) > tolerance).any():
        return values
    return colours[..., 0] if channel_count == 3 else colours[..., 0] * (values[..., -1] > 0)


def _decode_depth_file(depth_file: Path) -> tuple[np.ndarray, bool]:
    if depth_file.suffix.lower() == ".npy":
        return np.load(depth_file, mmap_mode="r").squeeze(), False
    with open_image(depth_file) as depth_image:
        has_orientation = _ORIENTATION_TAG in depth_image.getexif()
        return np.asarray(ImageOps.exif_transpose(depth_image)), has_orientation


def _read_orientation(image_file: Path) -> int:
    with open_image(image_file) as image:
        # pillow-heif rotates a HEIC image on opening, and moves the tag's value into `info`.
        heic_orientation = image.info.get("original_orientation")
        return heic_orientation or image.getexif().get(_ORIENTATION_TAG, _UPRIGHT_ORIENTATION)


def _align_with_image(
    distance_map: Image.Image, orientation: int, image: Image.Image
) -> Image.Image:
    """Apply `orientation`, unless only the unrotated map has the aspect ratio of `image`."""
    oriented_map = distance_map.copy()
    oriented_map.getexif()[_ORIENTATION_TAG] = orientation
    ImageOps.exif_transpose(oriented_map, in_place=True)
    for candidate in (oriented_map, distance_map):
        relative_aspect_ratio = candidate.width / candidate.height * image.height / image.width
        if abs(relative_aspect_ratio - 1) <= _ASPECT_RATIO_TOLERANCE:
            return candidate
    raise UnusableImageError(DEPTH_ASPECT_RATIO_REASON)
