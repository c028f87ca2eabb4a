"""The Textual application. Exiting it never affects a run."""

import functools
import gc
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

from textual.app import App, SystemCommand
from textual.binding import Binding, BindingType
from textual.screen import Screen

from engine.runs.storage.run_directory import RunDirectory
from engine.settings.schema import Settings
from labtui.tui.dashboard_state import DashboardState
from labtui.tui.key_bindings import COMMANDS
from labtui.tui.screens.dashboard import MIN_WIDE_WIDTH, DashboardScreen
from labtui.tui.terminal_driver import SshTolerantDriver
from labtui.tui.theme import ANSI_THEME, THEME


class DashboardApp(App[bool]):
    """The dashboard of `run`, or of the first live run. `run()` returns whether an export is
    still in progress.

    `demo_export` is the directory to which the best model is exported once `run` finishes.
    `assignments` and `settings_file` are the values of `--set` and `--settings`. With
    `should_reload_settings`, `settings` came from those, and each form loads them again.
    """

    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", priority=True)]
    TITLE = "labtui"
    CSS_PATH = "app.tcss"
    ALLOW_SELECT = False
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (MIN_WIDE_WIDTH, "-wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "-short"), (40, "-tall")]  # noqa: RUF012

    def __init__(
        self,
        settings: Settings,
        run: RunDirectory | None = None,
        *,
        demo_export: Path | None = None,
        assignments: Sequence[str] = (),
        settings_file: Path | None = None,
        should_reload_settings: bool = False,
    ) -> None:
        super().__init__(driver_class=SshTolerantDriver)
        self.animation_level = "none"  # every frame is traffic over SSH
        self.register_theme(THEME)
        self.theme = THEME.name
        self.ansi_theme_dark = ANSI_THEME
        self._dashboard_state = DashboardState(
            settings, assignments, settings_file, should_reload_settings
        )
        self._dashboard_state.open_initial_run(run)
        self._dashboard_screen = DashboardScreen(self._dashboard_state, demo_export)

    def get_default_screen(self) -> Screen[None]:
        return self._dashboard_screen

    def on_ready(self) -> None:
        # Without the start-up objects, a garbage collection is too short to delay a key press.
        gc.freeze()

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        reader = self._dashboard_state.run_reader
        for command in filter(lambda command: command.is_listed(reader), COMMANDS):
            callback = functools.partial(screen.run_action, command.action)
            yield SystemCommand(f"{command.description} ({command.key})", "", callback)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "command_palette" or self.screen is self._dashboard_screen

    async def action_quit(self) -> None:
        actions = self._dashboard_screen.actions
        self.exit(actions.is_exporting, message=actions.format_exit_message() or None)
