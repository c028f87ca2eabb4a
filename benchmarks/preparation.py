"""Compares data preparation with facenet-pytorch applied image by image, with the same depth step.

    python -m benchmarks.preparation PHOTOS

Each side is timed from its launch until crops and depth maps at 224 px are on disk. Imports are
local, so that the baseline's process loads only what it needs.
"""

import argparse
import multiprocessing
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from engine.common.processes import count_usable_cores

CROP_SIZE = 224
# Two regions show the same face if their centres are closer than this fraction of the side.
MAX_CENTER_DISTANCE_FRACTION = 0.25


def get_output_file(output_directory: Path, image_path: Path) -> Path:
    return output_directory / f"{image_path.parent.name}-{image_path.stem}.npz"


def prepare_sequentially(image_paths: list[Path], output_directory: Path) -> None:
    """Detect with MTCNN's defaults. Subject selection, cropping and depth use labtui's code."""
    from PIL import Image

    from benchmarks.reference_mtcnn import ReferenceMtcnn
    from engine.data.depth.facemesh_download import fetch_facemesh_archive
    from engine.data.pipeline_models import get_model
    from engine.pipeline.crops import CROP_MARGIN
    from engine.pipeline.depth.facemesh import FaceMesh
    from engine.pipeline.face_detection import rank_faces
    from engine.pipeline.mtcnn import Detections

    detector = ReferenceMtcnn()
    estimator = FaceMesh(lambda name: get_model(name, fetch_facemesh_archive().read_bytes()))
    for image_path in image_paths:
        image = Image.open(image_path).convert("RGB")
        boxes, scores, landmarks = detector.detect(image, landmarks=True)
        if boxes is None:
            continue
        face = rank_faces(Detections(boxes, scores, landmarks), image.size)[0].region
        depth = estimator.render_depth(estimator.estimate_mesh(image, face), CROP_SIZE, CROP_MARGIN)
        pixels = np.dstack([face.scale_by(CROP_MARGIN).crop_image(image, CROP_SIZE), depth])
        output_file = get_output_file(output_directory, image_path)
        np.savez(output_file, pixels=pixels, face=(face.x, face.y, face.side))


def run_baseline(image_directory: Path, output_directory: Path, process_count: int) -> None:
    import torch

    image_paths = sorted(image_directory.glob("*/*"))
    torch.set_num_threads(count_usable_cores() // process_count)
    with multiprocessing.get_context("fork").Pool(process_count) as pool:
        tasks = [
            (image_paths[index::process_count], output_directory) for index in range(process_count)
        ]
        pool.starmap(prepare_sequentially, tasks)


def time_baseline(image_directory: Path, output_directory: Path, process_count: int) -> float:
    """Return the seconds that `run_baseline` takes in a new process."""
    output_directory.mkdir()
    options = f"--baseline-processes={process_count}", f"--output-directory={output_directory}"
    command = [sys.executable, "-m", "benchmarks.preparation", image_directory, *options]
    start_time = time.monotonic()
    subprocess.run(command, check=True)
    return time.monotonic() - start_time


def count_matching_faces(image_paths: list[Path], output_directory: Path) -> int:
    """Return the number of images in which labtui selects the same face as the baseline."""
    from engine.data.pipeline_models import get_model
    from engine.pipeline.face_detection import FaceDetector
    from engine.pipeline.images import load_rgb_image

    faces = map(FaceDetector(get_model).detect_subject, map(load_rgb_image, image_paths))
    match_count = 0
    for image_path, face in zip(image_paths, faces, strict=True):
        baseline_file = get_output_file(output_directory, image_path)
        if face and baseline_file.exists():
            x, y, side = np.load(baseline_file)["face"]
            if np.hypot(face.region.x - x, face.region.y - y) < MAX_CENTER_DISTANCE_FRACTION * side:
                match_count += 1
    return match_count


def print_comparison(source_directory: Path, images_per_class: int) -> None:
    from benchmarks import samples

    with samples.create_base_directory() as base_directory:
        image_directory = base_directory / "photos"
        samples.sample_images(source_directory, image_directory, images_per_class)
        image_paths = sorted(image_directory.glob("*/*"))
        settings = samples.create_settings(
            base_directory, image_directory, {"data": {"size": CROP_SIZE}}
        )
        start_time = time.monotonic()
        samples.run_preparation(settings)
        labtui_seconds = time.monotonic() - start_time
        print(f"{len(image_paths):,} photos\nlabtui: {labtui_seconds:.1f} s", flush=True)
        process_counts = {"photo by photo": 1, "a process on each core": count_usable_cores()}
        for name, process_count in process_counts.items():
            output_directory = base_directory / name
            seconds = time_baseline(image_directory, output_directory, process_count)
            ratio = seconds / labtui_seconds
            print(f"facenet-pytorch, {name}: {seconds:.1f} s, {ratio:.2f}×", flush=True)
        face_count = len(list(output_directory.iterdir()))
        match_count = count_matching_faces(image_paths, output_directory)
        print(
            f"facenet-pytorch detects a face in {face_count:,} photos, "
            f"and labtui the same face in {match_count:,}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--each", type=int, default=1000, help="photos of each person, at most")
    parser.add_argument("--baseline-processes", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--output-directory", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.baseline_processes:
        run_baseline(options.photos, options.output_directory, options.baseline_processes)
    else:
        print_comparison(options.photos, options.each)


if __name__ == "__main__":
    main()
