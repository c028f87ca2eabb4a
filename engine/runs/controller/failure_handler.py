"""Attribute an attempt's failure to its candidate, a device or a server, and select a recovery."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from engine.cluster.agent_connection import AgentConnection
from engine.cluster.cluster_state import Cluster
from engine.cluster.device_ids import DeviceId
from engine.cluster.protocol import WorkerExited
from engine.cluster.server_errors import ServerError
from engine.cluster.worker_handle import WorkerHandle
from engine.common.errors import UserError
from engine.runs.planning.jobs import can_split_batch, select_error_recovery
from engine.runs.storage.events import Recovery
from engine.runs.storage.state import RunState
from engine.search.candidate import Candidate
from engine.training.jobs import MIN_MICRO_BATCH_SIZE
from engine.worker.protocol import ErrorKind, JobError


class Abandonment(NamedTuple):
    reason: str
    recovery: Recovery = "carry_on"
    is_worker_reusable: bool = False
    slot_count: int | None = None
    """The device's new slot count, if it changes."""


@dataclass(frozen=True)
class FailureHandler:
    """Each method updates the cluster's health, and raises `UserError` if the run must fail."""

    candidate: Candidate
    worker: WorkerHandle
    cluster: Cluster
    state: RunState
    is_measuring: bool
    """Whether the worker has yet to send `SharingMeasured`."""

    def handle_error(self, connection: AgentConnection, error: JobError) -> Abandonment:
        match error.kind:
            case ErrorKind.CANDIDATE | ErrorKind.OUT_OF_MEMORY if self.is_measuring:
                return _abandon_measurement(error.reason)
            case ErrorKind.CANDIDATE:
                recovery = select_error_recovery(self.candidate)
                return Abandonment(error.reason, recovery, error.is_worker_reusable)
            case ErrorKind.OUT_OF_MEMORY if error.job_count > 1:
                reason = f"out of memory with {error.job_count} jobs on one device"
                return Abandonment(reason, slot_count=math.ceil(error.job_count / 2))
            case ErrorKind.OUT_OF_MEMORY:
                return self._handle_out_of_memory()
            case ErrorKind.CORRUPTED_WEIGHTS:
                return self.handle_corrupted_file(error.file, error.reason)
            case ErrorKind.STORAGE:
                return self._handle_storage_error(connection, error.reason)
            case ErrorKind.VERSION_MISMATCH:
                raise UserError(error.reason)
            case ErrorKind.COMMUNICATION | ErrorKind.ACCELERATOR:
                return self.handle_crash(f"{connection.name}: {error.reason}")
            case ErrorKind.DEVICE:
                device_ids = [
                    device_id
                    for device_id in self.worker.device_ids
                    if device_id.server_name == connection.name
                ]
                device_id = device_ids[error.local_rank]
                self._record_probe_failure([device_id], error.reason)
                return Abandonment(f"{device_id}: {error.reason}")

    def handle_exit(self, connection: AgentConnection, message: WorkerExited) -> Abandonment:
        reason = f"{connection.name}: {message.reason}"
        return self.handle_crash(reason) if message.is_crash else Abandonment(reason)

    def handle_transfer_error(self, error: ServerError) -> Abandonment:
        server_name = self.worker.connections[0].name
        self.cluster.health.record_transfer_failure(server_name, error.description)
        return Abandonment(str(error))

    def handle_timeout(self, timeout_seconds: float) -> Abandonment:
        if self._is_in_rendezvous():
            problem = f"timed out after {timeout_seconds:.0f} s"
            return self._handle_rendezvous_failure(problem, is_timeout=True)
        reason = f"no progress for {timeout_seconds:.0f} s"
        self.worker.report_stall(reason)
        return self.handle_crash(reason)

    def handle_crash(self, reason: str) -> Abandonment:
        """Handle a failure whose cause is unknown. It uses up none of the candidate's retries."""
        health = self.cluster.health
        if self._is_in_rendezvous():
            return self._handle_rendezvous_failure(f"failed: {reason}", is_timeout=False)
        if not self.worker.has_passed_probe:
            self._record_probe_failure(self.worker.device_ids, reason)
            return Abandonment(reason)
        if self.is_measuring:
            return _abandon_measurement(reason)
        health.record_crash(self.candidate.id, self.worker.device_ids)
        if health.is_job_at_fault(self.candidate.id):
            return Abandonment(reason, "give_up")
        return Abandonment(reason)

    def handle_corrupted_file(self, file: str, reason: str) -> Abandonment:
        """Restart from the parent if `file` is a checkpoint. Final weights cannot be recomputed."""
        if not self.candidate.is_unfinished:  # the run can end without this test score
            return Abandonment(reason, "give_up")
        if file != self.candidate.file:
            raise UserError(f"In {self.cluster.run_path}, {reason} Restore it, or stop the run.")
        return Abandonment(reason, "start_over")

    def _record_probe_failure(self, device_ids: Sequence[DeviceId], reason: str) -> None:
        if self.worker.claim_failure():
            self.cluster.health.record_probe_failure(device_ids, reason)

    def _handle_out_of_memory(self) -> Abandonment:
        if can_split_batch(self.candidate, self.state, len(self.worker.device_ids)):
            return Abandonment("out of memory", "split_batch")
        reason = f"out of memory at a micro-batch of {MIN_MICRO_BATCH_SIZE} images; lower data.size"
        return Abandonment(reason, select_error_recovery(self.candidate))

    def _handle_storage_error(self, connection: AgentConnection, reason: str) -> Abandonment:
        """Have a remote server's copy of the data verified before its next job."""
        if not connection.settings.is_remote:  # the run directory or the store itself has failed
            raise UserError(reason)
        self.cluster.health.record_storage_error(connection.name, reason, self.worker.start_time)
        self.cluster.get_dataset_sync(connection.name).request_checksum_sync()
        return Abandonment(f"{connection.name}: {reason}")

    def _handle_rendezvous_failure(self, problem: str, *, is_timeout: bool) -> Abandonment:
        server_names = " and ".join(self.worker.server_names)
        description = f"DDP rendezvous of {server_names} {problem}"
        self.cluster.health.record_rendezvous_failure(description, is_timeout=is_timeout)
        return Abandonment(self.cluster.health.get_rendezvous_error() or description)

    def _is_in_rendezvous(self) -> bool:
        # NCCL connects at the first collective, so the rendezvous lasts until the first progress.
        return self.worker.is_multi_server and not self.worker.has_reported_progress


def _abandon_measurement(reason: str) -> Abandonment:
    """Have the device run one job at a time. If the failure is the job's own, it recurs there."""
    return Abandonment(f"the measurement of search.jobs_per_gpu failed: {reason}", slot_count=1)
