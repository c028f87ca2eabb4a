"""Resume, extend, pause and stop a run. A new run starts by resuming its empty journal."""

import contextlib
import socket
from collections.abc import Iterable, Iterator

from engine.common.errors import UserError
from engine.runs.operations.extension import record_extension
from engine.runs.operations.launch import (
    RunLockedError,
    apply_placement_overrides,
    hold_run_lock,
    remove_leftover_requests,
    spawn_controller,
    validate_unfinished,
    wait_for_start,
)
from engine.runs.operations.scheduler import attach_queue
from engine.runs.operations.waiting import wait_until
from engine.runs.storage.events import RunDequeued
from engine.runs.storage.run_directory import RequestName, RunDirectory
from engine.runs.storage.run_reader import RunReader, read_current_settings
from engine.runs.storage.state import ENDED_PHASES
from engine.settings.loading import SettingsTable
from engine.settings.resolved import ResolvedSettings


def resume_run(directory: RunDirectory, overrides: SettingsTable | None = None) -> RunReader:
    """Return once a detached controller has started. `overrides` may set servers and the mode.

    A queued run starts now, whatever its position.
    """
    reader = RunReader.from_directory(directory)
    validate_unfinished(reader)
    _start_controller(reader, apply_placement_overrides(reader, overrides or {}))
    return reader


def extend_run(
    directory: RunDirectory, round_count: int, overrides: SettingsTable | None = None
) -> RunReader:
    """Add `round_count` rounds to a finished search, and return once a controller has started."""
    reader = RunReader.from_directory(directory)
    # A controller journals its end before it releases the lock.
    wait_until(reader, lambda: reader.phase != "finished" or not directory.is_locked())
    settings = apply_placement_overrides(reader, overrides or {})
    _start_controller(reader, settings, added_round_count=round_count)
    return reader


def pause_run(directory: RunDirectory) -> RunReader:
    """Return once the checkpoints are written and the devices are free. It leaves the queue."""
    reader = RunReader.from_directory(directory)
    if reader.phase in ("finished", "failed"):
        raise UserError(f"{directory.name} is not running: it has {reader.phase}.")
    directory.add_request("pause")
    wait_for_pause(reader)
    return reader


def wait_for_pause(reader: RunReader) -> None:
    """Return once a run that has a pause request is paused, or has ended in another way."""
    _wait_for_exit(reader)
    while reader.phase not in ENDED_PHASES:
        with contextlib.suppress(RunLockedError):  # the queue may be starting it
            if reader.state.queue_entry:
                _record_cancellation(reader)
            else:  # a new controller reads the request and journals the pause
                _start_controller(reader, read_current_settings(reader), request="pause")
        _wait_for_exit(reader)


def stop_run(directory: RunDirectory) -> RunReader:
    """End the search, and return once its best model so far has been scored."""
    reader = RunReader.from_directory(directory)
    if reader.phase == "finished":
        raise UserError(f"{directory.name} has already finished.")
    directory.add_request("stop")
    wait_for_stop(reader)
    return reader


def wait_for_stop(reader: RunReader) -> None:
    """Return once a run that has a stop request has ended. Ctrl+C withdraws the request."""
    try:
        _wait_for_exit(reader)
        if reader.state.phase != "finished":
            with contextlib.suppress(RunLockedError):
                _start_controller(reader, read_current_settings(reader), request="stop")
            _wait_for_exit(reader)
    except KeyboardInterrupt:
        reader.read_updates()
        if not reader.state.tree.end_reason:
            reader.directory.remove_request("stop")
        raise


def find_interrupted_runs(directories: Iterable[RunDirectory]) -> Iterator[RunDirectory]:
    """Yield the runs whose controller on this host died with no pause request, as in a reboot.

    Runs of the queue are left out, as `restart_queue` resumes them in order.
    """
    for directory in directories:
        with contextlib.suppress(UserError):  # a corrupted run must not block the others
            reader = RunReader.from_directory(directory)
            controller = reader.state.controller
            is_local = not controller or controller.host == socket.gethostname()
            is_excluded = reader.state.queue_entry or directory.read_requests().pause
            if reader.phase == "interrupted" and is_local and not is_excluded:
                yield directory


def _record_cancellation(reader: RunReader) -> None:
    with hold_run_lock(reader):
        if reader.state.queue_entry:
            reader.append_event(RunDequeued(state="paused"))


def _wait_for_exit(reader: RunReader) -> None:
    wait_until(reader, lambda: not reader.directory.is_locked())


def _start_controller(
    reader: RunReader,
    settings: ResolvedSettings,
    request: RequestName | None = None,
    added_round_count: int | None = None,
) -> None:
    """Raise `RunLockedError` if the run already has a controller. It retains only `request`."""
    directory = reader.directory
    with hold_run_lock(reader) as lock_descriptor:
        if added_round_count is not None:
            record_extension(directory, added_round_count)
            reader.read_updates()
        if reader.state.phase == "finished":
            return
        previous_controller = reader.state.controller
        remove_leftover_requests(directory, request)
        spawn_controller(directory, settings, lock_descriptor)
    wait_for_start(reader, previous_controller)
    if request is None:
        attach_queue()
