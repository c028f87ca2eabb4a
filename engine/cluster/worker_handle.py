"""The controller's handle on one worker, which may span several servers."""

from collections.abc import Sequence
from pathlib import Path

from engine.cluster.agent_connection import AgentConnection, ReceivedMessage
from engine.cluster.device_ids import DeviceId
from engine.cluster.job_inbox import JobInbox
from engine.cluster.protocol import ForwardedCommand, WorkerExited
from engine.common.clock import get_loop_time
from engine.training.results import CheckpointSaved, JobProgress
from engine.worker.protocol import (
    LOG_PREFIX_PATTERN,
    JobError,
    JobMessage,
    WorkerCommand,
    WorkerReady,
)


class WorkerHandle:
    """Rank zero, on the first of `connections`, receives the commands and holds the run's files."""

    def __init__(
        self,
        name: str,
        device_ids: tuple[DeviceId, ...],
        connections: Sequence[AgentConnection],
        local_run_path: Path,
        remote_run_path: str,
    ) -> None:
        self.name = name
        self.device_ids = device_ids
        self.connections = connections
        self.start_time = get_loop_time()
        self.last_message_time = self.start_time
        self.has_dataset = False
        self._local_run_path = local_run_path
        self._remote_run_path = remote_run_path
        self._inboxes: dict[int, JobInbox] = {}
        self._next_inbox = JobInbox()  # receives what arrives while the worker has no job
        self._is_exclusive = False
        self._is_failure_claimed = False
        self._has_passed_probe = False
        self._has_reported_progress = False
        self._is_unusable = False

    @property
    def job_count(self) -> int:
        return len(self._inboxes)

    @property
    def accepts_sibling(self) -> bool:
        """Whether another job may start beside the current ones."""
        return len(self.device_ids) == 1 and not (self._is_exclusive or self._is_unusable)

    @property
    def server_names(self) -> list[str]:
        return [connection.name for connection in self.connections]

    @property
    def is_multi_server(self) -> bool:
        return len(self.connections) > 1

    @property
    def has_passed_probe(self) -> bool:
        return self._has_passed_probe

    @property
    def has_reported_progress(self) -> bool:
        return self._has_reported_progress

    @property
    def is_unusable(self) -> bool:
        return self._is_unusable

    def add_job(self, job_number: int, *, is_exclusive: bool) -> JobInbox:
        inbox = self._inboxes[job_number] = self._next_inbox
        self._next_inbox = JobInbox()
        self._is_exclusive = is_exclusive
        return inbox

    def remove_job(self, job_number: int) -> None:
        del self._inboxes[job_number]

    def mark_unusable(self) -> None:
        self._is_unusable = True

    def claim_failure(self) -> bool:
        """Return True only once, so that a failure that all of its jobs see is counted once."""
        is_first = not self._is_failure_claimed
        self._is_failure_claimed = True
        return is_first

    def report_stall(self, reason: str) -> None:
        """End all of its jobs as a crash would, since any of them may have blocked the others."""
        message = WorkerExited(worker_name=self.name, reason=reason)
        self.enqueue_message(ReceivedMessage(self.connections[0], message))

    def send_command(self, command: WorkerCommand) -> None:
        self.connections[0].send_request(ForwardedCommand(worker_name=self.name, command=command))

    async def upload_file(self, file: str) -> None:
        transport = self.connections[0].transport
        await transport.upload_files(self._local_run_path, self._remote_run_path, [file])

    async def download_file(self, file: str) -> None:
        transport = self.connections[0].transport
        await transport.download_file(self._remote_run_path, self._local_run_path, file)

    def enqueue_message(self, received: ReceivedMessage) -> None:
        """Pass a job's message and output to its inbox, and all else to every job's."""
        self.last_message_time = get_loop_time()
        for line in received.new_output.splitlines(keepends=True):
            prefix = LOG_PREFIX_PATTERN.match(line)
            for inbox in self._list_inboxes(int(prefix[1]) if prefix else None):
                inbox.append_output(line[prefix.end() if prefix else 0 :])
        message = received.message
        report = message.report if isinstance(message, JobMessage) else message
        match report:
            case WorkerReady():
                self._has_passed_probe = True
            case JobProgress() | CheckpointSaved():
                self._has_reported_progress = True
            case JobError(is_worker_reusable=False) | WorkerExited():
                self._is_unusable = True
        job_number = message.job_number if isinstance(message, JobMessage) else None
        for inbox in self._list_inboxes(job_number):
            inbox.enqueue_report(received.connection, report)

    def _list_inboxes(self, job_number: int | None) -> list[JobInbox]:
        if job_number is None:
            return list(self._inboxes.values()) or [self._next_inbox]
        return [self._inboxes[job_number]] if job_number in self._inboxes else []
