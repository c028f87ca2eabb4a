"""The `queue` command and its subcommands."""

import socket
from typing import Annotated

import typer

from engine.common.errors import UserError
from engine.reporting.run_status import build_queue_status
from engine.runs.operations import queueing
from engine.runs.operations.queueing import QueueItem
from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.sweep_directory import SweepDirectory
from labtui.cli.commands.options import (
    AssignmentsOption,
    JsonOption,
    RunOrSweepArgument,
    SettingsFileOption,
    find_run_or_sweep_directory,
)
from labtui.cli.terminal import print_escaped, print_json, print_table
from labtui.formatting.status_text import format_time_left


def show_queue(context: typer.Context, as_json: JsonOption = False) -> None:
    """List your live runs, and those that wait for them."""
    if context.invoked_subcommand:
        return
    items = queueing.list_queue()
    if as_json:
        print_json([build_queue_status(item.reader, item.position) for item in items])
    else:
        _print_queue(items)


def move_runs(
    name: RunOrSweepArgument,
    position: Annotated[int, typer.Argument(metavar="POSITION", min=1, help="1 starts next.")],
    settings_file: SettingsFileOption = None,
    assignments: AssignmentsOption = None,
) -> None:
    """Move a waiting run, or those of a sweep, to a position in the queue."""
    target = find_run_or_sweep_directory(name, settings_file, assignments)
    queueing.move_queued_runs(_select_waiting_runs(target), position)
    _print_queue(queueing.list_queue())


def cancel_runs(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="Runs or sweeps.")
    ] = None,
    should_cancel_all: Annotated[bool, typer.Option("--all", help="Every waiting run.")] = False,
    settings_file: SettingsFileOption = None,
    assignments: AssignmentsOption = None,
) -> None:
    """Take waiting runs out of the queue. They stay, as paused runs."""
    if bool(names) == should_cancel_all:
        raise UserError("Give either the names of runs or sweeps, or --all.")
    directories = _list_waiting_runs() if should_cancel_all else []
    for name in names or ():
        target = find_run_or_sweep_directory(name, settings_file, assignments)
        directories += _select_waiting_runs(target)
    queueing.cancel_queued_runs(directories)
    if not directories:
        print("No run is waiting.")
        return
    print_escaped(
        f"Cancelled, and now paused: {', '.join(directory.name for directory in directories)}.",
        "`labtui resume NAME --queue` queues one again, and `labtui delete NAME` deletes it.",
    )


def _list_waiting_runs() -> list[RunDirectory]:
    return [item.reader.directory for item in queueing.list_queue() if item.position]


def _select_waiting_runs(target: RunDirectory | SweepDirectory) -> list[RunDirectory]:
    if isinstance(target, RunDirectory):
        return [target]
    members = target.list_runs()
    waiting = [directory for directory in _list_waiting_runs() if directory in members]
    if not waiting:
        raise UserError(f"No run of the sweep {target.name} is waiting in the queue.")
    return waiting


def _print_queue(items: list[QueueItem]) -> None:
    if not items:
        print("Nothing is running or queued. `labtui run NAME --queue` adds a search.")
        return
    statuses = [build_queue_status(item.reader, item.position) for item in items]
    columns = {
        "position": [str(status["position"] or "now") for status in statuses],
        "name": [status["name"] for status in statuses],
        "state": [str(status["state"]) for status in statuses],
        "sweep": [status["sweep"] or "" for status in statuses],
        "host": [status["host"] or "" for status in statuses],
        "progress": [_format_progress(item) for item in items],
    }
    if set(columns["host"]) <= {socket.gethostname(), ""}:
        del columns["host"]
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    print_table(list(columns), zip(*columns.values(), strict=True))
    if all(item.position for item in items):
        hosts = " and ".join(dict.fromkeys(status["host"] or "" for status in statuses))
        print_escaped(
            f"No run is live. If none starts, as after a reboot, run `labtui resume --interrupted` "
            f"on {hosts}."
        )


def _format_progress(item: QueueItem) -> str:
    reader = item.reader
    if reader.live_status.waiting_for and not reader.state.attempts:
        return f"waiting for {reader.live_status.waiting_for}"
    return format_time_left(reader)
