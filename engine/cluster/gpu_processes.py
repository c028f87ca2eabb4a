"""Describe the processes that NVML lists on a GPU."""

import contextlib
import shlex
import time

import psutil

from engine.common.processes import build_module_command
from engine.common.records import Record
from engine.common.user_account import get_user_name
from engine.pipeline.escaping import escape_non_utf8

MAX_COMMAND_LENGTH = 500
_COMMANDS_BY_MODULE = {
    "engine.worker": "labtui worker",
    "engine.data.gpu.server": "labtui prepare",
}


class GpuProcess(Record):
    pid: int
    user: str | None
    command: str | None = None
    """The program's name, or its command line if the telemetry was requested with those."""
    age_seconds: int | None = None
    memory_used: int | None = None
    is_own_worker: bool = False
    """Whether labtui trains or prepares photos in it, for the user who reads the telemetry."""


def read_process(
    pid: int, memory_used: int | None, ignored_names: tuple[str, ...], include_command_line: bool
) -> GpuProcess | None:
    """Return None if the program's name starts with one of `ignored_names`.

    A command line can hold a secret, so another user's is read only with `include_command_line`.
    """
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        command = process.name()
        if command.startswith(ignored_names):
            return None
        user = process.username()
        is_own = user == get_user_name()
        arguments = _read_arguments(process) if is_own or include_command_line else []
        labtui_command = _find_labtui_command(arguments)
        if labtui_command:
            command = labtui_command
        elif arguments and include_command_line:
            command = shlex.join(arguments)
        return GpuProcess(
            pid=pid,
            user=escape_non_utf8(user),
            command=escape_non_utf8(command)[:MAX_COMMAND_LENGTH],
            age_seconds=max(0, int(time.time() - process.create_time())),
            memory_used=memory_used,
            is_own_worker=is_own and bool(labtui_command),
        )
    # The process is in another container, or it has just exited.
    return GpuProcess(pid=pid, user=None, memory_used=memory_used)


def _find_labtui_command(arguments: list[str]) -> str | None:
    for module, command in _COMMANDS_BY_MODULE.items():
        module_arguments = build_module_command(module)[1:]
        if arguments[1 : 1 + len(module_arguments)] == module_arguments:
            return command
    return None


def _read_arguments(process: psutil.Process) -> list[str]:
    with contextlib.suppress(psutil.Error):
        return process.cmdline()
    return []
