"""The main screen: the servers, the search tree and the details of the selected candidate."""

import asyncio
import contextlib
from pathlib import Path
from typing import ClassVar, cast

from textual import on, work
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Container
from textual.screen import Screen

from labtui.formatting.event_messages import EventMessage
from labtui.tui.actions import DashboardActions
from labtui.tui.dashboard_state import DashboardState
from labtui.tui.key_bindings import COMMANDS, CommandName, get_command
from labtui.tui.notifications import show_notification
from labtui.tui.widgets.details import DetailsPanel
from labtui.tui.widgets.key_bar import KeyBar, KeyHint
from labtui.tui.widgets.menu import LineMenu
from labtui.tui.widgets.overview import OverviewPanel
from labtui.tui.widgets.search_tree import SearchTreePanel
from labtui.tui.widgets.servers import ServerPanel, ServerStrip
from labtui.tui.widgets.status_banner import StatusBanner
from labtui.tui.widgets.status_bar import StatusBar

MIN_WIDE_WIDTH = 130
"""From this width on, the details are beside the tree instead of under it."""
_POLL_INTERVAL_SECONDS = 1
_SLOW_READ_SECONDS = 2
_MAX_NOTIFICATION_COUNT = 3
_NOTIFICATION_TIMEOUT_SECONDS = {"information": 8, "warning": 15, "error": 60}
_BORDER_HEIGHT = 2
_MIN_STACKED_HEIGHT = 32
"""For all pages of the details, the status bar and the key bar."""
_MIN_TREE_HEIGHT = 10
_SHOW_DETAILS_HINT = KeyHint("↵", "details", "show_details")
_SWITCH_PAGE_HINT = KeyHint("←→", "page", "switch_page(1)")
_HIDE_DETAILS_HINT = KeyHint("esc", "back", "hide_details")


class DashboardScreen(Screen[None]):
    """The class `-stacked` shows all pages of the details at once, and `-paged` one at a time.

    On a narrow, paged screen, `-details` shows that page, and reduces the servers to a strip.
    """

    AUTO_FOCUS = "#tree"
    BINDINGS: ClassVar[list[BindingType]] = [
        *((command.key, command.action) for command in COMMANDS),
        ("colon", "app.command_palette"),
        ("enter", "toggle_details"),
        ("escape", "hide_details"),
        ("left,h", "switch_page(-1)"),
        ("right,l", "switch_page(1)"),
    ]

    def __init__(self, state: DashboardState, demo_output_directory: Path | None) -> None:
        super().__init__()
        self._dashboard_state = state
        self._poll_requested = asyncio.Event()
        self._notification_count = 0
        self.actions = DashboardActions(self, state, self._request_poll, demo_output_directory)
        self._status_bar = StatusBar()
        self._banner = StatusBanner()
        self._server_panel = ServerPanel()
        self._server_strip = ServerStrip()
        self._overview_panel = OverviewPanel()
        self._tree_panel = SearchTreePanel()
        self._details_panel = DetailsPanel()
        self._search_area = Container(self._tree_panel, self._details_panel, id="search")
        self._layout_key: object = None
        self._key_bar = KeyBar()

    def compose(self) -> ComposeResult:
        yield self._status_bar
        yield self._banner
        yield self._server_panel
        yield self._server_strip
        yield self._overview_panel
        yield self._search_area
        yield self._key_bar

    def on_mount(self) -> None:
        self._update_panels()
        self._poll_state()
        if self._dashboard_state.run_reader is None and not self._dashboard_state.read_error:
            self.actions.show_start_dialog()

    async def on_unmount(self) -> None:
        await self._dashboard_state.stop_monitoring()

    def on_resize(self) -> None:
        self.call_after_refresh(self._update_panels)

    def on_screen_resume(self) -> None:
        self._update_panels()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "run_command":
            return get_command(cast(CommandName, parameters[0])).is_listed(
                self._dashboard_state.run_reader
            )
        return True

    def action_run_command(self, name: CommandName) -> None:
        command = get_command(name)
        if command.is_available(self._dashboard_state.run_reader):
            self.actions.run_command(name)
        elif command.requirement:
            timeout_seconds = _NOTIFICATION_TIMEOUT_SECONDS["information"]
            show_notification(self, command.requirement, timeout_seconds=timeout_seconds)

    def action_show_details(self) -> None:
        self._set_details_visible(True)

    def action_hide_details(self) -> None:
        self._set_details_visible(False)
        self.app.clear_notifications()

    def action_toggle_details(self) -> None:
        self._set_details_visible(not self.has_class("-details"))

    def action_switch_page(self, offset: int) -> None:
        if self._details_panel.display:
            self._details_panel.switch_page(offset)
        self._set_details_visible(True)

    def _set_details_visible(self, is_visible: bool) -> None:
        if not self._dashboard_state.has_rounds:
            return
        self.set_class(is_visible, "-details")
        self._tree_panel.focus()
        self.call_after_refresh(self._update_panels)

    @work(exclusive=True, group="refresh")
    async def _poll_state(self) -> None:
        while self.app.is_running:
            self._notify_events(await self._read_state_updates())
            self.actions.export_demo_if_finished()
            self._update_panels()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._poll_requested.wait(), _POLL_INTERVAL_SECONDS)
            self._poll_requested.clear()

    async def _read_state_updates(self) -> list[EventMessage]:
        read_task = asyncio.create_task(self._dashboard_state.read_updates())
        while True:
            await asyncio.wait([read_task], timeout=_SLOW_READ_SECONDS)
            if read_task.done():
                return read_task.result()
            self._update_banner()  # while the file system hangs, the banner shows the status's age

    def _request_poll(self) -> None:
        self._update_panels()
        self._poll_requested.set()

    def _notify_events(self, messages: list[EventMessage]) -> None:
        """Show at most `_MAX_NOTIFICATION_COUNT` at once, so that they cannot cover the screen."""
        notifications = [(text.strip(), severity) for text, severity in messages if severity]
        notifications = notifications[-_MAX_NOTIFICATION_COUNT:]
        self._notification_count += len(notifications)
        if self._notification_count > _MAX_NOTIFICATION_COUNT:
            self.app.clear_notifications()
            self._notification_count = len(notifications)
        for text, severity in notifications:
            timeout_seconds = _NOTIFICATION_TIMEOUT_SECONDS[severity]
            show_notification(self, text, severity, timeout_seconds=timeout_seconds)

    def _update_panels(self) -> None:
        # Behind a dialog, any change would repaint the whole terminal.
        if not (self.app.is_running and self.is_active):
            return
        state = self._dashboard_state
        reader = state.run_reader
        self._status_bar.update_view(reader)
        self._update_banner()
        servers = state.servers
        self._server_panel.update_view(servers, state.get_labels_by_device(), state.load_history)
        self._server_strip.update_view(servers)
        self._overview_panel.update_view(state)
        self._update_layout()
        self._tree_panel.update_view(reader)
        self._update_details()
        self._key_bar.update_view(reader, self._get_layout_key_hints())

    def _update_layout(self) -> None:
        """Select the panels to show. After a change, update them again with their new sizes."""
        has_rounds = self._dashboard_state.has_rounds
        # The server panel counts even while the strip replaces it, or the layout would oscillate.
        upper_height = self._server_panel.line_count + _BORDER_HEIGHT
        if self._overview_panel.display:
            upper_height += self._overview_panel.line_count + _BORDER_HEIGHT
        width, height = self.app.size
        min_height = _MIN_STACKED_HEIGHT + (0 if width >= MIN_WIDE_WIDTH else _MIN_TREE_HEIGHT)
        is_stacked = height - upper_height >= min_height
        layout_key = (has_rounds, is_stacked, upper_height)
        if layout_key == self._layout_key:
            return
        self._layout_key = layout_key
        self.update_classes({"-stacked": is_stacked, "-paged": not is_stacked})
        if has_rounds != self._search_area.display:
            self._search_area.display = has_rounds
            self.remove_class("-details")
            (self._tree_panel if has_rounds else self._overview_panel).focus()
        self.call_after_refresh(self._update_panels)

    def _update_banner(self) -> None:
        state = self._dashboard_state
        messages = [state.read_error, self.actions.status_text]
        self._banner.update_view(state.run_reader, messages, state.other_live_run_names)

    @on(LineMenu.CursorMoved)
    def _update_details(self) -> None:
        tree_panel = self._tree_panel
        self._details_panel.update_view(tree_panel.run_reader, tree_panel.selected_candidate)

    def _get_layout_key_hints(self) -> list[KeyHint]:
        if self._tree_panel.selected_candidate is None or self.has_class("-stacked"):
            return []
        if self.has_class("-wide"):
            return [_SWITCH_PAGE_HINT]
        if self.has_class("-details"):
            return [_SWITCH_PAGE_HINT, _HIDE_DETAILS_HINT]
        return [_SHOW_DETAILS_HINT]
