"""Interleave the steps of a worker's jobs on one thread. On a GPU, their streams then overlap."""

import dataclasses
import gc
import itertools
import logging
import textwrap
import threading
import traceback
from typing import cast

import torch

from engine.common.records import Record
from engine.training.cuda_graph import select_job_stream
from engine.training.job_context import JobContext
from engine.training.jobs import Job, TrainingJob
from engine.training.results import JobHalted
from engine.training.scoring import run_scoring_job
from engine.training.shared_device import BatchPosition
from engine.training.sharing_measurement import measure_sharing
from engine.training.trainer import DivergenceError, JobSteps, Trainer
from engine.worker.error_classification import create_job_error, diagnose_error
from engine.worker.protocol import ErrorKind, JobMessage, JobReport, format_log_prefix

logger = logging.getLogger(__name__)

MAX_CATCH_UP_STEP_COUNT = 256
"""A job waits for one that is at most this far behind, so that they share batches from then on."""


class WorkerUnusableError(Exception):
    """The process must exit. Its first error is reported, and every job that could halt has."""


@dataclasses.dataclass(eq=False)
class _RunningJob:
    context: JobContext
    stream_index: int
    steps: JobSteps[Record]
    position: BatchPosition | None = None
    """That of its next step, once it has started."""


class JobScheduler:
    def __init__(self, context: JobContext) -> None:
        self._has_failed = False
        self._context = context
        self._jobs: list[_RunningJob] = []

    @property
    def has_jobs(self) -> bool:
        return bool(self._jobs)

    @property
    def accepts_jobs(self) -> bool:
        return not self._has_failed

    def add_job(self, job: Job, halt_event: threading.Event) -> None:
        def send_report(report: Record) -> None:
            message = JobMessage(job_number=job.number, report=cast(JobReport, report))
            self._context.send_message(message)

        context = dataclasses.replace(
            self._context,
            send_message=send_report,
            halt_event=halt_event,
            log_prefix=format_log_prefix(job.number),
        )
        used_indices = {other.stream_index for other in self._jobs}
        stream_index = next(index for index in itertools.count() if index not in used_indices)
        self._jobs.append(_RunningJob(context, stream_index, _iterate_steps(job, context)))

    def advance_jobs(self) -> None:
        """Run one step of each job that does not wait for another, and report those that end."""
        for job in [job for job in self._jobs if not self._is_waiting(job)]:
            if not self._advance_job(job):
                # Its graph must be destroyed before another is captured on the same stream.
                gc.collect()
        if self._has_failed and not self._jobs:
            raise WorkerUnusableError
        positions = [job.position for job in self._jobs if job.position]
        self._context.shared_device.discard_unused_batches(positions)

    def _is_waiting(self, job: _RunningJob) -> bool:
        position = job.position
        if position is None or job.context.halt_event.is_set():
            return False
        return any(
            other.position
            and other.position.sequence_key == position.sequence_key
            and 0 < position.step - other.position.step <= MAX_CATCH_UP_STEP_COUNT
            for other in self._jobs
        )

    def _advance_job(self, job: _RunningJob) -> bool:
        """Return False if `job` has ended."""
        self._context.shared_device.job_count = len(self._jobs)
        try:
            select_job_stream(self._context.group.device, job.stream_index)
            job.position = next(job.steps)
        except StopIteration as stop:
            self._jobs.remove(job)
            job.context.send_from_rank_zero(stop.value)
        except Exception as error:
            self._handle_error(job, error)
        return job in self._jobs

    def _handle_error(self, job: _RunningJob, error: Exception) -> None:
        """Report `error`. The other jobs continue after a divergence, and otherwise halt."""
        group = self._context.group
        description = f"The job failed on rank {group.rank}.\n{traceback.format_exc()}"
        logger.error("%s", textwrap.indent(description.rstrip(), job.context.log_prefix))
        if self._has_failed:  # probably a consequence of the first error, so no fault of `job`
            raise WorkerUnusableError from error
        kind = diagnose_error(error, group)
        is_reusable = isinstance(error, DivergenceError) and group.world_size == 1
        update = {"job_count": len(self._jobs), "is_worker_reusable": is_reusable}
        job.context.send_message(create_job_error(error, kind).model_copy(update=update))
        self._jobs.remove(job)
        if is_reusable:
            return
        self._has_failed = True
        # After an accelerator error, no tensor on the GPU can be trusted.
        if kind is ErrorKind.ACCELERATOR or not self._jobs:
            raise WorkerUnusableError from error
        for other in self._jobs:
            other.context.halt_event.set()


def set_thread_count(thread_count: int, device: torch.device) -> None:
    if device.type == "cpu":
        import numba

        numba.set_num_threads(thread_count)
    torch.set_num_threads(thread_count)


def _iterate_steps(job: Job, context: JobContext) -> JobSteps[Record]:
    group = context.group
    if group.broadcast_integer(context.halt_event.is_set()):
        return JobHalted()
    input_files = " and ".join(job.input_files) or "no weights yet"
    context.write_log(f"{job.type} {job.spec.backbone} {job.spec.config}, with {input_files}")
    set_thread_count(job.thread_count, group.device)
    group.synchronize_device()  # the kernel check's timings need an idle GPU
    with context.shared_device.exclude_time():
        if not isinstance(job, TrainingJob):
            return run_scoring_job(job, context)
        if job.measures_sharing:
            context.send_message(measure_sharing(job, context))
        trainer = Trainer(job, context)
    return (yield from trainer.iterate_steps())
