"""A server's devices: those that its `devices` setting lists, or else all that it has."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from engine.cluster.device_ids import DeviceId, DeviceSlot
from engine.cluster.telemetry import GpuTelemetry
from engine.common.errors import UserError
from engine.common.granted_resources import get_visible_gpus
from engine.common.records import Record
from engine.settings.schema import SearchSettings, ServerSettings

_MAX_DEFAULT_CPU_DEVICE_COUNT = 6


class Device(Record):
    id: DeviceId
    uuid: str | None = None
    """A GPU's UUID. Workers select GPUs by it, because CUDA and NVML number them differently."""
    unavailable_reason: str | None = None
    communication_domain: str = ""
    """Only devices of one domain can form a DDP group.

    The agent sets it to the backend's name and version, and the controller adds its own conditions.
    """
    slot_count: int = 1
    """The number of jobs that the device may run at once."""

    @property
    def slots(self) -> list[DeviceSlot]:
        return [DeviceSlot(self.id, slot_index) for slot_index in range(self.slot_count)]


def get_slot_count(search: SearchSettings, recorded_count: int | None = None) -> int:
    """Return a device's slots. `recorded_count` is from a measurement or a lack of memory."""
    if search.mode == "ddp":
        return 1
    return min(filter(None, (search.jobs_per_gpu, recorded_count)), default=1)


def get_default_devices(
    gpus: Sequence[GpuTelemetry], core_count: int
) -> tuple[int | Literal["cpu"], ...]:
    """Return the `devices` setting that applies when a server lists none."""
    if gpus:
        return tuple(gpu.index for gpu in gpus)
    return tuple("cpu" for _ in range(min(core_count, _MAX_DEFAULT_CPU_DEVICE_COUNT)))


def list_devices(
    server: ServerSettings, gpus: Sequence[GpuTelemetry], core_count: int
) -> list[Device]:
    """Return the devices of `server`. Raise `UserError` if it lists a GPU that is not in `gpus`."""
    uuids = {str(gpu.index): gpu.uuid for gpu in gpus}
    if not server.devices:
        server = server.model_copy(update={"devices": get_default_devices(gpus, core_count)})
    devices = []
    for device_name in server.device_names:
        device_id = DeviceId(server.name, device_name)
        if device_id.type == "cuda" and device_name not in uuids:
            installed = f"only GPUs {', '.join(uuids)}" if uuids else "none"
            raise UserError(
                f"it lists GPU {device_name}, but has {installed}. "
                'Correct its `devices`; "cpu" is a CPU slot.'
            )
        devices.append(Device(id=device_id, uuid=uuids.get(device_name)))
    return devices


def check_driver(server: ServerSettings, gpus: Sequence[GpuTelemetry]) -> None:
    """Raise `UserError` if this machine's broken NVIDIA driver would make it train on its CPU."""
    if server.devices or gpus or get_visible_gpus() == "":
        return
    if Path("/proc/driver/nvidia").exists():
        raise UserError(
            "it has an NVIDIA driver, but no usable GPU. "
            'Check `nvidia-smi` on it, or list "cpu" in its `devices`.'
        )
