"""Start a run's detached controller, or write to the journal of a run that has none."""

import contextlib
import os
import subprocess
from collections.abc import Callable, Iterator, Mapping
from typing import get_args

from engine.common.errors import UserError
from engine.common.files import create_private_directory
from engine.common.processes import build_module_command
from engine.provisioning.server_info import validate_servers
from engine.runs.operations.waiting import wait_until
from engine.runs.storage.events import ControllerStarted
from engine.runs.storage.registry import register_run
from engine.runs.storage.run_directory import RequestName, RunDirectory
from engine.runs.storage.run_reader import RunReader, read_current_settings
from engine.settings.loading import SettingsTable, validate_settings
from engine.settings.resolved import ResolvedSettings
from engine.settings.schema import ServerSettings


class ControllerStartError(UserError):
    """The controller exited before it journalled its start."""

    def __init__(self, directory: RunDirectory) -> None:
        super().__init__(
            f"The controller could not start. Is the disk full? See {directory.log_file}."
        )


class RunLockedError(UserError):
    """The run's lock is taken, normally by its controller."""

    def __init__(self, reader: RunReader) -> None:
        controller = reader.state.controller
        process = f" (pid {controller.pid} on {controller.host})" if controller else ""
        name = reader.directory.name
        super().__init__(f"{name} is already running, and has a controller{process}.")


@contextlib.contextmanager
def hold_run_lock(reader: RunReader) -> Iterator[int]:
    """Yield the descriptor of the run's lock, with `reader.state` up to date.

    Raise `RunLockedError` if the lock is taken. In the block, `reader.phase` is never
    "interrupted", because the run is locked.
    """
    lock_descriptor = reader.directory.acquire_lock()
    try:
        reader.read_updates()
        if lock_descriptor is None:
            raise RunLockedError(reader)
        yield lock_descriptor
    finally:
        if lock_descriptor is not None:
            os.close(lock_descriptor)


def validate_unfinished(reader: RunReader) -> None:
    if reader.state.phase == "finished":
        raise UserError(
            f"{reader.directory.name} has finished: {reader.state.end_reason}. "
            "`labtui extend` adds rounds to a search."
        )


def apply_placement_overrides(
    reader: RunReader,
    overrides: SettingsTable,
    probe_servers: Callable[[tuple[ServerSettings, ...]], object] = validate_servers,
) -> ResolvedSettings:
    """Return the run's current settings with `overrides`, which may set servers and the mode."""
    settings = read_current_settings(reader)
    requested = validate_settings(settings.model_dump(), overrides)
    permitted = settings.with_placement(requested.servers, requested.search.mode)
    # `runs` only locates the run directory.
    if requested.model_dump(exclude={"runs"}) != permitted.model_dump(exclude={"runs"}):
        raise UserError("A run's settings are frozen. Only servers and search.mode can change.")
    # Only new servers must respond now. A known one that is down is used when it returns.
    probe_servers(tuple(server for server in permitted.servers if server not in settings.servers))
    return permitted


def remove_leftover_requests(directory: RunDirectory, retained: RequestName | None = None) -> None:
    """Remove the requests of earlier commands, so that they cannot pause or end the run later."""
    for name in set(get_args(RequestName)) - {retained}:
        directory.remove_request(name)


def spawn_controller(
    directory: RunDirectory,
    settings: ResolvedSettings,
    lock_descriptor: int,
    environment: Mapping[str, str] | None = None,
) -> None:
    """Pass the run's lock to a new controller. `environment` defaults to that of this process."""
    register_run(directory)
    create_private_directory(directory.log_file.parent)  # the operator may have deleted the logs
    arguments = str(directory.path), str(lock_descriptor)
    with directory.log_file.open("ab") as log:
        subprocess.run(
            build_module_command("engine.runs.controller", *arguments),
            input=settings.model_dump_json().encode(),
            stdout=log,
            stderr=log,
            cwd=directory.path,
            env=environment,
            pass_fds=[lock_descriptor],
            start_new_session=True,
            check=False,
        )


def wait_for_start(reader: RunReader, previous_controller: ControllerStarted | None) -> None:
    """Return once a spawned controller has journalled its start. The caller must hold no lock."""

    def has_started() -> bool:
        return reader.state.controller is not previous_controller

    wait_until(reader, lambda: has_started() or not reader.directory.is_locked())
    if not has_started():
        raise ControllerStartError(reader.directory)
