"""The controller's main loop: prepare the data, journal the strategy's decisions, start jobs."""

import asyncio
import contextlib
import importlib.metadata
import logging
import os
import socket
import time

from engine.cluster.cluster_state import Cluster
from engine.cluster.transports import TransportFactory, create_transport
from engine.common.clock import get_loop_time
from engine.common.errors import UserError
from engine.common.files import write_atomically
from engine.common.version import get_engine_version
from engine.data.preparation_client import PreparationProgress
from engine.data.store import DataSummary
from engine.runs.controller.dispatcher import JobDispatcher
from engine.runs.controller.latency import answer_latency_request
from engine.runs.controller.preparation import (
    cache_reference_faces,
    is_dataset_stored,
    prepare_run_data,
    record_store_user,
)
from engine.runs.controller.tensorboard_writer import TensorBoardWriter
from engine.runs.planning.forecast import estimate_time_left
from engine.runs.planning.jobs import list_waiting_jobs
from engine.runs.storage.conversion import convert_to_event
from engine.runs.storage.events import (
    ControllerEnded,
    ControllerStarted,
    DataReady,
    PauseStarted,
    SearchEndedEvent,
)
from engine.runs.storage.inputs import load_input_models
from engine.runs.storage.live_status import LiveStatus
from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.state import RunState
from engine.runs.storage.state_store import RunStateStore
from engine.search.decisions import LatencyRequest
from engine.search.registry import create_strategy
from engine.search.strategy import RoundFailedError
from engine.settings.resolved import ResolvedSettings

logger = logging.getLogger(__name__)

STOP_TIMEOUT_SECONDS = 20
"""A stopped run ends without test scores if no device is available for this long."""

_STOPPED_EVENT = SearchEndedEvent(reason="stopped by the operator")
_TICK_SECONDS = 0.2
_LIVE_STATUS_INTERVAL_SECONDS = 0.5
_RESERVED_BYTES = 2**16


class RunController:
    """The journal's only writer while the run is live.

    Once it is connected, all of its file I/O is on threads: if a stalled disk blocked the event
    loop, heartbeats would stop, and every agent would kill its workers.
    """

    def __init__(
        self,
        directory: RunDirectory,
        settings: ResolvedSettings,
        transport_factory: TransportFactory = create_transport,
    ) -> None:
        self._directory = directory
        self._settings = settings
        self._store = RunStateStore(directory)
        self._state = self._store.state
        self._wakeup = asyncio.Event()
        self._cluster = Cluster(
            settings,
            directory.path,
            directory.get_remote_name(),
            transport_factory,
            self._wakeup.set,
            self._state.slot_counts,
        )
        self._dispatcher = JobDispatcher(settings, self._store, self._cluster, self._wakeup.set)
        self._requests = directory.read_requests()
        self._cluster.set_released_devices(self._requests.released)
        self._preparation_progress: PreparationProgress | None = None
        self._reference_task: asyncio.Task[None] | None = None
        self._next_status_time = 0.0
        self._has_published_step = False

    async def run_to_end(self) -> RunState:
        """Return the state once the run has finished, failed or paused."""
        await self._store.append_event(self._create_start_event())
        tensorboard_writer = TensorBoardWriter(self._directory)
        async with tensorboard_writer.keep_updated(), self._cluster.open_connections():
            end_event = await self._run_phases()
            if self._reference_task:
                self._reference_task.cancel()
                await asyncio.wait([self._reference_task])
            await self._dispatcher.cancel_attempts()
            await self._dispatcher.delete_checkpoints(is_finished=end_event.state == "finished")
        # The end is journalled only now that the devices are free, as `pause` waits for it.
        self._directory.reserved_space_file.unlink(missing_ok=True)
        await self._store.append_event(end_event)
        await self._dispatcher.delete_checkpoints()
        self._directory.live_file.unlink(missing_ok=True)
        return self._state

    async def _run_phases(self) -> ControllerEnded:
        try:
            reserved_space_file = self._directory.reserved_space_file
            await asyncio.to_thread(reserved_space_file.write_bytes, os.urandom(_RESERVED_BYTES))
            return await self._prepare_data() or await self._run_search()
        except (UserError, OSError, RoundFailedError) as error:
            logger.error("The run failed: %s", error)
            return ControllerEnded(state="failed", reason=str(error))
        except Exception as error:
            logger.exception("The run failed with an internal error.")
            reason = f"internal error {error!r}; see {self._directory.log_file}"
            return ControllerEnded(state="failed", reason=reason)

    async def _prepare_data(self) -> ControllerEnded | None:
        """Return None once the data is ready, or the end event after a pause or stop request."""
        recorded_data = self._state.data
        if recorded_data and await is_dataset_stored(recorded_data):
            return None
        task = asyncio.create_task(
            prepare_run_data(
                self._directory, self._settings, recorded_data, self._set_preparation_progress
            )
        )
        task.add_done_callback(lambda _: self._wakeup.set())
        while not task.done():
            if self._requests.stop or self._requests.pause:
                task.cancel()
                await asyncio.wait([task])
                if self._requests.stop and not self._state.tree.end_reason:
                    await self._store.append_event(_STOPPED_EVENT)
                return ControllerEnded(state="finished" if self._requests.stop else "paused")
            self._dispatcher.prestart_base_worker()
            await self._wait_for_tick()
        data = task.result()
        if data != recorded_data:
            await self._store.append_event(DataReady(data=data))
        self._reference_task = asyncio.create_task(self._cache_reference_faces(data))
        return None

    async def _cache_reference_faces(self, data: DataSummary) -> None:
        # All threads of a CPU slot wait whenever one is preempted, even at the lowest priority.
        while self._settings.train.base_threads > 1 and len(self._state.tree.rounds) <= 1:
            await asyncio.sleep(_TICK_SECONDS)
        await cache_reference_faces(self._directory, self._settings, data)

    async def _run_search(self) -> ControllerEnded:
        data = self._state.data
        assert data
        await record_store_user(self._directory, data)
        tree = self._state.tree
        dispatcher = self._dispatcher
        strategy = create_strategy(self._settings, len(data.labels))
        input_models = await asyncio.to_thread(
            load_input_models, self._directory, self._settings, data.labels
        )
        self._cluster.start_dataset_sync(data)
        stop_deadline = get_loop_time() + STOP_TIMEOUT_SECONDS
        while True:
            await dispatcher.collect_attempts()
            if self._requests.stop and not tree.end_reason:
                await self._halt_attempts()
                await self._store.append_event(_STOPPED_EVENT)
                stop_deadline = get_loop_time() + STOP_TIMEOUT_SECONDS
            if self._requests.pause:
                await self._store.append_event(PauseStarted())
                await self._halt_attempts()
                return ControllerEnded(state="paused")
            while decision := strategy.get_next_decision(tree):
                if isinstance(decision, LatencyRequest):
                    answer = await asyncio.to_thread(answer_latency_request, decision, tree)
                    await self._store.append_event(convert_to_event(answer))
                    self._wakeup.set()  # the next request follows a check for pause and stop
                    break
                await self._store.append_event(convert_to_event(decision))
                await dispatcher.delete_checkpoints()
            await dispatcher.start_jobs(input_models)
            if dispatcher.attempts or not self._requests.stop:
                stop_deadline = get_loop_time() + STOP_TIMEOUT_SECONDS
            is_done = not list_waiting_jobs(self._state) or get_loop_time() > stop_deadline
            if tree.end_reason and not dispatcher.attempts and is_done:
                return ControllerEnded(state="finished")
            await self._wait_for_tick()

    async def _halt_attempts(self) -> None:
        for attempt in self._dispatcher.attempts:
            attempt.request_halt()
        while self._dispatcher.attempts:
            await self._wait_for_tick()
            await self._dispatcher.collect_attempts()

    async def _wait_for_tick(self) -> None:
        """Publish the live status if it is due, wait for a change, and reread the requests."""
        self._cluster.raise_task_errors()
        has_step = any(attempt.has_trained for attempt in self._dispatcher.attempts)
        if get_loop_time() >= self._next_status_time or (has_step and not self._has_published_step):
            self._has_published_step = has_step
            self._next_status_time = get_loop_time() + _LIVE_STATUS_INTERVAL_SECONDS
            content = self._create_live_status().model_dump_json().encode()
            live_file = self._directory.live_file
            await asyncio.to_thread(write_atomically, live_file, content, durable=False)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._wakeup.wait(), _TICK_SECONDS)
        self._wakeup.clear()
        self._requests = await asyncio.to_thread(self._directory.read_requests)
        self._cluster.set_released_devices(self._requests.released)

    def _create_live_status(self) -> LiveStatus:
        dispatcher = self._dispatcher
        progress = {
            attempt.candidate.id: attempt.progress
            for attempt in dispatcher.attempts
            if attempt.progress
        }
        waiting_reason = dispatcher.get_waiting_reason()
        is_idle = bool(waiting_reason) and not dispatcher.attempts
        device_count = dispatcher.count_devices()
        return LiveStatus(
            pid=os.getpid(),
            time=time.time(),
            preparing=self._preparation_progress,
            servers=tuple(self._cluster.get_snapshots()),
            progress=progress,
            waiting_for=waiting_reason,
            is_waiting_for_reclaim=is_idle and bool(self._requests.released),
            released=tuple(self._requests.released),
            occupied_device_ids=dispatcher.list_occupied_devices(),
            time_left=estimate_time_left(self._settings, self._state, progress, device_count),
        )

    def _set_preparation_progress(self, progress: PreparationProgress) -> None:
        self._preparation_progress = progress
        if progress.done < progress.total:
            self._dispatcher.cancel_base_prestart()

    def _create_start_event(self) -> ControllerStarted:
        versions = {name: importlib.metadata.version(name) for name in ("labtui", "torch")}
        return ControllerStarted(
            host=socket.gethostname(),
            pid=os.getpid(),
            directory=self._directory.path,
            mode=self._settings.search.mode,
            servers=self._settings.servers,
            versions=versions | {"engine": get_engine_version()},
        )
