"""The controller's connection to one server's agent, which it restarts whenever that is lost."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from engine.cluster.agent_channel import SHUTDOWN_TIMEOUT_SECONDS, AgentChannel
from engine.cluster.protocol import (
    HEARTBEAT_INTERVAL_SECONDS,
    HEARTBEAT_TIMEOUT_SECONDS,
    AgentRequest,
    AgentStatus,
    ForwardedMessage,
    Handshake,
    Heartbeat,
    ServerUnavailable,
    StartWorker,
    StopWorker,
    WorkerExited,
)
from engine.cluster.server_errors import ServerError, ServerErrorKind
from engine.cluster.server_snapshot import ServerSnapshot
from engine.cluster.transports.local import Transport
from engine.common.clock import get_loop_time
from engine.common.version import get_engine_version
from engine.worker.protocol import WorkerMessage

logger = logging.getLogger(__name__)

_MAX_BACKOFF_SECONDS = 30


class ReceivedMessage(NamedTuple):
    connection: "AgentConnection"
    message: WorkerMessage | WorkerExited
    new_output: str = ""


MessageHandler = Callable[[ReceivedMessage], None]


class AgentConnection:
    def __init__(
        self,
        transport: Transport,
        gpu_cooldown_seconds: float,
        on_change: Callable[[], None],
        include_command_lines: bool = False,
    ) -> None:
        self.transport = transport
        self.settings = transport.server
        self.name = self.settings.name
        self._gpu_cooldown_seconds = gpu_cooldown_seconds
        self._on_change = on_change
        self._include_command_lines = include_command_lines
        self._snapshot = ServerSnapshot(name=self.name)
        self._updated_at = 0.0
        self._channel: AgentChannel | None = None
        self._handlers_by_worker: dict[str, MessageHandler] = {}

    @property
    def snapshot(self) -> ServerSnapshot:
        return self._snapshot.add_age(get_loop_time() - self._updated_at)

    def send_request(self, request: AgentRequest) -> None:
        if self._channel:
            self._channel.send_request(request)

    def start_worker(self, request: StartWorker, on_message: MessageHandler) -> None:
        """Start a worker, and pass its messages to `on_message`. The last is `WorkerExited`."""
        self._handlers_by_worker[request.worker_name] = on_message
        self.send_request(request)

    def stop_worker(self, worker_name: str) -> None:
        """Kill a worker, and discard its further messages."""
        self._handlers_by_worker.pop(worker_name, None)
        self.send_request(StopWorker(worker_name=worker_name))

    async def maintain_connection(self, run_path: Path, remote_run_name: str | None = None) -> None:
        """Connect and reconnect until cancelled. Cancellation ends the agent and its workers."""
        session_name = remote_run_name and f"{remote_run_name}-{self.name}"
        backoff_seconds = 1
        while True:
            try:
                async with self.transport.open_session(session_name):
                    await self._run_connection(run_path)
            except ServerError as error:
                was_connected = self._snapshot.status is not None
                backoff_seconds = 1 if was_connected else 2 * backoff_seconds
                backoff_seconds = min(backoff_seconds, _MAX_BACKOFF_SECONDS)
                self._handle_disconnection(error.description)
            await asyncio.sleep(backoff_seconds)

    async def _run_connection(self, run_path: Path) -> None:
        """Run one agent. Raise `ServerError` when it is lost."""
        channel = await self.transport.start_agent()
        self._channel = channel
        heartbeats = asyncio.create_task(self._send_heartbeats())
        try:
            channel.send_request(self._create_handshake(run_path))
            if self.settings.slurm:
                self._update_snapshot(state="queued", detail=f"in partition {self.settings.slurm}")
            await self._dispatch_replies(channel)
        except TimeoutError:
            cause = "it stopped answering."
            raise ServerError(self.settings, cause, kind=ServerErrorKind.TIMEOUT) from None
        finally:
            heartbeats.cancel()
            await channel.shut_down(SHUTDOWN_TIMEOUT_SECONDS if self._snapshot.status else 0)

    async def _dispatch_replies(self, channel: AgentChannel) -> None:
        # The first reply has no timeout on Slurm, where a job may be queued for days.
        first_timeout_seconds = None if self.settings.slurm else HEARTBEAT_TIMEOUT_SECONDS
        async with asyncio.timeout(first_timeout_seconds) as timeout:
            async for reply in channel.receive_replies():
                # An agent whose telemetry hangs is restarted, once that costs no worker.
                if self._handlers_by_worker or not isinstance(reply, Heartbeat):
                    timeout.reschedule(get_loop_time() + HEARTBEAT_TIMEOUT_SECONDS)
                match reply:
                    case AgentStatus():
                        if not self._snapshot.status:
                            logger.info("Connected to %s", self.name)
                        self._update_snapshot(state="ready", detail="", status=reply)
                    case ServerUnavailable():
                        raise ServerError(self.settings, reply.reason)
                    case ForwardedMessage() if reply.worker_name in self._handlers_by_worker:
                        on_message = self._handlers_by_worker[reply.worker_name]
                        on_message(ReceivedMessage(self, reply.message, reply.new_output))
                    case WorkerExited() if reply.worker_name in self._handlers_by_worker:
                        self._handle_worker_exit(reply)

    async def _send_heartbeats(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_INTERVAL_SECONDS)
            if self._snapshot.status:  # a queued agent does not read its stdin
                self.send_request(Heartbeat())

    def _create_handshake(self, run_path: Path) -> Handshake:
        return Handshake(
            engine_version=get_engine_version(),
            server=self.settings,
            disk_path=self.transport.get_remote_path(run_path, "."),
            gpu_cooldown_seconds=self._gpu_cooldown_seconds,
            include_command_lines=self._include_command_lines,
        )

    def _handle_worker_exit(self, message: WorkerExited) -> None:
        on_message = self._handlers_by_worker.pop(message.worker_name)
        on_message(ReceivedMessage(self, message, message.new_output))

    def _handle_disconnection(self, description: str) -> None:
        if description != self._snapshot.detail:
            logger.warning("Lost the connection to %s: %s", self.name, description)
        for name in list(self._handlers_by_worker):
            reason = f"lost: {description}"
            self._handle_worker_exit(WorkerExited(worker_name=name, reason=reason, is_crash=False))
        self._update_snapshot(state="lost", detail=description, status=None)

    def _update_snapshot(self, **changes: object) -> None:
        self._snapshot = self._snapshot.model_copy(update=changes)
        self._updated_at = get_loop_time()
        self._on_change()
