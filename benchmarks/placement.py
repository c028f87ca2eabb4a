"""Simulates each mode's time for a whole search, with the real placement code.

    python -m benchmarks.placement

The search has the paper's size: 282,000 training images at 224 px, the base model, then four rounds
of five candidates and a control. The time includes gradient exchange and each worker's start. The
simulated hardware also differs from hybrid mode's cost model, which would otherwise be exact.
Hybrid mode runs twice: with that estimate alone, and with the timings of the earlier rounds.
"""

import heapq
import itertools
from dataclasses import replace

from engine.cluster.cost_model import ASSUMED_HARDWARE, HardwareModel, JobRequirements, StepTiming
from engine.cluster.device_ids import DeviceId, DeviceSlot, SlotGroup
from engine.cluster.placement import PlacementRequest, assign_devices
from engine.cluster.worker_pool import IDLE_TIMEOUT_SECONDS
from engine.models.spec import ModelSpec
from engine.settings.schema import SearchMode, Settings

IMAGE_COUNT = 282_000
CLASS_COUNT = 1208
WINNING_POSITIONS = 5, 15, 15, 13
BATCH_SIZES = 32, 256
# The GPU count of each server.
CLUSTERS = {"4 + 2": (4, 2), "8 × 8": (8,) * 8}
ASSUMED_GPU = ASSUMED_HARDWARE["cuda"]
HARDWARE_MODELS = {
    "as assumed": ASSUMED_GPU,
    "25 Gbit/s network": replace(ASSUMED_GPU, bytes_per_s_between_servers=2.5e9),
    "GPUs 3× slower": replace(ASSUMED_GPU, madds_per_s=1e11),
    "GPUs 4× faster": replace(ASSUMED_GPU, madds_per_s=1.2e12),
    "GPUs 10× faster": replace(ASSUMED_GPU, madds_per_s=3e12),
    "GPUs and launches 10× faster": replace(ASSUMED_GPU, madds_per_s=3e12, min_step_seconds=0.002),
    "PCIe 20× slower": replace(ASSUMED_GPU, bytes_per_s_within_server=2.5e8),
}


def plan_rounds(batch_size: int) -> list[list[JobRequirements]]:
    settings = Settings.model_validate({"data": {"size": 224}})
    base_spec = ModelSpec.from_settings(settings, CLASS_COUNT)

    def create_job(spec: ModelSpec, epoch_count: int) -> JobRequirements:
        step_count = epoch_count * (IMAGE_COUNT // batch_size)
        return JobRequirements(
            spec.config, spec.mult_add_count, spec.parameter_count, batch_size, step_count
        )

    rounds = [[create_job(base_spec, settings.train.epochs)]]
    parent_spec = base_spec
    for position in WINNING_POSITIONS:
        specs = [*map(parent_spec.with_replica, settings.search.positions), base_spec]
        rounds.append([create_job(spec, settings.search.epochs) for spec in specs])
        parent_spec = parent_spec.with_replica(position)
    return rounds


class ClusterSimulation:
    """Runs rounds of jobs on a simulated clock. Idle workers persist from one round to the next."""

    def __init__(
        self,
        mode: SearchMode,
        gpu_counts: tuple[int, ...],
        hardware: HardwareModel,
        is_measured: bool,
    ) -> None:
        self.elapsed_seconds = 0.0
        self._mode = mode
        self._hardware = hardware
        self._is_measured = is_measured
        self._timings: list[StepTiming] = []
        self._slots = [
            DeviceSlot(DeviceId(str(server_index), str(gpu_index)))
            for server_index, gpu_count in enumerate(gpu_counts)
            for gpu_index in range(gpu_count)
        ]
        self._idle_since: dict[SlotGroup, float] = {}
        self._previous_rank_count: int | None = None

    def run_round(self, jobs: list[JobRequirements]) -> None:
        waiting_jobs = jobs
        running_jobs: list[tuple[float, str, SlotGroup]] = []  # a heap, by end time
        rank_count = None
        timings = tuple(self._timings) if self._is_measured else ()
        while waiting_jobs or running_jobs:
            self._expire_idle_workers()
            busy_slots = [slot for _, _, group in running_jobs for slot in group]
            request = PlacementRequest(
                waiting_jobs,
                self._list_free_slots(busy_slots),
                busy_slots,
                group_size=rank_count,
                previous_group_size=self._previous_rank_count,
                timings=timings,
            )
            assignments = assign_devices(self._mode, request)
            for job in waiting_jobs:
                if job.job_id in assignments:
                    group = assignments[job.job_id]
                    end_time = self._start_job(job, group)
                    heapq.heappush(running_jobs, (end_time, job.job_id, group))
                    rank_count = len(group)
            waiting_jobs = [job for job in waiting_jobs if job.job_id not in assignments]
            self.elapsed_seconds, _, group = heapq.heappop(running_jobs)
            self._idle_since[group] = self.elapsed_seconds
        self._previous_rank_count = rank_count

    def _expire_idle_workers(self) -> None:
        for group, idle_since in list(self._idle_since.items()):
            if self.elapsed_seconds - idle_since > IDLE_TIMEOUT_SECONDS:
                del self._idle_since[group]

    def _list_free_slots(self, busy_slots: list[DeviceSlot]) -> list[DeviceSlot]:
        """List the slots of idle workers first, so that placement forms the same groups."""
        slots = dict.fromkeys(itertools.chain(*self._idle_since, self._slots))
        return [slot for slot in slots if slot not in busy_slots]

    def _start_job(self, job: JobRequirements, group: SlotGroup) -> float:
        """Remove the idle workers that overlap `group`, and return the end time of `job`."""
        has_idle_worker = set(group) in map(set, self._idle_since)
        for idle_group in list(self._idle_since):
            if set(idle_group) & set(group):
                del self._idle_since[idle_group]
        start_seconds = 0 if has_idle_worker else self._hardware.worker_start_seconds
        job_seconds = self._hardware.estimate_job_seconds(job, group)
        device_ids = tuple(slot.device_id for slot in group)
        all_reduce_seconds = self._hardware.estimate_all_reduce_seconds(job, device_ids)
        step_seconds = job_seconds / job.step_count
        self._timings.append(StepTiming(job, device_ids, step_seconds, all_reduce_seconds))
        return self.elapsed_seconds + start_seconds + job_seconds


def simulate_search(
    mode: SearchMode,
    gpu_counts: tuple[int, ...],
    batch_size: int,
    hardware: HardwareModel,
    is_measured: bool = True,
) -> float:
    """Return the duration of the search in seconds."""
    simulation = ClusterSimulation(mode, gpu_counts, hardware, is_measured)
    for jobs in plan_rounds(batch_size):
        simulation.run_round(jobs)
    return simulation.elapsed_seconds


def main() -> None:
    print("Simulated minutes for a whole search\n")
    print("| GPUs | Batch | Hardware | Concurrent | DDP | Hybrid, unmeasured | Hybrid | Gain |")
    print("|---|--:|---|--:|--:|--:|--:|--:|")
    for cluster, batch_size, hardware in itertools.product(CLUSTERS, BATCH_SIZES, HARDWARE_MODELS):
        conditions = CLUSTERS[cluster], batch_size, HARDWARE_MODELS[hardware]
        concurrent, ddp, estimated, hybrid = (
            simulate_search("concurrent", *conditions),
            simulate_search("ddp", *conditions),
            simulate_search("hybrid", *conditions, is_measured=False),
            simulate_search("hybrid", *conditions),
        )
        minutes = " | ".join(
            f"{seconds / 60:.1f}" for seconds in (concurrent, ddp, estimated, hybrid)
        )
        speedup = min(concurrent, ddp) / hybrid
        print(f"| {cluster} | {batch_size} | {hardware} | {minutes} | {speedup:.2f}× |")


if __name__ == "__main__":
    main()
