"""Compares training images per second with the torchvision baseline, on the same cores and crops.

    python -m benchmarks.throughput PHOTOS --size 64 --each 20

Both sides train RGB+D MobileNetV2. The times include data loading and augmentation, but not
validation. Measurements are interleaved, so that background load affects both sides. Ratios are
relative to the baseline's fastest configuration.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import samples
from engine.common.processes import count_usable_cores
from engine.settings.loading import validate_settings
from engine.settings.schema import Settings

CORE_COUNT = count_usable_cores()
EPOCH_COUNT = 2


def measure_baseline(crop_directory: Path, model_count: int, loader_count: int = 0) -> float:
    """Return the total images per second of `model_count` concurrent processes."""
    options = f"--epochs={EPOCH_COUNT}", f"--loaders={loader_count}"
    command = [sys.executable, "-m", "benchmarks.baseline", "speed", crop_directory, *options]
    thread_count = CORE_COUNT // model_count
    environment = os.environ | {"OMP_NUM_THREADS": str(thread_count), "CUDA_VISIBLE_DEVICES": ""}
    processes = [
        subprocess.Popen(command, stdout=subprocess.PIPE, env=environment)
        for _ in range(model_count)
    ]
    return sum(json.loads(process.communicate()[0])["images_per_s"] for process in processes)


def measure_labtui(settings: Settings, model_count: int, slot_count: int) -> float:
    """Return the total images per second of `model_count` runs, each on `slot_count` slots."""
    overrides = {
        "train": {"threads": CORE_COUNT // (model_count * slot_count)},
        "servers": [{"name": "local", "devices": ["cpu"] * slot_count}],
    }
    runs = samples.execute_runs(validate_settings(settings.model_dump(), overrides), model_count)
    return sum(run.state.tree.candidates["base"].images_per_s for run in runs)


def print_comparison(
    title: str, configurations: dict[str, Callable[[], float]], repeat_count: int
) -> None:
    rates: dict[str, list[float]] = {name: [] for name in configurations}
    for _ in range(repeat_count):
        for name, measure in configurations.items():
            rates[name].append(measure())
    medians = {name: statistics.median(values) for name, values in rates.items()}
    baseline_rate = max(rate for name, rate in medians.items() if name.startswith("baseline"))
    print(f"{title} ({CORE_COUNT}): median images/s, range, ratio")
    for name, rate in medians.items():
        rate_range = f"{min(rates[name]):.0f} to {max(rates[name]):.0f}"
        print(f"  {name:<34}{rate:6.0f}  {rate_range:<12}{rate / baseline_rate:.2f}×", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--each", type=int, default=20, help="photos of each person")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    overrides = {
        "data": {"size": options.size},
        "model": {"pretrained": False},
        "train": {"epochs": EPOCH_COUNT},
        "search": {"strategy": "single", "mode": "ddp"},
    }
    with samples.create_base_directory() as base_directory:
        image_directory = base_directory / "photos"
        samples.sample_images(options.photos, image_directory, options.each)
        settings = samples.create_settings(
            base_directory, image_directory, overrides, samples.SOFTMAX_SETTINGS
        )
        crop_directory = base_directory / "crops"
        samples.write_crops(*samples.load_crops(settings, ("train",)), crop_directory / "train")
        baseline = partial(measure_baseline, crop_directory)
        labtui = partial(measure_labtui, settings)
        single_model = {
            "baseline": partial(baseline, model_count=1),
            "baseline, with a loader process": partial(baseline, model_count=1, loader_count=1),
            "labtui, one slot": partial(labtui, model_count=1, slot_count=1),
            "labtui, DDP over a slot per core": partial(
                labtui, model_count=1, slot_count=CORE_COUNT
            ),
        }
        model_per_core = {
            "baseline": partial(baseline, model_count=CORE_COUNT),
            "labtui": partial(labtui, model_count=CORE_COUNT, slot_count=1),
        }
        print_comparison("One model on all cores", single_model, options.repeats)
        print_comparison("A model on each core", model_per_core, options.repeats)


if __name__ == "__main__":
    main()
