"""The dialog that lists, filters and sorts the runs, and acts on them."""

import asyncio
import contextlib
import functools
import itertools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Literal

from textual import on, work
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.widgets import Input, Static

from engine.runs.operations import deletion, lifecycle, queueing
from engine.runs.storage.registry import list_runs
from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.run_reader import RunReader
from labtui.tui.background_tasks import run_in_daemon_thread
from labtui.tui.notifications import show_notification
from labtui.tui.screens.compare import CompareScreen
from labtui.tui.screens.confirm import ConfirmScreen
from labtui.tui.screens.dialog import DialogScreen
from labtui.tui.view_models.compare import CompareViewModel
from labtui.tui.view_models.run_list import RunOrder, RunSummary, RunSummaryCache
from labtui.tui.widgets.form_fields import FieldMessage
from labtui.tui.widgets.inputs import TextInput
from labtui.tui.widgets.line_view import LineView
from labtui.tui.widgets.menu import LineMenu
from labtui.tui.widgets.run_table import RunTable

RunListResult = RunReader | Literal["new"]
"""The run to open, or a request for the new-search form."""

_POLL_INTERVAL_SECONDS = 3
_READ_BATCH_SIZE = 40
_ROW_ACTIONS = ("open_run", "resume_run", "delete_run", "toggle_queued", "move_in_queue")
_DELETE_WARNING = (
    "Its models, logs and results are deleted permanently. Exports and prepared photos are kept."
)
_ACTION_HINTS = "space mark · c compare · p start now · a queue or cancel · + - reorder"
_COMPARE_HINT = "Mark runs with space, the baseline first, or filter them with /. Then press c."


class RunListScreen(DialogScreen[RunListResult]):
    """`directories` are the initial rows. `is_comparing` shows how to compare runs."""

    AUTO_FOCUS = "RunTable"
    DEFAULT_CLASSES = "-full-screen"
    BINDINGS: ClassVar[list[BindingType]] = [
        ("enter", "open_run"),
        ("p", "resume_run"),
        ("d,delete", "delete_run"),
        ("a", "toggle_queued"),
        ("plus", "move_in_queue(-1)"),
        ("minus", "move_in_queue(1)"),
        ("space", "toggle_mark"),
        ("c", "compare_runs"),
        ("slash", "edit_filter"),
        ("s", "sort_by_next_column"),
        ("S", "reverse_order"),
        ("n", "dismiss('new')"),
        ("q", "quit_app"),
        ("escape", "clear_filter_or_close"),
        ("down", "focus_table"),
    ]

    def __init__(
        self,
        runs_path: Path,
        directories: list[RunDirectory],
        cache: RunSummaryCache,
        is_comparing: bool = False,
    ) -> None:
        super().__init__()
        self._runs_path = runs_path
        self._summary_cache = cache
        self._is_comparing = is_comparing
        self._directories = directories
        self._run_order = RunOrder()
        self._poll_requested = asyncio.Event()
        self._filter_input = TextInput("")
        self._filter_input.placeholder = "/ filters by name, state, strategy, backbone or input"
        self._heading = LineView()
        self._table = RunTable()
        self._field_message = FieldMessage()

    def compose(self) -> ComposeResult:
        yield self.create_frame(
            "Runs",
            "enter open · / filter · s S sort · d delete · n new",
            self._filter_input,
            self._heading,
            self._table,
            self._field_message,
            Static(_ACTION_HINTS, classes="key-hints"),
        )

    def on_mount(self) -> None:
        self._update_table()
        self.call_after_refresh(self._poll_runs)

    def on_resize(self) -> None:
        self.call_after_refresh(self._update_table)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in _ROW_ACTIONS and not self._table.summaries:
            return False
        return super().check_action(action, parameters)

    async def action_quit_app(self) -> None:
        # Unlike a binding to `app.quit`, this action is disabled while a task is running.
        await self.app.action_quit()

    def action_edit_filter(self) -> None:
        self._filter_input.focus()

    @on(Input.Submitted)
    def action_focus_table(self) -> None:
        self._table.focus()

    def action_clear_filter_or_close(self) -> None:
        if self._filter_input.value or self._filter_input.has_focus:
            self._filter_input.clear()
            self._table.focus()
        else:
            self.dismiss()

    def action_sort_by_next_column(self) -> None:
        self._set_order(self._run_order.get_next_order())

    def action_reverse_order(self) -> None:
        self._set_order(replace(self._run_order, is_reversed=not self._run_order.is_reversed))

    def action_toggle_mark(self) -> None:
        self._table.toggle_mark()

    def action_compare_runs(self) -> None:
        directories = self._table.marked_directories
        if not directories and self._filter_input.value.strip():
            summaries = self._run_order.sort_for_comparison(self._table.summaries)
            directories = [summary.directory for summary in summaries]
        if directories:
            self.app.push_screen(
                CompareScreen(CompareViewModel(list(directories), self._runs_path))
            )
        else:
            self._field_message.show_hint(_COMPARE_HINT)

    def action_open_run(self) -> None:
        open_run = functools.partial(RunReader.from_directory, self._selected_summary.directory)
        self.close_after_task("Opening", open_run, self._field_message)

    def action_resume_run(self) -> None:
        resume_run = functools.partial(lifecycle.resume_run, self._selected_summary.directory)
        self.close_after_task("Starting", resume_run, self._field_message)

    def action_toggle_queued(self) -> None:
        summary = self._selected_summary
        if summary.is_waiting:
            self._change_queue(lambda: queueing.cancel_queued_runs([summary.directory]))
        else:
            self._change_queue(lambda: queueing.enqueue_run(summary.directory))

    def action_move_in_queue(self, offset: int) -> None:
        summary = self._selected_summary
        position = max(1, (summary.queue_position or 0) + offset)
        self._change_queue(lambda: queueing.move_queued_runs([summary.directory], position))

    @work
    async def action_delete_run(self) -> None:
        directory = self._selected_summary.directory

        def remove_row(warnings: list[str]) -> None:
            self._set_directories([item for item in self._directories if item != directory])
            self._show_selection()
            for warning in warnings:
                show_notification(self, warning, "warning")

        confirm_screen = ConfirmScreen(f"Delete {directory.name}?", _DELETE_WARNING, "delete")
        if await self.app.push_screen_wait(confirm_screen):
            delete_run = functools.partial(deletion.delete_run, directory)
            self.start_task("Deleting", delete_run, self._field_message, remove_row)

    @property
    def _selected_summary(self) -> RunSummary:
        assert self._table.selected_summary
        return self._table.selected_summary

    def _change_queue(self, operation: Callable[[], object]) -> None:
        directories = [self._selected_summary.directory]

        def change_and_read() -> None:
            operation()
            self._summary_cache.update_summaries(directories)

        def show_change(_: None) -> None:
            self._update_table()
            self._show_selection()
            self._poll_requested.set()

        self.start_task("Updating the queue", change_and_read, self._field_message, show_change)

    def _set_order(self, order: RunOrder) -> None:
        self._run_order = order
        self._update_table()
        self._table.set_cursor(0)

    def _set_directories(self, directories: list[RunDirectory]) -> None:
        self._directories = directories
        marked_directories = self._table.marked_directories
        marked_directories[:] = [item for item in marked_directories if item in directories]
        self._update_table()

    @on(Input.Changed)
    def _apply_filter(self) -> None:
        self._update_table()
        self._table.set_cursor(0)

    @on(LineMenu.CursorMoved)
    def _show_selection(self) -> None:
        summary = self._table.selected_summary
        marked_count = len(self._table.marked_directories)
        if summary is None:
            hint = "No run matches the filter." if self._directories else "No runs yet."
        elif marked_count:
            hint = (
                f"{marked_count} marked. The baseline is {self._table.marked_directories[0].name}."
            )
        elif self._is_comparing:
            hint = _COMPARE_HINT
        else:
            counts = f"{len(self._table.summaries)} of {len(self._directories)} runs"
            hint = f"{counts} · {summary.directory.path}"
        self._field_message.show_hint(hint)

    @work
    async def _poll_runs(self) -> None:
        self._update_table()
        self._show_selection()
        # The first pass has batches, so that the top rows are filled before all runs are read.
        for batch in itertools.batched(self._directories, _READ_BATCH_SIZE):
            update = functools.partial(self._summary_cache.update_summaries, batch)
            await run_in_daemon_thread(update)
            self._update_table()
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._poll_requested.wait(), _POLL_INTERVAL_SECONDS)
            self._poll_requested.clear()
            if self.is_active:
                with contextlib.suppress(OSError):  # a run was deleted during the listing
                    self._set_directories(await run_in_daemon_thread(self._read_runs))

    def _read_runs(self) -> list[RunDirectory]:
        directories = list_runs(self._runs_path)
        self._summary_cache.update_summaries(directories)
        return directories

    def _update_table(self) -> None:
        summaries = self._summary_cache.get_summaries(self._directories)
        matches = [item for item in summaries if item.matches_filter(self._filter_input.value)]
        self._table.set_summaries(self._run_order.sort_summaries(matches))
        self._heading.set_lines([self._table.render_heading(self._run_order)])
