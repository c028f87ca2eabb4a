"""The environment and the lifetime of torchrun groups. The remote runs check their sockets."""

import asyncio
import os
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

from engine.cluster.devices import list_devices
from engine.cluster.gpu_availability import GpuAvailability
from engine.cluster.network import read_network_info
from engine.cluster.protocol import Handshake, StartWorker, StopWorker
from engine.cluster.telemetry import read_gpus
from engine.cluster.worker_command import build_worker_environment
from engine.cluster.worker_process import _defer_cancellation
from engine.common.message_stream import encode_message
from engine.common.processes import build_module_command
from engine.common.version import SOURCE_ROOT, get_engine_version
from engine.settings.schema import ServerSettings
from engine.worker.protocol import WorkerSetup
from tests.support.workspace import CliWorkspace, wait_until


def create_request(run_path, devices):
    setup = WorkerSetup(
        engine_version="",
        run_path=str(run_path),
        server_name="a",
        device_type="cpu",
        max_thread_count=1,
    )
    return StartWorker(worker_name="1", devices=devices, setup=setup, rendezvous=None)


def list_cpu_devices(slot_count):
    server = ServerSettings(name="a", devices=["cpu"] * slot_count)
    return list_devices(server, [], core_count=slot_count)


def test_inherited_variables_cannot_open_nccl_ports(monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "eth")
    monkeypatch.setenv("NCCL_COMM_ID", "192.0.2.1:5000")
    monkeypatch.setenv("NCCL_RAS_ENABLE", "1")
    environment = build_worker_environment(create_request(Path(), list_cpu_devices(2)))
    assert environment["NCCL_SOCKET_IFNAME"] == "=lo"
    assert environment["NCCL_RAS_ENABLE"] == "0"
    assert "NCCL_COMM_ID" not in environment


def test_free_port_is_selected_without_listening(monkeypatch):
    monkeypatch.setattr(socket.socket, "listen", lambda *_: pytest.fail("the probe listens"))
    assert read_network_info(None).free_port


@pytest.mark.integration
def test_gpus_stay_locked_until_the_ranks_of_a_killed_torchrun_have_exited(
    fake_gpus, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(SOURCE_ROOT), prepend=os.pathsep)
    fake_gpus({}, {})
    server = ServerSettings(name="a")
    gpus = read_gpus()
    other_run = GpuAvailability(0, lambda: 0)
    handshake = Handshake(
        engine_version=get_engine_version(), server=server, gpu_cooldown_seconds=0, disk_path="/"
    )
    workspace = CliWorkspace(tmp_path, tmp_path)
    (tmp_path / "block-worker").touch()  # before a rank sets its parent death signal
    command = build_module_command("engine.cluster.agent")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "bufsize": 0}
    with psutil.Popen(command, env=os.environ | workspace.environment, **pipes) as agent, workspace:
        agent.stdin.write(encode_message(handshake))
        agent.stdin.write(encode_message(create_request(tmp_path, list_devices(server, gpus, 2))))
        wait_until(lambda: len(workspace.find_processes("engine.worker")) == 2)
        ranks = workspace.find_processes("engine.worker")
        torchrun = ranks[0].parent()
        torchrun.kill()
        wait_until(lambda: not torchrun.is_running())
        assert other_run.get_unavailable_reason(gpus[0]) == "another labtui run"

        agent.stdin.write(encode_message(StopWorker(worker_name="1")))
        wait_until(lambda: other_run.get_unavailable_reason(gpus[0]) is None)
        assert not any(rank.is_running() for rank in ranks)


async def test_cancellation_does_not_interrupt_the_wait_for_ranks():
    ranks_exited = asyncio.get_running_loop().create_future()
    task = asyncio.create_task(_defer_cancellation(ranks_exited))
    await asyncio.sleep(0)  # starts the task
    task.cancel()
    await asyncio.sleep(0)  # delivers the cancellation
    assert not task.done()
    ranks_exited.set_result(None)
    with pytest.raises(asyncio.CancelledError):
        await task
