"""Compares a whole labtui search with the paper's Algorithm 2, and with Ray Tune's ASHA.

    python -m benchmarks.search lfw62 PHOTOS [--size 112]
    python -m benchmarks.search cifar10 TRAIN_DIRECTORY [--each 200]

All methods use the same crops, splits, initial weights, positions, rounds and cores, and run in
turn for each seed. Time is measured from launch to the last decision. Accuracy is measured on
held-out images, because the test split of so small a sample would be too noisy.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from benchmarks import samples
from benchmarks.baseline import ReplicatedMobileNet
from engine.common.processes import count_usable_cores
from engine.models.backbones import map_tensor_key
from engine.models.factory import load_network
from engine.models.network import Network
from engine.models.pretrained import load_pretrained_weights
from engine.models.spec import ModelSpec
from engine.models.weight_files import load_tensors
from engine.models.weight_transfer import transfer_weights
from engine.runs.operations import lifecycle
from engine.runs.operations.creation import create_run
from engine.runs.operations.waiting import wait_until
from engine.runs.storage.events import AttemptStarted, CheckpointRecorded, RoundOpenedEvent
from engine.runs.storage.journal import JournalReader
from engine.runs.storage.run_reader import RunReader
from engine.settings.loading import validate_settings
from engine.settings.schema import Settings

ROUND_COUNT = 2
PAPER = "Algorithm 2, plain loop"
RAY = "Ray Tune, ASHA"
LABTUI = "labtui"
PRUNED = "labtui, one survivor"
BASE_ONLY = "labtui, base model alone"


class DatasetSample(NamedTuple):
    images_per_class: int
    heldout_images_per_class: int
    min_class_size: int
    settings: dict[str, Any]


DATASET_SAMPLES = {
    "lfw62": DatasetSample(30, 40, min_class_size=40, settings=samples.SOFTMAX_SETTINGS),
    "cifar10": DatasetSample(50, 100, min_class_size=0, settings=samples.PRECROPPED_SETTINGS),
}


class SearchInputs(NamedTuple):
    settings: Settings
    crop_directory: Path
    heldout_images: Tensor
    heldout_labels: Tensor


class SearchResult(NamedTuple):
    seconds: float
    accuracy: float
    trained_image_count: int = 0
    start_seconds: float = math.nan
    """From the launch to the first step, plus the start of Ray's cluster."""
    run: RunReader | None = None


def run_baseline(module: str, *arguments: str) -> SearchResult:
    start_time = time.time()
    output = subprocess.check_output([sys.executable, "-m", module, *arguments], text=True)
    result = json.loads(output.splitlines()[-1])
    seconds = result["end_time"] - start_time
    start_seconds = result.get("start_time", math.nan) - start_time + result.get("init_seconds", 0)
    image_count = result.get("trained_image_count", 0)
    return SearchResult(seconds, result["accuracy"], image_count, start_seconds)


@torch.no_grad()
def run_labtui(inputs: SearchInputs, seed: int, **search_settings: object) -> SearchResult:
    overrides = {"train": {"seed": seed}, "search": search_settings}
    settings = validate_settings(inputs.settings.model_dump(), overrides)
    start_time = time.time()
    run = lifecycle.resume_run(create_run(f"bench-{time.time_ns()}", settings))
    wait_until(run, lambda: any(item.step for item in run.live_status.progress.values()))
    start_seconds = time.time() - start_time
    samples.wait_until_finished(run)
    tree = run.state.tree
    weights = (run.directory.path / tree.best.file).read_bytes()
    network = load_network(tree.best.spec, weights, "").eval()
    batches = inputs.heldout_images.split(32)
    predicted_labels = torch.cat([network(batch.float()).argmax(1) for batch in batches])
    step_count = sum(
        candidate.probe_step_count + candidate.step for candidate in tree.candidates.values()
    )
    return SearchResult(
        seconds=run.state.updated_at - start_time,
        accuracy=100 * float((predicted_labels == inputs.heldout_labels).float().mean()),
        trained_image_count=step_count * settings.train.batch_size,
        start_seconds=start_seconds,
        run=run,
    )


def write_initial_weights(settings: Settings, class_count: int, output_file: Path) -> None:
    """Write labtui's initial weights, including the depth stem, under the baselines' keys."""
    spec = ModelSpec.from_settings(settings, class_count)
    network = Network(spec)
    transfer_weights(load_tensors(load_pretrained_weights(True, spec).weights, ""), network)
    labtui_weights = network.state_dict()
    baseline_weights = {}
    for key in ReplicatedMobileNet(class_count, spec.channel_count).state_dict():
        if "classifier" not in key:
            labtui_key = (
                map_tensor_key("mobilenet_v2", key.removeprefix("net."))
                .replace("depth_stem.0", "blocks.depth.convs.0")
                .replace("depth_stem.1", "blocks.depth.norms.0")
            )
            baseline_weights[key] = labtui_weights[labtui_key]
    torch.save(baseline_weights, output_file)


def prepare_inputs(
    base_directory: Path, source_directory: Path, sample: DatasetSample, mode: str, size: int
) -> SearchInputs:
    """Prepare the sample for labtui, and write the same crops and weights for the baselines."""
    overrides = {
        "data": {"size": size},
        "search": {"mode": mode, "min_rounds": ROUND_COUNT, "max_rounds": ROUND_COUNT},
        "servers": [{"name": "local", "devices": ["cpu"] * count_usable_cores()}],
    }

    def create_sample_settings(name: str, images_per_class: int, skip_count: int) -> Settings:
        image_directory = base_directory / name
        samples.sample_images(
            source_directory, image_directory, images_per_class, skip_count, sample.min_class_size
        )
        return samples.create_settings(base_directory, image_directory, overrides, sample.settings)

    settings = create_sample_settings("photos", sample.images_per_class, skip_count=0)
    heldout_settings = create_sample_settings(
        "others", sample.heldout_images_per_class, skip_count=sample.images_per_class
    )
    crop_directory = base_directory / "crops"
    images, labels = samples.load_crops(heldout_settings, ("train", "val", "test"))
    samples.write_crops(images, labels, crop_directory / "heldout")
    for split in ("train", "val"):
        samples.write_crops(*samples.load_crops(settings, (split,)), crop_directory / split)
    write_initial_weights(settings, int(labels.max()) + 1, crop_directory / "start.pt")
    return SearchInputs(settings, crop_directory, images, labels)


def create_methods(inputs: SearchInputs, seed: int) -> dict[str, Callable[[], SearchResult]]:
    arguments = str(inputs.crop_directory), f"--rounds={ROUND_COUNT}", f"--seed={seed}"
    return {
        PAPER: partial(run_baseline, "benchmarks.baseline", "search", *arguments),
        RAY: partial(run_baseline, "benchmarks.ray_peer", *arguments),
        LABTUI: partial(run_labtui, inputs, seed),
        PRUNED: partial(run_labtui, inputs, seed, survivors=1),
        BASE_ONLY: partial(run_labtui, inputs, seed, strategy="single"),
    }


def print_summary(results: dict[str, list[SearchResult]], heldout_count: int) -> None:
    """Print each method's mean time and accuracy, and the factors of labtui's speedup."""
    seconds = {
        name: statistics.fmean(result.seconds for result in seed_results)
        for name, seed_results in results.items()
    }
    print(f"\n{'':<26}{'seconds':>8}{'ratio':>8}{'accuracy':>10}{'± seeds':>9}{'± photos':>10}")
    for name, seed_results in results.items():
        accuracies = [result.accuracy for result in seed_results]
        accuracy = statistics.fmean(accuracies)
        seed_error = math.nan
        if len(accuracies) > 1:
            seed_error = statistics.stdev(accuracies) / math.sqrt(len(accuracies))
        sampling_error = math.sqrt(accuracy * (100 - accuracy) / heldout_count)
        timing = f"{seconds[name]:8.1f}{seconds[name] / seconds[LABTUI]:7.2f}×"
        print(f"{name:<26}{timing}{accuracy:10.1f}{seed_error:9.1f}{sampling_error:10.1f}")

    if PAPER in results:
        paper_image_count, labtui_image_count = (
            sum(result.trained_image_count for result in results[name]) for name in (PAPER, LABTUI)
        )
        settings_factor = paper_image_count / labtui_image_count
        throughput_factor = seconds[PAPER] / seconds[LABTUI] / settings_factor
        print(f"Factors: settings {settings_factor:.2f}×, throughput {throughput_factor:.2f}×")


def list_overhead_seconds(run: RunReader) -> list[float]:
    """Return each job's time outside training steps, from its devices' release to its rung.

    That includes its validation, so it is an upper bound on the delay between candidates.
    """
    batch_size = run.directory.read_settings().train.batch_size
    overheads = []
    round_start_time = 0.0
    free_since = {}
    devices_by_attempt = {}
    for entry in JournalReader(run.directory.journal_file).read_entries():
        event = entry.event
        if isinstance(event, AttemptStarted):
            devices_by_attempt[event.attempt_number] = event.device_names
        elif isinstance(event, CheckpointRecorded):
            devices = devices_by_attempt[event.attempt_number]
            if event.rung_metrics:
                total_seconds = entry.time - free_since.get(devices, round_start_time)
                overheads.append(total_seconds - event.step * batch_size / event.images_per_s)
            free_since[devices] = entry.time
        elif isinstance(event, RoundOpenedEvent):
            round_start_time = entry.time
            free_since.clear()
    return overheads


def print_overhead(runs: list[RunReader]) -> None:
    seconds = [overhead for run in runs for overhead in list_overhead_seconds(run)]
    median_seconds = statistics.median(seconds)
    print(f"Between candidates: at most {median_seconds:.2f} s, {max(seconds):.2f} at worst")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", choices=DATASET_SAMPLES)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--each", type=int, help="images of each class")
    parser.add_argument("--mode", default="concurrent")
    parser.add_argument("--only", nargs="*", help="the names of the methods to run")
    options = parser.parse_args()
    with samples.create_base_directory() as base_directory:
        sample = DATASET_SAMPLES[options.dataset]
        sample = sample._replace(images_per_class=options.each or sample.images_per_class)
        inputs = prepare_inputs(base_directory, options.photos, sample, options.mode, options.size)
        results: dict[str, list[SearchResult]] = defaultdict(list)
        for seed in range(options.seeds):
            for name, run_method in create_methods(inputs, seed).items():
                if options.only and name not in options.only:
                    continue
                result = run_method()
                results[name].append(result)
                print(
                    f"seed {seed}  {name:<26}{result.seconds:7.1f} s {result.accuracy:6.1f} %, "
                    f"{result.start_seconds:.1f} s of start-up",
                    flush=True,
                )
        if LABTUI in results:
            print_summary(results, len(inputs.heldout_labels))
        if PRUNED in results:
            print_overhead([result.run for result in results[PRUNED]])


if __name__ == "__main__":
    main()
