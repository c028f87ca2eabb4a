"""Render the search tree, with one row for each round and one for each of its candidates."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from rich.text import Text

from engine.runs.storage.run_reader import RunReader
from engine.search.candidate import Candidate
from engine.search.tree import SearchRound, SearchTree
from labtui.formatting.escaping import escape_control_characters
from labtui.formatting.status_text import (
    SHORT_LABEL_WIDTH,
    format_epoch_progress,
    get_current_accuracy,
    get_display_label,
    shorten_label,
)
from labtui.rendering.meters import format_latency, render_bar

STATE_MARKERS = {
    "waiting": ("○", "dim"),
    "running": ("▶", "cyan"),
    "done": ("✓", ""),
    "winner": ("★", "bold yellow"),
    "pruned": ("✂", "dim"),
    "failed": ("✗", "red"),
}
"""The glyph and the style of each candidate state, and of a round's winner."""

_INDENT_WIDTH = 11
_MARKER_WIDTH = 2
_MIN_LABEL_WIDTH = 7
_ACCURACY_WIDTH = 7
_GAIN_WIDTH = 9
_PROGRESS_BAR_WIDTH = 6


class TreeRow(NamedTuple):
    round: int
    """The number of the round."""
    candidate: Candidate | None = None
    """None for the round's header row."""


def list_tree_rows(tree: SearchTree, is_expanded: Callable[[SearchRound], bool]) -> list[TreeRow]:
    """Return the visible rows. Round 0 has no header row, and is always expanded."""
    rows = []
    for search_round in tree.rounds:
        has_header = search_round.number > 0
        if has_header:
            rows.append(TreeRow(search_round.number))
        if not has_header or is_expanded(search_round):
            rows += [
                TreeRow(search_round.number, candidate) for candidate in search_round.candidates
            ]
    return rows


def render_tree_row(reader: RunReader, row: TreeRow, is_expanded: bool = True) -> Text:
    """Render `row`. `is_expanded` is the state of its round, which only a header row shows."""
    search_round = reader.state.tree.rounds[row.round]
    label_width = _compute_label_width(reader.state.tree)
    if row.candidate is None:
        return _render_round_header(reader, search_round, is_expanded, label_width)
    if row.round == 0:
        seed = row.candidate.seed
        prefix = (f"  seed {seed} " if seed else "  round 0").ljust(_INDENT_WIDTH)
    else:
        guide = "╰ " if row.candidate is search_round.candidates[-1] else "├ "
        prefix = guide.rjust(_INDENT_WIDTH)
    return Text.assemble(
        (prefix, "dim"),
        _render_score(reader, row.candidate, label_width),
        _render_candidate_status(reader, row.candidate),
    )


def _get_row_label(candidate: Candidate) -> str:
    """Return the display label without an id's round prefix, as the tree shows the round."""
    return get_display_label(candidate).removeprefix(f"r{candidate.round_number}-")


def _compute_label_width(tree: SearchTree) -> int:
    """Fit the labels of the last three rounds, which are the longest."""
    label_lengths = (
        len(_get_row_label(candidate))
        for search_round in tree.rounds[-3:]
        for candidate in search_round.candidates
    )
    return min(SHORT_LABEL_WIDTH, max(_MIN_LABEL_WIDTH, *label_lengths))


def _render_round_header(
    reader: RunReader, search_round: SearchRound, is_expanded: bool, label_width: int
) -> Text:
    """Render the winner of a collapsed round, or else the round's parents and progress."""
    title = f"{'-' if is_expanded else '+'} round {search_round.number}".ljust(_INDENT_WIDTH)
    header = Text.assemble((title, "bold" if is_expanded else ""))
    state_counts = Counter(candidate.state for candidate in search_round.candidates)
    summary = ""
    if search_round.winner and not is_expanded:
        header.append(_render_score(reader, search_round.winner, label_width))
        control = search_round.control
        control_text = f"control {control.val_accuracy:.2f}" if control else ""
        summary = " · ".join(filter(None, (format_latency(search_round.winner), control_text)))
    else:
        score_width = _MARKER_WIDTH + label_width + _ACCURACY_WIDTH + _GAIN_WIDTH
        parents = _format_parents(reader.state.tree, search_round, label_width)
        header.append(parents.ljust(score_width), "dim")
        if not search_round.winner:
            unpruned_count = len(search_round.candidates) - state_counts["pruned"]
            summary = f"{state_counts['done']} of {unpruned_count} done"
    header.append(summary, "dim")
    if state_counts["failed"]:
        separator = " · " if summary else ""
        header.append(f"{separator}{state_counts['failed']} failed", "red")
    return header


def _format_parents(tree: SearchTree, search_round: SearchRound, label_width: int) -> str:
    first_parent_id, *other_parent_ids = dict.fromkeys(
        candidate.parent_id or ""
        for candidate in search_round.candidates
        if not candidate.is_control
    )
    text = f"from {shorten_label(_get_row_label(tree.candidates[first_parent_id]), label_width)}"
    if other_parent_ids:
        text += f" and {len(other_parent_ids)} more"
    return text


def _render_score(reader: RunReader, candidate: Candidate, label_width: int) -> Text:
    """Render the candidate's marker, label, accuracy and gain over its parent."""
    tree = reader.state.tree
    is_winner = candidate is tree.rounds[candidate.round_number].winner
    marker, style = STATE_MARKERS["winner" if is_winner else candidate.state]
    label = shorten_label(_get_row_label(candidate), label_width)
    score = Text.assemble((f"{marker} {label:<{label_width}}", style))

    accuracy = get_current_accuracy(reader, candidate)
    if accuracy is None:
        # The progress bars of running candidates are aligned; other status text follows the label.
        padding_width = _ACCURACY_WIDTH + _GAIN_WIDTH if candidate.state == "running" else 2
        return score.append(" " * padding_width)
    score.append(f" {accuracy:6.2f}", "bold" if is_winner else "")

    parent = tree.candidates.get(candidate.parent_id or "")
    if parent is None or parent.val_accuracy is None:
        return score.append(" " * _GAIN_WIDTH)
    gain = accuracy - parent.val_accuracy
    return score.append(f" {gain:+6.2f}  ", "green" if gain > 0 else "dim")


def _render_candidate_status(reader: RunReader, candidate: Candidate) -> Text:
    if candidate.state == "running":
        return _render_training_progress(reader, candidate)
    text = escape_control_characters(_format_idle_status(reader, candidate))
    return Text.assemble((text, "red" if candidate.state == "failed" else "dim"))


def _render_training_progress(reader: RunReader, candidate: Candidate) -> Text:
    progress = reader.get_progress(candidate)
    device_names = candidate.device_names
    devices = device_names[0] if len(device_names) == 1 else f"{len(device_names)} devices"
    return Text.assemble(
        render_bar(progress.step / max(1, progress.step_count), _PROGRESS_BAR_WIDTH, "cyan"),
        f" {format_epoch_progress(reader, candidate)}",
        (f"  {devices}", "dim"),
    )


def _format_idle_status(reader: RunReader, candidate: Candidate) -> str:
    """Return the status of a candidate that is not training."""
    match candidate.state:
        case "waiting" if candidate.is_waiting_at_rung:
            return "waiting for the pruning decision"
        case "waiting" if reader.live_status.waiting_for:
            return f"waiting for {reader.live_status.waiting_for}"
        case "waiting" if candidate.step:
            return f"suspended in {format_epoch_progress(reader, candidate)}"
        case "waiting":
            return "pending"
        case "failed":
            return f"failed: {candidate.error}"
        case "pruned":
            metrics = candidate.rung_metrics
            return f"pruned, val loss {metrics.val_loss:.3f}" if metrics else "stopped"
    if any(attempt.candidate_id == candidate.id for attempt in reader.state.attempts.values()):
        return "testing"
    test_text = f"test {candidate.test_result.accuracy:.2f} %" if candidate.test_result else ""
    return " · ".join(filter(None, (format_latency(candidate), test_text)))
