"""Converts images to face crops with depth. Preparation and prediction share this pipeline."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from .chip_region import CHIP_MARGIN, fit_chip_region
from .crop_region import CropRegion
from .depth.facemesh import FaceMesh
from .depth.prnet import PRNet
from .depth.sensor import crop_sensor_depth
from .errors import UnusableImageError
from .face_detection import DetectedFace, FaceDetector
from .images import DecodedImage, decode_image
from .networks import ModelReader
from .skip_reasons import NO_DEPTH_FILE_REASON, NO_FACE_REASON
from .tight_crops import TightCrops

ImageInput = Path | Image.Image | np.ndarray
"""An array is uint8, with shape (height, width, 3) in RGB order or (height, width)."""
Box = tuple[int, int, int, int]

# The crop's side divided by the face box's side. The margin includes the hairline and the chin.
CROP_MARGIN = 1.25
_DEPTH_ESTIMATORS: dict[str, type[FaceMesh | PRNet]] = {"facemesh": FaceMesh, "prnet": PRNet}


@dataclass(frozen=True)
class FaceCrop:
    pixels: np.ndarray
    """uint8, with shape (size, size, channels). Depth is the fourth channel, if there is one."""
    image: DecodedImage
    region: CropRegion
    """The face in `image`. `pixels` shows this region scaled by `margin`, or `chip_region`."""
    box: Box | None = None
    """(left, top, right, bottom) in pixels of the upright, full-size photo, if it was detected."""
    landmarks: np.ndarray | None = None
    """Shape (5, 2), in pixels of `image.rgb_image`, if the face was detected."""
    margin: float = CROP_MARGIN
    quarter_turns: int = 0
    """The number of anticlockwise quarter turns that make `image` upright."""
    chip_region: CropRegion | None = None
    """The square of `image` that `pixels` shows, if the crop is aligned by its landmarks."""


class CropPipeline:
    def __init__(
        self,
        *,
        size: int,
        detect: str,
        depth: str,
        version: int,
        read_model: ModelReader,
        tight_crops: TightCrops | None = None,
        inverse_depth: bool = False,
        aligned: bool = False,
    ) -> None:
        """Take an export's preprocessing parameters. Each model is loaded when first needed."""
        self._crop_size = size
        self._detects_faces = detect == "mtcnn"
        self._has_depth_files = depth == "files"
        self._applies_colour_profiles = version >= 2
        self._tight_crops = tight_crops
        self._margin = tight_crops.margin if tight_crops else CROP_MARGIN
        self._is_depth_inverse = inverse_depth
        self._is_aligned = aligned
        self._face_detector = FaceDetector(
            read_model, is_thorough=version >= 3, expects_close_ups=tight_crops is not None
        )
        estimator_class = _DEPTH_ESTIMATORS.get(depth)
        self._depth_estimator = estimator_class(read_model) if estimator_class else None

    @classmethod
    def from_preprocessing(cls, preprocessing: Mapping[str, Any], read_model: ModelReader) -> Self:
        """Return the pipeline for the `preprocessing` object of an export's `model.json`."""
        framing = preprocessing.get("tight_crops")
        return cls(
            size=preprocessing["size"],
            detect=preprocessing["detect"],
            depth=preprocessing["depth"],
            version=preprocessing.get("version", 1),
            read_model=read_model,
            tight_crops=TightCrops(**framing) if framing else None,
            inverse_depth=preprocessing.get("inverse_depth", False),
            aligned=preprocessing.get("aligned", False),
        )

    def extract_faces(
        self, images: Sequence[ImageInput], *, all_faces: bool = False
    ) -> Iterator[list[FaceCrop] | UnusableImageError]:
        """Yield one item per image, in order: its crops, or the error that says why it has none.

        The subject's face is first, and is the only one unless `all_faces` is true.
        """
        for image in images:
            try:
                yield self._crop_faces(image, all_faces)
            except UnusableImageError as error:
                yield UnusableImageError(*error.args)  # without a traceback, which holds pixels

    def get_landmarks(self, crop: FaceCrop) -> np.ndarray:
        """Return `crop.landmarks`. If there are none, locate them in `crop.region`."""
        if crop.landmarks is not None:
            return crop.landmarks
        image = crop.image.rgb_image
        return self._face_detector.locate_landmarks(image, crop.region) * image.width

    def _crop_faces(self, source: ImageInput, all_faces: bool) -> list[FaceCrop]:
        image = decode_image(source)
        if not self._applies_colour_profiles:
            image = DecodedImage(image.rgb_image, image.full_size)
        if not self._detects_faces:
            return [self._crop_centre(source, image, None)]
        faces = self._detect_faces(image.rgb_image, all_faces)
        subject = next(iter(faces), None)
        if self._tight_crops and self._tight_crops.is_cropped(image.rgb_image, subject):
            return [self._crop_centre(source, image, subject)]
        crops: list[FaceCrop] = []
        for face in faces:
            region = (
                self._tight_crops.shift_region(face.region) if self._tight_crops else face.region
            )
            try:
                crops.append(self._create_crop(source, image, region, face))
            except UnusableImageError:
                if not crops:  # a depth sensor's range need not reach a bystander
                    raise
        if not crops:
            raise UnusableImageError(NO_FACE_REASON)
        return crops

    def _crop_centre(
        self, source: ImageInput, image: DecodedImage, face: DetectedFace | None
    ) -> FaceCrop:
        """Return the central square of `image`, upright if it has a `face`."""
        region = CropRegion.from_image_centre(image.rgb_image).scale_by(1 / self._margin)
        # A detection much smaller than the set's faces is of a part of the face.
        if face is None or face.region.side < region.side / 2:
            return self._create_crop(source, image, region, None)
        region = replace(region, angle=face.quarter_turns * math.pi / 2)
        return self._create_crop(source, image, region, face)

    def _create_crop(
        self, source: ImageInput, image: DecodedImage, region: CropRegion, face: DetectedFace | None
    ) -> FaceCrop:
        crop = FaceCrop(np.empty(0), image, region, margin=self._margin)
        if face:
            landmarks = face.landmarks * image.rgb_image.width
            box = _get_box(face, image)
            crop = replace(crop, box=box, landmarks=landmarks, quarter_turns=face.quarter_turns)
        if not self._is_aligned:
            return replace(crop, pixels=self._crop_pixels(source, image, region, self._margin))
        chip_region = fit_chip_region(self.get_landmarks(crop), image.rgb_image.width)
        pixels = self._crop_pixels(
            source, image, chip_region.scale_by(1 / CHIP_MARGIN), CHIP_MARGIN
        )
        return replace(crop, pixels=pixels, chip_region=chip_region)

    def _detect_faces(self, image: Image.Image, all_faces: bool) -> list[DetectedFace]:
        if all_faces:
            return self._face_detector.detect_all_faces(image)
        subject = self._face_detector.detect_subject(image)
        return [subject] if subject else []

    def _crop_pixels(
        self, source: ImageInput, image: DecodedImage, face_region: CropRegion, margin: float
    ) -> np.ndarray:
        region = face_region.scale_by(margin)
        channel_groups = [np.asarray(image.crop_to_srgb(region, self._crop_size))]
        if self._depth_estimator:
            mesh = self._depth_estimator.estimate_mesh(image.rgb_image, face_region)
            depth_map = self._depth_estimator.render_depth(mesh, self._crop_size, margin)
            channel_groups.append(depth_map)
        elif self._has_depth_files:
            if not isinstance(source, str | os.PathLike):
                raise UnusableImageError(NO_DEPTH_FILE_REASON)
            depth_map = crop_sensor_depth(
                Path(source), image.rgb_image, region, self._crop_size, self._is_depth_inverse
            )
            channel_groups.append(depth_map)
        return np.dstack(channel_groups)


def _get_box(face: DetectedFace, image: DecodedImage) -> Box:
    """Return the part of the face's box that is inside the full-size photo."""
    edges = (face.box * image.full_size[0]).round().clip(0, image.full_size * 2)
    left, top, right, bottom = map(int, edges)
    return left, top, right, bottom
