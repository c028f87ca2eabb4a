"""A shard writer's crop pipeline, which sends ordinary photos to the GPU and the rest to the CPU.

The writer decodes every photo too. The splits depend on a digest of Pillow's pixels, which nvJPEG
does not reproduce, and a detection in other pixels can move a crop by a pixel or more.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags

from engine.data.gpu.protocol import CropRequest, GpuError
from engine.data.gpu.session import GpuConnection
from engine.pipeline.crop_region import CropRegion
from engine.pipeline.crops import CropPipeline, FaceCrop
from engine.pipeline.errors import UnusableImageError
from engine.pipeline.face_detection import FIRST_SCALE, downscale_image
from engine.pipeline.images import MAX_DECODED_SIDE, DecodedImage, decode_image, open_image

MAX_MEAN_DIFFERENCE = 1
"""Crops agree if no channel's mean absolute difference exceeds this many of 255 levels."""

_VERIFIED_CROP_COUNT = 16
# Rounding can move a box across a pixel's edge, which makes a rare photo differ.
_MAX_OUTLIER_COUNT = 1
_PIXELS_PER_REQUEST = 2**24
_PROBE_SIZE = 32
_PROBE_BLOCK_SIZE = 8
_MAX_PROBE_DIFFERENCE = 6

ExtractedFaces = list[FaceCrop] | UnusableImageError


class _OrdinaryPhoto(NamedTuple):
    file: Path
    content: bytes
    image: DecodedImage
    thumbnail: np.ndarray


class GpuPipeline:
    """Each process compares its own first crops with those of `cpu_pipeline`."""

    def __init__(self, cpu_pipeline: CropPipeline, connection: GpuConnection) -> None:
        self.gpu_crop_count = 0
        """The number of crops from the GPU in the last result of `extract_faces`."""
        self._cpu_pipeline = cpu_pipeline
        self._connection = connection
        self._has_failed = False
        self._decodes_on_gpu = True
        self._verified_count = 0
        self._outlier_count = 0

    def extract_faces(self, files: Sequence[Path]) -> Iterator[ExtractedFaces]:
        """As `CropPipeline.extract_faces`, but a crop from the GPU has no box and no landmarks."""
        self.gpu_crop_count = 0
        pending_files = []
        photos = []
        pixel_count = 0
        for index, file in enumerate(files, 1):
            pending_files.append(file)
            is_usable = not self._has_failed and self._connection.is_ready()
            if is_usable and (photo := _load_ordinary_photo(file)):
                photos.append(photo)
                pixel_count += photo.image.rgb_image.width * photo.image.rgb_image.height
            if not photos or pixel_count >= _PIXELS_PER_REQUEST or index == len(files):
                crops = self._crop_or_disconnect(photos) if photos else {}
                self.gpu_crop_count += len(crops)
                for pending_file in pending_files:
                    crop = crops.get(pending_file)
                    yield [crop] if crop else self._extract_on_cpu(pending_file)
                pending_files, photos, pixel_count = [], [], 0

    def _extract_on_cpu(self, file: Path) -> ExtractedFaces:
        return next(self._cpu_pipeline.extract_faces([file]))

    def _crop_or_disconnect(self, photos: list[_OrdinaryPhoto]) -> dict[Path, FaceCrop]:
        try:
            return self._request_verified_crops(photos)
        except ConnectionError:
            pass  # the session reports why the server has exited
        except (GpuError, OSError) as error:
            self._connection.disconnect(str(error))
        self._has_failed = True
        return {}

    def _request_verified_crops(self, photos: list[_OrdinaryPhoto]) -> dict[Path, FaceCrop]:
        """Raise `GpuError` if the crops disagree with the CPU's even from the CPU's pixels."""
        crops = self._request_crops(photos)
        for file in list(crops)[: _VERIFIED_CROP_COUNT - self._verified_count]:
            self._verified_count += 1
            if compute_difference(crops[file], self._extract_on_cpu(file)) > MAX_MEAN_DIFFERENCE:
                self._outlier_count += 1
                del crops[file]
        if self._outlier_count <= _MAX_OUTLIER_COUNT:
            if self._verified_count < _VERIFIED_CROP_COUNT:
                return {}  # no crop is stored until enough of them have been compared
            return {file: crop for file, crop in crops.items() if _is_plausible(crop)}
        if not self._decodes_on_gpu:
            raise GpuError(
                f"{self._outlier_count} of its first {self._verified_count} crops differ from the "
                f"CPU's by more than {MAX_MEAN_DIFFERENCE} of 255 levels on average"
            )
        self._decodes_on_gpu = False
        self._verified_count = self._outlier_count = 0
        return self._request_verified_crops(photos)

    def _request_crops(self, photos: list[_OrdinaryPhoto]) -> dict[Path, FaceCrop]:
        reply = self._connection.send_request(_create_request(photos, self._decodes_on_gpu))
        if not reply.is_decoded:
            self._decodes_on_gpu = False
            return self._request_crops(photos)
        return {
            photos[index].file: FaceCrop(pixels, photos[index].image, CropRegion(*region))
            for index, region, pixels in zip(
                reply.image_indices, reply.regions.tolist(), reply.pixels, strict=True
            )
        }


def compute_difference(crop: FaceCrop, expected: ExtractedFaces) -> float:
    """Return the largest of the channels' mean absolute differences, in levels."""
    if not isinstance(expected, list):
        return 255
    return float(np.abs(crop.pixels.astype(np.int16) - expected[0].pixels).mean((0, 1)).max())


def _is_plausible(crop: FaceCrop) -> bool:
    """Compare the mean colours of blocks, since decoders differ on rare and on corrupted files."""
    region = crop.region.scale_by(crop.margin)
    expected = np.asarray(region.crop_image(crop.image.rgb_image, _PROBE_SIZE, interpolate=False))
    positions = ((np.arange(_PROBE_SIZE) + 0.5) * len(crop.pixels) / _PROBE_SIZE).astype(int)
    actual = crop.pixels[positions[:, None], positions, :3].astype(np.int16)
    block_shape = _PROBE_SIZE // _PROBE_BLOCK_SIZE, _PROBE_BLOCK_SIZE
    differences = (actual - expected).reshape(*block_shape, *block_shape, 3).mean((1, 3))
    return bool(np.abs(differences).mean() <= _MAX_PROBE_DIFFERENCE)


def _load_ordinary_photo(file: Path) -> _OrdinaryPhoto | None:
    """Return None unless `file` is a JPEG file that needs no rotation, scaling or conversion."""
    try:
        with open_image(file) as header:
            if header.format != "JPEG" or header.mode not in ("RGB", "L"):
                return None
            orientation = header.getexif().get(ExifTags.Base.Orientation, 1)
            if orientation != 1 or max(header.size) >= MAX_DECODED_SIDE:
                return None
        content = file.read_bytes()
        image = decode_image(file)
    except Exception:  # the CPU pipeline gives the skip reason
        return None
    thumbnail = downscale_image(image.rgb_image, FIRST_SCALE)
    if thumbnail is None or image.srgb_transform:
        return None
    return _OrdinaryPhoto(file, content, image, thumbnail)


def _create_request(photos: list[_OrdinaryPhoto], is_encoded: bool) -> CropRequest:
    side = FIRST_SCALE.max_image_side
    thumbnails = np.zeros((len(photos), side, side, 3), np.uint8)
    for padded_thumbnail, photo in zip(thumbnails, photos, strict=True):
        height, width, _ = photo.thumbnail.shape
        padded_thumbnail[:height, :width] = photo.thumbnail
    contents = [
        photo.content if is_encoded else photo.image.rgb_image.tobytes() for photo in photos
    ]
    return CropRequest(
        image_sizes=np.array([photo.image.rgb_image.size for photo in photos]),
        thumbnail_sizes=np.array([photo.thumbnail.shape[1::-1] for photo in photos]),
        thumbnails=thumbnails,
        is_encoded=np.array(is_encoded),
        content_ends=np.cumsum(list(map(len, contents))),
        contents=np.frombuffer(b"".join(contents), np.uint8),
    )
