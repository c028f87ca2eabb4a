"""The agent process, one per server: it reports telemetry, and starts and stops workers."""

import asyncio
import contextlib
import logging
import os
import queue
import sys
import threading
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

import psutil
from pydantic import TypeAdapter

from engine.cluster.checkpoint_cleanup import CheckpointCleanup
from engine.cluster.device_ids import DeviceId
from engine.cluster.devices import Device, check_driver, list_devices
from engine.cluster.gpu_availability import GpuAvailability
from engine.cluster.nccl_version import read_nccl_version
from engine.cluster.network import read_network_info
from engine.cluster.protocol import (
    HEARTBEAT_INTERVAL_SECONDS,
    HEARTBEAT_TIMEOUT_SECONDS,
    TORCH_MISSING_MESSAGE,
    AgentRequest,
    AgentStatus,
    ForwardedCommand,
    Handshake,
    Heartbeat,
    ServerUnavailable,
    StartWorker,
    StopWorker,
    WorkerExited,
)
from engine.cluster.telemetry import (
    GPU_LOST_MESSAGE,
    ServerTelemetry,
    read_telemetry,
    read_torch_version,
)
from engine.cluster.worker_process import run_worker_process
from engine.common.clock import get_loop_time
from engine.common.errors import UserError
from engine.common.logging_setup import configure_logging
from engine.common.message_stream import (
    MAX_LINE_BYTES,
    MessageSender,
    claim_stdout,
    receive_messages,
)
from engine.common.records import Record
from engine.common.user_account import export_user_name
from engine.common.version import check_engine_version
from engine.worker.protocol import WorkerCommand

logger = logging.getLogger("engine.cluster.agent")  # `__name__` is "__main__"

WorkerRunner = Callable[
    [StartWorker, asyncio.Queue[WorkerCommand], MessageSender], Awaitable[WorkerExited]
]

_FIRST_CPU_SAMPLE_SECONDS = 0.1


class _RunningWorker(NamedTuple):
    task: asyncio.Task[None]
    commands: asyncio.Queue[WorkerCommand]
    device_ids: set[DeviceId]


class ServerAgent:
    """Its event loop does no file I/O, so that a stalled disk does not delay heartbeats."""

    def __init__(
        self,
        handshake: Handshake,
        send_message: MessageSender,
        run_worker: WorkerRunner = run_worker_process,
    ) -> None:
        self._handshake = handshake
        self._send_message = send_message
        self._run_worker = run_worker
        self._gpus = GpuAvailability(handshake.gpu_cooldown_seconds, get_loop_time)
        self._devices: list[Device] = []
        self._worker_counts: Counter[DeviceId] = Counter()
        self._workers: dict[str, _RunningWorker] = {}
        self._stopping_workers: list[_RunningWorker] = []
        self._first_status_sent = asyncio.Event()

    async def serve_requests(self, requests: AsyncIterator[AgentRequest]) -> None:
        """Serve until EOF or a heartbeat timeout, and then kill all workers."""
        async with asyncio.TaskGroup() as tasks:
            senders = [
                tasks.create_task(self._send_statuses()),
                tasks.create_task(self._send_heartbeats()),
            ]
            try:
                async with asyncio.timeout(HEARTBEAT_TIMEOUT_SECONDS) as timeout:
                    async for request in requests:
                        timeout.reschedule(get_loop_time() + HEARTBEAT_TIMEOUT_SECONDS)
                        self._handle_request(request, tasks)
            except TimeoutError:
                logger.error("No heartbeat from the controller for %d s", HEARTBEAT_TIMEOUT_SECONDS)
            for task in (*senders, *(worker.task for worker in self._workers.values())):
                task.cancel()

    def _handle_request(self, request: AgentRequest, tasks: asyncio.TaskGroup) -> None:
        match request:
            case StartWorker(worker_name=name):
                commands: asyncio.Queue[WorkerCommand] = asyncio.Queue()
                device_ids = {device.id for device in request.devices}
                predecessors = self._list_stopping_tasks(device_ids)
                task = tasks.create_task(self._supervise_worker(request, commands, predecessors))
                self._workers[name] = _RunningWorker(task, commands, device_ids)
            case ForwardedCommand(worker_name=name) if name in self._workers:
                self._workers[name].commands.put_nowait(request.command)
            case StopWorker(worker_name=name) if name in self._workers:
                self._workers[name].task.cancel()
                self._stopping_workers.append(self._workers.pop(name))
            case CheckpointCleanup():
                tasks.create_task(asyncio.to_thread(request.delete_checkpoints))

    def _list_stopping_tasks(self, device_ids: set[DeviceId]) -> list[asyncio.Task[None]]:
        """Return the tasks of the stopped workers that have not yet left one of `device_ids`."""
        self._stopping_workers = [item for item in self._stopping_workers if not item.task.done()]
        return [item.task for item in self._stopping_workers if item.device_ids & device_ids]

    async def _send_heartbeats(self) -> None:
        await self._first_status_sent.wait()  # so that a server that never reports times out
        while True:
            await asyncio.sleep(HEARTBEAT_INTERVAL_SECONDS)
            self._send_message(Heartbeat())

    async def _send_statuses(self) -> None:
        try:
            check_engine_version(self._handshake.engine_version)
            torch_version = read_torch_version()
            if torch_version is None:
                raise UserError(TORCH_MISSING_MESSAGE.format(name=self._handshake.server.name))
            psutil.cpu_percent()  # each sample covers the time since the previous one
            await asyncio.sleep(_FIRST_CPU_SAMPLE_SECONDS)
            while True:
                telemetry = await self._poll_telemetry()
                self._send_message(self._create_status(telemetry, torch_version))
                self._first_status_sent.set()
                await asyncio.sleep(HEARTBEAT_INTERVAL_SECONDS)
        except UserError as error:
            self._send_message(ServerUnavailable(reason=str(error)))

    async def _poll_telemetry(self) -> ServerTelemetry:
        """Read the telemetry, and update the device list and the GPUs' cooldowns from it."""
        disk_path = Path(self._handshake.disk_path)
        telemetry = await asyncio.to_thread(
            read_telemetry, disk_path, psutil.cpu_percent(), self._handshake.include_command_lines
        )
        if not self._devices:
            check_driver(self._handshake.server, telemetry.gpus)
            devices = list_devices(self._handshake.server, telemetry.gpus, telemetry.cores)
            uses_gpus = any(device.uuid for device in devices)
            backend = f"NCCL {await asyncio.to_thread(read_nccl_version)}" if uses_gpus else "gloo"
            self._devices = [
                device.model_copy(update={"communication_domain": backend}) for device in devices
            ]
        for gpu in telemetry.gpus:
            self._gpus.record_usage(gpu)
        return telemetry

    def _create_status(self, telemetry: ServerTelemetry, torch_version: str) -> AgentStatus:
        reasons = {gpu.uuid: self._gpus.get_unavailable_reason(gpu) for gpu in telemetry.gpus}
        devices = []
        for device in self._devices:
            reason = reasons.get(device.uuid, GPU_LOST_MESSAGE) if device.uuid else None
            devices.append(device.model_copy(update={"unavailable_reason": reason}))
        return AgentStatus(
            telemetry=telemetry,
            devices=tuple(devices),
            busy_device_ids=tuple(self._worker_counts),
            network=read_network_info(self._handshake.server.interface),
            torch_version=torch_version,
        )

    async def _supervise_worker(
        self,
        request: StartWorker,
        commands: asyncio.Queue[WorkerCommand],
        predecessors: list[asyncio.Task[None]],
    ) -> None:
        """Run one worker after `predecessors` while holding its GPUs' locks; report its exit."""
        if predecessors:
            await asyncio.wait(predecessors)
        name = request.worker_name
        uuids = [device.uuid for device in request.devices if device.uuid]
        if not self._gpus.acquire_locks(uuids):
            reason = "another run took its GPU"
            self._send_message(WorkerExited(worker_name=name, reason=reason, is_crash=False))
            return
        device_counts = Counter(device.id for device in request.devices)
        self._worker_counts += device_counts
        try:
            exit_message = await self._run_worker(request, commands, self._send_message)
        except OSError as error:
            exit_message = WorkerExited(worker_name=name, reason=str(error))
        finally:
            self._gpus.release_locks(uuids)
            self._worker_counts -= device_counts
        self._send_message(exit_message)


def _create_queued_sender(send_message: MessageSender) -> MessageSender:
    """Send on a thread, so that a controller that stops reading cannot block the timeout."""
    messages: queue.SimpleQueue[Record] = queue.SimpleQueue()

    def drain_queue() -> None:
        with contextlib.suppress(OSError):
            while True:
                send_message(messages.get())

    threading.Thread(target=drain_queue, daemon=True).start()
    return messages.put


async def _serve_stdin() -> None:
    send_message = _create_queued_sender(claim_stdout())
    stdin = asyncio.StreamReader(limit=MAX_LINE_BYTES)
    loop = asyncio.get_running_loop()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(stdin), sys.stdin)
    requests: AsyncIterator[AgentRequest] = receive_messages(stdin, TypeAdapter(AgentRequest))
    handshake = await anext(requests, None)
    if isinstance(handshake, Handshake):
        await ServerAgent(handshake, send_message).serve_requests(requests)


if __name__ == "__main__":
    os.umask(0o077)
    export_user_name()
    configure_logging()
    asyncio.run(_serve_stdin())
    os._exit(0)  # without joining a thread that is blocked in a write
