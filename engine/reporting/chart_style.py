"""The colours, sizes and legends that all charts share."""

from collections.abc import Sequence
from typing import Any, Literal

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

type CandidateRole = Literal["other", "control", "winner"]

ROLE_COLORS: dict[CandidateRole, str] = {
    "other": "#aab4c0",
    "control": "#c2570c",
    "winner": "#1d5fb8",
}
TEXT_COLOR = "#1c2430"
RC_PARAMETERS: Any = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#5b6676",
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "font.size": 9,
    "grid.color": "#eceff3",
    "legend.frameon": False,
    "lines.dashed_pattern": (3, 3),
    "lines.markersize": 4.5,
    "pdf.fonttype": 42,  # TrueType, since publishers reject the default, Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "labtui",
    "text.parse_math": False,
}

# Markers distinguish the roles when the report is printed without colour.
_ROLE_MARKERS = {"other": "o", "control": "s", "winner": "D"}
# The control is dashed, hollow and on top, so that both show where it ties with the winner.
_ROLE_Z_ORDERS = {"other": 2, "winner": 3, "control": 4}
_LEGEND_LABELS = *reversed(ROLE_COLORS), "Pareto front"
_WIDTH_INCHES = 8.2


def create_figure(height_inches: float) -> Figure:
    return Figure((_WIDTH_INCHES, height_inches), layout="constrained")


def plot_series(
    axes: Axes, points: Sequence[tuple[float, float | None]], role: CandidateRole, **line_style: Any
) -> None:
    """Plot `points`, if there are any, in the colour and marker of `role`."""
    if not points:
        return
    axes.plot(
        *zip(*points, strict=True),
        label=role,
        color=ROLE_COLORS[role],
        marker=_ROLE_MARKERS[role],
        markerfacecolor="none" if role == "control" else ROLE_COLORS[role],
        zorder=_ROLE_Z_ORDERS[role],
        **line_style,
    )


def add_legend(figure: Figure, handles: Sequence[Artist], column_count: int) -> None:
    figure.legend(handles=handles, loc="outside upper right", ncols=column_count)


def add_line_legend(figure: Figure, axes: Axes) -> None:
    """Add one legend entry per kind of line on `axes`, unless there is only one kind."""
    lines_by_label = {line.get_label(): line for line in axes.lines}
    handles = [lines_by_label[label] for label in _LEGEND_LABELS if label in lines_by_label]
    if len(handles) > 1:
        add_legend(figure, handles, len(handles))
