"""One attempt at one job: send it to a worker, and journal what the worker reports."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from engine.cluster.cluster_state import Cluster
from engine.cluster.job_inbox import JobInbox, ReceivedReport
from engine.cluster.protocol import WorkerExited
from engine.cluster.server_errors import ServerError
from engine.cluster.worker_handle import WorkerHandle
from engine.common.clock import get_loop_time
from engine.common.file_types import is_present
from engine.runs.controller.failure_handler import Abandonment, FailureHandler
from engine.runs.storage.candidate_log import CandidateLog
from engine.runs.storage.conversion import create_checkpoint_event, create_test_event
from engine.runs.storage.events import (
    HALTED_REASON,
    AttemptAbandoned,
    AttemptStarted,
    SlotCountChanged,
)
from engine.runs.storage.state_store import RunStateStore
from engine.search.candidate import Candidate
from engine.training.jobs import Job, TrainingJob
from engine.training.results import (
    CheckpointSaved,
    JobHalted,
    JobProgress,
    ScoringResult,
    SharingMeasured,
)
from engine.worker.protocol import HaltRequest, JobError, WorkerReady

START_TIMEOUT_SECONDS = 300
"""Importing torch from a cold NFS cache takes minutes."""
RENDEZVOUS_TIMEOUT_SECONDS = 55
HALT_TIMEOUT_SECONDS = 30


@dataclass(eq=False, kw_only=True)
class JobAttempt:
    number: int
    candidate: Candidate
    job: Job
    worker: WorkerHandle
    inbox: JobInbox
    cluster: Cluster
    store: RunStateStore
    on_checkpoint: Callable[[], Awaitable[None]]
    on_change: Callable[[], None]
    stall_timeout_seconds: float

    _progress: JobProgress | None = field(default=None, init=False)
    _halt_deadline: float = field(default=math.inf, init=False)
    _receive_timeout: asyncio.Timeout | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self._log = CandidateLog(self.store.directory.get_candidate_log_file(self.candidate.id))
        self._is_measuring = isinstance(self.job, TrainingJob) and self.job.measures_sharing

    @property
    def progress(self) -> JobProgress | None:
        return self._progress

    @property
    def is_measuring(self) -> bool:
        """Whether the worker has yet to report the slot count of its device."""
        return self._is_measuring

    @property
    def has_trained(self) -> bool:
        return bool(self._progress and self._progress.images_per_s)

    @property
    def is_halting(self) -> bool:
        return self._halt_deadline < math.inf

    @property
    def _failures(self) -> FailureHandler:
        state = self.store.state
        return FailureHandler(self.candidate, self.worker, self.cluster, state, self._is_measuring)

    def create_start_event(self) -> AttemptStarted:
        device_names = tuple(map(str, self.worker.device_ids))
        return AttemptStarted(
            attempt_number=self.number, candidate_id=self.candidate.id, device_names=device_names
        )

    def estimate_seconds_left(self) -> float:
        progress = self._progress
        if not (progress and progress.images_per_s):
            return math.inf
        image_count = (progress.step_count - progress.step) * self.job.train_settings.batch_size
        return image_count / progress.images_per_s

    def request_halt(self) -> None:
        """Have the worker checkpoint and end the job. Repeated calls change nothing.

        The attempt is abandoned after `HALT_TIMEOUT_SECONDS`, or at once if `progress` is None.
        Its worker is then unusable.
        """
        if self.is_halting:
            return
        self.worker.send_command(HaltRequest(job_number=self.number))
        self._halt_deadline = get_loop_time() + (HALT_TIMEOUT_SECONDS if self._progress else 0)
        if self._receive_timeout and not self._receive_timeout.expired():
            self._receive_timeout.reschedule(self._halt_deadline)

    async def run_job(self) -> None:
        """Return once the attempt's end is journalled. Raise `UserError` if the run must fail."""
        await self._log.append_text(f"started on {' '.join(map(str, self.worker.device_ids))}")
        try:
            abandonment = await self._send_job() or await self._process_messages()
        except ServerError as error:
            abandonment = self._failures.handle_transfer_error(error)
        if abandonment is None:
            return
        if not abandonment.is_worker_reusable:
            self.worker.mark_unusable()
        if abandonment.slot_count:
            await self._record_slot_count(abandonment.slot_count, abandonment.reason)
        await self._log.append_text(f"ended early: {abandonment.reason}")
        event = AttemptAbandoned(
            attempt_number=self.number, reason=abandonment.reason, recovery=abandonment.recovery
        )
        await self.store.append_event(event)

    async def _send_job(self) -> Abandonment | None:
        for file in self.job.input_files:
            if not await asyncio.to_thread(is_present, self.store.directory.path / file):
                return self._failures.handle_corrupted_file(file, f"{file} is missing.")
            await self.worker.upload_file(file)
        self.worker.send_command(self.job)
        return None

    async def _process_messages(self) -> Abandonment | None:
        """Return None once the job is complete, or else why it ended."""
        while True:
            timeout_seconds = self._get_timeout_seconds()
            received = await self._receive_report(timeout_seconds)
            if received is None:
                if self.is_halting:
                    return Abandonment(HALTED_REASON)
                return self._failures.handle_timeout(timeout_seconds)
            await self._log.append_text(received.new_output)
            match received.report:
                case WorkerReady():
                    self.cluster.health.record_probe_success(self.worker.device_ids)
                case JobProgress() as progress:
                    if not self.has_trained:
                        self.on_change()
                    self._progress = progress
                case CheckpointSaved() as checkpoint:
                    await self._record_checkpoint(checkpoint)
                    if checkpoint.ends_job:
                        return None
                case ScoringResult() as result:
                    await self.store.append_event(create_test_event(result, self.number))
                    return None
                case SharingMeasured(slot_count=slot_count, speedup=speedup):
                    reason = f"measured {speedup:.2f} times the throughput of one job"
                    await self._record_slot_count(slot_count, reason)
                case JobHalted():
                    return Abandonment(HALTED_REASON, is_worker_reusable=True)
                case WorkerExited() as exit_message:
                    return self._failures.handle_exit(received.connection, exit_message)
                case JobError() as error:
                    return self._failures.handle_error(received.connection, error)

    async def _receive_report(self, timeout_seconds: float) -> ReceivedReport | None:
        """Return None at the halt deadline, or once the worker is silent for `timeout_seconds`.

        The messages of its other jobs count, as this one is suspended while they validate.
        """
        stall_deadline = get_loop_time() + timeout_seconds
        while True:
            try:
                deadline = min(stall_deadline, self._halt_deadline)
                async with asyncio.timeout_at(deadline) as self._receive_timeout:
                    return await self.inbox.receive_report()
            except TimeoutError:
                next_deadline = self.worker.last_message_time + timeout_seconds
                if self.is_halting or next_deadline <= stall_deadline:
                    return None
                stall_deadline = next_deadline
            finally:
                self._receive_timeout = None

    def _get_timeout_seconds(self) -> float:
        if self.worker.has_reported_progress:  # it then reports between any two batches
            return self.stall_timeout_seconds
        if self.worker.is_multi_server:
            return RENDEZVOUS_TIMEOUT_SECONDS
        return max(START_TIMEOUT_SECONDS, self.stall_timeout_seconds)

    async def _record_slot_count(self, slot_count: int, reason: str) -> None:
        device_name = str(self.worker.device_ids[0])
        await self.store.append_event(
            SlotCountChanged(device_name=device_name, slot_count=slot_count, reason=reason)
        )
        self._is_measuring = False
        self.on_change()

    async def _record_checkpoint(self, checkpoint: CheckpointSaved) -> None:
        self._progress = checkpoint.progress
        if checkpoint.file:
            await self.worker.download_file(checkpoint.file)
        event = create_checkpoint_event(checkpoint, self.number, len(self.candidate.history))
        await self.store.append_event(event)
        self.cluster.health.record_checkpoint(self.candidate.id, self.worker.server_names)
        await self.on_checkpoint()
