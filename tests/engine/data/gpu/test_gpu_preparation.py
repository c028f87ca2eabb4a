"""The selection of a GPU, and whole preparations through the launcher and the server process."""

import logging
import os
import sys
import time

import psutil
import pytest

from engine.cluster.device_ids import DeviceSelector
from engine.cluster.gpu_availability import GpuAvailability
from engine.cluster.telemetry import read_gpus
from engine.data.gpu.access import GpuAccess
from engine.data.gpu.session import GpuConnection, GpuSession
from engine.data.store import DatasetStore
from engine.runs.gpu_launcher import LaunchOptions, create_gpu_access
from engine.runs.gpu_launcher.reservation import GpuReservation
from engine.runs.storage.run_directory import RunDirectory
from engine.settings.loading import validate_settings
from tests.support.preparation import prepare_in_process
from tests.support.workspace import wait_until


def create_reservation(run_path, **server):
    servers = validate_settings({"servers": [{"name": "here", **server}]}).servers
    return GpuReservation(LaunchOptions(servers=servers, cooldown_seconds=60, run_path=run_path))


def is_locked(gpu_index):
    return bool(GpuAvailability(0, time.monotonic).get_unavailable_reason(read_gpus()[gpu_index]))


@pytest.mark.parametrize(
    "table",
    [
        {"data": {"gpu": False}},
        {"servers": [{"name": "here", "devices": ["cpu"]}]},
        {"servers": [{"name": "other", "ssh": "other.invalid"}]},
    ],
)
def test_settings_without_a_local_gpu_give_no_access(table):
    assert create_gpu_access(validate_settings({}))
    assert create_gpu_access(validate_settings(table)) is None


def test_unlisted_released_used_and_locked_gpus_are_not_taken(fake_gpus, tmp_path):
    fake_gpus({}, {}, {"pids": [os.getpid()]}, {}, {})
    uuids = [gpu.uuid for gpu in read_gpus()]
    directory = RunDirectory(tmp_path)
    directory.release_device(DeviceSelector("here", "1"))
    reservations = [create_reservation(tmp_path, devices=[1, 2, 3, 4]) for _ in range(3)]
    assert [item.acquire_gpu() for item in reservations] == [uuids[3], uuids[4], None]
    assert reservations[0].get_vacate_reason(uuids[3]) is None
    directory.release_device(DeviceSelector("here"))
    assert reservations[0].get_vacate_reason(uuids[3]) == "released"
    for reservation, uuid in zip(reservations[:2], uuids[3:], strict=True):
        reservation.release_gpu(uuid)
    assert not is_locked(3)


@pytest.fixture
def settings(tmp_path, write_photos):
    for index, file in enumerate(write_photos(tmp_path / "photos", 30)):
        file.rename(file.with_name(f"{('ada', 'ben')[index % 2]}_{file.name}"))
    paths = {"path": tmp_path / "photos", "cache": tmp_path / "prepared"}
    options = {"size": 32, "depth": "none", "near_duplicates": False, "cropped": False}
    return validate_settings({"data": paths | options})


@pytest.mark.integration
def test_gpu_gives_the_store_and_splits_of_the_cpu_and_is_unlocked_afterwards(
    device, settings, fake_gpus, monkeypatch, caplog, tmp_path
):
    fake_gpus({})
    access = create_gpu_access(settings)
    # The fake GPU's UUID would hide a real GPU from the server.
    launcher = (*access.launcher, "env", "--unset=CUDA_VISIBLE_DEVICES")
    access = GpuAccess(launcher=launcher, device=device.type, min_photos_per_core=0)
    is_ready = GpuConnection.is_ready

    def wait_until_ready(connection):
        wait_until(lambda: is_ready(connection))
        return is_locked(0)

    monkeypatch.setattr(GpuConnection, "is_ready", wait_until_ready)
    children = psutil.Process().children(recursive=True)
    with caplog.at_level(logging.INFO):
        summary = prepare_in_process(settings.data, gpu_access=access)
    assert "The GPU prepared 2" in caplog.text
    assert not is_locked(0)
    assert psutil.Process().children(recursive=True) == children

    cpu_settings = settings.data.model_copy(update={"gpu": False, "cache": tmp_path / "cpu"})
    cpu_summary = prepare_in_process(cpu_settings)
    assert summary.store.name == cpu_summary.store.name
    assert summary.fingerprint == cpu_summary.fingerprint
    [gpu_shard], [cpu_shard] = (
        DatasetStore(item.store).read_shards() for item in (summary, cpu_summary)
    )
    assert gpu_shard.id != cpu_shard.id


@pytest.mark.integration
def test_server_that_cannot_start_is_logged_and_the_cpu_continues(settings, monkeypatch, caplog):
    launcher = sys.executable, "-c", "raise RuntimeError('CUDA error: no kernel image')"
    get_failure_reason = GpuSession.get_failure_reason

    def wait_for_failure(session):
        wait_until(lambda: get_failure_reason(session))
        return get_failure_reason(session)

    monkeypatch.setattr(GpuSession, "get_failure_reason", wait_for_failure)
    access = GpuAccess(launcher=launcher, min_photos_per_core=0)
    assert prepare_in_process(settings.data, gpu_access=access).image_count == 30
    assert "without the GPU: RuntimeError: CUDA error: no kernel image" in caplog.text


@pytest.mark.integration
def test_small_set_starts_no_launcher(settings):
    access = GpuAccess(launcher=("/nonexistent",))
    assert prepare_in_process(settings.data, gpu_access=access).image_count == 30
