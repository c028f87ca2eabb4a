"""Prepare a run's dataset, or rebuild it if its store has been lost."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from engine.common.errors import UserError
from engine.common.file_types import is_present
from engine.common.processes import build_module_command, kill_and_wait, set_parent_death_signal
from engine.data.preparation_client import PreparationProgress, PreparationRequest, prepare_dataset
from engine.data.reference_request import ReferenceRequest
from engine.data.store import DatasetStore, DataSummary
from engine.models.heads.definitions import get_unlabelled_path
from engine.runs.gpu_launcher import create_gpu_access
from engine.runs.storage.run_directory import (
    DEPTH_MODEL_FILE,
    PRETRAINING_HASHES_FILE,
    TRAINING_HASHES_FILE,
    RunDirectory,
)
from engine.settings.schema import Settings


async def is_dataset_stored(data: DataSummary) -> bool:
    return await asyncio.to_thread(DatasetStore(data.store).contains_dataset, data.dataset)


async def record_store_user(directory: RunDirectory, data: DataSummary) -> None:
    store = DatasetStore(data.store)
    await asyncio.to_thread(lambda: store.record_user(directory.uuid, directory.path.parent))


async def prepare_run_data(
    directory: RunDirectory,
    settings: Settings,
    recorded_data: DataSummary | None,
    on_progress: Callable[[PreparationProgress], None],
) -> DataSummary:
    """Return the dataset. Raise `UserError` if its images or splits differ from `recorded_data`."""
    request = PreparationRequest(
        data=settings.data,
        recorded_preprocessing=recorded_data.preprocessing if recorded_data else None,
        unlabelled_path=get_unlabelled_path(settings),
        depth_model_file=await _find_file(directory.path / DEPTH_MODEL_FILE),
        pretraining_hashes_file=await _find_file(directory.path / PRETRAINING_HASHES_FILE),
        training_hashes_file=None if recorded_data else directory.path / TRAINING_HASHES_FILE,
        splits_csv_file=None if recorded_data else directory.path / "splits.csv",
        gpu_access=create_gpu_access(settings, directory.path),
    )
    data = await prepare_dataset(request, on_progress)
    if recorded_data and data.fingerprint != recorded_data.fingerprint:
        raise UserError(
            f"Some of {recorded_data.store} is lost, and the photos have changed since it was "
            "prepared. Restore it, or stop this run and start another from its export."
        )
    return data


async def cache_reference_faces(
    directory: RunDirectory, settings: Settings, data: DataSummary
) -> None:
    """Compute the verifier's templates in a child process, so that an export need not.

    The export computes whatever is missing, so a failure is only logged, by the child.
    """
    depth_model_file = directory.path / DEPTH_MODEL_FILE
    request = await asyncio.to_thread(
        ReferenceRequest.from_settings, settings, data, depth_model_file
    )
    if not request.verifier:
        return
    process = await asyncio.create_subprocess_exec(
        *build_module_command("engine.data.reference_faces", request.model_dump_json()),
        stdin=asyncio.subprocess.DEVNULL,
        preexec_fn=set_parent_death_signal,
    )
    try:
        await process.wait()
    finally:
        await kill_and_wait(process)


async def _find_file(path: Path) -> Path | None:
    return path if await asyncio.to_thread(is_present, path) else None
