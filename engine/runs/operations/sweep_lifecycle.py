"""Resume, pause, stop and delete all runs of a sweep, and release their devices."""

from collections.abc import Sequence

from engine.cluster.device_ids import DeviceSelector
from engine.common.errors import UserError
from engine.runs.operations.creation import RunValidator
from engine.runs.operations.deletion import delete_run
from engine.runs.operations.device_release import reclaim_devices, release_devices
from engine.runs.operations.launch import apply_placement_overrides
from engine.runs.operations.lifecycle import wait_for_pause, wait_for_stop
from engine.runs.operations.queueing import create_queue_entry, enqueue_runs
from engine.runs.operations.scheduler import advance_queue
from engine.runs.operations.sweep_planning import list_shared_slots
from engine.runs.storage.events import RunQueued
from engine.runs.storage.queue_index import hold_queue_lock, read_queue_index
from engine.runs.storage.registry import register_run, unregister_run
from engine.runs.storage.run_reader import RunReader
from engine.runs.storage.state import ENDED_PHASES
from engine.runs.storage.sweep_directory import SweepDirectory
from engine.settings.loading import SettingsTable
from engine.settings.schema import Settings


def open_sweep_runs(sweep: SweepDirectory) -> list[RunReader]:
    return list(map(RunReader.from_directory, sweep.list_runs()))


def resume_sweep(sweep: SweepDirectory, overrides: SettingsTable | None = None) -> list[RunReader]:
    """Queue each run that is paused, failed or interrupted, and return readers of all runs.

    `overrides` may set servers and the mode, also of the runs that are already waiting.
    """
    readers = open_sweep_runs(sweep)
    _validate_unfinished(sweep, readers)
    register_run(sweep)
    stored_slots = {member.name: member.shared_slots for member in sweep.read_record().members}
    validator = RunValidator()
    indexed_directories = read_queue_index()  # it lacks the queued runs of a moved project
    entries: list[tuple[RunReader, RunQueued]] = []
    for reader in readers:
        if reader.is_live or reader.phase == "finished":
            continue
        settings = apply_placement_overrides(reader, overrides or {}, validator.probe_servers)
        slots = stored_slots[reader.directory.name]
        if not _has_same_placement(settings, reader.directory.read_settings()):
            slots = list_shared_slots(settings, validator.probe_servers(settings.effective_servers))
        entry = create_queue_entry(settings, sweep.name, slots)
        keeps_position = (
            entry == reader.state.queue_entry and reader.directory in indexed_directories
        )
        if not keeps_position:
            entries.append((reader, entry))
    # A run that needs all devices would leave some idle between the runs that share them.
    enqueue_runs(sorted(entries, key=lambda item: not item[1].shared_slots))
    for reader in readers:
        reader.read_updates()
    return readers


def pause_sweep(sweep: SweepDirectory) -> list[RunReader]:
    """Return once no run of the sweep is live or queued. The live ones checkpoint together."""
    return _end_runs(sweep, should_stop=False)


def stop_sweep(sweep: SweepDirectory) -> list[RunReader]:
    """Stop each unfinished run that has a model to score, and pause the others."""
    return _end_runs(sweep, should_stop=True)


def release_sweep_devices(sweep: SweepDirectory, selectors: Sequence[DeviceSelector]) -> None:
    """Release the devices in each unfinished run. The waiting ones are first, or they take them."""
    for reader in sorted(_open_unfinished_runs(sweep), key=lambda reader: reader.is_live):
        reader.read_updates()
        if reader.phase != "finished":
            release_devices(reader.directory, selectors)


def reclaim_sweep_devices(sweep: SweepDirectory, selectors: Sequence[DeviceSelector]) -> None:
    """Reclaim the devices in each unfinished run that has released any."""
    directories = [reader.directory for reader in _open_unfinished_runs(sweep)]
    releasing = [directory for directory in directories if directory.read_requests().released]
    for directory in releasing or directories:  # with none, for the error
        reclaim_devices(directory, selectors)


def delete_sweep(sweep: SweepDirectory) -> list[str]:
    """Delete the sweep and its runs, unless one is live. Return a message for what remains."""
    with hold_queue_lock():  # so that none of its runs starts
        directories = sweep.list_runs()
        if any(directory.is_locked() for directory in directories):
            raise UserError(f"{sweep.name} is running. Pause or stop it first.")
        messages = [message for directory in directories for message in delete_run(directory)]
        sweep.record_file.unlink()
        unregister_run(sweep)
        if any(sweep.path.iterdir()):  # as from `compare --output`
            messages.append(f"{sweep.path} has other files, and stays.")
        else:
            sweep.path.rmdir()
    advance_queue()
    return messages


def _open_unfinished_runs(sweep: SweepDirectory) -> list[RunReader]:
    readers = open_sweep_runs(sweep)
    _validate_unfinished(sweep, readers)
    return [reader for reader in readers if reader.phase != "finished"]


def _validate_unfinished(sweep: SweepDirectory, readers: Sequence[RunReader]) -> None:
    if all(reader.phase == "finished" for reader in readers):
        raise UserError(f"{sweep.name} has no unfinished run. See `labtui compare {sweep.name}`.")


def _has_same_placement(first: Settings, second: Settings) -> bool:
    return first.search.mode == second.search.mode and set(first.servers) == set(second.servers)


def _end_runs(sweep: SweepDirectory, *, should_stop: bool) -> list[RunReader]:
    with hold_queue_lock():  # so that no run starts before it has its request
        readers = open_sweep_runs(sweep)
        unfinished = [reader for reader in readers if reader.phase != "finished"]
        stopped = [reader for reader in unfinished if should_stop and reader.state.tree.best]
        paused = [
            reader
            for reader in unfinished
            if reader not in stopped and reader.phase not in ENDED_PHASES
        ]
        for reader in (*paused, *stopped):
            reader.directory.add_request("stop" if reader in stopped else "pause")
    for reader in paused:
        wait_for_pause(reader)
    for reader in stopped:
        wait_for_stop(reader)
    return readers
