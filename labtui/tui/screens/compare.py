"""The dialog that shows the comparison of runs, and writes its tables and charts."""

from typing import ClassVar

from textual import on, work
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.widgets import Input

from engine.common.errors import UserError
from engine.reporting.table_model import ReportTable
from labtui.rendering.comparison import render_comparison
from labtui.tui.background_tasks import run_in_daemon_thread
from labtui.tui.screens.dialog import DialogScreen
from labtui.tui.view_models.compare import CompareViewModel
from labtui.tui.widgets.form_fields import FieldMessage
from labtui.tui.widgets.inputs import DirectoryInput
from labtui.tui.widgets.line_view import LineView


class CompareScreen(DialogScreen[None]):
    DEFAULT_CLASSES = "-full-screen"
    BINDINGS: ClassVar[list[BindingType]] = [
        ("left,h", "scroll_columns(-1)"),
        ("right,l", "scroll_columns(1)"),
        ("q", "dismiss"),
    ]

    def __init__(self, view_model: CompareViewModel) -> None:
        super().__init__()
        self._view_model = view_model
        self._table: ReportTable | None = None
        self._skipped_column_count = 0
        self._table_view = LineView(can_focus=True)
        self._field_message = FieldMessage("Reading the runs…")
        self._output_input = DirectoryInput("")
        self._output_input.placeholder = "Tab, and type a directory, to write LaTeX, CSV and charts"

    def compose(self) -> ComposeResult:
        children = (self._table_view, self._field_message, self._output_input)
        yield self.create_frame("Compare", "arrows scroll · tab output", *children)

    def on_mount(self) -> None:
        self._load_table()

    def on_resize(self) -> None:
        self.call_after_refresh(self._update_table)

    def action_scroll_columns(self, offset: int) -> None:
        if self._table:
            max_count = len(self._table.headings) - self._table.text_column_count - 1
            self._skipped_column_count = max(0, min(max_count, self._skipped_column_count + offset))
            self._update_table()

    @on(Input.Submitted)
    def _write_files(self) -> None:
        output_text = self._output_input.value
        self.start_task(
            "Writing the files",
            lambda: self._view_model.write_files(output_text),
            self._field_message,
            self._field_message.show_hint,
        )

    @work
    async def _load_table(self) -> None:
        try:
            self._table = await run_in_daemon_thread(self._view_model.read_table)
        except (UserError, OSError) as error:
            self._field_message.show_error(error)
            return
        self._field_message.show_hint("")
        self._update_table()

    def _update_table(self) -> None:
        if self._table:
            width = self._table_view.size.width - 1  # the scrollbar may appear
            lines = render_comparison(self._table, width, self._skipped_column_count)
            self._table_view.set_lines(lines)
