"""Runs preparation in a child process, so that the caller imports no torch and can cancel it."""

import asyncio
import logging
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Literal

from pydantic import TypeAdapter

from engine.common import message_stream
from engine.common.errors import UserError
from engine.common.file_types import is_file
from engine.common.processes import (
    MALLOC_ENVIRONMENT,
    build_module_command,
    describe_exit,
    kill_and_wait,
    set_parent_death_signal,
)
from engine.common.records import Record
from engine.data.depth.model_files import fetch_depth_model
from engine.data.gpu.access import GpuAccess
from engine.data.sources.catalog import has_labels, validate_layout, validate_unlabelled
from engine.data.store import DataSummary, Preprocessing
from engine.data.store_lookup import is_layout_unchanged
from engine.settings.schema import DataSettings, Settings

logger = logging.getLogger(__name__)

_MAX_ATTEMPT_COUNT = 3


class PreparationRequest(Record):
    data: DataSettings
    depth_model_file: Path | None
    recorded_preprocessing: Preprocessing | None = None
    """That of an existing run, whose lost store is rebuilt by the rules of its version."""
    unlabelled_path: Path | None = None
    """Images to prepare instead of `data.path`, without the held-out images of `data.path`."""
    pretraining_hashes_file: Path | None = None
    """Input: the hashes of the images that the pretrained weights or the teacher trained on."""
    training_hashes_file: Path | None = None
    """Output: the pretraining hashes, and the hashes of this dataset's training images."""
    splits_csv_file: Path | None = None
    """Output: a manifest with the label and the split of every image."""
    gpu_access: GpuAccess | None = None
    """None keeps the preparation on the CPU."""


class PreparationProgress(Record):
    """`done` of the `total` images have been processed."""

    type: Literal["preparing"] = "preparing"
    done: int
    total: int
    seconds_left: float | None = None


class PreparationLog(Record):
    """A log record of the preparation process, for the log of its parent."""

    type: Literal["log"] = "log"
    level: int
    text: str


class PreparationFinished(Record):
    type: Literal["prepared"] = "prepared"
    summary: DataSummary


class PreparationFailed(Record):
    """An error that the operator must fix. Preparation is not retried."""

    type: Literal["refused"] = "refused"
    reason: str


PreparationMessage = PreparationProgress | PreparationLog | PreparationFinished | PreparationFailed
ProgressCallback = Callable[[PreparationProgress], None]


def validate_inputs(settings: Settings, unlabelled_path: Path | None = None) -> None:
    """Raise `UserError` if the paths in `settings` cannot be prepared.

    This decodes no image, writes no file and uses no network.
    """
    data_settings = settings.data
    if unlabelled_path:
        validate_unlabelled(data_settings.model_copy(update={"path": unlabelled_path}))
    if not unlabelled_path or has_labels(data_settings):
        if not is_layout_unchanged(data_settings):
            # Any row of a manifest and any directory can have an error, so read them all.
            validate_layout(data_settings, read_all=True)
        elif is_file(data_settings.path):
            validate_layout(data_settings)  # the files of an unchanged manifest may have moved
    for key, directory in (("data.cache", data_settings.cache), ("runs", settings.runs)):
        for source_path in data_settings.source_paths:
            if directory.is_relative_to(source_path):
                raise UserError(
                    f"{directory} is inside the photo directory. "
                    f"Set {key} to a path outside {source_path}."
                )


def fetch_inputs(settings: Settings, unlabelled_path: Path | None = None) -> PreparationRequest:
    """Download or convert the depth model into the user's cache, and return the request."""
    return PreparationRequest(
        data=settings.data,
        depth_model_file=fetch_depth_model(settings.data),
        unlabelled_path=unlabelled_path,
    )


def validate_and_fetch_inputs(
    settings: Settings, unlabelled_path: Path | None = None
) -> PreparationRequest:
    """Run the steps that can fail early, so that the operator sees errors before a run detaches."""
    validate_inputs(settings, unlabelled_path)
    return fetch_inputs(settings, unlabelled_path)


async def prepare_dataset(
    request: PreparationRequest, on_progress: ProgressCallback
) -> DataSummary:
    """Run the preparation process and return its result. Raise `UserError` if it fails.

    A process that exits without a result is restarted, since the OOM killer of a shared machine
    can end it because of other users' processes.
    """
    for _ in range(_MAX_ATTEMPT_COUNT):
        with tempfile.TemporaryFile("w+", errors="replace") as stderr_file:
            result = await _run_preparation_process(request, on_progress, stderr_file)
            if isinstance(result, DataSummary):
                return result
            exit_code = result
            stderr_file.seek(0)
            stderr_text = stderr_file.read()
    logger.error("%s", stderr_text.rstrip())
    cause = describe_exit(exit_code, stderr_text)
    raise UserError(f"Preparation failed {_MAX_ATTEMPT_COUNT} times, with {cause}")


async def _run_preparation_process(
    request: PreparationRequest, on_progress: ProgressCallback, stderr_file: IO[str]
) -> DataSummary | int:
    """Return the process's summary, or its exit code if it exits without sending a result."""
    process = await asyncio.create_subprocess_exec(
        *build_module_command("engine.data.preparation_process", request.model_dump_json()),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=stderr_file,
        env=os.environ | MALLOC_ENVIRONMENT | {"OMP_NUM_THREADS": "1"},
        preexec_fn=set_parent_death_signal,
        start_new_session=True,
        limit=message_stream.MAX_LINE_BYTES,
    )
    assert process.stdout
    message_adapter: TypeAdapter[PreparationMessage] = TypeAdapter(PreparationMessage)
    try:
        async for message in message_stream.receive_messages(process.stdout, message_adapter):
            if isinstance(message, PreparationFinished):
                return message.summary
            if isinstance(message, PreparationFailed):
                raise UserError(message.reason)
            if isinstance(message, PreparationLog):
                logger.log(message.level, "%s", message.text)
            else:
                on_progress(message)
        return await process.wait()
    finally:
        await kill_and_wait(process)
