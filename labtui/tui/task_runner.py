"""Runs the dashboard's blocking commands in threads, and tracks those that are pending."""

import enum
from collections.abc import Callable, Mapping

from textual.screen import Screen

from engine.common.errors import UserError
from labtui.tui.background_tasks import run_in_daemon_thread
from labtui.tui.notifications import show_notification


class TaskKind(enum.Enum):
    IN_PROCESS = enum.auto()
    """The task ends when the dashboard exits."""
    EXPORT = enum.auto()
    """A child process continues after the dashboard exits."""
    HALT = enum.auto()
    """A pause or stop, which the controller completes after the dashboard exits."""


class TaskRunner:
    """`on_change` is called whenever a task starts or ends."""

    def __init__(self, screen: Screen[None], on_change: Callable[[], None]) -> None:
        self._screen = screen
        self._on_change = on_change
        self._pending_tasks: dict[str, TaskKind] = {}

    @property
    def pending_tasks(self) -> Mapping[str, TaskKind]:
        """By description, such as "Pausing faces-03"."""
        return self._pending_tasks

    def has_pending_task(self, kind: TaskKind) -> bool:
        return kind in self._pending_tasks.values()

    def start_task[Result](
        self,
        description: str,
        function: Callable[[], Result],
        on_success: Callable[[Result], None] = lambda result: None,
        kind: TaskKind = TaskKind.IN_PROCESS,
    ) -> None:
        """Run `function` in a thread, and show a `UserError` or `OSError` as a notification."""

        async def run_task() -> None:
            try:
                on_success(await run_in_daemon_thread(function))
            except (UserError, OSError) as error:
                show_notification(self._screen, error, "error")
            finally:
                del self._pending_tasks[description]
                self._on_change()

        if description in self._pending_tasks:  # the key was pressed twice
            return
        self._pending_tasks[description] = kind
        self._on_change()
        self._screen.run_worker(run_task())
