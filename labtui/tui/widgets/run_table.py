"""The table of the run list. It renders only the visible rows."""

import time
from collections.abc import Sequence

from rich.text import Text

from engine.runs.storage.run_directory import RunDirectory
from labtui.formatting.escaping import escape_control_characters
from labtui.formatting.status_text import PHASE_STYLES, format_duration, shorten_label
from labtui.rendering.tables import Column, render_row
from labtui.tui.view_models.run_list import RunOrder, RunSummary
from labtui.tui.widgets.menu import LineMenu

_MIN_NAME_WIDTH = 6
_LABEL_WIDTH = 12
_MARK_WIDTH = 2
_CURSOR_WIDTH = 2
_SEPARATOR_WIDTH = 2
_NAME_COLUMN = Column("Name")
# From the right, those that do not fit are omitted. A `max_width` is the column's fixed width.
_FIXED_COLUMNS = (
    Column("State", max_width=11),
    Column("Updated", max_width=12),
    Column("Val acc", "right", 8),
    Column("Test acc", "right", 9),
    Column("Best model", max_width=_LABEL_WIDTH),
    Column("Time", "right", 8),
    Column("Strategy", max_width=12),
    Column("Backbone, input", max_width=24),
)
_REQUIRED_COLUMN_COUNT = 4
_STATE_STYLES = PHASE_STYLES | {"damaged": "red"}


class RunTable(LineMenu):
    def __init__(self) -> None:
        self.summaries: Sequence[RunSummary] = ()
        self.marked_directories: list[RunDirectory] = []
        """In the order in which they were marked."""
        self._columns = [_NAME_COLUMN]
        self._column_widths = [_MIN_NAME_WIDTH]
        super().__init__()

    @property
    def selected_summary(self) -> RunSummary | None:
        return self.summaries[self.cursor_index] if self.summaries else None

    def set_summaries(self, summaries: Sequence[RunSummary]) -> None:
        """Show `summaries`. The cursor stays on its run, or else at its index."""
        selected = self.selected_summary
        directories = [summary.directory for summary in summaries]
        index = min(self.cursor_index, max(0, len(summaries) - 1))
        if selected and selected.directory in directories:
            index = directories.index(selected.directory)
        has_moved = index != self.cursor_index
        self.summaries, self.cursor_index = summaries, index
        self._fit_columns()
        self.refresh_changed_lines(len(summaries))
        if has_moved:
            self.set_cursor(index)

    def toggle_mark(self) -> None:
        """Mark or unmark the selected run, and move to the next."""
        if summary := self.selected_summary:
            if summary.directory in self.marked_directories:
                self.marked_directories.remove(summary.directory)
            else:
                self.marked_directories.append(summary.directory)
            self.action_move_cursor(1)

    def render_heading(self, order: RunOrder) -> Text:
        arrow = "▼" if order.is_descending else "▲"
        cells = [
            Text(column.heading + arrow, "bold")
            if column.heading == order.key
            else Text(column.heading, "dim")
            for column in self._columns
        ]
        row = render_row(self._columns, self._column_widths, cells)
        return Text(" " * (_CURSOR_WIDTH + _MARK_WIDTH)) + row

    def get_row(self, index: int) -> Text:
        summary = self.summaries[index]
        mark = "● " if summary.directory in self.marked_directories else "  "
        cells = _render_cells(summary)[: len(self._columns)]
        return Text.assemble((mark, "cyan"), render_row(self._columns, self._column_widths, cells))

    def _fit_columns(self) -> None:
        name_lengths = (len(summary.directory.name) for summary in self.summaries)
        name_width = max([_MIN_NAME_WIDTH, *name_lengths])
        widths = [column.max_width or 0 for column in _FIXED_COLUMNS]

        def get_free_width() -> int:
            used_width = _CURSOR_WIDTH + _MARK_WIDTH + sum(widths) + _SEPARATOR_WIDTH * len(widths)
            return self.line_width - used_width

        while len(widths) > _REQUIRED_COLUMN_COUNT and get_free_width() < name_width:
            widths.pop()
        self._columns = [_NAME_COLUMN, *_FIXED_COLUMNS[: len(widths)]]
        self._column_widths = [max(_MIN_NAME_WIDTH, min(name_width, get_free_width())), *widths]


def _render_cells(summary: RunSummary) -> list[Text]:
    state = f"queued #{summary.queue_position}" if summary.queue_position else summary.state
    updated = summary.updated_at and time.strftime(
        "%b %d %H:%M", time.localtime(summary.updated_at)
    )
    accuracies = (summary.val_accuracy, summary.test_accuracy)
    return [
        Text(escape_control_characters(summary.directory.name), "bold"),
        Text(state, _STATE_STYLES.get(summary.state, "dim")),
        Text(updated or "", "dim"),
        *(Text("" if accuracy is None else f"{accuracy:.2f} %") for accuracy in accuracies),
        Text(shorten_label(summary.best_label, _LABEL_WIDTH)),
        Text(format_duration(summary.elapsed_seconds) if summary.elapsed_seconds else ""),
        Text(summary.strategy),
        Text(summary.model),
    ]
