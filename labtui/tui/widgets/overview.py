"""The panel for a run that has no round yet, has failed, or has a confirmation's verdict."""

from rich.text import Text

from engine.runs.storage.candidate_log import CandidateLog
from engine.runs.storage.run_reader import RunReader
from labtui.rendering.paragraphs import render_paragraph
from labtui.rendering.run_overview import (
    render_failure,
    render_log_tail,
    render_queue,
    render_startup,
)
from labtui.tui.dashboard_state import DashboardState
from labtui.tui.widgets.line_view import LineView

_NO_RUN_TEXT = "No run is open. Press n for a new search, or r for the runs."
_MAX_CAUSE_LINE_COUNT = 3
"""Applies above a search tree, which needs the remaining lines."""


class OverviewPanel(LineView):
    """Without a search tree, it has the class `-alone` and takes the tree's area."""

    def __init__(self) -> None:
        super().__init__(id="overview", can_focus=True)
        self._title = ""

    def update_view(self, state: DashboardState) -> None:
        reader = state.run_reader
        is_alone = not state.has_rounds
        is_failed = reader is not None and reader.phase == "failed"
        self.set_class(is_alone, "-alone")
        self.set_class(is_failed, "-failed")
        self.display = is_alone or is_failed or bool(state.verdict)
        if not self.display:
            return
        title = "Failure" if is_failed else "Verdict" if state.verdict else "Run"
        if title != self._title:
            self._title = self.border_title = title
        if reader is None:
            self.set_lines([Text.assemble((_NO_RUN_TEXT, "dim"))])
        elif is_alone:
            self.set_lines(self._render_without_rounds(reader, state))
        elif is_failed:
            self.set_lines(render_failure(reader, self.line_width, _MAX_CAUSE_LINE_COUNT))
        else:
            self.set_lines(render_paragraph(state.verdict, self.line_width))

    def _render_without_rounds(self, reader: RunReader, state: DashboardState) -> list[Text]:
        width = self.line_width
        lines = render_startup(reader, state.run_settings, width)
        if reader.phase == "failed":
            lines = [*render_failure(reader, width, max_cause_line_count=None), Text(), *lines]
        elif state.queue_items:
            lines = [*render_queue(reader, state.queue_items), Text(), *lines]
        log_lines = CandidateLog(reader.directory.log_file).read_tail()
        return lines + render_log_tail(log_lines, width, self.size.height - len(lines))
