"""Draws the report's charts."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from engine.models.heads.costs import CROP_FRACTIONS
from engine.reporting.chart_entries import ChartEntry, iterate_entries
from engine.reporting.chart_style import (
    RC_PARAMETERS,
    ROLE_COLORS,
    TEXT_COLOR,
    CandidateRole,
    add_legend,
    add_line_legend,
    create_figure,
    plot_series,
)
from engine.reporting.report_queries import (
    has_search_rounds,
    index_candidates,
    is_ranked_by_latency,
)
from engine.reporting.report_schema import ReportCandidate, ReportData
from engine.reporting.timeline import split_into_rows
from engine.reporting.tree_chart import draw_search_tree

type _CurveMetric = Literal["val_accuracy", "train_loss"]

_ACCURACY_LABEL = "validation accuracy (%)"
_CURVE_LABELS: dict[_CurveMetric, str] = {
    "val_accuracy": _ACCURACY_LABEL,
    "train_loss": "training loss",
}
_ROUND_LINE_STYLES = {"other": "none", "control": "--", "winner": "-"}
_MAX_MARKED_EPOCH_COUNT = 60
_FIXATION_COLUMN_COUNT = 4


def draw_charts(report: ReportData) -> dict[str, Figure]:
    """Return each chart that applies to the run, by chart name."""
    draw_functions = {"curves": _draw_curves, "timeline": _draw_timeline}
    if has_search_rounds(report):
        draw_functions |= {"tree": draw_search_tree, "rounds": _draw_rounds, "cost": _draw_cost}
    if report["fixations"]:
        draw_functions["fixations"] = _draw_fixations
    with matplotlib.rc_context(RC_PARAMETERS):
        return {name: draw(report) for name, draw in draw_functions.items()}


def _draw_rounds(report: ReportData) -> Figure:
    figure = create_figure(2.6)
    axes = figure.subplots()
    base_accuracy = report["rounds"][0]["candidates"][0]["val_accuracy"]
    for role in ROLE_COLORS:
        points = [
            (entry.round_number, entry.candidate["val_accuracy"])
            for entry in _list_finished_entries(report, role)
        ]
        if points and role == "control":
            points.insert(0, (0, base_accuracy))  # the first control continues the base model
        plot_series(axes, points, role, linestyle=_ROUND_LINE_STYLES[role])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="round", ylabel=_ACCURACY_LABEL)
    add_line_legend(figure, axes)
    return figure


def _draw_curves(report: ReportData) -> Figure:
    figure = create_figure(2.8)
    subplots = figure.subplots(1, len(_CURVE_LABELS))
    last_epoch = max(point["epoch"] for curve in report["curves"].values() for point in curve)
    marker_size = 2.5 if last_epoch <= _MAX_MARKED_EPOCH_COUNT else 0
    for axes, (metric, axis_label) in zip(subplots, _CURVE_LABELS.items(), strict=True):
        for role, points in _join_curves(report, metric).items():
            line_style = "--" if role == "control" else "-"
            plot_series(axes, points, role, linestyle=line_style, markersize=marker_size)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(xlabel="epoch", ylabel=axis_label)
    add_line_legend(figure, subplots[0])
    return figure


def _join_curves(
    report: ReportData, metric: _CurveMetric
) -> dict[CandidateRole, list[tuple[float, float]]]:
    """Return one line for each role, which draws much faster than one for each candidate.

    A curve starts at its parent's last point, and NaN separates it from an unrelated curve.
    """
    curves = report["curves"]
    lines: dict[CandidateRole, list[tuple[float, float]]] = {role: [] for role in ROLE_COLORS}
    for role, _, candidate in iterate_entries(report["rounds"]):
        curve = curves[candidate["id"]]
        if curve and candidate["parent"]:
            curve = curves[candidate["parent"]][-1:] + curve
        points = [
            (point["epoch"], value) for point in curve if (value := point[metric]) is not None
        ]
        line = lines[role]
        if line and points and line[-1] != points[0]:
            line.append((math.nan, math.nan))
        line += points
    return lines


def _draw_cost(report: ReportData) -> Figure:
    figure = create_figure(2.8)
    axes = figure.subplots()
    for role in ROLE_COLORS:
        entries = _list_finished_entries(report, role)
        points = [_get_cost_point(entry.candidate) for entry in entries]
        plot_series(axes, points, role, linestyle="none")
    candidates = index_candidates(report)
    pareto_front = [_get_cost_point(candidates[model_id]) for model_id in report["front"]]
    axes.step(
        *zip(*pareto_front, strict=True),
        where="post",
        color=TEXT_COLOR,
        linewidth=0.8,
        label="Pareto front",
    )
    # If the best model is also the cheapest, its one annotation is "best".
    is_by_latency = is_ranked_by_latency(report)
    cheapest_text = f"{'fastest' if is_by_latency else 'cheapest'}\nwithin noise"
    annotations = {report["cheapest"]["id"]: cheapest_text, report["best"]["id"]: "best"}
    for model_id, text in annotations.items():
        point = _get_cost_point(candidates[model_id])
        axes.annotate(text, point, (0, 6), textcoords="offset points", ha="center", linespacing=1)
    axes.margins(0.08, 0.25)
    cost_label = (
        "ms per photo, on one CPU core" if is_by_latency else "Mult-Adds per photo (millions)"
    )
    axes.set(xlabel=cost_label, ylabel=_ACCURACY_LABEL)
    add_line_legend(figure, axes)
    return figure


def _get_cost_point(model: ReportCandidate) -> tuple[float, float]:
    assert model["val_accuracy"] is not None
    return model["search_latency_ms"] or model["madds"] / 1e6, model["val_accuracy"]


def _draw_fixations(report: ReportData) -> Figure:
    """Draw each distinct fixation path on a blank frame, since a report contains no image."""
    image_counts = Counter(tuple(path) for path in report["fixations"])
    row_count = math.ceil(len(image_counts) / _FIXATION_COLUMN_COUNT)
    figure = create_figure(2.15 * row_count)
    for number, (path, image_count) in enumerate(image_counts.items(), 1):
        axes = figure.add_subplot(
            row_count, _FIXATION_COLUMN_COUNT, number, aspect=1, xticks=[], yticks=[]
        )
        _draw_fixation_path(axes, path)
        axes.set(
            xlim=(0, 1), ylim=(1, 0), xlabel=f"in {image_count} of {image_counts.total()} photos"
        )
        axes.spines[:].set_visible(True)
    return figure


def _draw_fixation_path(axes: Axes, path: Sequence[tuple[float, float]]) -> None:
    # A fixation's coordinates run from 0 to 1 over the positions where its crop fits the image.
    crop_size = CROP_FRACTIONS[-1]
    centers = [
        (x * (1 - crop_size) + crop_size / 2, y * (1 - crop_size) + crop_size / 2) for x, y in path
    ]
    axes.plot(*zip(*centers, strict=True), color=ROLE_COLORS["other"])
    numbers_by_center: dict[tuple[float, float], list[str]] = {}
    for number, center in enumerate(centers, 1):
        numbers_by_center.setdefault(center, []).append(str(number))
    box = {"boxstyle": "round,pad=0.25", "color": ROLE_COLORS["winner"]}
    for (x, y), numbers in numbers_by_center.items():
        axes.text(
            x, y, " ".join(numbers), ha="center", va="center", size=7, color="white", bbox=box
        )


def _draw_timeline(report: ReportData) -> Figure:
    device_names = list(dict.fromkeys(span["device"] for span in report["timeline"]))
    roles = {entry.candidate["id"]: entry.role for entry in iterate_entries(report["rounds"])}
    unit_name, unit_seconds = ("hours", 3600) if report["seconds"] > 3 * 3600 else ("minutes", 60)
    rows_by_device = [
        split_into_rows(span for span in report["timeline"] if span["device"] == device_name)
        for device_name in device_names
    ]
    max_row_count = max(map(len, rows_by_device), default=1)
    figure = create_figure(1 + max(0.25, 0.1 * max_row_count) * len(device_names))
    axes = figure.subplots()
    for device_index, rows in enumerate(rows_by_device):
        row_height = 0.7 / len(rows)
        for row_index, spans in enumerate(rows):
            axes.broken_barh(
                [
                    (span["start"] / unit_seconds, (span["end"] - span["start"]) / unit_seconds)
                    for span in spans
                ],
                (device_index - 0.35 + row_index * row_height, row_height),
                facecolors=[ROLE_COLORS[roles.get(span["candidate"], "other")] for span in spans],
                edgecolor="white",
                linewidth=0.5,
            )
    axes.set_yticks(range(len(device_names)), device_names)
    axes.set(xlabel=f"{unit_name}, without pauses", ylim=(len(device_names) - 0.5, -0.5))
    axes.set_xlim(left=0)
    handles = [
        Patch(color=ROLE_COLORS[role], label=role)
        for role in reversed(ROLE_COLORS)
        if role in roles.values()
    ]
    add_legend(figure, handles, len(ROLE_COLORS))
    return figure


def _list_finished_entries(report: ReportData, role: CandidateRole) -> list[ChartEntry]:
    return [
        entry
        for entry in iterate_entries(report["rounds"])
        if entry.role == role and entry.candidate["state"] == "done"
    ]
