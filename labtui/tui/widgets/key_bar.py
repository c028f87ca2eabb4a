"""The bottom line: as many of the available keys as fit."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.style import Style
from rich.text import Text

from engine.runs.storage.run_reader import RunReader
from labtui.tui.key_bindings import CommandName, DashboardCommand, list_available_commands
from labtui.tui.widgets.line_view import LineView

# While the line is too wide, these commands are hidden, in this order.
_OPTIONAL_COMMANDS: tuple[CommandName, ...] = (
    "predict",
    "evaluate",
    "compare",
    "release_devices",
    "resume_with_changes",
    "stop",
    "confirm",
    "extend",
    "new_search",
    "export",
    "list_processes",
    "list_runs",
)
_LIVE_QUIT_LABEL = "quit (the run continues)"


class KeyHint(NamedTuple):
    key: str
    label: str
    action: str
    """The screen's action that a click on the hint runs."""


class KeyBar(LineView):
    def update_view(self, reader: RunReader | None, layout_hints: Sequence[KeyHint]) -> None:
        commands = list_available_commands(reader)
        # Unlike `line_width`, this is known before the first layout.
        max_width = self.app.size.width - self.styles.padding.width
        if reader and reader.is_live:
            verbose_commands = [
                command._replace(label=_LIVE_QUIT_LABEL) if command.name == "quit" else command
                for command in commands
            ]
            verbose_line = _render_hints(verbose_commands, layout_hints)
            if len(verbose_line) <= max_width:
                self.set_lines([verbose_line])
                return
        line = _render_hints(commands, layout_hints)
        for hidden_name in _OPTIONAL_COMMANDS:
            if len(line) <= max_width:
                break
            commands = [command for command in commands if command.name != hidden_name]
            line = _render_hints(commands, layout_hints)
        self.set_lines([line])


def _render_hints(commands: Sequence[DashboardCommand], layout_hints: Sequence[KeyHint]) -> Text:
    """Return one line with `layout_hints` before the last two commands, help and quit."""
    hints: list[DashboardCommand | KeyHint] = [*commands[:-2], *layout_hints, *commands[-2:]]
    entries = []
    for hint in hints:
        entry = Text.assemble((hint.key, "bold cyan"), f" {hint.label}")
        entry.stylize(Style.from_meta({"@click": f"screen.{hint.action}"}))
        entries.append(entry)
    return Text("  ").join(entries)
