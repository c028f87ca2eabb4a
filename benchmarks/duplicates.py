"""Measures near-duplicate detection: python -m benchmarks.duplicates PHOTOS [STRIDE]

PHOTOS has a directory per person, and is taken to hold different photos, so any group among them
counts as false. Every STRIDE-th photo (default 10) is then copied with several transforms, and each
copy should join its original's group. Both are measured with fixed and with calibrated limits.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from engine.data import duplicates, set_traits
from engine.data.crop_hash import compute_crop_hash
from engine.data.depth.model_files import create_preprocessing
from engine.data.image_inspection import inspect_images
from engine.data.perceptual_hash import DEFAULT_LIMITS, HASH_INPUT_SIZE, DuplicateLimits
from engine.data.pipeline_models import create_crop_pipeline
from engine.data.sources.catalog import ImageCatalog, scan_images
from engine.pipeline.crops import CropPipeline
from engine.settings.schema import DataSettings

GENERATOR = np.random.default_rng(0)


def crop_borders(image: Image.Image) -> Image.Image:
    return image.crop(tuple(np.array([0.12, 0.08, 0.88, 0.96]) * (image.size * 2)))


def simulate_next_frame(image: Image.Image) -> Image.Image:
    shift = tuple(GENERATOR.uniform(-0.03, 0.03, 2) * image.width)
    warped = image.rotate(GENERATOR.uniform(-3, 3), Image.Resampling.BILINEAR, translate=shift)
    pixels = np.asarray(ImageEnhance.Brightness(warped).enhance(GENERATOR.uniform(0.85, 1.15)))
    noisy_pixels = pixels + GENERATOR.normal(0, 5, pixels.shape)
    return Image.fromarray(noisy_pixels.clip(0, 255).astype(np.uint8))


# Each copy's transform and JPEG quality.
TRANSFORMS = {
    "saved again at quality 40": (lambda image: image, 40),
    "halved": (lambda image: image.reduce(2), 85),
    "mirrored": (ImageOps.mirror, 85),
    "turned sideways": (lambda image: image.rotate(90, expand=True), 85),
    "cropped": (crop_borders, 85),
    "shifted, rotated, relit and noisy": (simulate_next_frame, 85),
}


def create_pipeline(settings: DataSettings, catalog: ImageCatalog) -> CropPipeline:
    preprocessing = create_preprocessing(settings, b"")
    paths = [entry.path for entry in set_traits.select_sample(catalog)]
    traits = inspect_images([catalog.root / path for path in paths], preprocessing)
    images = dict(zip(paths, traits, strict=True))
    preprocessing = set_traits.decide_traits(preprocessing, images, settings)
    print(f"Tight crops: {preprocessing.tight_crops}")
    return create_crop_pipeline(preprocessing)


def compute_hashes(pipeline: CropPipeline, files: list[Path]) -> dict[int, str]:
    """Return the hashes by index, without those of the files that have no face."""
    results = enumerate(pipeline.extract_faces(files))
    return {
        index: compute_crop_hash(crops[0]) for index, crops in results if isinstance(crops, list)
    }


def find_groups(labels: list[str], hashes: list[str], limits: DuplicateLimits) -> np.ndarray:
    rows = duplicates.stack_labelled_hashes(labels, hashes, with_mirrored=True)
    return duplicates.group_duplicates(rows, limits)[1][: len(labels)]


def main(image_directory: Path, stride: int = 10) -> None:
    settings = DataSettings(path=image_directory, size=HASH_INPUT_SIZE, depth="none")
    catalog = scan_images(settings)
    pipeline = create_pipeline(settings, catalog)
    hashes_by_index = compute_hashes(
        pipeline, [catalog.root / entry.path for entry in catalog.entries]
    )
    entries = [catalog.entries[index] for index in hashes_by_index]
    labels = [entry.label for entry in entries]
    hashes = list(hashes_by_index.values())
    calibrated = duplicates.calibrate_labelled_limits(
        duplicates.stack_labelled_hashes(labels, hashes)
    )
    limit_sets = {"fixed": DEFAULT_LIMITS, "calibrated": calibrated}
    for name, limits in limit_sets.items():
        group_ids = find_groups(labels, hashes, limits)
        sizes = np.bincount(group_ids)
        _, group_counts = np.unique(np.array(labels)[np.unique(group_ids)], return_counts=True)
        print(
            f"{name}, {np.round(limits, 3)}: {sizes[sizes > 1].sum()} of {len(labels):,} photos "
            f"grouped, largest {sizes.max()}; {(group_counts < 3).sum()} people have under 3 groups"
        )

    originals = np.arange(0, len(entries), stride)
    for transform_name, (transform, quality) in TRANSFORMS.items():
        with tempfile.TemporaryDirectory() as directory:
            files = [Path(directory, f"{index}.jpg") for index in originals]
            for index, file in zip(originals, files, strict=True):
                with Image.open(catalog.root / entries[index].path) as image:
                    transform(image.convert("RGB")).save(file, quality=quality)
            copy_hashes = compute_hashes(pipeline, files)
        indices = originals[list(copy_hashes)]
        all_labels = labels + [labels[index] for index in indices]
        for name, limits in limit_sets.items():
            group_ids = find_groups(all_labels, [*hashes, *copy_hashes.values()], limits)
            found_count = (group_ids[len(labels) :] == group_ids[indices]).sum()
            print(
                f"{transform_name}, {name}: {found_count / len(originals):.0%} of {len(originals)}"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
