"""The dialog that lists the keys and the state symbols."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType

from labtui.rendering.tree import STATE_MARKERS
from labtui.tui.key_bindings import COMMANDS
from labtui.tui.screens.dialog import DialogScreen
from labtui.tui.widgets.line_view import LineView

_NAVIGATION_KEYS = (
    ("↑ ↓ space", "Select a candidate; collapse or expand its round"),
    ("enter ← →", "Its curves, architecture, log and the Pareto front"),
    ("tab", "Move to the servers or the log, to scroll them"),
    (": ctrl+p", "Find any command by name"),
)
_LEGEND_LINES = (
    "[5,15] has blocks 5 and 15 replicated. The control is the baseline: it",
    "has no replicas, trains as long, and may still be the best model.",
)


class HelpScreen(DialogScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [("?,q,enter", "dismiss")]

    def compose(self) -> ComposeResult:
        command_keys = [(command.key, command.description) for command in COMMANDS]
        key_lines = [
            Text.assemble((f"{key:>9}  ", "bold cyan"), description)
            for key, description in (*command_keys, *_NAVIGATION_KEYS)
        ]
        marker_line = Text("  ").join(
            Text.assemble((marker, style), f" {state}")
            for state, (marker, style) in STATE_MARKERS.items()
        )
        legend_lines = [Text.assemble((line, "dim")) for line in _LEGEND_LINES]
        page = LineView(can_focus=True)
        page.set_lines([*key_lines, Text(), marker_line, *legend_lines])
        yield self.create_frame("Help", "↑↓ scroll", page)
