import getpass
import os

import pytest

from engine.cluster.gpu_availability import GpuAvailability
from engine.cluster.gpu_processes import GpuProcess
from engine.cluster.telemetry import read_gpus
from tests.fake_nvml.pynvml import NVML_COMPUTEMODE_EXCLUSIVE_PROCESS, NVML_COMPUTEMODE_PROHIBITED


def create_availability(clock=lambda: 0):
    return GpuAvailability(cooldown_seconds=300, clock=clock)


def test_gpu_is_available_only_after_the_cooldown(fake_gpus):
    now = 0
    availability = create_availability(lambda: now)
    fake_gpus({"pids": [os.getpid()]})
    (gpu,) = read_gpus()
    availability.record_usage(gpu)
    assert availability.get_unavailable_reason(gpu) == f"in use by {getpass.getuser()}"
    idle_gpu = gpu.model_copy(update={"processes": ()})
    now = 299
    assert "1 min" in availability.get_unavailable_reason(idle_gpu)
    now = 301
    assert availability.get_unavailable_reason(idle_gpu) is None


def test_query_does_not_start_a_cooldown(fake_gpus):
    availability = create_availability()
    fake_gpus({"pids": [os.getpid()]})
    assert availability.get_unavailable_reason(read_gpus()[0])
    fake_gpus({})
    assert availability.get_unavailable_reason(read_gpus()[0]) is None


def test_locks_are_exclusive_and_acquired_all_or_none(fake_gpus):
    fake_gpus({}, {})
    first_gpu, second_gpu = read_gpus()
    this_run = create_availability()
    other_run = create_availability()
    assert other_run.acquire_locks([second_gpu.uuid])
    assert not this_run.acquire_locks([first_gpu.uuid, second_gpu.uuid])
    assert other_run.get_unavailable_reason(first_gpu) is None
    assert this_run.get_unavailable_reason(second_gpu) == "another labtui run"
    other_run.release_locks([second_gpu.uuid])
    assert this_run.get_unavailable_reason(second_gpu) is None


def test_lock_is_held_until_its_last_reference_is_released(fake_gpus):
    fake_gpus({})
    uuids = [read_gpus()[0].uuid]
    this_run = create_availability()
    other_run = create_availability()
    assert this_run.acquire_locks(uuids) and this_run.acquire_locks(uuids)
    this_run.release_locks(uuids)
    assert not other_run.acquire_locks(uuids)
    this_run.release_locks(uuids)
    assert other_run.acquire_locks(uuids)
    other_run.release_locks(uuids)


def test_used_memory_counts_where_nvml_lists_no_process(fake_gpus):
    fake_gpus({"memory": [30 << 30, 32 << 30]}, {"memory": [500 << 20, 32 << 30]})
    reasons = list(map(create_availability().get_unavailable_reason, read_gpus()))
    assert reasons == ["in use by another user", None]


def test_only_another_users_process_makes_a_locked_gpu_unavailable(fake_gpus):
    fake_gpus({"pids": [os.getpid()]})
    (gpu,) = read_gpus()
    availability = create_availability()
    availability.acquire_locks([gpu.uuid])
    assert availability.get_unavailable_reason(gpu) is None
    processes = *gpu.processes, GpuProcess(pid=1, user="ada")
    contended_gpu = gpu.model_copy(update={"processes": processes})
    assert availability.get_unavailable_reason(contended_gpu) == "in use by ada"
    availability.release_locks([gpu.uuid])
    assert availability.get_unavailable_reason(gpu) is None, "NVML still lists the killed worker"


def test_gpu_in_prohibited_compute_mode_is_unavailable(fake_gpus):
    fake_gpus({"compute_mode": NVML_COMPUTEMODE_PROHIBITED})
    assert "prohibited" in create_availability().get_unavailable_reason(read_gpus()[0])


def test_exclusive_gpu_is_unavailable_until_the_killed_workers_context_is_gone(fake_gpus):
    fake_gpus({"compute_mode": NVML_COMPUTEMODE_EXCLUSIVE_PROCESS, "pids": [os.getpid()]})
    (gpu,) = read_gpus()
    availability = create_availability()
    availability.acquire_locks([gpu.uuid])
    assert availability.get_unavailable_reason(gpu) is None
    availability.release_locks([gpu.uuid])
    availability.record_usage(gpu)
    assert "exclusive" in availability.get_unavailable_reason(gpu)
    assert availability.get_unavailable_reason(gpu.model_copy(update={"processes": ()})) is None


@pytest.mark.parametrize(("used_seconds", "has_cooldown"), [(3, False), (6, True)])
def test_process_without_user_starts_a_cooldown_only_if_it_outlasts_a_teardown(
    fake_gpus, used_seconds, has_cooldown
):
    now = 0
    availability = create_availability(lambda: now)
    fake_gpus({})
    (idle_gpu,) = read_gpus()
    used_gpu = idle_gpu.model_copy(update={"processes": (GpuProcess(pid=1, user=None),)})
    availability.record_usage(used_gpu)
    now = used_seconds
    availability.record_usage(used_gpu)
    assert bool(availability.get_unavailable_reason(idle_gpu)) == has_cooldown
