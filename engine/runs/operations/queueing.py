"""Queue runs, and list, reorder and cancel them.

A reader sees a run that waits for its turn as `RunReader.phase == "queued"`, which is not live.
`RunReader.state.queue_entry` is set from then until the run is paused, fails or finishes. While it
is set, the queue also restarts the run after an interruption.

`pause_run`, `stop_run` and `delete_run` take a run out of the queue, and `resume_run` starts it at
once. Only `list_queue` is quick: the other functions may wait for a lock or for controllers.
"""

import contextlib
import os
import socket
from collections.abc import Sequence
from typing import NamedTuple

from engine.common.errors import CorruptedFileError, UserError
from engine.runs.operations.launch import (
    apply_placement_overrides,
    hold_run_lock,
    remove_leftover_requests,
    validate_unfinished,
)
from engine.runs.operations.scheduler import (
    RECORDED_VARIABLE_PREFIXES,
    advance_queue,
    list_locked_runs,
    open_queued_runs,
)
from engine.runs.storage.events import RunDequeued, RunQueued
from engine.runs.storage.queue_index import hold_queue_lock, read_queue_index, write_queue_index
from engine.runs.storage.registry import register_run
from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.run_reader import RunReader
from engine.settings.loading import SettingsTable
from engine.settings.schema import Settings


class QueueItem(NamedTuple):
    reader: RunReader
    position: int | None
    """1 for the run that starts next. None for a live run, for which the others wait."""


def enqueue_run(directory: RunDirectory, overrides: SettingsTable | None = None) -> RunReader:
    """Put a new, paused, failed or interrupted run at the end of the queue.

    If it has nothing to wait for, it starts before this returns, and the reader is live.
    `overrides` may set servers and the mode. Raise `UserError` if the run is live or finished.
    """
    reader = RunReader.from_directory(directory)
    validate_unfinished(reader)
    entry = create_queue_entry(apply_placement_overrides(reader, overrides or {}))
    enqueue_runs([(reader, entry)])
    return reader


def create_queue_entry(
    settings: Settings, sweep_name: str | None = None, shared_slots: tuple[str, ...] = ()
) -> RunQueued:
    return RunQueued(
        host=socket.gethostname(),
        mode=settings.search.mode,
        servers=settings.servers,
        environment={
            name: value
            for name, value in os.environ.items()
            if name.startswith(RECORDED_VARIABLE_PREFIXES)
        },
        sweep=sweep_name,
        shared_slots=shared_slots,
    )


def enqueue_runs(entries: Sequence[tuple[RunReader, RunQueued]]) -> None:
    """Append the runs to the queue, with no other between them, and update their readers."""
    directories = [reader.directory for reader, _ in entries]
    try:
        with hold_queue_lock():
            previous_index = read_queue_index()
            # The index is first, as it may list a run that is not queued, but must omit none.
            write_queue_index(dict.fromkeys([*previous_index, *directories]))
            for reader, entry in entries:
                with hold_run_lock(reader):
                    validate_unfinished(reader)
                    register_run(reader.directory)
                    remove_leftover_requests(reader.directory)
                    reader.append_event(entry)
            others = [directory for directory in previous_index if directory not in directories]
            write_queue_index([*others, *directories])
    finally:
        advance_queue()
    for reader, _ in entries:
        reader.read_updates()


def list_queue() -> list[QueueItem]:
    """Return the user's live runs, queued or not, and then the waiting runs in their order.

    A waiting run's phase is "queued", or "interrupted" if it waits to be restarted.
    """
    queued_readers = open_queued_runs(read_queue_index())
    queued_directories = {reader.directory for reader in queued_readers}
    other_readers = []
    for directory in list_locked_runs():
        if directory not in queued_directories:
            with contextlib.suppress(UserError, OSError):
                other_readers.append(RunReader.from_directory(directory))
    live = [reader for reader in (*other_readers, *queued_readers) if reader.is_live]
    waiting = [reader for reader in queued_readers if not reader.is_live]
    return [QueueItem(reader, None) for reader in live] + [
        QueueItem(reader, position) for position, reader in enumerate(waiting, 1)
    ]


def move_queued_runs(directories: Sequence[RunDirectory], position: int) -> None:
    """Give waiting runs consecutive positions from `position`, or the last if that is too large.

    Raise `UserError` and change nothing if one of them is not waiting.
    """
    if position < 1:
        raise UserError(f"A position in the queue is 1 or more, not {position}.")
    with hold_queue_lock():
        readers = open_queued_runs(read_queue_index())
        live = [reader.directory for reader in readers if reader.is_live]
        waiting = [reader.directory for reader in readers if not reader.is_live]
        for directory in directories:
            if directory not in waiting:
                raise _create_not_waiting_error(RunReader.from_directory(directory))
        order = [directory for directory in waiting if directory not in directories]
        order[position - 1 : position - 1] = dict.fromkeys(directories)
        write_queue_index([*live, *order])
    advance_queue()


def cancel_queued_runs(directories: Sequence[RunDirectory]) -> None:
    """Take waiting runs out of the queue. Each is then paused, so that nothing is lost.

    Raise `UserError` and change nothing if one of them is not waiting.
    """
    with hold_queue_lock():
        readers = list(map(RunReader.from_directory, dict.fromkeys(directories)))
        for reader in readers:
            if reader.is_live or not reader.state.queue_entry:
                hint = f" `labtui pause {reader.directory.name}` pauses it."
                raise _create_not_waiting_error(reader, hint if reader.is_live else "")
        for reader in readers:
            with hold_run_lock(reader):
                if reader.state.queue_entry:
                    reader.append_event(RunDequeued(state="paused"))
    advance_queue()


def restart_queue(directories: Sequence[RunDirectory]) -> list[RunReader]:
    """Continue the queue after a reboot, and return the runs that this has started.

    Each queued run of `directories` that the index lacks is appended, the earliest queued first.
    """
    with hold_queue_lock():
        index = []
        with contextlib.suppress(CorruptedFileError):
            index = read_queue_index()
        readers = open_queued_runs(list(dict.fromkeys([*index, *directories])))
        readers.sort(key=lambda reader: 0 if reader.directory in index else reader.state.queued_at)
        for reader in readers:
            register_run(reader.directory)
        write_queue_index(reader.directory for reader in readers)
    waiting = [reader for reader in readers if not reader.is_live]
    advance_queue()
    for reader in waiting:
        reader.read_updates()
    return [reader for reader in waiting if reader.is_live]


def _create_not_waiting_error(reader: RunReader, hint: str = "") -> UserError:
    name = reader.directory.name
    return UserError(f"{name} is not waiting in the queue: its state is {reader.phase}.{hint}")
