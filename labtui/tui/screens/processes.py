"""The dialog that lists the processes on every GPU."""

import asyncio
from typing import ClassVar

from rich.text import Text
from textual import on, work
from textual.app import ComposeResult
from textual.binding import BindingType

from engine.cluster.server_snapshot import ServerSnapshot
from engine.cluster.telemetry_monitor import TelemetryMonitor
from labtui.rendering.processes import render_process_table
from labtui.tui.background_tasks import run_in_daemon_thread
from labtui.tui.dashboard_state import DashboardState
from labtui.tui.screens.dialog import DialogScreen
from labtui.tui.widgets.form_fields import FieldMessage
from labtui.tui.widgets.line_view import LineView
from labtui.tui.widgets.menu import LineMenu

_POLL_INTERVAL_SECONDS = 2


class ProcessScreen(DialogScreen[None]):
    """It has its own agents, since a run's stored telemetry has no command lines."""

    BINDINGS: ClassVar[list[BindingType]] = [("u,q", "dismiss")]
    DEFAULT_CLASSES = "-full-screen"

    def __init__(self, state: DashboardState) -> None:
        super().__init__()
        self._dashboard_state = state
        self._monitor = TelemetryMonitor(include_command_lines=True)
        self._commands: list[str] = []
        self._heading = LineView()
        self._menu = LineMenu()
        self._command_message = FieldMessage()

    def compose(self) -> ComposeResult:
        yield self.create_frame(
            "GPU processes", "↑↓ full command", self._heading, self._menu, self._command_message
        )

    def on_mount(self) -> None:
        self._poll_processes()

    async def on_unmount(self) -> None:
        await self._monitor.set_servers(())

    @work
    async def _poll_processes(self) -> None:
        state = self._dashboard_state
        while True:
            labels_by_uuid = await run_in_daemon_thread(state.workloads.read_labels)
            table = render_process_table(self._list_servers(), labels_by_uuid)
            self._commands = table.commands
            self._heading.set_lines([Text("  ") + table.heading])
            self._menu.set_lines(table.rows)
            if self._menu.cursor_index >= len(table.rows):
                self._menu.set_cursor(len(table.rows))
            self._show_command()
            await self._monitor.set_servers(state.monitored_servers)
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)

    def _list_servers(self) -> list[ServerSnapshot]:
        """Use the dashboard's snapshot where this dialog has no agent, as on Slurm."""
        connected = {server.name: server for server in self._monitor.snapshots if server.status}
        return [connected.get(server.name, server) for server in self._dashboard_state.servers]

    @on(LineMenu.CursorMoved)
    def _show_command(self) -> None:
        command = "No server is connected. Slurm partitions are listed only during a run."
        if self._commands:
            command = self._commands[self._menu.cursor_index]
        self._command_message.show_hint(command)
