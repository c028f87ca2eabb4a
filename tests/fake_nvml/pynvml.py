"""Stands in for NVML, from the JSON list of GPUs in the file $FAKE_NVML. A missing field raises."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

NVML_TEMPERATURE_GPU = 0
NVML_COMPUTEMODE_PROHIBITED = 2
NVML_COMPUTEMODE_EXCLUSIVE_PROCESS = 3
nvmlMemory_v2 = 0x02000028


class NVMLError(Exception):
    pass


def _read_gpus():
    return json.loads(Path(os.environ["FAKE_NVML"]).read_text())


def _create_query(name, convert=lambda value: value):
    def query_gpu(index, *_):
        gpu = _read_gpus()[index]
        if name not in gpu:
            raise NVMLError(name)
        return convert(gpu[name])

    return query_gpu


def nvmlInit():
    pass


def nvmlSystemGetCudaDriverVersion():
    return 13_000


def nvmlDeviceGetCount():
    return len(_read_gpus())


def nvmlDeviceGetHandleByIndex(index):
    if _read_gpus()[index].get("lost"):
        raise NVMLError("lost")
    return index


def nvmlDeviceGetMemoryInfo(index, version=None):
    """Version 1 counts the driver's reservation as used."""
    used_bytes, total_bytes = _create_query("memory")(index)
    if version != nvmlMemory_v2:
        used_bytes += _read_gpus()[index].get("reserved_memory", 0)
    return SimpleNamespace(used=used_bytes, total=total_bytes)


def nvmlDeviceGetComputeRunningProcesses(index):
    """`usedGpuMemory` is None where the driver does not report it."""
    used_bytes = _read_gpus()[index].get("process_memory")
    pids = _create_query("pids")(index)
    return [SimpleNamespace(pid=pid, usedGpuMemory=used_bytes) for pid in pids]


nvmlDeviceGetUUID = _create_query("uuid")
nvmlDeviceGetCudaComputeCapability = _create_query("capability", tuple)
nvmlDeviceGetMigMode = _create_query("mig", lambda on: [on, on])
nvmlDeviceGetName = _create_query("name")
nvmlDeviceGetComputeMode = _create_query("compute_mode")
nvmlDeviceGetTemperatureV = _create_query("temperature")
nvmlDeviceGetTemperature = _create_query("deprecated_temperature")
nvmlDeviceGetPowerUsage = _create_query("milliwatts")
nvmlDeviceGetEnforcedPowerLimit = _create_query("limit_milliwatts")
nvmlDeviceGetUtilizationRates = _create_query("utilisation", lambda gpu: SimpleNamespace(gpu=gpu))
