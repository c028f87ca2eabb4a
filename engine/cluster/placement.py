"""Assign device slots to waiting jobs. These functions are pure, so that they can be simulated."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from engine.cluster.cost_model import (
    ASSUMED_HARDWARE,
    FASTEST_HARDWARE,
    HardwareModel,
    JobRequirements,
    StepTiming,
)
from engine.cluster.device_ids import DeviceId, DeviceSlot, SlotGroup
from engine.settings.schema import SearchMode


@dataclass(frozen=True)
class PlacementRequest:
    waiting_jobs: Sequence[JobRequirements]
    free_slots: Sequence[DeviceSlot]
    """An idle worker's slots are adjacent, so that they form the same group again.

    A device with n jobs has the busy slots 0 to n - 1, so its slot 0 is free only if it has none.
    """
    busy_slots: Sequence[DeviceSlot] = ()
    communication_domains: Mapping[DeviceId, str] = field(default_factory=dict)
    """A group stays within one domain. Devices that are not listed have one in common."""
    group_size: int | None = None
    """The group size of this round's other jobs, if any has started."""
    previous_group_size: int | None = None
    """The group size of the previous round, whose workers may still be running."""
    timings: Sequence[StepTiming] = ()
    """Those of the earlier rounds, the oldest first."""

    @property
    def all_slots(self) -> list[DeviceSlot]:
        return [*self.free_slots, *self.busy_slots]

    def get_domain(self, slot: DeviceSlot) -> str:
        return self.communication_domains.get(slot.device_id, "")


def assign_devices(mode: SearchMode, request: PlacementRequest) -> dict[str, SlotGroup]:
    """Return the slots of each job that can start now, by job id."""
    jobs = request.waiting_jobs
    if not (jobs and request.free_slots) or (mode == "ddp" and request.busy_slots):
        return {}
    max_size = min(_get_max_group_size(request), *(job.max_rank_count for job in jobs))
    if mode == "ddp":
        return {jobs[0].job_id: _form_groups(request, request.free_slots, max_size)[0]}
    if mode == "concurrent":
        group_size = 1
    else:  # candidates that are compared get equal groups, since BatchNorm is per rank
        group_size = min(max_size, request.group_size or _select_group_size(request, max_size))

    free_groups = _form_groups(request, request.free_slots, group_size)
    all_groups = _form_groups(request, request.all_slots, group_size)
    assignments = {}
    for job in sorted(_sort_by_priority(jobs), key=lambda job: not job.needs_whole_device):
        # A job waits for a group that it does not avoid, unless there is none.
        can_avoid = any(_is_preferred(job, group) for group in all_groups)
        eligible = [group for group in free_groups if not can_avoid or _is_preferred(job, group)]
        if job.needs_whole_device:
            eligible = [group for group in eligible if group[0].slot_index == 0]
        if eligible:
            group = assignments[job.job_id] = eligible[0]
            free_groups.remove(group)
            if job.needs_whole_device:
                device_id = group[0].device_id
                free_groups = [other for other in free_groups if other[0].device_id != device_id]
    return assignments


def has_less_loaded_device(
    device_id: DeviceId, job_count: int, free_slots: Sequence[DeviceSlot]
) -> bool:
    """Return whether one of the `job_count` jobs on `device_id` could have fewer siblings."""
    return any(
        slot.slot_index + 1 < job_count and slot.device_id.type == device_id.type
        for slot in free_slots
    )


def _is_preferred(job: JobRequirements, group: SlotGroup) -> bool:
    return job.avoided_device_ids.isdisjoint(slot.device_id for slot in group)


def _select_group_size(request: PlacementRequest, max_size: int) -> int:
    """Return the fastest size among those that also lose no time on the fastest hardware.

    The second condition is needed because faster devices gain less from DDP. Both models are
    scaled to the timings, so they differ only for the sizes that have not been measured.
    """
    baseline_seconds = _estimate_round_seconds(request, 1, FASTEST_HARDWARE)
    safe_sizes = (
        size
        for size in range(1, max_size + 1)
        if _estimate_round_seconds(request, size, FASTEST_HARDWARE) <= baseline_seconds
    )
    return min(
        safe_sizes, key=lambda size: _estimate_round_seconds(request, size, ASSUMED_HARDWARE)
    )


def _estimate_round_seconds(
    request: PlacementRequest, group_size: int, hardware: Mapping[str, HardwareModel]
) -> float:
    first_slots = [slot for slot in request.all_slots if slot.slot_index == 0]
    groups = _form_groups(request, first_slots, group_size)
    has_second_slots = len(first_slots) < len(request.all_slots)
    is_shared = group_size == 1 and has_second_slots and len(request.waiting_jobs) > len(groups)
    groups = groups[: len(request.waiting_jobs)]
    models = [
        hardware[group[0].device_id.type].calibrate(request.timings, group, is_shared)
        for group in groups
    ]
    needs_new_workers = group_size != (request.previous_group_size or group_size)
    start_time = models[0].worker_start_seconds if needs_new_workers else 0.0
    end_times = [(start_time, index) for index in range(len(groups))]
    for job in _sort_by_priority(request.waiting_jobs):
        free_time, index = end_times[0]
        end_time = free_time + models[index].estimate_job_seconds(job, groups[index])
        heapq.heapreplace(end_times, (end_time, index))
    return max(end_time for end_time, _ in end_times)


def _form_groups(
    request: PlacementRequest, slots: Sequence[DeviceSlot], group_size: int
) -> list[SlotGroup]:
    """Form as many groups as possible, within a server before across servers.

    GPUs come first, and the first slot of every device before the second slot of any. A
    group of several devices has each of them to itself.
    """
    slots = [slot for slot in slots if group_size == 1 or slot.slot_index == 0]
    groups: list[SlotGroup] = []
    for key in (lambda slot: slot.device_id.server_name, request.get_domain):
        remainder: list[DeviceSlot] = []
        for members in _partition_slots(slots, key):
            grouped_count = len(members) - len(members) % group_size
            for start in range(0, grouped_count, group_size):
                groups.append(tuple(members[start : start + group_size]))
            remainder += members[grouped_count:]
        slots = remainder
    return sorted(groups, key=lambda group: (group[0].device_id.type == "cpu", group[0].slot_index))


def _get_max_group_size(request: PlacementRequest) -> int:
    gpu_slots = [slot for slot in request.all_slots if slot.device_id.type == "cuda"]
    return max(map(len, _partition_slots(gpu_slots or request.all_slots, request.get_domain)))


def _partition_slots(
    slots: Sequence[DeviceSlot], key: Callable[[DeviceSlot], Hashable]
) -> list[list[DeviceSlot]]:
    """Partition by `key`, device type and slot index, so that no part has a device twice."""
    parts = defaultdict(list)
    for slot in slots:
        parts[slot.device_id.type, slot.slot_index, key(slot)].append(slot)
    return list(parts.values())


def _sort_by_priority(jobs: Sequence[JobRequirements]) -> list[JobRequirements]:
    """Put blocking jobs first, and then the longest, so that no round ends with one long job."""
    return sorted(jobs, key=lambda job: (not job.blocks_other_jobs, -job.madds * job.step_count))
