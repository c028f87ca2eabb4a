"""Draws the search tree, with a row for each round."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from engine.models.spec import ModelSpec
from engine.reporting.chart_entries import iterate_entries
from engine.reporting.chart_style import ROLE_COLORS, TEXT_COLOR, CandidateRole, create_figure
from engine.reporting.report_queries import index_candidates
from engine.reporting.report_schema import ReportCandidate, ReportData, ReportRound, SpecData

_NODE_HALF_HEIGHT = 0.22  # in rows
_MAX_ROW_COUNT = 13  # fills a page
_FONT_SIZE = 8
_MAX_FULL_SIZE_COLUMN_COUNT = 9  # the nodes of a wider row get a smaller font


def draw_search_tree(report: ReportData) -> Figure:
    """Draw the last round, and each round that changed an architecture.

    An expansion has many rounds that only continue training. If the rest exceed a page, one row
    says which of the middle rounds are omitted.
    """
    candidates = index_candidates(report)
    *earlier_rounds, last_round = report["rounds"]
    rounds = [
        search_round
        for search_round in earlier_rounds
        if _has_architecture_change(search_round, candidates)
    ]
    rounds.append(last_round)
    row_count = min(len(rounds), _MAX_ROW_COUNT)
    figure = create_figure(0.1 + 0.72 * row_count)
    axes = figure.subplots()
    rounds_by_row = dict(enumerate(rounds))
    if len(rounds) > row_count:
        gap_row = row_count // 2
        rounds_by_row = dict(enumerate(rounds[:gap_row])) | dict(
            enumerate(rounds[-gap_row:], gap_row + 1)
        )
        first, last = rounds[gap_row]["round"], rounds[-gap_row - 1]["round"]
        text = f"rounds {first} to {last} are not drawn"
        axes.text(0.5, gap_row, text, ha="center", va="center", backgroundcolor="white")
    column_count = max(len(search_round["candidates"]) for search_round in rounds_by_row.values())
    font_size = _FONT_SIZE * min(1, _MAX_FULL_SIZE_COLUMN_COUNT / column_count)
    coordinates = {
        candidate["id"]: ((column_index + 0.5) / len(search_round["candidates"]), row_index)
        for row_index, search_round in rounds_by_row.items()
        for column_index, candidate in enumerate(search_round["candidates"])
    }
    for role, _, candidate in iterate_entries(list(rounds_by_row.values())):
        x, y = coordinates[candidate["id"]]
        ancestor_id = candidate["parent"]
        while ancestor_id and ancestor_id not in coordinates:
            ancestor_id = candidates[ancestor_id]["parent"]
        if ancestor_id:
            ancestor_x, ancestor_y = coordinates[ancestor_id]
            edge_y = ancestor_y + _NODE_HALF_HEIGHT, y - _NODE_HALF_HEIGHT
            axes.plot((ancestor_x, x), edge_y, color=ROLE_COLORS[role], linewidth=0.9)
        _draw_node(axes, x, y, _format_node_text(candidate, candidates), role, font_size)
    axes.set(xlim=(0, 1), ylim=(row_count - 0.6, -0.4), xticks=[], frame_on=False)
    row_labels = [f"round {search_round['round']}" for search_round in rounds_by_row.values()]
    axes.set_yticks(list(rounds_by_row), row_labels)
    axes.tick_params(length=0)
    axes.grid(False)
    return figure


def _has_architecture_change(
    search_round: ReportRound, candidates: Mapping[str, ReportCandidate]
) -> bool:
    return any(
        candidate["parent"] is None or candidates[candidate["parent"]]["spec"] != candidate["spec"]
        for candidate in search_round["candidates"]
    )


def _draw_node(
    axes: Axes, x: float, y: float, text: str, role: CandidateRole, font_size: float
) -> None:
    is_winner = role == "winner"
    box = {
        "boxstyle": "round,pad=0.35",
        "facecolor": ROLE_COLORS[role] if is_winner else "white",
        "edgecolor": ROLE_COLORS[role],
    }
    text_color = "white" if is_winner else TEXT_COLOR
    axes.text(
        x,
        y,
        text,
        ha="center",
        va="center",
        size=font_size,
        linespacing=1.15,
        color=text_color,
        bbox=box,
    )


def _format_node_text(candidate: ReportCandidate, candidates: Mapping[str, ReportCandidate]) -> str:
    if candidate["control"]:
        name = "control"
    elif candidate["parent"] is None:
        name = "base"
    else:
        name = _format_spec_difference(candidate["spec"], candidates[candidate["parent"]]["spec"])
    if candidate["state"] == "done":
        return f"{name}\n{candidate['val_accuracy']:.2f} %"
    return f"{name}\n{candidate['state']}"


def _format_spec_difference(spec: SpecData, parent_spec: SpecData) -> str:
    """Name the first difference from `parent_spec`, and count the others."""
    if spec["replicas"] != parent_spec["replicas"]:
        return f"+ block {spec['replicas'][-1]}"
    added = [change for change in spec["changes"] if change not in parent_spec["changes"]]
    removed = [f"no {change}" for change in parent_spec["changes"] if change not in spec["changes"]]
    differences = added or removed
    if spec["resolution"] != parent_spec["resolution"]:
        differences.insert(0, f"{ModelSpec.model_validate(spec).input_size}px")
    first, *others = differences or ["unchanged"]
    return f"{first} +{len(others)}" if others else first
