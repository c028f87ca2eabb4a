"""Render the processes on each GPU as a table."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rich.text import Text

from engine.cluster.gpu_processes import GpuProcess
from engine.cluster.server_snapshot import ServerSnapshot
from engine.cluster.telemetry import GpuTelemetry
from labtui.formatting.escaping import escape_control_characters
from labtui.rendering.tables import Column, render_table

_COLUMNS = (
    Column("GPU", max_width=20),
    Column("User", max_width=12),
    Column("PID", "right"),
    Column("Memory", "right"),
    Column("Age", "right"),
    Column("Command"),
)
_BYTES_PER_MIB = 2**20
_AGE_UNITS = (("d", 86_400), ("h", 3600), ("min", 60))


class ProcessTable(NamedTuple):
    heading: Text
    rows: list[Text]
    commands: list[str]
    """The last cell of each row, for where the row is truncated."""


def render_process_table(
    servers: Sequence[ServerSnapshot], labels_by_uuid: Mapping[str, str]
) -> ProcessTable:
    """`labels_by_uuid` names the run and the candidate of the user's own workers on each GPU."""
    cells = [row for server in servers for row in _list_server_rows(server, labels_by_uuid)]
    heading, *rows = render_table(_COLUMNS, cells)
    return ProcessTable(heading, rows, [row[-1].plain for row in cells])


def format_age(seconds: int | None) -> str:
    """Return the largest unit that `seconds` has two of, so that a row seldom changes."""
    if seconds is None:
        return "?"
    for unit, unit_seconds in _AGE_UNITS:
        if seconds >= 2 * unit_seconds:
            return f"{seconds // unit_seconds} {unit}"
    return f"{seconds} s"


def _list_server_rows(
    server: ServerSnapshot, labels_by_uuid: Mapping[str, str]
) -> Iterator[list[Text]]:
    if server.status is None or server.stale_seconds:
        style = "red" if server.state == "lost" else "yellow"
        yield _create_note_row(server.name, server.status_text, style)
    if server.status is None:
        return
    if not server.status.telemetry.gpus:
        yield _create_note_row(server.name, "no GPUs", "dim")
    for gpu in server.status.telemetry.gpus:
        gpu_name = f"{server.name}:{gpu.index}"
        if not gpu.processes:
            yield _create_note_row(gpu_name, _format_absence(gpu), "dim")
        for process in gpu.processes or ():
            yield _create_process_row(gpu_name, process, labels_by_uuid.get(gpu.uuid))


def _format_absence(gpu: GpuTelemetry) -> str:
    if gpu.processes is None:
        return gpu.error or "the driver does not list its processes"
    return gpu.error or "no processes"


def _create_note_row(name: str, note: str, style: str) -> list[Text]:
    empty_cells = [Text() for _ in _COLUMNS[2:]]
    return [Text(name), *empty_cells, Text(escape_control_characters(note), style)]


def _create_process_row(gpu_name: str, process: GpuProcess, label: str | None) -> list[Text]:
    memory = "?"
    if process.memory_used is not None:
        memory = f"{process.memory_used / _BYTES_PER_MIB:,.0f} MiB"
    if process.is_own_worker and label:
        command = Text(f"▶ {label}", "cyan")
    elif process.command is None:
        command = Text("not visible: in another container, or exiting", "dim")
    else:
        command = Text(escape_control_characters(process.command))
    user_style = "" if process.is_own_worker else "yellow"
    return [
        Text(gpu_name),
        Text(escape_control_characters(process.user or "?"), user_style),
        Text(str(process.pid)),
        Text(memory),
        Text(format_age(process.age_seconds)),
        command,
    ]
