import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.cluster.cost_model import JobRequirements, StepTiming
from engine.cluster.device_ids import DeviceId, DeviceSlot
from engine.cluster.placement import PlacementRequest, assign_devices


def create_gpu_slots(*gpu_counts, slot_count=1):
    return [
        DeviceSlot(DeviceId(f"s{server_index}", str(gpu_index)), slot_index)
        for server_index, gpu_count in enumerate(gpu_counts)
        for gpu_index in range(gpu_count)
        for slot_index in range(slot_count)
    ]


def isolate_servers(slots):
    return {slot.device_id: slot.device_id.server_name for slot in slots}


def create_jobs(count, batch_size=256):
    return [
        JobRequirements(str(index), 300_000_000 + index, 3_500_000, batch_size, step_count=5000)
        for index in range(count)
    ]


def assign_device_names(mode, *arguments, **fields):
    groups = assign_devices(mode, PlacementRequest(*arguments, **fields)).values()
    return sorted(" ".join(str(slot.device_id) for slot in group) for group in groups)


@given(
    mode=st.sampled_from(["concurrent", "ddp", "hybrid"]),
    job_count=st.integers(1, 12),
    gpu_counts=st.lists(st.integers(1, 8), min_size=1, max_size=4),
    slot_count=st.integers(1, 3),
    batch_size=st.sampled_from([2, 5, 32, 256]),
    is_isolated=st.booleans(),
    random=st.randoms(),
)
def test_every_job_gets_an_equal_group_of_exclusive_slots_on_distinct_devices(
    mode, job_count, gpu_counts, slot_count, batch_size, is_isolated, random
):
    slots = create_gpu_slots(*gpu_counts, slot_count=slot_count)
    domains = isolate_servers(slots) if is_isolated else {}
    waiting = create_jobs(job_count, batch_size)
    running = {}
    group_size = None
    while waiting:
        busy = [slot for group in running.values() for slot in group]
        free = [slot for slot in slots if slot not in busy]
        assigned = assign_devices(mode, PlacementRequest(waiting, free, busy, domains, group_size))
        used = [slot for group in assigned.values() for slot in group]
        assert len(set(used)) == len(used) and set(used) <= set(free)
        for group in assigned.values():
            group_size = group_size or len(group)
            assert len({slot.device_id for slot in group}) == group_size <= max(1, batch_size // 2)
            assert len({domains.get(slot.device_id) for slot in group}) == 1
        running |= assigned
        assert running, "no job runs, though jobs wait"
        assert {"concurrent": group_size == 1, "ddp": len(running) == 1, "hybrid": True}[mode]
        waiting = [job for job in waiting if job.job_id not in assigned]
        del running[random.choice(sorted(running))]


def test_ddp_group_spans_servers_but_not_communication_domains():
    slots = create_gpu_slots(4, 2)
    assert len(assign_devices("ddp", PlacementRequest(create_jobs(2), slots))["0"]) == 6
    request = PlacementRequest(create_jobs(2), slots, communication_domains=isolate_servers(slots))
    assert len(assign_devices("ddp", request)["0"]) == 4


@pytest.mark.parametrize(
    ("job_count", "batch_size", "expected_groups"),
    [
        (1, 256, ["s0:0 s0:1 s0:2 s0:3"]),
        (3, 256, ["s0:0 s0:1", "s0:2 s0:3", "s1:0 s1:1"]),
        (6, 256, ["s0:0", "s0:1", "s0:2", "s0:3", "s1:0", "s1:1"]),
        (1, 8, ["s0:0"]),
    ],
)
def test_hybrid_groups_devices_only_where_that_is_faster(job_count, batch_size, expected_groups):
    jobs = create_jobs(job_count, batch_size)
    assert assign_device_names("hybrid", jobs, create_gpu_slots(4, 2)) == expected_groups


def select_group_size(slots, *timings, batch_size=256):
    """Each of `timings` has a rank count, and the seconds of a step and of its all-reduce."""
    (job,) = create_jobs(1, batch_size)
    device_ids = tuple(slot.device_id for slot in slots)
    step_timings = [StepTiming(job, device_ids[:count], *seconds) for count, *seconds in timings]
    return len(assign_devices("hybrid", PlacementRequest([job], slots, timings=step_timings))["0"])


def test_measured_slow_steps_make_groups_worthwhile():
    slots = create_gpu_slots(4)
    assert select_group_size(slots, batch_size=32) == 1
    assert select_group_size(slots, (1, 0.5), batch_size=32) == 4


def test_measured_slow_all_reduce_ends_grouping():
    assert select_group_size(create_gpu_slots(4), (4, 1.06, 1.0), (1, 0.25)) == 1


def test_measured_sizes_are_compared_by_their_own_timings():
    slots = create_gpu_slots(2)
    assert select_group_size(slots, (1, 0.010), (2, 0.006, 0.001)) == 2
    assert select_group_size(slots, (1, 0.100), (2, 0.101, 0.001)) == 1


def test_all_reduce_within_a_server_says_nothing_about_the_network():
    slots = create_gpu_slots(4, 4)
    assert select_group_size(slots, (4, 0.0641, 0.0001)) == 4
    assert select_group_size(slots, (8, 0.0321, 0.0001)) == 8


def test_group_size_shrinks_when_devices_are_lost():
    groups = assign_device_names("hybrid", create_jobs(1), create_gpu_slots(2), group_size=4)
    assert groups == ["s0:0 s0:1"]


def test_gpus_and_cpus_are_never_in_one_group():
    cpu_slots = [DeviceSlot(DeviceId("login", f"cpu{index}")) for index in range(4)]
    groups = assign_device_names("ddp", create_jobs(1), cpu_slots + create_gpu_slots(2))
    assert groups == ["s0:0 s0:1"]


def test_every_device_gets_a_job_before_any_gets_a_second():
    groups = assign_device_names("concurrent", create_jobs(3), create_gpu_slots(2, slot_count=2))
    assert groups == ["s0:0", "s0:0", "s0:1"]


def test_job_that_needs_a_whole_device_neither_joins_nor_is_joined():
    exclusive, *others = create_jobs(3)
    exclusive = dataclasses.replace(exclusive, needs_whole_device=True)
    slots = create_gpu_slots(2, slot_count=2)
    groups = assign_devices("concurrent", PlacementRequest([*others, exclusive], slots))
    assert [str(groups[job_id][0].device_id) for job_id in "012"] == ["s0:0", "s0:1", "s0:1"]
    assert assign_device_names("concurrent", [exclusive], slots[1:2], slots[:1]) == []


def test_group_has_its_devices_to_itself():
    slots = create_gpu_slots(2, slot_count=3)
    assert assign_device_names("hybrid", create_jobs(3), slots, group_size=2) == ["s0:0 s0:1"]


def test_job_waits_for_a_device_that_it_does_not_avoid_unless_there_is_none():
    avoided, other = create_gpu_slots(2)
    jobs = [dataclasses.replace(create_jobs(1)[0], avoided_device_ids={avoided.device_id})]
    assert assign_device_names("concurrent", jobs, [avoided, other]) == ["s0:1"]
    assert assign_device_names("concurrent", jobs, [avoided], busy_slots=[other]) == []
    assert assign_device_names("concurrent", jobs, [avoided]) == ["s0:0"]
