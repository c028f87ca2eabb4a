"""Shared setup for the benchmarks: sample datasets, their preparation, and complete runs."""

import asyncio
import compileall
import contextlib
import os
import random
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from engine.common.version import SOURCE_ROOT
from engine.data.preparation_client import prepare_dataset, validate_and_fetch_inputs
from engine.data.reader import SplitReader
from engine.data.store import DatasetStore, DataSummary, Split
from engine.models.pretrained import load_pretrained_weights
from engine.models.spec import ModelSpec
from engine.reporting.comparisons import summarize_confirmation
from engine.reporting.summary_text import format_confirmation
from engine.runs.operations import lifecycle
from engine.runs.operations.confirmation import create_confirmation
from engine.runs.operations.creation import create_run
from engine.runs.storage.run_directory import START_WEIGHTS_FILE
from engine.runs.storage.run_reader import RunReader
from engine.settings.loading import validate_settings
from engine.settings.schema import Settings
from engine.training.job_context import JobContext
from engine.training.jobs import TrainingJob
from engine.training.process_group import ProcessGroup

SOFTMAX_SETTINGS = {"model": {"head": "classifier"}}
"""The head that the baselines have, so that both sides train with one recipe."""
PRECROPPED_SETTINGS = {"data": {"detect": "none", "depth": "none"}, "model": {"input": "rgb"}}


@contextlib.contextmanager
def create_base_directory() -> Iterator[Path]:
    """Yield a temporary directory for a benchmark's images, prepared data and runs."""
    with tempfile.TemporaryDirectory() as directory:
        os.environ["XDG_STATE_HOME"] = directory  # keeps these runs out of `labtui status`
        yield Path(directory)


def create_settings(
    base_directory: Path, image_directory: Path, *overrides: dict[str, Any]
) -> Settings:
    paths = {
        "runs": base_directory / "runs",
        "data": {"path": image_directory.resolve(), "cache": base_directory / "prepared"},
    }
    return validate_settings(paths, *overrides)


def sample_images(
    source_directory: Path,
    output_directory: Path,
    images_per_class: int,
    skip_count: int = 0,
    min_class_size: int = 0,
) -> Path:
    """Symlink a fixed random sample of each class into `output_directory`, and return that.

    The sample starts after the first `skip_count` images of the shuffled class. A class with fewer
    than `min_class_size` images is omitted.
    """
    for class_directory in sorted(path for path in source_directory.iterdir() if path.is_dir()):
        image_paths = sorted(class_directory.iterdir())
        if len(image_paths) < min_class_size:
            continue
        random.Random(0).shuffle(image_paths)
        for image_path in image_paths[skip_count : skip_count + images_per_class]:
            sample_path = output_directory / class_directory.name / image_path.name
            sample_path.parent.mkdir(parents=True, exist_ok=True)
            sample_path.symlink_to(image_path.resolve())
    return output_directory


def generate_noise_images(
    output_directory: Path, image_count: int, class_count: int, image_size: int
) -> Path:
    """Write random images into `output_directory`, and return that."""
    generator = np.random.default_rng(0)
    for index in range(image_count):
        class_directory = output_directory / f"{index % class_count:04}"
        class_directory.mkdir(parents=True, exist_ok=True)
        pixels = generator.integers(256, size=(image_size, image_size, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(class_directory / f"{index}.bmp")
    return output_directory


def run_preparation(settings: Settings) -> DataSummary:
    return asyncio.run(prepare_dataset(validate_and_fetch_inputs(settings), lambda _: None))


def load_crops(settings: Settings, splits: Sequence[Split]) -> tuple[torch.Tensor, torch.Tensor]:
    """Prepare the data if needed, and return the uint8 crops of `splits` and their labels."""
    data = run_preparation(settings)
    store = DatasetStore(data.store)
    readers = [SplitReader(store, store.read_dataset(data.dataset), split) for split in splits]
    images = [reader.read_images(torch.arange(len(reader))) for reader in readers]
    return torch.cat(images), torch.cat([reader.labels for reader in readers])


def write_crops(images: torch.Tensor, labels: torch.Tensor, output_directory: Path) -> None:
    """Write uncompressed files, so that a baseline reads the same pixels without decoding them."""
    for index, (image, label) in enumerate(zip(images, labels.tolist(), strict=True)):
        class_directory = output_directory / f"{label:04}"
        class_directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(class_directory / f"{index}.tiff")


def create_job_context(data: DataSummary, device: torch.device, run_path: Path) -> JobContext:
    """Return a context for jobs that run in this process. It discards their messages."""
    store = DatasetStore(data.store)
    dataset = store.read_dataset(data.dataset)
    return JobContext(ProcessGroup(device), run_path, store, dataset, lambda _: None)


def create_base_job(settings: Settings, context: JobContext) -> TrainingJob:
    """Return the job that trains the base model, and write its starting weights."""
    spec = ModelSpec.from_settings(settings, len(context.dataset.labels))
    pretrained = load_pretrained_weights(settings.model.pretrained, spec)
    if pretrained:
        (context.run_path / START_WEIGHTS_FILE).write_bytes(pretrained.weights)
    return TrainingJob(
        spec=spec,
        train_settings=settings.train,
        round_number=0,
        parent_file=START_WEIGHTS_FILE if pretrained else None,
        output_directory="base",
    )


def execute_runs(settings: Settings, run_count: int = 1) -> list[RunReader]:
    """Start `run_count` concurrent runs with `settings`, and wait until all have finished."""
    directories = [create_run(f"bench-{time.time_ns()}", settings) for _ in range(run_count)]
    runs = [lifecycle.resume_run(directory) for directory in directories]
    for run in runs:
        wait_until_finished(run)
    return runs


def wait_until_finished(run: RunReader) -> None:
    while run.is_live:
        time.sleep(0.2)
        run.read_updates()
    assert run.phase == "finished", run.state.end_reason


def confirm_search(search: RunReader, seed_count: int) -> str:
    """Run what `labtui confirm` runs, and return its verdict."""
    confirmation = lifecycle.resume_run(create_confirmation(search, seed_count).directory)
    wait_until_finished(confirmation)
    result = summarize_confirmation(confirmation.state.tree, search.state.data.test_count)
    assert result
    return f"{format_confirmation(result)}\n{result['seeds']}"


def compile_bytecode() -> None:
    """Compile the source as pip does on installation, so that start-up times exclude it."""
    for package in ("engine", "labtui"):
        compileall.compile_dir(SOURCE_ROOT / package, quiet=1)
