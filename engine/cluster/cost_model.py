"""A model of a job's duration, from which hybrid mode selects its group sizes.

Its constants are estimates. `HardwareModel.calibrate` scales them to a run's own measurements.
"""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from engine.cluster.device_ids import DeviceId, SlotGroup
from engine.training.jobs import MIN_MICRO_BATCH_SIZE

_BYTES_PER_GRADIENT = 4
# The all-reduce is timed alone, but within a step it overlaps the backward pass.
_MAX_ALL_REDUCE_FRACTION = 0.9
_RECENT_TIMING_COUNT = 8
# Launch overhead does not explain a step that takes longer than this multiple of its estimate.
_COMPUTE_BOUND_FACTOR = 2


@dataclass(frozen=True)
class JobRequirements:
    job_id: str
    madds: int
    params: int
    batch_size: int
    step_count: int
    """The steps that remain."""
    blocks_other_jobs: bool = False
    needs_whole_device: bool = False
    avoided_device_ids: frozenset[DeviceId] = frozenset()

    @property
    def max_rank_count(self) -> int:
        return max(1, self.batch_size // MIN_MICRO_BATCH_SIZE)


@dataclass(frozen=True)
class StepTiming:
    """The measured step of one job."""

    job: JobRequirements
    device_ids: tuple[DeviceId, ...]
    step_seconds: float
    """If `is_shared`, only this job's part of its device's time."""
    all_reduce_seconds: float = 0
    """0 for one device."""
    is_shared: bool = False

    @property
    def communication_seconds(self) -> float:
        return min(self.all_reduce_seconds, _MAX_ALL_REDUCE_FRACTION * self.step_seconds)


@dataclass(frozen=True)
class HardwareModel:
    madds_per_s: float
    """Training throughput, counted in the Mult-Adds of the forward pass."""
    min_step_seconds: float
    """The launch overhead of a step, however small its tensors are."""
    all_reduce_latency_seconds: float
    bytes_per_s_within_server: float
    bytes_per_s_between_servers: float
    worker_start_seconds: float

    def estimate_job_seconds(self, job: JobRequirements, group: SlotGroup) -> float:
        device_ids = [slot.device_id for slot in group]
        compute_seconds = self.estimate_compute_seconds(job, len(group))
        return job.step_count * (
            compute_seconds + self.estimate_all_reduce_seconds(job, device_ids)
        )

    def estimate_compute_seconds(self, job: JobRequirements, rank_count: int) -> float:
        local_batch_size = math.ceil(job.batch_size / rank_count)
        return max(self.min_step_seconds, job.madds * local_batch_size / self.madds_per_s)

    def estimate_all_reduce_seconds(
        self, job: JobRequirements, device_ids: Sequence[DeviceId]
    ) -> float:
        rank_count = len(device_ids)
        if rank_count == 1:
            return 0
        bandwidth = self.bytes_per_s_within_server
        if _is_multi_server(device_ids):
            bandwidth = self.bytes_per_s_between_servers
        ring_bytes = 2 * (rank_count - 1) / rank_count * _BYTES_PER_GRADIENT * job.params
        return self.all_reduce_latency_seconds + ring_bytes / bandwidth

    def calibrate(self, timings: Sequence[StepTiming], group: SlotGroup, is_shared: bool) -> Self:
        """Return the model of `group`, scaled to the most similar of `timings`, the oldest first.

        Computation and the all-reduce are scaled separately. Each keeps its estimate if no timing
        applies: one within a server says nothing about the network.
        """
        device_ids = [slot.device_id for slot in group]
        server_names = _get_server_names(device_ids)
        timings = [item for item in timings if item.device_ids[0].type == device_ids[0].type]

        def get_distance(timing: StepTiming) -> tuple[float, bool, bool]:
            sizes = len(timing.device_ids), len(group)
            is_elsewhere = _get_server_names(timing.device_ids) != server_names
            return max(sizes) / min(sizes), timing.is_shared != is_shared, is_elsewhere

        compute_factor, launch_factor = _compute_medians(
            map(self._compute_step_factors, _select_nearest(timings, get_distance))
        )
        link_timings = [
            timing
            for timing in timings
            if timing.all_reduce_seconds
            and _is_multi_server(timing.device_ids) == _is_multi_server(device_ids)
        ]
        transfer_factor, latency_factor = _compute_medians(
            map(self._compute_link_factors, _select_nearest(link_timings, get_distance))
        )
        return replace(
            self,
            madds_per_s=self.madds_per_s / compute_factor,
            min_step_seconds=self.min_step_seconds * launch_factor,
            all_reduce_latency_seconds=self.all_reduce_latency_seconds * latency_factor,
            bytes_per_s_within_server=self.bytes_per_s_within_server / transfer_factor,
            bytes_per_s_between_servers=self.bytes_per_s_between_servers / transfer_factor,
        )

    def _compute_step_factors(self, timing: StepTiming) -> tuple[float, float]:
        """Return the factors of the arithmetic and of the launch overhead that explain `timing`."""
        seconds = timing.step_seconds - timing.communication_seconds
        is_compute_bound = seconds > _COMPUTE_BOUND_FACTOR * self.min_step_seconds
        model = replace(self, min_step_seconds=0) if is_compute_bound else self
        factor = seconds / model.estimate_compute_seconds(timing.job, len(timing.device_ids))
        return factor, 1 if is_compute_bound else factor

    def _compute_link_factors(self, timing: StepTiming) -> tuple[float, float]:
        """Return the factors of transfer time and latency. Slowness is attributed to the former."""
        seconds = timing.communication_seconds
        estimate = self.estimate_all_reduce_seconds(timing.job, timing.device_ids)
        if seconds <= estimate:
            return seconds / estimate, seconds / estimate
        latency = self.all_reduce_latency_seconds
        return (seconds - latency) / (estimate - latency), 1


def _compute_medians(factor_pairs: Iterable[tuple[float, float]]) -> tuple[float, float]:
    """Return the median of each column, or 1 if there is no pair."""
    first_factors, second_factors = zip(*list(factor_pairs) or [(1, 1)], strict=True)
    return statistics.median(first_factors), statistics.median(second_factors)


def _select_nearest(
    timings: Sequence[StepTiming], get_distance: Callable[[StepTiming], tuple[float, ...]]
) -> list[StepTiming]:
    min_distance = min(map(get_distance, timings), default=None)
    nearest = [timing for timing in timings if get_distance(timing) == min_distance]
    return nearest[-_RECENT_TIMING_COUNT:]


def _get_server_names(device_ids: Sequence[DeviceId]) -> set[str]:
    return {device_id.server_name for device_id in device_ids}


def _is_multi_server(device_ids: Sequence[DeviceId]) -> bool:
    return len(_get_server_names(device_ids)) > 1


ASSUMED_HARDWARE = {
    # Measured on one core of an EPYC.
    "cpu": HardwareModel(6.5e9, 0.05, 0.01, 5e8, 1e8, 8),
    # Estimated, not measured, for a V100 in half precision on PCIe and gigabit Ethernet.
    "cuda": HardwareModel(3e11, 0.02, 0.003, 5e9, 1e8, 15),
}
FASTEST_HARDWARE = {
    "cpu": replace(ASSUMED_HARDWARE["cpu"], madds_per_s=1.3e10),
    "cuda": replace(ASSUMED_HARDWARE["cuda"], madds_per_s=1.2e12),
}
