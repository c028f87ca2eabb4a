"""The dashboard's data: the open run, if any, the servers and their load history."""

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path

from engine.cluster.devices import Device
from engine.cluster.gpu_availability import OTHER_RUN_REASON
from engine.cluster.server_snapshot import ServerSnapshot
from engine.cluster.telemetry_monitor import TelemetryMonitor
from engine.common.errors import UserError
from engine.runs.operations.queueing import QueueItem, list_queue
from engine.runs.operations.scheduler import list_locked_runs
from engine.runs.storage.registry import list_runs
from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.run_reader import RunReader, read_current_settings
from engine.settings.loading import load_settings
from engine.settings.schema import ServerSettings, Settings
from labtui.formatting.event_messages import EventMessage, EventMessageFeed
from labtui.formatting.status_text import get_labels_by_device
from labtui.formatting.verdict import format_verdict
from labtui.tui.background_tasks import run_in_daemon_thread
from labtui.tui.gpu_workloads import GpuWorkloads
from labtui.tui.load_history import LoadHistory

_NOTIFIED_PHASES = ("finished", "failed", "interrupted")
_WORKLOAD_INTERVAL_SECONDS = 5
_QUEUE_INTERVAL_SECONDS = 15
_LIVE_RUNS_INTERVAL_SECONDS = 5


class DashboardState:
    def __init__(
        self,
        settings: Settings,
        assignments: Sequence[str],
        settings_file: Path | None,
        should_reload_settings: bool,
    ) -> None:
        self.settings = settings
        self._settings_file = settings_file
        self._should_reload_settings = should_reload_settings
        self.assignments = assignments
        """The values of `--set`, which also override a preset that is selected later."""
        self.load_history = LoadHistory()
        self.run_reader: RunReader | None = None
        self.run_settings = settings
        """The settings of the open run, or `settings` if none is open."""
        self.verdict = ""
        """The result of the open run, if that is a finished confirmation."""
        self.queue_items: list[QueueItem] = []
        """The user's queue, while the open run waits in it."""
        self._live_directories: list[RunDirectory] = []
        self.workloads = GpuWorkloads(settings.runs)
        self.read_error = ""
        """The reason why the run cannot be read; empty if there is none."""
        self._message_feed: EventMessageFeed | None = None
        self._monitor = TelemetryMonitor()
        self._labels_by_uuid: dict[str, str] = {}
        self._next_workload_time = 0.0
        self._next_queue_time = 0.0
        self._next_live_runs_time = 0.0

    @property
    def monitored_servers(self) -> tuple[ServerSettings, ...]:
        """The servers that `_monitor` polls while no controller publishes telemetry."""
        return self.run_settings.effective_servers

    @property
    def settings_options(self) -> list[str]:
        """The options that give another labtui command the same settings."""
        file_options = [f"--settings={self._settings_file}"] if self._settings_file else []
        return file_options + [f"--set={assignment}" for assignment in self.assignments]

    @property
    def has_rounds(self) -> bool:
        return self.run_reader is not None and bool(self.run_reader.state.tree.rounds)

    @property
    def is_run_live(self) -> bool:
        return self.run_reader is not None and self.run_reader.is_live

    @property
    def other_live_run_names(self) -> list[str]:
        """The user's other live runs. Empty while the open run is live or queued."""
        open_directory = self.run_reader.directory if self.run_reader else None
        return sorted(item.name for item in self._live_directories if item != open_directory)

    @property
    def servers(self) -> list[ServerSnapshot]:
        if self.run_reader and self.is_run_live:
            return self.run_reader.servers
        return self._monitor.snapshots

    def get_labels_by_device(self) -> dict[str, str]:
        """Label the devices of the open run, and the GPUs that the user's other runs hold."""
        other_labels = {
            str(device.id): self._labels_by_uuid[device.uuid]
            for device in self._list_devices_of_other_runs()
            if device.uuid in self._labels_by_uuid
        }
        return other_labels | (get_labels_by_device(self.run_reader) if self.run_reader else {})

    def reload_settings(self) -> None:
        """Apply the edits to the settings file. Raise `UserError` if it is now invalid."""
        if self._should_reload_settings:
            self.settings = load_settings(self._settings_file, self.assignments)
            if self.run_reader is None:
                self.run_settings = self.settings

    def open_initial_run(self, directory: RunDirectory | None) -> None:
        """Open `directory`, or else the first live run. A failure is stored in `read_error`."""
        directory = directory or self._find_live_run()
        if directory is None:
            return
        try:
            self.open_run(RunReader.from_directory(directory))
        except (UserError, OSError) as error:
            self._record_read_error(directory, error)

    def open_run(self, reader: RunReader) -> None:
        self.run_reader = reader
        self._next_queue_time = 0
        self.verdict = ""
        self.read_error = ""
        self._message_feed = EventMessageFeed(reader)
        self.run_settings = read_current_settings(reader)

    async def read_updates(self) -> list[EventMessage]:
        """Update the run and the telemetry. Return a message for each event since the last call."""
        messages = []
        if self.run_reader and self._message_feed:
            messages = await self._read_run_updates(self.run_reader, self._message_feed)
        await self._monitor.set_servers(() if self.is_run_live else self.monitored_servers)
        self.load_history.record_samples(self.servers, time.monotonic())
        await self._update_workloads()
        await self._update_verdict()
        await self._update_queue()
        await self._update_live_runs()
        return messages

    async def stop_monitoring(self) -> None:
        await self._monitor.set_servers(())

    def _list_devices_of_other_runs(self) -> list[Device]:
        devices = (device for server in self.servers for device in server.devices)
        return [device for device in devices if device.unavailable_reason == OTHER_RUN_REASON]

    async def _update_workloads(self) -> None:
        if time.monotonic() >= self._next_workload_time and self._list_devices_of_other_runs():
            self._next_workload_time = time.monotonic() + _WORKLOAD_INTERVAL_SECONDS
            self._labels_by_uuid = await run_in_daemon_thread(self.workloads.read_labels)

    async def _update_queue(self) -> None:
        if not (self.run_reader and self.run_reader.phase == "queued"):
            self.queue_items = []
        elif time.monotonic() >= self._next_queue_time:
            self._next_queue_time = time.monotonic() + _QUEUE_INTERVAL_SECONDS
            with contextlib.suppress(UserError, OSError):  # `labtui queue` reports these
                self.queue_items = await run_in_daemon_thread(list_queue)

    async def _update_live_runs(self) -> None:
        if self.run_reader and self.run_reader.is_pending:
            self._live_directories = []
        elif time.monotonic() >= self._next_live_runs_time:
            self._next_live_runs_time = time.monotonic() + _LIVE_RUNS_INTERVAL_SECONDS
            with contextlib.suppress(OSError):  # a run was deleted during the listing
                self._live_directories = await run_in_daemon_thread(list_locked_runs)

    async def _update_verdict(self) -> None:
        reader = self.run_reader
        if (
            reader
            and reader.phase == "finished"
            and self.run_settings.confirms
            and not self.verdict
        ):
            verdict = await run_in_daemon_thread(lambda: format_verdict(reader))
            self.verdict = verdict if reader is self.run_reader else ""

    def _find_live_run(self) -> RunDirectory | None:
        directories = list_runs(self.settings.runs)
        return next((directory for directory in directories if directory.is_locked()), None)

    async def _read_run_updates(
        self, reader: RunReader, message_feed: EventMessageFeed
    ) -> list[EventMessage]:
        previous_phase = reader.phase
        previous_controller = reader.state.controller
        messages = []
        # The operator can open another run during the await, so `reader` may become obsolete.
        try:
            messages = message_feed.consume_entries(await reader.read_updates_async())
            self.read_error = ""
            if reader is self.run_reader and reader.state.controller is not previous_controller:
                self.run_settings = read_current_settings(reader)
        except (UserError, OSError) as error:
            if reader is self.run_reader:
                self._record_read_error(reader.directory, error)
        if reader.phase != previous_phase and reader.phase in _NOTIFIED_PHASES:
            text = f"{reader.directory.name} {reader.phase}"
            is_finished = reader.phase == "finished"
            messages.append(EventMessage(text, "information" if is_finished else "error"))
        return messages

    def _record_read_error(self, directory: RunDirectory, error: Exception) -> None:
        is_deleted = isinstance(error, FileNotFoundError) and not directory.exists()
        # Any other OSError may be transient, as on NFS, so the run stays open.
        if is_deleted or isinstance(error, UserError):
            self._close_run()
        missing_message = f"{directory.name} has been deleted, or its project has moved."
        self.read_error = missing_message if is_deleted else str(error)

    def _close_run(self) -> None:
        self.run_reader = None
        self._message_feed = None
        self.run_settings = self.settings
        self.verdict = ""
