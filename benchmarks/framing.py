"""Measures the handling of rotated and cropped faces: python -m benchmarks.framing PHOTOS

PHOTOS has a directory per person, with upright and centred faces as in LFW. Every tenth photo is
rotated, and is cropped to its middle. Its own detection is the reference for both.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from engine.data.pipeline_models import create_crop_pipeline
from engine.data.store import LATEST_PREPROCESSING_VERSION, Preprocessing, TightCropFraming
from engine.pipeline.crops import CropPipeline, FaceCrop

SAMPLE_STRIDE = 10
CROP_FRACTION = 0.4
CROP_SIZE = 112


def extract_crop(pipeline: CropPipeline, image: Image.Image) -> FaceCrop | None:
    [crops] = pipeline.extract_faces([image])
    return crops[0] if isinstance(crops, list) else None


def main(image_directory: Path) -> None:
    preprocessing = Preprocessing(
        version=LATEST_PREPROCESSING_VERSION, size=32, detect="mtcnn", depth="none"
    )
    framing = TightCropFraming(margin=0.86, offset=0.03, image_side=CROP_SIZE)
    pipeline = create_crop_pipeline(preprocessing)
    tight_pipeline = create_crop_pipeline(preprocessing.model_copy(update={"tight_crops": framing}))
    files = sorted(image_directory.glob("*/*"))[::SAMPLE_STRIDE]
    upright_counts = [0] * 4
    unchanged_count = 0
    landmark_errors = []
    for file in files:
        image = Image.open(file)
        crops = [extract_crop(pipeline, image.rotate(-90 * turns)) for turns in range(4)]
        for turns, crop in enumerate(crops):
            upright_counts[turns] += bool(crop and crop.quarter_turns == turns)
        side = CROP_FRACTION * image.width
        start = (image.width - side) / 2
        tight_image = image.resize((CROP_SIZE,) * 2, box=(start, start, start + side, start + side))
        tight_crop = extract_crop(tight_pipeline, tight_image)
        if tight_crop and crops[0]:
            region = tight_crop.region.scale_by(tight_crop.margin)
            unchanged_count += bool(np.isclose(region.side, 1) and not region.angle)
            expected = (pipeline.get_landmarks(crops[0]) - start) / side
            offsets = tight_pipeline.get_landmarks(tight_crop) / CROP_SIZE - expected
            landmark_errors.append(np.linalg.norm(offsets, axis=1).mean())
    print(f"Of {len(files)} photos, upright after 0, 90, 180 and 270 degrees: {upright_counts}")
    print(f"Tight crops used as they are: {unchanged_count}")
    median, high = np.percentile(landmark_errors, (50, 99))
    print(f"Their landmark error: median {median:.1%} of the side, 99th percentile {high:.1%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
