"""Start the queued runs whose turn has come. It is called after every change, and is idempotent.

No process owns the queue. `advance_queue` leaves a watcher blocked on the lock of each live run.
The kernel releases that lock however the controller ends, and the watcher then runs this module.
"""

import contextlib
import fcntl
import logging
import os
import socket
import subprocess
from collections import Counter
from collections.abc import Sequence

from engine.common.digests import compute_short_digest
from engine.common.errors import CorruptedFileError, UserError
from engine.common.logging_setup import configure_logging
from engine.common.processes import build_module_command
from engine.runs.operations.launch import (
    RunLockedError,
    hold_run_lock,
    spawn_controller,
    wait_for_start,
)
from engine.runs.operations.waiting import RequestTimeoutError
from engine.runs.storage.events import RunDequeued, RunQueued
from engine.runs.storage.queue_index import (
    create_queue_log_file,
    hold_queue_lock,
    read_queue_index,
    write_queue_index,
)
from engine.runs.storage.registry import list_registered_runs
from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.run_reader import RunReader, read_current_settings
from engine.settings.resolved import ResolvedSettings

logger = logging.getLogger("engine.runs.operations.scheduler")  # `__name__` may be "__main__"

MAX_START_COUNT = 5
"""A run fails after this many of its controllers in a row have died without a checkpoint."""
RECORDED_VARIABLE_PREFIXES = "CUDA_", "NCCL_"
"""A queued run gets these variables from the command that queued it."""

# Stdin is the run's lock file. A background command loses its stdin, so that moves to descriptor 3.
# Stdout holds the watcher's own lock. Only the subshell keeps it, so killing that releases it.
_WATCHER_SCRIPT = 'exec 3<&0; { flock -s 3 >&2 && exec "$@" 3<&- >&2; } &'


def advance_queue() -> None:
    """Start or restart each run of this host that may run now, and return once they have started.

    The first run of the queue starts when none of the user's runs is live, on any host. Runs of one
    sweep that have shared slots also start beside each other.
    """
    with hold_queue_lock():
        indexed_directories = read_queue_index()
        readers = open_queued_runs(indexed_directories)
        if len(readers) < len(indexed_directories):
            write_queue_index(reader.directory for reader in readers)
        host = socket.gethostname()
        local_readers = [reader for reader in readers if get_queue_entry(reader).host == host]
        if local_readers:
            _start_runs(local_readers)


def attach_queue() -> None:
    """Have the queue, if there is one, continue after a run that it did not start."""
    with contextlib.suppress(CorruptedFileError):  # that run is unaffected
        if read_queue_index():
            advance_queue()


def open_queued_runs(directories: Sequence[RunDirectory]) -> list[RunReader]:
    """Return a reader for each of `directories` that is in the queue, whether waiting or live."""
    readers = []
    for directory in directories:
        with contextlib.suppress(UserError, OSError):  # it is corrupted, unreadable or deleted
            readers.append(RunReader.from_directory(directory))
    return [reader for reader in readers if reader.state.queue_entry]


def get_queue_entry(reader: RunReader) -> RunQueued:
    assert reader.state.queue_entry
    return reader.state.queue_entry


def list_locked_runs() -> list[RunDirectory]:
    """Return the user's runs that have a controller, or that a command is changing."""
    return list(filter(RunDirectory.is_locked, list_registered_runs()))


def count_free_slots(entry: RunQueued, live_readers: Sequence[RunReader]) -> Counter[str] | None:
    """Return the slots of `entry` that `live_readers` leave, by server; None if it must wait."""
    free_slots = Counter(entry.shared_slots)
    for reader in live_readers:
        other = reader.state.queue_entry
        if not (other and (other.sweep, other.shared_slots) == (entry.sweep, entry.shared_slots)):
            return None
        placement = reader.state.placement or other
        free_slots.subtract(server.name for server in placement.servers[:1])
    return free_slots if len(live_readers) < max(1, len(entry.shared_slots)) else None


def _start_runs(readers: Sequence[RunReader]) -> None:
    locked_directories = [item for item in list_locked_runs() if _spawn_watcher(item)]
    # Only runs of the queue can share devices. Any other, or a corrupted one, makes all wait.
    live_readers = [reader for reader in readers if reader.directory in locked_directories]
    if len(live_readers) < len(locked_directories):
        return
    for reader in readers:
        if reader.directory in locked_directories:
            continue
        free_slots = count_free_slots(get_queue_entry(reader), live_readers)
        if free_slots is None:
            return
        try:
            if _start_run(reader, free_slots):
                live_readers.append(reader)
        except (RunLockedError, RequestTimeoutError):
            if _spawn_watcher(reader.directory):
                return
        except (UserError, OSError) as error:
            _record_failure(reader, error)


def _start_run(reader: RunReader, free_slots: Counter[str]) -> bool:
    """Return False if the run has left the queue instead. Its requests stay for its controller."""
    directory = reader.directory
    with hold_run_lock(reader) as lock_descriptor:
        entry = reader.state.queue_entry
        if entry is None:
            return False
        if directory.read_requests().pause:
            reader.append_event(RunDequeued(state="paused"))
            return False
        if reader.state.starts_since_checkpoint >= MAX_START_COUNT:
            raise UserError(
                f"its controller died {MAX_START_COUNT} times with no checkpoint in between; "
                f"see {directory.log_file}"
            )
        settings = _prefer_free_servers(read_current_settings(reader), free_slots)
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(RECORDED_VARIABLE_PREFIXES)
        }
        previous_controller = reader.state.controller
        _spawn_watcher(directory)  # first, so that the queue continues if this process is killed
        spawn_controller(directory, settings, lock_descriptor, environment | entry.environment)
    wait_for_start(reader, previous_controller)
    return True


def _prefer_free_servers(settings: ResolvedSettings, free_slots: Counter[str]) -> ResolvedSettings:
    """Put the server with the most free slots first, as a run fills its servers in their order."""
    servers = sorted(settings.servers, key=lambda server: -free_slots[server.name])
    return settings.with_placement(tuple(servers), settings.search.mode)


def _record_failure(reader: RunReader, error: Exception) -> None:
    """Take a run that cannot start out of the queue, so that it blocks no other."""
    try:
        with hold_run_lock(reader):
            if not reader.state.queue_entry:
                return
            reader.append_event(RunDequeued(state="failed", reason=str(error)))
    except (UserError, OSError):  # as on a full disk; in the index, it would be tried forever
        logger.warning("%s cannot start, and is left out: %s", reader.directory.path, error)
        try:
            write_queue_index(item for item in read_queue_index() if item != reader.directory)
        except OSError:
            write_queue_index([])  # needs no space; `restart_queue` rebuilds the index
            raise
    else:
        _spawn_notifier(reader.directory)


def _spawn_notifier(directory: RunDirectory) -> None:
    """Run `notify` in a detached process, as it may be slow, or itself need the queue's lock."""
    try:
        if directory.read_settings().notify:
            command = build_module_command(
                "engine.runs.controller.notification", str(directory.path)
            )
            with create_queue_log_file().open("ab") as log:
                subprocess.run(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd="/",
                    start_new_session=True,
                    check=False,
                )
    except (UserError, OSError) as error:
        logger.warning("Cannot run the notify command of %s: %s", directory.path, error)


def _spawn_watcher(directory: RunDirectory) -> bool:
    """Have `advance_queue` run on this host once `directory` is unlocked. One watcher suffices.

    Return False if `directory` has been deleted, as nothing would then end a wait for it.
    """
    watcher_lock_file = directory.path / f"watcher-{compute_short_digest(socket.gethostname())}"
    with (
        contextlib.suppress(BlockingIOError, FileNotFoundError),  # it has one, or is deleted
        directory.lock_file.open("rb") as run_lock,
        watcher_lock_file.open("wb") as watcher_lock,
        create_queue_log_file().open("ab") as log,
    ):
        fcntl.flock(watcher_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        command = build_module_command("engine.runs.operations.scheduler")
        subprocess.run(
            ["sh", "-c", _WATCHER_SCRIPT, "labtui-queue", *command],
            stdin=run_lock,
            stdout=watcher_lock,
            stderr=log,
            cwd="/",
            start_new_session=True,
            check=True,
        )
    return directory.exists()


if __name__ == "__main__":
    os.umask(0o077)
    configure_logging()
    advance_queue()
