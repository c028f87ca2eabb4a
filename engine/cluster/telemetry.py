"""Read a server's GPUs, CPU, memory and disk. A value that cannot be read is None."""

import contextlib
import importlib.metadata
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import psutil
import pynvml
from pydantic import Field

from engine.cluster.gpu_processes import GpuProcess, read_process
from engine.common.granted_resources import count_granted_cores, get_visible_gpus
from engine.common.records import Record

GPU_LOST_MESSAGE = "not answering"
_MIG_MESSAGE = "split by MIG, which labtui cannot use"
_PROHIBITED_MESSAGE = "its compute mode is prohibited"
# NVML always lists these daemons as compute processes, though they run no job.
_MPS_DAEMON_NAME = "nvidia-cuda-mps"
_DESKTOP_DAEMON_NAME = "gnome-remote-de"


class GpuTelemetry(Record):
    index: int
    """As nvidia-smi shows it."""
    uuid: str
    name: str | None
    capability: tuple[int, int] | None
    utilisation: int | None
    memory_used: int | None
    memory_total: int | None
    temperature: int | None
    watts: float | None
    processes: tuple[GpuProcess, ...] | None
    error: Annotated[str | None, Field(alias="trouble")] = None
    """Why no process can train on it."""
    is_exclusive: bool = False
    """Whether its compute mode admits only one process at a time."""
    watts_limit: float | None = None


class ServerTelemetry(Record):
    cores: int
    cpu_percent: float
    memory_used: int
    memory_total: int
    disk_free: int
    gpus: tuple[GpuTelemetry, ...]


def read_telemetry(
    disk_path: Path, cpu_percent: float, include_command_lines: bool = False
) -> ServerTelemetry:
    """Return the telemetry. The caller measures `cpu_percent`, as psutil samples per thread."""
    memory = psutil.virtual_memory()
    return ServerTelemetry(
        cores=count_granted_cores(),
        cpu_percent=cpu_percent,
        memory_used=memory.total - memory.available,
        memory_total=memory.total,
        disk_free=psutil.disk_usage(str(disk_path)).free,
        gpus=read_gpus(include_command_lines),
    )


def read_gpus(include_command_lines: bool = False) -> tuple[GpuTelemetry, ...]:
    """Return the GPUs that Slurm and CUDA_VISIBLE_DEVICES allow. NVML itself ignores both."""
    if _query_nvml(pynvml.nvmlDeviceGetCount) is None:
        _query_nvml(pynvml.nvmlInit)
    indices = range(_query_nvml(pynvml.nvmlDeviceGetCount) or 0)
    gpus = [
        _query_nvml(_read_gpu, index, include_command_lines) or _create_lost_gpu(index)
        for index in indices
    ]
    visible = get_visible_gpus()
    if visible is None:
        return tuple(gpus)
    allowed = [entry.strip() for entry in visible.split(",") if entry.strip()]
    has_mig_entry = any(entry.startswith("MIG-") for entry in allowed)
    return tuple(
        gpu
        for gpu in gpus
        if str(gpu.index) in allowed
        or gpu.uuid.startswith(tuple(allowed))
        or (has_mig_entry and gpu.error == _MIG_MESSAGE)
    )


def read_driver_cuda_version() -> int | None:
    return _query_nvml(pynvml.nvmlSystemGetCudaDriverVersion)


def read_torch_version() -> str | None:
    """Return torch's version without its build suffix, and without importing torch."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version("torch").partition("+")[0]
    return None


def _read_gpu(index: int, include_command_lines: bool) -> GpuTelemetry:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    memory = _query_nvml(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
    utilisation = _query_nvml(pynvml.nvmlDeviceGetUtilizationRates, handle)
    mig_mode = _query_nvml(pynvml.nvmlDeviceGetMigMode, handle)
    compute_mode = _query_nvml(pynvml.nvmlDeviceGetComputeMode, handle)
    is_exclusive = compute_mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
    error = None
    if mig_mode and mig_mode[0]:
        error = _MIG_MESSAGE
    elif compute_mode == pynvml.NVML_COMPUTEMODE_PROHIBITED:
        error = _PROHIBITED_MESSAGE
    return GpuTelemetry(
        index=index,
        uuid=pynvml.nvmlDeviceGetUUID(handle),
        name=_query_nvml(pynvml.nvmlDeviceGetName, handle),
        capability=_query_nvml(pynvml.nvmlDeviceGetCudaComputeCapability, handle),
        utilisation=utilisation.gpu if utilisation else None,
        memory_used=memory.used if memory else None,
        memory_total=memory.total if memory else None,
        temperature=_read_temperature(handle),
        watts=_read_watts(pynvml.nvmlDeviceGetPowerUsage, handle),
        watts_limit=_read_watts(pynvml.nvmlDeviceGetEnforcedPowerLimit, handle),
        processes=_read_processes(handle, is_exclusive, include_command_lines),
        error=error,
        is_exclusive=is_exclusive,
    )


def _read_watts(query: Callable[[Any], int], handle: Any) -> float | None:
    milliwatts = _query_nvml(query, handle)
    return None if milliwatts is None else milliwatts / 1000


def _read_temperature(handle: Any) -> int | None:
    """Use the deprecated query only where the current one fails, as on drivers 525 to 550."""
    for query_name in ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature"):
        # nvidia-ml-py will remove the deprecated function with CUDA 14.
        with contextlib.suppress(pynvml.NVMLError, AttributeError):
            return int(getattr(pynvml, query_name)(handle, pynvml.NVML_TEMPERATURE_GPU))
    return None


def _create_lost_gpu(index: int) -> GpuTelemetry:
    """Return a placeholder for a GPU that has fallen off the bus, which NVML still counts."""
    fields = {
        "index": index,
        "uuid": f"lost-{index}",
        "error": GPU_LOST_MESSAGE,
        "is_exclusive": False,
    }
    return GpuTelemetry.model_validate(dict.fromkeys(GpuTelemetry.model_fields) | fields)


def _read_processes(
    handle: Any, is_exclusive: bool, include_command_lines: bool
) -> tuple[GpuProcess, ...] | None:
    entries = _query_nvml(pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
    if entries is None:
        return None
    # On an exclusive GPU, the MPS server shares its context, but the desktop's blocks all others.
    ignored_names = (
        (_MPS_DAEMON_NAME,) if is_exclusive else (_MPS_DAEMON_NAME, _DESKTOP_DAEMON_NAME)
    )
    processes = (
        read_process(entry.pid, entry.usedGpuMemory, ignored_names, include_command_lines)
        for entry in entries
    )
    return tuple(filter(None, processes))


def _query_nvml[Value](query: Callable[..., Value], *arguments: Any) -> Value | None:
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None
