"""A run's servers: their connections, their copies of the data, and their usable devices."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from pathlib import Path

from engine.cluster.agent_connection import AgentConnection
from engine.cluster.checkpoint_cleanup import CheckpointCleanup
from engine.cluster.dataset_sync import DatasetSync
from engine.cluster.device_health import DeviceHealth
from engine.cluster.device_ids import DeviceId, DeviceSelector
from engine.cluster.devices import Device, get_slot_count
from engine.cluster.protocol import HEARTBEAT_TIMEOUT_SECONDS
from engine.cluster.server_snapshot import ServerSnapshot
from engine.cluster.transports import TransportFactory
from engine.common.clock import get_loop_time
from engine.data.store import DataSummary
from engine.settings.schema import Settings

RELEASED_REASON = "released by the operator"


class Cluster:
    def __init__(
        self,
        settings: Settings,
        run_path: Path,
        remote_run_name: str,
        create_transport: TransportFactory,
        on_change: Callable[[], None],
        recorded_slot_counts: Mapping[str, int],
    ) -> None:
        """`recorded_slot_counts` is by device name, and its owner keeps it up to date."""
        self._search_settings = settings.search
        self._recorded_slot_counts = recorded_slot_counts
        self._on_change = on_change
        self.run_path = run_path
        self.remote_run_name = remote_run_name
        self.health = DeviceHealth(get_loop_time)
        self.connections = {
            node.name: AgentConnection(
                create_transport(node), 60 * settings.idle_minutes, on_change
            )
            for server in settings.effective_servers
            for node in server.expand_allocations()
        }
        self._dataset_syncs: dict[str, DatasetSync] = {}
        self._released: tuple[DeviceSelector, ...] = ()
        self._tasks: list[asyncio.Task[None]] = []

    @contextlib.asynccontextmanager
    async def open_connections(self) -> AsyncIterator[None]:
        """Keep every agent connected. On exit, all agents and workers have ended."""
        for connection in self.connections.values():
            coroutine = connection.maintain_connection(self.run_path, self.remote_run_name)
            self._tasks.append(asyncio.create_task(coroutine))
        try:
            yield
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    def start_dataset_sync(self, data: DataSummary) -> None:
        # The allocations of a partition have one workdir, so their uploads are serialized.
        upload_locks: dict[object, asyncio.Lock] = {}
        for name, connection in self.connections.items():
            destination = connection.settings.ssh, connection.settings.workdir
            lock = upload_locks.setdefault(destination, asyncio.Lock())
            self._dataset_syncs[name] = DatasetSync(data, connection, lock, self._on_change)
            self._tasks.append(asyncio.create_task(self._dataset_syncs[name].maintain_copy()))

    def get_dataset_sync(self, server_name: str) -> DatasetSync:
        return self._dataset_syncs[server_name]

    def raise_task_errors(self) -> None:
        """Raise the exception of any background task. None of them returns normally."""
        for task in self._tasks:
            if task.done():
                task.result()

    def set_released_devices(self, selectors: Iterable[DeviceSelector]) -> None:
        self._released = tuple(selectors)

    def is_released(self, device_id: DeviceId) -> bool:
        return any(selector.includes_device(device_id) for selector in self._released)

    def get_slot_count(self, device_id: DeviceId) -> int:
        return get_slot_count(self._search_settings, self._recorded_slot_counts.get(str(device_id)))

    def get_remote_run_path(self, connection: AgentConnection) -> str:
        return connection.transport.get_run_path(self.run_path, self.remote_run_name)

    def delete_remote_checkpoints(self, cleanup: CheckpointCleanup) -> None:
        for connection in self.connections.values():
            if connection.settings.is_remote and connection.snapshot.status:
                run_path = self.get_remote_run_path(connection)
                connection.send_request(cleanup.model_copy(update={"run_path": run_path}))

    def get_snapshots(self) -> list[ServerSnapshot]:
        return [self._get_snapshot(connection) for connection in self.connections.values()]

    def list_usable_devices(self) -> list[Device]:
        """Return the devices that may get a new job, which excludes those with stale telemetry."""
        return [
            device
            for snapshot in self.get_snapshots()
            if snapshot.state == "ready" and snapshot.stale_seconds < HEARTBEAT_TIMEOUT_SECONDS
            for device in snapshot.devices
            if not device.unavailable_reason
        ]

    def list_unavailable_reasons(self) -> list[str]:
        """Return a line for each server that is not ready and each device that is unavailable."""
        snapshots = self.get_snapshots()
        return [
            f"{snapshot.name} ({snapshot.status_text})"
            for snapshot in snapshots
            if snapshot.state != "ready" or snapshot.stale_seconds
        ] + [
            f"{device.id} ({device.unavailable_reason})"
            for snapshot in snapshots
            for device in snapshot.devices
            if device.unavailable_reason
        ]

    def is_connecting(self) -> bool:
        """Return whether a server outside Slurm has neither answered nor failed yet."""
        return any(
            connection.snapshot.state == "connecting" and not connection.settings.slurm
            for connection in self.connections.values()
        )

    def is_waiting_for_servers(self) -> bool:
        """Return whether a server outside Slurm has neither become ready nor failed yet."""
        return not all(
            connection.settings.slurm or self._dataset_syncs[name].is_first_sync_finished
            for name, connection in self.connections.items()
        )

    def get_total_quarantine_reason(self) -> str | None:
        """Return the first device's reason if all devices of all servers are quarantined."""
        snapshots = [connection.snapshot for connection in self.connections.values()]
        device_ids = [device.id for snapshot in snapshots for device in snapshot.devices]
        reasons = [self.health.get_quarantine_reason(device_id) for device_id in device_ids]
        if all(snapshot.status for snapshot in snapshots) and all(reasons):
            return f"{device_ids[0]}: {reasons[0]}"
        return None

    def _get_snapshot(self, connection: AgentConnection) -> ServerSnapshot:
        """Return the agent's snapshot, with what only the controller knows added."""
        snapshot = connection.snapshot
        if snapshot.status is None:
            return snapshot
        rendezvous_error = self.health.get_rendezvous_error()
        # DDP across servers needs equal torch versions. Slurm allocations start and end separately.
        is_isolated = connection.settings.slurm or rendezvous_error
        domain = connection.name if is_isolated else f"torch {snapshot.status.torch_version}"
        devices = tuple(
            device.model_copy(
                update={
                    "communication_domain": f"{domain}, {device.communication_domain}",
                    "unavailable_reason": self._get_unavailable_reason(device),
                    "slot_count": self.get_slot_count(device.id),
                }
            )
            for device in snapshot.devices
        )
        status = snapshot.status.model_copy(update={"devices": devices})
        detail = rendezvous_error or snapshot.detail
        snapshot = snapshot.model_copy(update={"status": status, "detail": detail})
        dataset_sync = self._dataset_syncs.get(connection.name)
        return dataset_sync.add_progress(snapshot) if dataset_sync else snapshot

    def _get_unavailable_reason(self, device: Device) -> str | None:
        if self.is_released(device.id):
            return RELEASED_REASON
        return self.health.get_quarantine_reason(device.id) or device.unavailable_reason
