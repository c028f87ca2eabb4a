"""Selects and locks a GPU by the rules of an agent, and says when it must be vacated."""

import time

from engine.cluster.device_ids import DeviceId
from engine.cluster.gpu_availability import GpuAvailability
from engine.cluster.telemetry import GPU_LOST_MESSAGE, GpuTelemetry, read_gpus
from engine.runs.gpu_launcher import LaunchOptions
from engine.runs.storage.run_directory import RunDirectory


class GpuReservation:
    def __init__(self, options: LaunchOptions) -> None:
        self._options = options
        self._availability = GpuAvailability(options.cooldown_seconds, time.monotonic)

    def has_listed_gpu(self) -> bool:
        return any(map(self._list_device_ids, read_gpus()))

    def acquire_gpu(self) -> str | None:
        """Lock a free GPU and return its UUID, or return None if none is free now."""
        reasons = self._get_unavailable_reasons()
        free_uuids = (uuid for uuid, reason in reasons.items() if not reason)
        return next((uuid for uuid in free_uuids if self._availability.acquire_locks([uuid])), None)

    def release_gpu(self, uuid: str) -> None:
        self._availability.release_locks([uuid])

    def get_vacate_reason(self, uuid: str) -> str | None:
        return self._get_unavailable_reasons().get(uuid, GPU_LOST_MESSAGE)

    def _get_unavailable_reasons(self) -> dict[str, str | None]:
        """Return the reason of each listed GPU by UUID, and update the cooldowns."""
        run_path = self._options.run_path
        released = RunDirectory(run_path).read_requests().released if run_path else []
        reasons = {}
        for gpu in read_gpus():
            if device_ids := self._list_device_ids(gpu):
                self._availability.record_usage(gpu)
                is_released = any(
                    selector.includes_device(item) for selector in released for item in device_ids
                )
                reason = self._availability.get_unavailable_reason(gpu)
                reasons[gpu.uuid] = "released" if is_released else reason
        return reasons

    def _list_device_ids(self, gpu: GpuTelemetry) -> list[DeviceId]:
        return [
            DeviceId(server.name, str(gpu.index))
            for server in self._options.servers
            if server.devices is None or gpu.index in server.devices
        ]
