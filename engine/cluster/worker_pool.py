"""A run's long-lived workers, each of which occupies one fixed group of devices."""

from collections.abc import Mapping
from typing import NamedTuple

from engine.cluster.agent_connection import AgentConnection
from engine.cluster.cluster_state import Cluster
from engine.cluster.device_ids import DeviceId, DeviceSlot, DeviceType, SlotGroup
from engine.cluster.network import select_rendezvous_interfaces
from engine.cluster.protocol import HEARTBEAT_TIMEOUT_SECONDS, Rendezvous, StartWorker
from engine.cluster.worker_handle import WorkerHandle
from engine.common.clock import get_loop_time
from engine.common.version import get_engine_version
from engine.worker.protocol import DatasetLocation, OpenDataset, WorkerSetup

IDLE_TIMEOUT_SECONDS = 30


class SlotUsage(NamedTuple):
    free: list[DeviceSlot]
    """Those of each idle worker are adjacent, and precede the slots that have no worker."""
    busy: list[DeviceSlot]
    communication_domains: dict[DeviceId, str]

    @property
    def device_count(self) -> int:
        return len({slot.device_id for slot in self.free + self.busy})


class WorkerPool:
    def __init__(self, cluster: Cluster, max_thread_counts: Mapping[DeviceType, int]) -> None:
        self._cluster = cluster
        self._max_thread_counts = max_thread_counts
        self._workers: list[WorkerHandle] = []
        self._idle_since: dict[WorkerHandle, float] = {}

    def get_slot_usage(self) -> SlotUsage:
        unassigned = {device.id: device.slots for device in self._cluster.list_usable_devices()}
        free: list[DeviceSlot] = []
        busy: list[DeviceSlot] = []
        for worker in self._workers:
            usable_ids = [device_id for device_id in worker.device_ids if device_id in unassigned]
            for device_id in usable_ids:
                slots = unassigned.pop(device_id)
                if not worker.job_count or worker.accepts_sibling:
                    free += slots[worker.job_count :]
            busy += [
                DeviceSlot(device_id, slot_index)
                for device_id in usable_ids or worker.device_ids
                for slot_index in range(worker.job_count)
            ]
        free += [slot for slots in unassigned.values() for slot in slots]
        domains = {
            device.id: device.communication_domain
            for snapshot in self._cluster.get_snapshots()
            for device in snapshot.devices
        }
        return SlotUsage(free, busy, domains)

    def list_occupied_devices(self) -> tuple[DeviceId, ...]:
        """Return the devices with a worker that is starting, is running or has yet to be killed."""
        device_ids = [device_id for worker in self._workers for device_id in worker.device_ids]
        for snapshot in self._cluster.get_snapshots():
            if snapshot.status and snapshot.stale_seconds < HEARTBEAT_TIMEOUT_SECONDS:
                device_ids += snapshot.status.busy_device_ids
        return tuple(dict.fromkeys(device_ids))

    def acquire_worker(self, slots: SlotGroup, new_worker_name: str) -> WorkerHandle:
        """Return the worker of exactly the devices of `slots`, or replace any on them."""
        device_ids = tuple(slot.device_id for slot in slots)
        for worker in list(self._workers):
            if set(worker.device_ids) == set(device_ids) and not worker.is_unusable:
                self._idle_since.pop(worker, None)
                return worker
            if not set(worker.device_ids).isdisjoint(device_ids):
                self.stop_worker(worker)
        return self._start_worker(device_ids, new_worker_name)

    def send_dataset(self, worker: WorkerHandle) -> None:
        """Have `worker` open the dataset unless it has. Its servers must have their copies."""
        if worker.has_dataset:
            return
        syncs = {name: self._cluster.get_dataset_sync(name) for name in worker.server_names}
        locations = {
            name: DatasetLocation(store_path=sync.remote_store_path, dataset_id=sync.dataset_id)
            for name, sync in syncs.items()
        }
        worker.send_command(OpenDataset(locations=locations))
        worker.has_dataset = True

    def release_worker(self, worker: WorkerHandle) -> None:
        """If `worker` has no job, stop it if it is unusable, and else start its idle timeout."""
        if worker.job_count:
            return
        if worker.is_unusable:
            self.stop_worker(worker)
        else:
            self._idle_since[worker] = get_loop_time()

    def stop_worker(self, worker: WorkerHandle) -> None:
        self._workers.remove(worker)
        self._idle_since.pop(worker, None)
        for connection in worker.connections:
            connection.stop_worker(worker.name)

    def stop_idle_workers(self) -> None:
        for worker in list(self._idle_since):
            self.stop_worker(worker)

    def stop_unneeded_workers(self) -> None:
        """Stop each idle worker that has timed out, has exited or is on a released device."""
        for worker, idle_since in list(self._idle_since.items()):
            has_timed_out = get_loop_time() - idle_since > IDLE_TIMEOUT_SECONDS
            is_released = any(map(self._cluster.is_released, worker.device_ids))
            if has_timed_out or is_released or worker.is_unusable:
                self.stop_worker(worker)

    def _start_worker(self, device_ids: tuple[DeviceId, ...], name: str) -> WorkerHandle:
        cluster = self._cluster
        server_names = dict.fromkeys(device_id.server_name for device_id in device_ids)
        connections = [cluster.connections[server_name] for server_name in server_names]
        remote_run_path = cluster.get_remote_run_path(connections[0])
        worker = WorkerHandle(name, device_ids, connections, cluster.run_path, remote_run_path)
        self._workers.append(worker)
        for connection, rendezvous in zip(connections, self._plan_rendezvous(worker), strict=True):
            devices = {device.id: device for device in connection.snapshot.devices}
            request = StartWorker(
                worker_name=name,
                devices=tuple(devices[key] for key in worker.device_ids if key in devices),
                setup=self._create_setup(connection, worker.device_ids[0].type),
                rendezvous=rendezvous,
            )
            connection.start_worker(request, worker.enqueue_message)
        return worker

    def _create_setup(self, connection: AgentConnection, device_type: DeviceType) -> WorkerSetup:
        return WorkerSetup(
            engine_version=get_engine_version(),
            run_path=self._cluster.get_remote_run_path(connection),
            server_name=connection.name,
            device_type=device_type,
            max_thread_count=self._max_thread_counts[device_type],
        )

    def _plan_rendezvous(self, worker: WorkerHandle) -> list[Rendezvous | None]:
        """Return an entry for each of the worker's connections."""
        if not worker.is_multi_server:
            return [None]
        statuses = (connection.snapshot.status for connection in worker.connections)
        networks = [status.network for status in statuses if status]
        interfaces = select_rendezvous_interfaces(networks)
        return [
            Rendezvous(
                id=f"{self._cluster.remote_run_name}-{worker.name}",
                address=str(interfaces[0].address.ip),
                port=networks[0].free_port,
                node_count=len(networks),
                node_rank=node_rank,
                interface_name=interface.name,
            )
            for node_rank, interface in enumerate(interfaces)
        ]
