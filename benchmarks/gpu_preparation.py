"""Compares preparation on a GPU with the CPU, and with batched facenet-pytorch on the same GPU.

    python -m benchmarks.gpu_preparation PHOTOS

PHOTOS has a directory of JPEG files for each person. They are linked repeatedly up to `--count`,
so that a side lasts longer than its start. A steady rate is that of a side's second half. The stock
side detects with MTCNN's defaults and crops, but does not align, add depth, hash or write files.
"""

import argparse
import asyncio
import itertools
import logging
import math
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
import torch
from PIL import Image

from benchmarks import samples
from benchmarks.reference_mtcnn import ReferenceMtcnn
from engine.common.processes import count_usable_cores
from engine.data.crop_reader import CropReader
from engine.data.gpu.access import GpuAccess
from engine.data.gpu.gpu_pipeline import MAX_MEAN_DIFFERENCE
from engine.data.preparation_client import prepare_dataset, validate_and_fetch_inputs
from engine.data.store import DatasetStore, DataSummary, Split
from engine.runs.gpu_launcher import create_gpu_access
from engine.settings.schema import Settings

STOCK_BATCH_SIZE = 64


class Timeline(NamedTuple):
    start_time: float
    samples: list[tuple[float, int]]
    """Times, each with the number of photos that were done."""

    def add_sample(self, done_count: int) -> None:
        self.samples.append((time.monotonic(), done_count))

    def print_rates(self, label: str) -> float:
        """Print the total and the steady rate, and return the latter."""
        seconds = time.monotonic() - self.start_time
        end_time, total_count = self.samples[-1]
        middle_time, middle_count = max(item for item in self.samples if 2 * item[1] <= total_count)
        steady_rate = (total_count - middle_count) / (end_time - middle_time)
        print(
            f"{label}: {total_count:,} photos in {seconds:.1f} s, {total_count / seconds:,.0f}/s; "
            f"steady {steady_rate:,.0f}/s",
            flush=True,
        )
        return steady_rate


def link_photos(source_directory: Path, output_directory: Path, photo_count: int) -> list[Path]:
    """Return `photo_count` links, to evenly spaced photos if the source has more."""
    files = sorted(source_directory.resolve().glob("*/*"))
    files = files[:: math.ceil(len(files) / photo_count)] if len(files) > photo_count else files
    links = []
    for index, file in enumerate(itertools.islice(itertools.cycle(files), photo_count)):
        links.append(output_directory / file.parent.name / f"{index // len(files)}-{file.name}")
        links[-1].parent.mkdir(parents=True, exist_ok=True)
        links[-1].symlink_to(file)
    return links


def time_labtui(
    label: str, settings: Settings, access: GpuAccess | None
) -> tuple[DataSummary, float]:
    timeline = Timeline(time.monotonic(), [])
    request = validate_and_fetch_inputs(settings).model_copy(update={"gpu_access": access})
    summary = asyncio.run(prepare_dataset(request, lambda item: timeline.add_sample(item.done)))
    return summary, timeline.print_rates(label)


def time_stock(files: list[Path], device: torch.device, crop_size: int) -> float:
    """A batch needs photos of one size, so they are grouped before the clock starts."""
    from facenet_pytorch import extract_face

    files_by_size = defaultdict(list)
    for file in files:
        with Image.open(file) as image:
            files_by_size[image.size].append(file)
    batches = [
        batch
        for group in files_by_size.values()
        for batch in itertools.batched(group, STOCK_BATCH_SIZE)
    ]
    timeline = Timeline(time.monotonic(), [])
    timeline.add_sample(0)
    loader = torch.utils.data.DataLoader(
        batches,
        batch_size=None,
        collate_fn=lambda batch: [Image.open(file).convert("RGB") for file in batch],
        num_workers=max(1, count_usable_cores() - 1),
        multiprocessing_context="fork",
    )
    detector = ReferenceMtcnn().to(device)
    detector.device = device
    for images in loader:
        for image, boxes in zip(images, detector.detect(images)[0], strict=True):
            if boxes is not None:
                extract_face(image, boxes[0], crop_size)
        timeline.add_sample(timeline.samples[-1][1] + len(images))
    return timeline.print_rates(f"facenet-pytorch on {device}, batches of {STOCK_BATCH_SIZE}")


def print_agreement(gpu_summary: DataSummary, cpu_summary: DataSummary) -> None:
    stores = [DatasetStore(summary.store) for summary in (gpu_summary, cpu_summary)]
    datasets = list(
        map(DatasetStore.read_dataset, stores, (gpu_summary.dataset, cpu_summary.dataset))
    )
    locations: list[dict[str, tuple[CropReader, int]]] = [{}, {}]
    for store, dataset, paths in zip(stores, datasets, locations, strict=True):
        for split in get_args(Split):
            reader = CropReader(store, dataset, split)
            paths |= {
                path: (reader, index) for index, path in enumerate(dataset.splits[split].path)
            }
    differences = []
    for path in locations[0].keys() & locations[1].keys():
        first, second = (
            reader.read_pixels([index])[0] for reader, index in (paths[path] for paths in locations)
        )
        differences.append(np.abs(first.astype(np.int16) - second).mean((0, 1)).max())
    agreeing_fraction = np.mean(np.array(differences) <= MAX_MEAN_DIFFERENCE)
    print(
        f"{agreeing_fraction:.2%} of {len(differences):,} crops "
        f"are within {MAX_MEAN_DIFFERENCE} level of the CPU's on average; median "
        f"{np.median(differences):.3f}, worst {max(differences):.3f}. "
        f"Same photos and splits: {gpu_summary.fingerprint == cpu_summary.fingerprint}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--count", type=int, default=30_000, help="photos for labtui")
    parser.add_argument("--stock-count", type=int, default=6000, help="photos for facenet-pytorch")
    parser.add_argument("--size", type=int, default=112, help="data.size")
    parser.add_argument("--device", default="cuda", help='"cpu" tries the GPU code without a GPU')
    options = parser.parse_args()
    device = torch.device(options.device)
    if device.type == "cuda" and not torch.cuda.device_count():
        parser.error("torch finds no GPU")
    if not any(options.photos.glob("*/*")):
        parser.error(f"{options.photos} has no directories of photos")
    logging.basicConfig(level=logging.INFO, format="%(message)s", stream=sys.stdout)
    with samples.create_base_directory() as base_directory:
        image_directory = base_directory / "photos"
        files = link_photos(options.photos, image_directory, options.count)
        gpu_settings, cpu_settings = (
            samples.create_settings(
                base_directory / name, image_directory, {"data": {"size": options.size}}
            )
            for name in ("gpu", "cpu")
        )
        access = create_gpu_access(gpu_settings)
        assert access
        launcher = access.launcher if device.type == "cuda" else ()
        access = GpuAccess(launcher=launcher, device=device.type, min_photos_per_core=0)
        print(f"{count_usable_cores()} cores")
        # The stock side is last, as the launcher takes no GPU that this process has used.
        gpu_summary, gpu_rate = time_labtui(f"labtui on {device}", gpu_settings, access)
        cpu_summary, cpu_rate = time_labtui("labtui with data.gpu = false", cpu_settings, None)
        print_agreement(gpu_summary, cpu_summary)
        stock_rate = time_stock(files[: options.stock_count], device, options.size)
    print(
        f"Steady speed-up: {gpu_rate / stock_rate:.2f}× on facenet-pytorch, "
        f"{gpu_rate / cpu_rate:.2f}× on the CPU"
    )


if __name__ == "__main__":
    main()
