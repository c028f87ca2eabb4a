"""Measures the traits of sampled images, in worker processes."""

import functools
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from engine.data.pipeline_models import get_pipeline_models
from engine.data.set_traits import ImageTraits
from engine.data.shards import map_in_workers
from engine.data.store import Preprocessing, TightCropFraming
from engine.pipeline.crop_region import CropRegion
from engine.pipeline.crops import CROP_MARGIN
from engine.pipeline.depth.sensor import detect_inverse_depth
from engine.pipeline.errors import UnusableImageError
from engine.pipeline.face_detection import FaceDetector
from engine.pipeline.images import load_rgb_image
from engine.pipeline.skip_reasons import NO_FACE_REASON
from engine.pipeline.tight_crops import TightCrops


def inspect_images(files: Sequence[Path], preprocessing: Preprocessing) -> list[ImageTraits]:
    """Return the traits of each of `files`."""
    detector = None
    if preprocessing.detect != "none":
        models = get_pipeline_models(preprocessing.model_copy(update={"depth": "none"}), b"")
        detector = FaceDetector(models.__getitem__, is_thorough=True, expects_close_ups=True)
    inspect = functools.partial(_inspect_image, detector, preprocessing.depth == "files")
    traits = dict(map_in_workers(lambda file: (file, inspect(file)), files))
    return [traits[file] for file in files]


def _inspect_image(detector: FaceDetector | None, has_depth_file: bool, file: Path) -> ImageTraits:
    traits = ImageTraits()
    try:
        image = load_rgb_image(file)
        traits = ImageTraits(max(image.size))
        region = CropRegion.from_image_centre(image)
        if detector:
            face = detector.detect_subject(image)
            if not face:
                raise UnusableImageError(NO_FACE_REASON)
            region = face.region.scale_by(CROP_MARGIN)
            framing = TightCropFraming(**asdict(TightCrops.from_face(image, face)))
            traits = traits._replace(framing=framing)
        if has_depth_file:
            traits = traits._replace(is_depth_inverse=detect_inverse_depth(file, image, region))
    except UnusableImageError as error:
        return traits._replace(skip_reason=str(error))
    return traits
