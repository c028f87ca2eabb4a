"""The commands that install, check and monitor servers, and release their devices."""

import asyncio
import json
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from engine.cluster.device_ids import DeviceSelector
from engine.cluster.telemetry_monitor import poll_servers_once
from engine.common.errors import UserError
from engine.provisioning.check_result import CheckResult
from engine.runs.operations import device_release, sweep_lifecycle
from engine.runs.operations.validation import validate_model
from engine.runs.storage.sweep_directory import SweepDirectory
from engine.settings.loading import find_settings_file, load_settings
from labtui.cli.commands.options import (
    AssignmentsOption,
    JsonOption,
    RunOrSweepArgument,
    SettingsFileOption,
    find_run_or_sweep_directory,
)
from labtui.cli.terminal import print_escaped
from labtui.formatting.escaping import escape_control_characters
from labtui.formatting.status_text import format_run_plan
from labtui.rendering.servers import render_servers

DevicesArgument = Annotated[
    list[str], typer.Argument(metavar="DEVICE...", help="Such as server2:0, or a whole server.")
]

_TOPIC_WIDTH = 9


def install_server(
    server_name: Annotated[str, typer.Argument(metavar="SERVER", help="Its name in the settings.")],
    settings_file: SettingsFileOption = None,
    assignments: AssignmentsOption = None,
) -> None:
    """Make a server ready over SSH, and prove it with a training step."""
    from engine.provisioning.installer import set_up_server

    settings = load_settings(settings_file, assignments)
    servers_by_name = {server.name: server for server in settings.effective_servers}
    if server_name not in servers_by_name:
        raise UserError(
            f"The settings list no server {server_name!r}, only {', '.join(servers_by_name)}. "
            "Add it under [[servers]], with its `name` and `ssh`."
        )
    asyncio.run(set_up_server(servers_by_name[server_name], print_escaped))


def run_diagnostics(
    settings_file: SettingsFileOption = None, assignments: AssignmentsOption = None
) -> None:
    """Check every server, and say how to fix what is wrong. Exits 1 if anything is."""
    from engine.provisioning.diagnostics import diagnose_servers

    settings = load_settings(settings_file, assignments)
    validate_model(settings)
    print(format_run_plan(settings, settings_file or find_settings_file()))
    results_by_server = asyncio.run(diagnose_servers(settings))
    console = Console(soft_wrap=True)
    for server_name, results in results_by_server.items():
        console.print(Text(server_name, "bold"))
        for result in results:
            _print_check_result(console, result)
    if any(result.has_failed for results in results_by_server.values() for result in results):
        raise typer.Exit(1)


def show_servers(
    as_json: JsonOption = False,
    settings_file: SettingsFileOption = None,
    assignments: AssignmentsOption = None,
) -> None:
    """Show every server's GPUs, CPU, memory and disk, and who is on them."""
    snapshots = asyncio.run(poll_servers_once(load_settings(settings_file, assignments)))
    if as_json:
        print(json.dumps([snapshot.to_json() for snapshot in snapshots], indent=2))
    else:
        console = Console(soft_wrap=True)
        console.print(Text("\n").join(render_servers(snapshots, {}, console.width)))


def release_devices(
    run_name: RunOrSweepArgument,
    device_names: DevicesArgument,
    settings_file: SettingsFileOption = None,
    assignments: AssignmentsOption = None,
) -> None:
    """Hand devices back while the search goes on."""
    target = find_run_or_sweep_directory(run_name, settings_file, assignments)
    if isinstance(target, SweepDirectory):
        sweep_lifecycle.release_sweep_devices(target, _parse_selectors(device_names))
    else:
        device_release.release_devices(target, _parse_selectors(device_names))
    print(f"{run_name} has released {' '.join(device_names)}. `labtui reclaim` undoes that.")


def reclaim_devices(
    run_name: RunOrSweepArgument,
    device_names: DevicesArgument,
    settings_file: SettingsFileOption = None,
    assignments: AssignmentsOption = None,
) -> None:
    """Let a search use released devices again, once they are free."""
    target = find_run_or_sweep_directory(run_name, settings_file, assignments)
    if isinstance(target, SweepDirectory):
        sweep_lifecycle.reclaim_sweep_devices(target, _parse_selectors(device_names))
    else:
        device_release.reclaim_devices(target, _parse_selectors(device_names))
    print(f"{run_name} may use {' '.join(device_names)} again.")


def _parse_selectors(device_names: list[str]) -> list[DeviceSelector]:
    return [DeviceSelector.from_string(device_name) for device_name in device_names]


def _print_check_result(console: Console, result: CheckResult) -> None:
    marker = ("✗", "red") if result.has_failed else ("✓", "green")
    message = escape_control_characters(result.message)
    console.print(Text.assemble("  ", marker, f" {result.topic:<{_TOPIC_WIDTH}}{message}"))
    if result.has_failed:
        fix = escape_control_characters(result.fix)
        console.print(Text(f"    {'fix:':<{_TOPIC_WIDTH}}{fix}", "yellow"))
