"""Messages between the controller and a worker process, which the agent relays."""

import enum
import re
from typing import Annotated, Literal

from pydantic import Field

from engine.common.records import Record
from engine.training.jobs import Job
from engine.training.results import (
    CheckpointSaved,
    JobHalted,
    JobProgress,
    ScoringResult,
    SharingMeasured,
)

LOG_PREFIX_PATTERN = re.compile(r"\[job (\d+)\] ")
"""Starts each line of a worker's output that concerns only one of its jobs."""


def format_log_prefix(job_number: int) -> str:
    return f"[job {job_number}] "


class WorkerSetup(Record):
    """The arguments that are constant over a worker's jobs. Paths are on the worker's server."""

    engine_version: str
    run_path: str
    server_name: str
    device_type: Literal["cpu", "cuda"]
    max_thread_count: int
    """An upper bound on each job's `thread_count`, as numba sizes its thread pool only once."""


class DatasetLocation(Record):
    store_path: str
    dataset_id: str


class OpenDataset(Record):
    """The first command. A worker can thus start before its dataset is known."""

    type: Literal["open_dataset"] = "open_dataset"
    locations: dict[str, DatasetLocation]
    """By server name."""


class HaltRequest(Record):
    """Save a checkpoint before the next step, and end the job."""

    type: Literal["halt"] = "halt"
    job_number: int


WorkerCommand = Annotated[OpenDataset | Job | HaltRequest, Field(discriminator="type")]


class WorkerReady(Record):
    """The devices of all ranks have passed `probe_device`."""

    type: Literal["ready"] = "ready"


class ErrorKind(enum.StrEnum):
    CANDIDATE = enum.auto()
    """The job itself is at fault, as when its loss diverges."""
    OUT_OF_MEMORY = enum.auto()
    CORRUPTED_WEIGHTS = enum.auto()
    STORAGE = enum.auto()
    """The server's disk, or its copy of the dataset."""
    VERSION_MISMATCH = enum.auto()
    COMMUNICATION = enum.auto()
    """Another rank has exited or is unreachable."""
    ACCELERATOR = enum.auto()
    """The CUDA runtime failed. The next worker's probe shows whether the GPU is at fault."""
    DEVICE = enum.auto()
    """`probe_device` failed in a new process, before any job."""


class JobError(Record):
    """The last message of a job, or of a worker that fails outside any job."""

    type: Literal["error"] = "error"
    kind: ErrorKind
    reason: str
    file: str = ""
    """The corrupted file, for `CORRUPTED_WEIGHTS`."""
    local_rank: int = 0
    """The index of the failed device among the worker's devices on its server, for `DEVICE`."""
    job_count: int = 1
    """The jobs that the worker was running, including the failed one."""
    is_worker_reusable: bool = False
    """If False, the worker exits, once it has halted those of its other jobs that it can."""


JobReport = JobProgress | CheckpointSaved | ScoringResult | SharingMeasured | JobHalted | JobError


class JobMessage(Record):
    type: Literal["job_message"] = "job_message"
    job_number: int
    report: Annotated[JobReport, Field(discriminator="type")]


WorkerMessage = Annotated[WorkerReady | JobMessage | JobError, Field(discriminator="type")]
