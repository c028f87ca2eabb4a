"""The files of `labtui compare --output`: the table, the runs, and two charts with their data."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from engine.common.text import format_csv
from engine.reporting.chart_files import render_chart_files
from engine.reporting.chart_style import RC_PARAMETERS, ROLE_COLORS, TEXT_COLOR, create_figure
from engine.reporting.comparison_groups import ComparedRun, RunGroup, compute_mean
from engine.reporting.comparison_table import (
    DATA_MARK,
    LENGTH_MARK,
    SPEED_HEADINGS,
    create_comparison_table,
    format_group_labels,
    select_columns,
)
from engine.reporting.curves import CURVE_COLUMNS, build_curves, iterate_curve_rows
from engine.reporting.report_schema import ConfidenceInterval, CurvePoint
from engine.reporting.run_comparison import build_comparison_row
from engine.reporting.table_files import format_csv_table, format_latex_table

COMPARISON_FILES = (
    "accuracy.tex",
    "speed.tex",
    "comparison.csv",
    "runs.csv",
    "accuracy.pdf",
    "accuracy.png",
    "curves.pdf",
    "curves.png",
    "curves.csv",
)

# Okabe and Ito's palette, without its yellow. Line styles and markers work without colour.
_COLORS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"
_MARKERS = "osD^vP"
_LINE_STYLES = "-", "--", ":", "-."
_CURVE_KEYS: tuple[Literal["val_accuracy", "train_loss"], ...] = "val_accuracy", "train_loss"
_MAX_LABEL_WIDTH = 44  # in characters
_LEGEND_COLUMN_COUNT = 2
_MAX_MARKER_COUNT = 20


def render_comparison_files(groups: Sequence[RunGroup]) -> dict[str, bytes]:
    """Return the content of each of `COMPARISON_FILES`, by name."""
    runs = [run for group in groups for run in group.runs]
    curve_rows = (
        (run.name, *row)
        for run in runs
        for row in iterate_curve_rows(build_curves(run.reader.state.tree))
    )
    # The whole table is wider than a page.
    table = create_comparison_table(groups)
    accuracy_table = select_columns(table, set(table.headings) - set(SPEED_HEADINGS))
    speed_table = select_columns(table, ("seeds", "epochs", *SPEED_HEADINGS))
    texts = {
        "accuracy.tex": format_latex_table(accuracy_table),
        "speed.tex": format_latex_table(speed_table),
        "comparison.csv": format_csv_table(create_comparison_table(groups, has_numeric_cells=True)),
        "runs.csv": _format_runs_csv(runs),
        "curves.csv": format_csv(("run", *CURVE_COLUMNS), curve_rows),
    }
    files = {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    with matplotlib.rc_context(RC_PARAMETERS):
        files |= render_chart_files("accuracy", _draw_accuracies(groups))
        files |= render_chart_files("curves", _draw_curves(groups))
    return files


def _format_runs_csv(runs: Sequence[ComparedRun]) -> str:
    rows = []
    for run in runs:
        row = build_comparison_row(run.reader)
        low, high = row["test_interval"] or (None, None)
        values = {key: value for key, value in row.items() if key != "test_interval"}
        rows.append(values | {"test_interval_low": low, "test_interval_high": high})
    return format_csv(rows[0], (row.values() for row in rows))


def _format_labels(groups: Sequence[RunGroup]) -> list[str]:
    return [
        textwrap.fill(label, _MAX_LABEL_WIDTH)
        + f" {LENGTH_MARK}" * group.has_other_length(groups[0])
        + f" {DATA_MARK}" * group.has_other_data(groups[0])
        for label, group in zip(format_group_labels(groups), groups, strict=True)
    ]


def _add_mark_legend(figure: Figure, groups: Sequence[RunGroup]) -> None:
    notes = []
    if any(group.has_other_length(groups[0]) for group in groups):
        notes.append(f"{LENGTH_MARK} other training length")
    if any(group.has_other_data(groups[0]) for group in groups):
        notes.append(f"{DATA_MARK} other photos or splits")
    if notes:
        figure.supxlabel("    ".join(notes), x=0.01, horizontalalignment="left", fontsize="small")


def _draw_accuracies(groups: Sequence[RunGroup]) -> Figure:
    """Draw each row's mean and interval above its seeds, and beside it the gain over the first."""
    figure = create_figure(1.1 + 0.36 * len(groups))
    gains = [group.compute_gain(groups[0]) for group in groups]
    accuracy_axes, *gain_axes = figure.subplots(1, 1 + any(gains), sharey=True, squeeze=False)[0]
    for index, (group, gain) in enumerate(zip(groups, gains, strict=True)):
        interval = group.compute_test_interval()
        if interval and group.test_accuracy is not None:
            _plot_estimate(accuracy_axes, index, group.test_accuracy, interval)
        if len(accuracies := group.test_accuracies) > 1:
            rows = [index + 0.25] * len(accuracies)
            accuracy_axes.plot(accuracies, rows, "|", color=TEXT_COLOR, alpha=0.6)
        if gain:
            _plot_estimate(gain_axes[0], index, gain.points, gain.interval)
    accuracy_axes.set_yticks(range(len(groups)), _format_labels(groups))
    accuracy_axes.set_ylim(len(groups) - 0.5, -0.5)
    has_seeds = any(len(group.scored_runs) > 1 for group in groups)
    accuracy_axes.set_xlabel(f"test accuracy (%)\n95 % interval{'; ticks are seeds' * has_seeds}")
    for axes in gain_axes:
        axes.axvline(0, color=TEXT_COLOR, linewidth=0.8, zorder=1)
        axes.set_xlabel("gain over the first row (points)\npaired 95 % interval")
    _add_mark_legend(figure, groups)
    return figure


def _plot_estimate(axes: Axes, row_index: int, value: float, interval: ConfidenceInterval) -> None:
    axes.hlines(row_index, *interval, color=ROLE_COLORS["winner"])
    axes.plot(value, row_index, "o", color=ROLE_COLORS["winner"])


def _draw_curves(groups: Sequence[RunGroup]) -> Figure:
    """Draw each row's mean curves, which for a search follow the best model's lineage."""
    figure = create_figure(3 + 0.2 * math.ceil(len(groups) / _LEGEND_COLUMN_COUNT))
    accuracy_axes, loss_axes = figure.subplots(1, 2)
    for index, group in enumerate(groups):
        points_by_epoch = _collect_common_epochs(group)
        for axes, key in zip((accuracy_axes, loss_axes), _CURVE_KEYS, strict=True):
            means = [
                compute_mean(point[key] for point in points) for points in points_by_epoch.values()
            ]
            axes.plot(
                list(points_by_epoch),
                [math.nan if mean is None else mean for mean in means],
                color=_COLORS[index % len(_COLORS)],
                marker=_MARKERS[index % len(_MARKERS)],
                markevery=1 + len(means) // _MAX_MARKER_COUNT,
                linestyle=_LINE_STYLES[index % len(_LINE_STYLES)],
            )
    accuracy_axes.set_ylabel("validation accuracy (%)")
    loss_axes.set_ylabel("training loss")
    for axes in (accuracy_axes, loss_axes):
        axes.set_xlabel("epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    # Explicit labels, since a legend leaves out the lines whose label starts with an underscore.
    figure.legend(
        accuracy_axes.lines,
        _format_labels(groups),
        loc="outside upper center",
        ncols=_LEGEND_COLUMN_COUNT,
    )
    _add_mark_legend(figure, groups)
    return figure


def _collect_common_epochs(group: RunGroup) -> dict[int, list[CurvePoint]]:
    """Return every seed's point of each epoch that all have, so that no mean changes its seeds."""
    points_by_epoch: defaultdict[int, list[CurvePoint]] = defaultdict(list)
    runs = group.counted_runs
    for run in runs:
        tree = run.reader.state.tree
        curves = build_curves(tree)
        lineage = reversed(tree.get_lineage(run.best)) if run.best else ()
        points = {point["epoch"]: point for model in lineage for point in curves[model.id]}
        for epoch, point in points.items():
            points_by_epoch[epoch].append(point)
    return {epoch: points for epoch, points in points_by_epoch.items() if len(points) == len(runs)}
