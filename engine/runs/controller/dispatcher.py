"""Start a run's waiting jobs on free device slots, and collect their attempts."""

import asyncio
import dataclasses
import itertools
import math
from collections.abc import Callable

from engine.cluster.cluster_state import Cluster
from engine.cluster.cost_model import JobRequirements
from engine.cluster.device_ids import DeviceId, DeviceType, SlotGroup
from engine.cluster.placement import PlacementRequest, assign_devices, has_less_loaded_device
from engine.cluster.worker_handle import WorkerHandle
from engine.cluster.worker_pool import WorkerPool
from engine.common.errors import UserError
from engine.runs.controller.attempt import JobAttempt
from engine.runs.planning.jobs import (
    create_job,
    get_group_sizes,
    get_max_thread_counts,
    list_step_timings,
    list_waiting_jobs,
    select_thread_count,
)
from engine.runs.planning.retention import plan_checkpoint_cleanup
from engine.runs.planning.round_layout import plan_base_group, plan_round_layout
from engine.runs.storage.inputs import InputModels
from engine.runs.storage.state_store import RunStateStore
from engine.settings.resolved import ResolvedSettings
from engine.training.jobs import Job

# Longer than a worker's start-up, and shorter than its idle timeout.
_PRESTART_SECONDS = 15
# A job that ends sooner would not recover the time of a checkpoint and a worker's start.
_MIN_MOVED_JOB_SECONDS = 30


class JobDispatcher:
    def __init__(
        self,
        settings: ResolvedSettings,
        store: RunStateStore,
        cluster: Cluster,
        on_change: Callable[[], None],
    ) -> None:
        self._settings = settings
        self._store = store
        self._state = store.state
        self._cluster = cluster
        self._on_change = on_change
        self._pool = WorkerPool(cluster, get_max_thread_counts(settings.train))
        self._attempts_by_task: dict[asyncio.Task[None], JobAttempt] = {}
        self._prestarted_round_count = 0
        self._may_prestart_base_worker = not self._state.tree.rounds
        self._prestart_numbers = itertools.count()

    @property
    def attempts(self) -> list[JobAttempt]:
        return list(self._attempts_by_task.values())

    def prestart_base_worker(self) -> None:
        """While the data is being checked, start the worker that the base model should get."""
        self._pool.stop_unneeded_workers()
        is_group_unknown = (
            self._settings.search.mode != "concurrent" and self._cluster.is_connecting()
        )
        if not self._may_prestart_base_worker or is_group_unknown:
            return
        usage = self._pool.get_slot_usage()
        if slots := plan_base_group(self._settings, usage.free, usage.communication_domains):
            self._may_prestart_base_worker = False
            self._prestart_worker(slots)

    def cancel_base_prestart(self) -> None:
        """Free the devices and the memory for a preparation that has images to process."""
        self._may_prestart_base_worker = False
        self._pool.stop_idle_workers()

    async def start_jobs(self, input_models: InputModels) -> None:
        """Vacate released devices, and start each waiting job for which slots are free."""
        await self.collect_attempts()
        self._pool.stop_unneeded_workers()
        for attempt in self.attempts:
            if any(map(self._cluster.is_released, attempt.worker.device_ids)):
                attempt.request_halt()
        # Groups wait for every server, or their size would depend on which connects first.
        if self._settings.search.mode != "concurrent" and self._cluster.is_waiting_for_servers():
            return
        # Attempt numbers and slots are allocated before the first `await`, while they are current.
        first_number = self._state.last_attempt_number + 1
        jobs = self._list_waiting_jobs()
        assignments = self._assign_slots(list(jobs.values()))
        lacks_slots = len(assignments) < len(jobs)
        new_attempts = [
            self._create_attempt(number, jobs[job_id], slots, input_models, lacks_slots)
            for number, (job_id, slots) in enumerate(assignments.items(), first_number)
        ]
        if not jobs:
            self._balance_devices()
        for attempt in new_attempts:
            await self._store.append_event(attempt.create_start_event())
            task = asyncio.create_task(attempt.run_job())
            task.add_done_callback(lambda _: self._on_change())
            self._attempts_by_task[task] = attempt

        round_count = len(self._state.tree.rounds)
        if new_attempts and round_count == 1:
            # Started later, these would take cores from a base model that trains on all of them.
            self._prestart_workers("cpu")
        elif round_count != self._prestarted_round_count and self._is_round_ending():
            self._prestarted_round_count = round_count
            self._prestart_workers("cpu", "cuda")

    async def collect_attempts(self) -> None:
        """Free the workers of ended attempts. Raise `UserError` if the run cannot continue."""
        while task := self._find_ended_task():
            attempt = self._attempts_by_task.pop(task)
            await task
            worker = attempt.worker
            worker.remove_job(attempt.number)
            self._pool.release_worker(worker)
            if not worker.is_unusable:
                continue
            for sibling in self.attempts:
                if sibling.worker is worker:
                    sibling.request_halt()
            reason = self._cluster.get_total_quarantine_reason()
            if reason:
                raise UserError(reason)

    async def cancel_attempts(self) -> None:
        for task in self._attempts_by_task:
            task.cancel()
        await asyncio.gather(*self._attempts_by_task, return_exceptions=True)

    async def delete_checkpoints(self, *, is_finished: bool = False) -> None:
        """Delete superseded checkpoints everywhere, and all remote copies if `is_finished`."""
        cleanup = plan_checkpoint_cleanup(self._state, self._cluster.run_path)
        self._cluster.delete_remote_checkpoints(
            cleanup.model_copy(update={"oldest_retained_files": {}}) if is_finished else cleanup
        )
        await asyncio.to_thread(cleanup.delete_checkpoints)

    def count_devices(self) -> int:
        """Return the number of devices that run a job or could."""
        return self._pool.get_slot_usage().device_count

    def list_occupied_devices(self) -> tuple[DeviceId, ...]:
        return self._pool.list_occupied_devices()

    def get_waiting_reason(self) -> str | None:
        """Return the text that follows "waiting for", or None if no job is waiting."""
        if not list_waiting_jobs(self._state):
            return None
        if self._attempts_by_task:
            return "its turn" if self._settings.search.mode == "ddp" else "a free device"
        return "; ".join(self._cluster.list_unavailable_reasons())

    def _find_ended_task(self) -> asyncio.Task[None] | None:
        """Return a task that has raised, or whose last event is journalled and that will return."""
        for task, attempt in self._attempts_by_task.items():
            if task.done() or attempt.number not in self._state.attempts:
                return task
        return None

    def _list_waiting_jobs(self) -> dict[str, JobRequirements]:
        health = self._cluster.health
        return {
            job.job_id: dataclasses.replace(
                job,
                avoided_device_ids=health.get_avoided_devices(job.job_id),
                needs_whole_device=job.needs_whole_device or health.is_job_suspected(job.job_id),
            )
            for job in list_waiting_jobs(self._state)
        }

    def _assign_slots(self, jobs: list[JobRequirements]) -> dict[str, SlotGroup]:
        usage = self._pool.get_slot_usage()
        free_slots = usage.free
        # Otherwise, the first GPU to finish its measurement would take all remaining jobs.
        if any(attempt.is_measuring for attempt in self.attempts):
            free_slots = [slot for slot in free_slots if slot.slot_index == 0]
        group_size, previous_group_size = get_group_sizes(self._state)
        request = PlacementRequest(
            waiting_jobs=jobs,
            free_slots=free_slots,
            busy_slots=usage.busy,
            communication_domains=usage.communication_domains,
            group_size=group_size,
            previous_group_size=previous_group_size,
            timings=() if group_size else list_step_timings(self._settings.train, self._state),
        )
        return assign_devices(self._settings.search.mode, request)

    def _create_attempt(
        self,
        number: int,
        requirements: JobRequirements,
        slots: SlotGroup,
        input_models: InputModels,
        lacks_slots: bool,
    ) -> JobAttempt:
        candidate = self._state.tree.candidates[requirements.job_id]
        worker = self._pool.acquire_worker(slots, str(number))
        self._pool.send_dataset(worker)
        inbox = worker.add_job(number, is_exclusive=requirements.needs_whole_device)
        thread_count = select_thread_count(self._settings.train, self._state, worker.device_ids)
        job = create_job(candidate, self._state, input_models, number, thread_count)
        if worker.accepts_sibling and len(self._state.tree.open_candidates) > 1:
            job = self._enable_sharing(job, worker.device_ids[0], lacks_slots)
        return JobAttempt(
            number=number,
            candidate=candidate,
            job=job,
            worker=worker,
            inbox=inbox,
            cluster=self._cluster,
            store=self._store,
            on_checkpoint=self.delete_checkpoints,
            on_change=self._on_change,
            stall_timeout_seconds=self._settings.stall_seconds,
        )

    def _enable_sharing(self, job: Job, device_id: DeviceId, lacks_slots: bool) -> Job:
        """A GPU is measured once in a run, and only when a job waits for a slot."""
        search = self._settings.search
        is_unmeasured = (
            device_id.type == "cuda"
            and search.jobs_per_gpu is None
            and search.mode != "ddp"
            and str(device_id) not in self._state.slot_counts
        )
        measures_sharing = is_unmeasured and lacks_slots
        shares_batches = measures_sharing or self._cluster.get_slot_count(device_id) > 1
        return job.model_copy(
            update={"measures_sharing": measures_sharing, "shares_batches": shares_batches}
        )

    def _balance_devices(self) -> None:
        """Halt one job of the most loaded device, if it would then start on a less loaded one."""
        attempts = [attempt for attempt in self.attempts if attempt.worker.job_count > 1]
        if not attempts or any(item.is_halting or item.is_measuring for item in self.attempts):
            return
        free_slots = self._pool.get_slot_usage().free
        for attempt in sorted(attempts, key=lambda attempt: -attempt.worker.job_count):
            worker = attempt.worker
            is_long = _MIN_MOVED_JOB_SECONDS < attempt.estimate_seconds_left() < math.inf
            if is_long and has_less_loaded_device(
                worker.device_ids[0], worker.job_count, free_slots
            ):
                attempt.request_halt()
                return

    def _is_round_ending(self) -> bool:
        tree = self._state.tree
        if tree.end_reason or any(item.state == "waiting" for item in tree.open_candidates):
            return False
        seconds_left = [attempt.estimate_seconds_left() for attempt in self.attempts]
        return bool(seconds_left) and max(seconds_left) < _PRESTART_SECONDS

    def _prestart_workers(self, *device_types: DeviceType) -> None:
        """Start the next round's workers on free slots, so that its jobs need not wait for them."""
        state = self._state
        assert state.data
        usage = self._pool.get_slot_usage()
        layout = plan_round_layout(
            self._settings,
            usage.free + usage.busy,
            state.data.train,
            len(state.tree.rounds) - 1,
            usage.communication_domains,
            list_step_timings(self._settings.train, state),
        )
        round_count = state.tree.count_extension_rounds()
        if round_count is None:
            round_count = layout.max_round_count
        if state.tree.end_reason or not round_count or layout.group_size != 1:
            return
        busy_count = len({slot.device_id for slot in usage.busy})
        first_slots = [slot for slot in usage.free if slot.slot_index == 0]
        for slot in first_slots[: max(0, layout.concurrent_job_count - busy_count)]:
            if slot.device_id.type in device_types:
                self._pool.send_dataset(self._prestart_worker((slot,)))

    def _prestart_worker(self, slots: SlotGroup) -> WorkerHandle:
        name = f"{self._state.last_attempt_number}+{next(self._prestart_numbers)}"
        worker = self._pool.acquire_worker(slots, name)
        self._pool.release_worker(worker)
        return worker
