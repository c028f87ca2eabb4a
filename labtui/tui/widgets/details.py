"""The selected candidate's curves, blocks and log, and the Pareto front."""

import textwrap
from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content

from engine.runs.storage.candidate_log import CandidateLog
from engine.runs.storage.run_reader import RunReader
from engine.search.candidate import Candidate
from labtui.formatting.escaping import escape_control_characters
from labtui.formatting.status_text import format_candidate, format_short_label
from labtui.rendering.blocks import render_blocks
from labtui.rendering.curves import render_curves
from labtui.rendering.pareto_front import render_pareto_front
from labtui.tui.widgets.line_view import LineView

_PageName = Literal["curves", "architecture", "log", "pareto"]

_PAGE_NAMES: tuple[_PageName, ...] = get_args(_PageName)
_STACKED_PAGE_NAMES: tuple[_PageName, ...] = ("architecture", "curves", "pareto", "log")
_PAGE_TITLES: dict[_PageName, str] = {
    "architecture": "Architecture of {label}",
    "curves": "Learning curves",
    "pareto": "Pareto front",
    "log": "Log",
}
_MAX_LABEL_WIDTH = 24
_MIN_WIDTH_WITH_DATE = 71
_MIN_LOG_MESSAGE_WIDTH = 10


class _CandidateSelection(NamedTuple):
    reader: RunReader
    candidate: Candidate

    @property
    def log(self) -> CandidateLog:
        return CandidateLog(self.reader.directory.get_candidate_log_file(self.candidate.id))


class DetailsPanel(Vertical):
    """A tall terminal shows all pages. A short one shows only the current page."""

    def __init__(self) -> None:
        super().__init__()
        self._pages = {name: LineView(id=name, can_focus=name != "curves") for name in _PAGE_NAMES}
        self._page_index = 0
        self._candidate_selection: _CandidateSelection | None = None
        self._page_titles: dict[_PageName, Content] = {}
        self._page_cache_keys: dict[_PageName, object] = {}

    def compose(self) -> ComposeResult:
        self.switch_page(0)
        for name in _STACKED_PAGE_NAMES:
            yield self._pages[name]

    def switch_page(self, offset: int) -> None:
        self._page_index = (self._page_index + offset) % len(_PAGE_NAMES)
        for name, page in self._pages.items():
            page.set_class(name == _PAGE_NAMES[self._page_index], "-current-page")
        self.call_after_refresh(self._update_pages)

    def update_view(self, reader: RunReader | None, candidate: Candidate | None) -> None:
        self._candidate_selection = None
        if reader and candidate:
            self._candidate_selection = _CandidateSelection(reader, candidate)
        self._update_pages()

    def on_resize(self) -> None:
        self._update_pages()

    def _update_pages(self) -> None:
        """Update each visible page whose title, size or data has changed."""
        for name, page in self._pages.items():
            if not (page.display and page.size.width):
                continue
            title = self._create_page_title(name)
            if title != self._page_titles.get(name):
                self._page_titles[name] = title
                page.border_title = title
            cache_key = (page.size, page.line_width, self._get_data_key(name))
            if cache_key != self._page_cache_keys.get(name):
                self._page_cache_keys[name] = cache_key
                self._update_page(name, page)

    def _create_page_title(self, name: _PageName) -> Content:
        label = "Candidate"
        if self._candidate_selection:
            candidate = self._candidate_selection.candidate
            label = format_short_label(candidate, _MAX_LABEL_WIDTH)
        if self.screen.has_class("-stacked"):
            return Content(_PAGE_TITLES[name].format(label=label))
        tabs = (
            Content.styled(f"‹{tab_name}›", "bold") if tab_name == name else Content(tab_name)
            for tab_name in _PAGE_NAMES
        )
        return Content(f"{label} · ") + Content(" ").join(tabs)

    def _get_data_key(self, name: _PageName) -> object:
        """Return a value that is cheap to compute, and changes whenever the page's data does."""
        if self._candidate_selection is None:
            return None
        reader, candidate = self._candidate_selection
        match name:
            case "curves":
                siblings = reader.state.tree.rounds[candidate.round_number].candidates
                progress = reader.get_progress(candidate)
                status = None if progress.history else (candidate.state, progress.step)
                return (
                    candidate,
                    status,
                    candidate.error,
                    [
                        (len(reader.get_progress(sibling).history), sibling.rung_metrics)
                        for sibling in siblings
                    ],
                )
            case "pareto":
                return candidate, candidate.latency_ms, reader.state.tree.pareto_front
            case "architecture":
                return candidate, candidate.latency_ms, format_candidate(reader, candidate)
            case "log":
                return candidate, self._candidate_selection.log.get_size()

    def _update_page(self, name: _PageName, page: LineView) -> None:
        if self._candidate_selection is None:
            page.set_lines([])
            return
        reader, candidate = self._candidate_selection
        width = page.line_width
        match name:
            case "curves":
                page.set_lines(render_curves(reader, candidate, width, page.size.height))
            case "pareto":
                page.set_lines(render_pareto_front(reader.state.tree, candidate, width))
            case "architecture":
                summary = Text(escape_control_characters(format_candidate(reader, candidate)))
                block_lines = render_blocks(reader.state.tree, candidate, width)
                page.set_lines([*summary.wrap(self.app.console, width), *block_lines])
            case "log":
                should_scroll_to_end = page.is_vertical_scroll_end or not page.has_focus
                page.set_lines(_render_log(self._candidate_selection.log.read_tail(), width))
                if should_scroll_to_end:
                    page.call_after_refresh(page.scroll_end, animate=False, immediate=True)


def _render_log(log_lines: Sequence[str], width: int) -> list[Text]:
    """Wrap each line's message, indented to the right of its timestamp."""
    rendered_lines = []
    for log_line in map(escape_control_characters, log_lines):
        date, _, remainder = log_line.partition(" ")
        time, _, message = remainder.partition(" ")
        prefix = f"{date} {time} " if width >= _MIN_WIDTH_WITH_DATE else f"{time} "
        for part in textwrap.wrap(message, max(_MIN_LOG_MESSAGE_WIDTH, width - len(prefix))):
            rendered_lines.append(Text.assemble((prefix, "dim"), part))
            prefix = " " * len(prefix)
    return rendered_lines or [Text.assemble(("The log is empty.", "dim"))]
