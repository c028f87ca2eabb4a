import getpass
import os
import shutil
import subprocess

import pytest

from engine.cluster.devices import list_devices
from engine.cluster.protocol import StartWorker
from engine.cluster.telemetry import read_gpus
from engine.cluster.worker_command import build_worker_environment
from engine.common.errors import UserError
from engine.settings.schema import ServerSettings
from engine.worker.protocol import WorkerSetup
from tests.fake_nvml.pynvml import NVML_COMPUTEMODE_EXCLUSIVE_PROCESS

SERVER = ServerSettings(name="a")


def test_field_that_nvml_refuses_is_none(fake_gpus):
    fake_gpus({"temperature": 60, "milliwatts": 250_000, "pids": [os.getpid(), 2**30]})
    (gpu,) = read_gpus()
    assert (gpu.temperature, gpu.watts, gpu.utilisation, gpu.memory_used) == (60, 250, None, None)
    assert [process.user for process in gpu.processes] == [getpass.getuser(), None]


def test_deprecated_temperature_query_serves_only_drivers_without_the_current_one(fake_gpus):
    fake_gpus({"temperature": 0, "deprecated_temperature": 61}, {"deprecated_temperature": 62})
    assert [gpu.temperature for gpu in read_gpus()] == [0, 62]


def test_used_memory_excludes_the_drivers_reservation(fake_gpus):
    fake_gpus({"memory": [2**20, 80 << 30], "reserved_memory": 3 << 30})
    assert read_gpus()[0].memory_used == 2**20


def test_cuda_visible_devices_restricts_the_devices(fake_gpus, monkeypatch):
    fake_gpus({}, {}, {}, {})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,GPU-1")
    devices = list_devices(SERVER, read_gpus(), core_count=8)
    assert [str(device.id) for device in devices] == ["a:1", "a:3"]
    with pytest.raises(UserError, match="GPU 0, but has only GPUs 1, 3"):
        list_devices(ServerSettings(name="a", devices=[0]), read_gpus(), core_count=8)


def test_worker_selects_its_gpu_by_uuid(fake_gpus):
    fake_gpus({}, {})
    devices = list_devices(SERVER, read_gpus(), core_count=8)
    setup = WorkerSetup(
        engine_version="",
        run_path="",
        server_name="a",
        device_type="cuda",
        max_thread_count=1,
    )
    request = StartWorker(worker_name="1", devices=devices[1:], setup=setup)
    assert build_worker_environment(request)["CUDA_VISIBLE_DEVICES"].startswith("GPU-1-")


def test_lost_and_mig_gpus_are_listed_with_an_error(fake_gpus):
    fake_gpus({}, {"lost": True}, {"mig": 1})
    healthy_gpu, lost_gpu, mig_gpu = read_gpus()
    assert (healthy_gpu.error, lost_gpu.error) == (None, "not answering")
    assert "MIG" in mig_gpu.error
    assert len(list_devices(ServerSettings(name="a", devices=[0, 1, 2]), read_gpus(), 8)) == 3


@pytest.mark.integration
@pytest.mark.parametrize(
    ("daemon_name", "compute_mode", "expected_process_count"),
    [
        ("nvidia-cuda-mps-server", 0, 0),
        ("nvidia-cuda-mps-server", NVML_COMPUTEMODE_EXCLUSIVE_PROCESS, 0),
        ("gnome-remote-desktop-daemon", 0, 0),
        ("gnome-remote-desktop-daemon", NVML_COMPUTEMODE_EXCLUSIVE_PROCESS, 1),
    ],
)
def test_daemon_is_a_gpu_process_only_if_it_excludes_workers(
    fake_gpus, tmp_path, daemon_name, compute_mode, expected_process_count
):
    program = tmp_path / daemon_name
    program.symlink_to(shutil.which("cat"))
    with subprocess.Popen([program], stdin=subprocess.PIPE) as daemon:
        fake_gpus({"pids": [daemon.pid], "compute_mode": compute_mode})
        assert len(read_gpus()[0].processes) == expected_process_count
