"""The table of dashboard commands, from which bindings, key bar, help and palette are built."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from engine.runs.storage.run_reader import RunReader
from labtui.formatting.status_text import is_confirmation

CommandName = Literal[
    "new_search",
    "pause",
    "resume",
    "resume_with_changes",
    "stop",
    "release_devices",
    "list_processes",
    "export",
    "list_runs",
    "compare",
    "confirm",
    "extend",
    "evaluate",
    "predict",
    "help",
    "quit",
]


class DashboardCommand(NamedTuple):
    name: CommandName
    key: str
    label: str
    description: str
    is_available: Callable[[RunReader | None], bool] = lambda reader: True
    """A predicate on the open run, which is None if no run is open."""
    requirement: str = ""
    """If set, the command stays listed while it is unavailable, and then shows this message."""

    def is_listed(self, reader: RunReader | None) -> bool:
        return bool(self.requirement) or self.is_available(reader)

    @property
    def action(self) -> str:
        """The Textual action string, which calls `DashboardScreen.action_run_command`."""
        return f"run_command('{self.name}')"


def _is_pausable(reader: RunReader | None) -> bool:
    return reader is not None and reader.phase in ("queued", "preparing", "running")


def _is_resumable(reader: RunReader | None) -> bool:
    return reader is not None and reader.phase in ("paused", "interrupted", "failed")


def _is_stoppable(reader: RunReader | None) -> bool:
    return _is_pausable(reader) or _is_resumable(reader)


def _is_finished_search(reader: RunReader | None) -> bool:
    if reader is None or reader.phase != "finished":
        return False
    return not is_confirmation(reader.state.tree)


def _has_model(reader: RunReader | None) -> bool:
    return reader is not None and reader.state.tree.result is not None


COMMANDS = (
    DashboardCommand("new_search", "n", "new", "Start or queue a new search"),
    DashboardCommand(
        "pause", "p", "pause", "Pause: checkpoint, and free the devices", _is_pausable
    ),
    DashboardCommand("resume", "p", "resume", "Resume from the last checkpoints", _is_resumable),
    DashboardCommand(
        "resume_with_changes",
        "m",
        "mode",
        "Resume in another mode, or on other devices",
        _is_resumable,
    ),
    DashboardCommand(
        "stop", "s", "stop", "Stop the search, and test its best model", _is_stoppable
    ),
    DashboardCommand(
        "release_devices",
        "g",
        "release",
        "Release GPUs to other users, or reclaim them",
        _is_stoppable,
    ),
    DashboardCommand("list_processes", "u", "processes", "List the GPU processes and their users"),
    DashboardCommand("export", "e", "export", "Export the best model, or any kept one", _has_model),
    DashboardCommand("list_runs", "r", "runs", "List the runs: filter, sort, open or delete"),
    DashboardCommand("compare", "c", "compare", "Compare runs"),
    DashboardCommand(
        "confirm",
        "f",
        "confirm",
        "Confirm a finished search's gain over several seeds",
        _is_finished_search,
        requirement="Only a finished search can be confirmed. Press r to open one.",
    ),
    DashboardCommand(
        "extend",
        "x",
        "extend",
        "Extend a finished search by more rounds",
        _is_finished_search,
        requirement="Only a finished search can be extended. Press r to open one.",
    ),
    DashboardCommand("evaluate", "v", "evaluate", "Evaluate an export on labelled photos"),
    DashboardCommand("predict", "i", "predict", "Predict who is in photos, with an export"),
    DashboardCommand("help", "?", "help", "Show the keys, and what the symbols mean"),
    DashboardCommand("quit", "q", "quit", "Quit the dashboard; runs continue"),
)


def get_command(name: CommandName) -> DashboardCommand:
    return next(command for command in COMMANDS if command.name == name)


def list_available_commands(reader: RunReader | None) -> list[DashboardCommand]:
    return [command for command in COMMANDS if command.is_available(reader)]
