"""Messages between the controller and an agent."""

from typing import Annotated, Literal

from pydantic import Field

from engine.cluster.checkpoint_cleanup import CheckpointCleanup
from engine.cluster.device_ids import DeviceId
from engine.cluster.devices import Device
from engine.cluster.network import NetworkInfo
from engine.cluster.telemetry import ServerTelemetry
from engine.common.records import Record
from engine.settings.schema import ServerSettings
from engine.worker.protocol import WorkerCommand, WorkerMessage, WorkerSetup

HEARTBEAT_INTERVAL_SECONDS = 1.0
HEARTBEAT_TIMEOUT_SECONDS = 30.0
"""Either side closes the connection after this long without a message."""
TORCH_MISSING_MESSAGE = (
    "its Python has no torch. Run `labtui setup {name}`, or name another in its `python`."
)


class Heartbeat(Record):
    """Sent by both sides, from a task that does no file I/O."""

    type: Literal["heartbeat"] = "heartbeat"


class Handshake(Record):
    """The controller's first request."""

    type: Literal["handshake"] = "handshake"
    engine_version: str
    server: ServerSettings
    gpu_cooldown_seconds: float
    disk_path: str
    """A path on the disk whose free space the agent reports."""
    include_command_lines: bool = False
    """Of the GPUs' processes. A controller never asks for them, as it stores the telemetry."""


class Rendezvous(Record):
    """torchrun's arguments for one server of a multi-server DDP group."""

    id: str
    address: str
    port: int
    node_count: int
    node_rank: int
    interface_name: str


class StartWorker(Record):
    type: Literal["start_worker"] = "start_worker"
    worker_name: str
    devices: tuple[Device, ...]
    setup: WorkerSetup
    rendezvous: Rendezvous | None = None


class ForwardedCommand(Record):
    type: Literal["command"] = "command"
    worker_name: str
    command: WorkerCommand


class StopWorker(Record):
    type: Literal["stop_worker"] = "stop_worker"
    worker_name: str


AgentRequest = Annotated[
    Handshake | Heartbeat | StartWorker | ForwardedCommand | StopWorker | CheckpointCleanup,
    Field(discriminator="type"),
]


class AgentStatus(Record):
    type: Literal["status"] = "status"
    telemetry: ServerTelemetry
    devices: tuple[Device, ...]
    busy_device_ids: tuple[DeviceId, ...]
    """The devices on which this agent has a worker."""
    network: NetworkInfo
    torch_version: str


class ServerUnavailable(Record):
    """The server does not match its settings, or cannot run workers."""

    type: Literal["unavailable"] = "unavailable"
    reason: str


class ForwardedMessage(Record):
    type: Literal["message"] = "message"
    worker_name: str
    message: WorkerMessage
    new_output: str = ""
    """The worker's stderr since its previous message."""


class WorkerExited(Record):
    type: Literal["worker_exited"] = "worker_exited"
    worker_name: str
    reason: str
    is_crash: bool = True
    """False if the connection was lost or another run took the GPU."""
    new_output: str = ""


AgentReply = Annotated[
    Heartbeat | AgentStatus | ServerUnavailable | ForwardedMessage | WorkerExited,
    Field(discriminator="type"),
]
