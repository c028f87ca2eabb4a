"""The search tree panel, with collapsible rounds."""

from typing import ClassVar

from rich.text import Text
from textual.binding import BindingType

from engine.runs.storage.run_reader import RunReader
from engine.search.candidate import Candidate
from engine.search.tree import SearchRound, SearchTree, select_best_candidate
from labtui.rendering.tree import TreeRow, list_tree_rows, render_tree_row
from labtui.tui.widgets.menu import LineMenu

_MAX_EXPANDED_ROUND_COUNT = 3


class SearchTreePanel(LineMenu):
    """Old rounds collapse. The cursor tracks a running candidate until the operator moves it."""

    BINDINGS: ClassVar[list[BindingType]] = [("space", "toggle_round")]

    def __init__(self) -> None:
        self.run_reader: RunReader | None = None
        self._rows: list[TreeRow] = []
        self._expansion_overrides: dict[int, bool] = {}
        """Whether the operator has expanded or collapsed a round, by round number."""
        self._pinned_row: TreeRow | None = None
        """The row to which the operator has moved the cursor."""
        self._round_count = 0
        self._first_expanded_round = 0
        super().__init__("Search", id="tree")

    @property
    def selected_candidate(self) -> Candidate | None:
        """The candidate at the cursor. On a round's row, the best candidate of that round."""
        if not (self.run_reader and self._rows):
            return None
        row = self._rows[self.cursor_index]
        search_round = self.run_reader.state.tree.rounds[row.round]
        return (
            row.candidate
            or search_round.winner
            or select_best_candidate(search_round.candidates)
            or search_round.candidates[0]
        )

    def update_view(self, reader: RunReader | None) -> None:
        if reader is not self.run_reader:
            self.run_reader = reader
            self._expansion_overrides = {}
            self._pinned_row = None
        previous_position = (self.cursor_index, len(self._rows))
        self._update_rows(reader.state.tree if reader else None)
        self.refresh_changed_lines(len(self._rows))
        if (self.cursor_index, len(self._rows)) != previous_position:
            self.call_after_refresh(self._scroll_to_cursor)
        subtitle = "best val accuracy % · Δ vs parent" if self._round_count else None
        if subtitle != self.border_subtitle:
            self.border_subtitle = subtitle

    def on_resize(self) -> None:
        self._scroll_to_cursor()

    def get_row(self, index: int) -> Text:
        assert self.run_reader
        row = self._rows[index]
        is_expanded = self._is_round_expanded(self.run_reader.state.tree.rounds[row.round])
        return render_tree_row(self.run_reader, row, is_expanded)

    def action_move_cursor(self, offset: int) -> None:
        super().action_move_cursor(offset)
        self._pinned_row = self._rows[self.cursor_index] if self._rows else None

    def action_toggle_round(self) -> None:
        if not (self.run_reader and self._rows):
            return
        round_number = self._rows[self.cursor_index].round
        if round_number == 0:  # round 0 has a single row
            return
        search_round = self.run_reader.state.tree.rounds[round_number]
        self._expansion_overrides[round_number] = not self._is_round_expanded(search_round)
        self._pinned_row = TreeRow(round_number)
        self.update_view(self.run_reader)

    def _update_rows(self, tree: SearchTree | None) -> None:
        round_count = len(tree.rounds) if tree else 0
        is_latest_pinned = self._pinned_row and self._pinned_row.round == self._round_count - 1
        if is_latest_pinned and round_count != self._round_count:
            self._pinned_row = None  # a cursor in the latest round moves on to the new round
        self._round_count = round_count
        if tree is None or round_count == 0:
            self._rows = []
            self.cursor_index = 0
            return
        self._first_expanded_round = _get_first_expanded_round(tree, self.size.height)
        self._rows = list_tree_rows(tree, self._is_round_expanded)
        self.cursor_index = self._find_cursor_index(tree)

    def _scroll_to_cursor(self) -> None:
        if self._pinned_row is None:
            self.scroll_to(y=self.max_scroll_y, animate=False)
        self.set_cursor(self.cursor_index)

    def _is_round_expanded(self, search_round: SearchRound) -> bool:
        if search_round.number in self._expansion_overrides:
            return self._expansion_overrides[search_round.number]
        pinned_row = self._pinned_row
        if pinned_row and pinned_row.candidate and pinned_row.round == search_round.number:
            return True
        return search_round.number >= self._first_expanded_round

    def _find_cursor_index(self, tree: SearchTree) -> int:
        """Return the index of the target row, or of its round's row if that is collapsed."""
        target_row = self._pinned_row or _get_default_row(tree)
        for row in (target_row, TreeRow(target_row.round)):
            if row in self._rows:
                return self._rows.index(row)
        return 0


def _get_default_row(tree: SearchTree) -> TreeRow:
    """Return the first running candidate, the best of an ended search, or the latest round."""
    running = (candidate for candidate in tree.open_candidates if candidate.state == "running")
    candidate = next(running, tree.best if tree.end_reason else None)
    if candidate is None:
        return TreeRow(len(tree.rounds) - 1)
    return TreeRow(candidate.round_number, candidate)


def _get_first_expanded_round(tree: SearchTree, height: int) -> int:
    """Return a round number that expands the latest round, and earlier ones that fit `height`."""
    fitting_round_count = (height - len(tree.rounds)) // len(tree.rounds[-1].candidates)
    return len(tree.rounds) - max(1, min(_MAX_EXPANDED_ROUND_COUNT, fitting_round_count))
