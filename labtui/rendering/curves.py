"""Render a candidate's learning curves together with those of its siblings."""

from typing import NamedTuple

from rich.text import Text

from engine.runs.storage.run_reader import RunReader
from engine.search.candidate import Candidate
from engine.training.metrics import EpochMetrics
from labtui.formatting.status_text import format_candidate, format_short_label
from labtui.rendering.meters import render_bar
from labtui.rendering.paragraphs import render_paragraph
from labtui.rendering.plot import Y_AXIS_WIDTH, PlotSeries, Point, render_plot


class _PlottedMetric(NamedTuple):
    field_name: str
    """A field of `EpochMetrics`."""
    title: str
    decimal_count: int
    min_total_width: int
    """The metric is omitted if the width for all plots is less than this."""


class _LineStyle(NamedTuple):
    style: str
    dash_pattern: str
    marker: str = ""


class _LearningCurve(NamedTuple):
    metrics_by_epoch: dict[float, EpochMetrics]
    line_style: _LineStyle


_METRICS = (
    _PlottedMetric("val_accuracy", "val accuracy", decimal_count=2, min_total_width=0),
    _PlottedMetric("val_loss", "val loss", decimal_count=3, min_total_width=72),
    _PlottedMetric("train_loss", "train loss", decimal_count=3, min_total_width=110),
)
_SELECTED_LINE = _LineStyle("bold cyan", "1")
_CONTROL_LINE = _LineStyle("magenta", "1111000", marker="×")
_SIBLING_LINE = _LineStyle("dim", "100")
_PLOT_SEPARATOR = "  "
_PROGRESS_BAR_WIDTH = 20


def render_curves(reader: RunReader, selected: Candidate, width: int, height: int) -> list[Text]:
    """Render one plot for each metric that fits in `width`, side by side, above a legend."""
    search_round = reader.state.tree.rounds[selected.round_number]
    siblings = [candidate for candidate in search_round.candidates if candidate is not selected]
    # Later curves cover earlier ones, so the control and the selected candidate come last.
    siblings.sort(key=lambda sibling: sibling.is_control)
    curves = [
        _create_curve(reader, sibling, _CONTROL_LINE if sibling.is_control else _SIBLING_LINE)
        for sibling in siblings
    ]
    curves.append(_create_curve(reader, selected, _SELECTED_LINE))
    has_points = any(epoch > 0 for curve in curves for epoch in curve.metrics_by_epoch)
    if selected.state == "failed" or not has_points:
        return _render_status(reader, selected, width)

    metrics = [metric for metric in _METRICS if width >= metric.min_total_width]
    plot_width = (width + len(_PLOT_SEPARATOR)) // len(metrics) - len(_PLOT_SEPARATOR)
    plot_height = height - 2  # the heading and the legend take one line each
    last_epoch = max(1, selected.train_settings.epochs)
    plots = []
    for metric in metrics:
        series = [PlotSeries(_get_points(curve, metric), *curve.line_style) for curve in curves]
        plot_lines = render_plot(series, last_epoch, metric.decimal_count, plot_width, plot_height)
        plots.append([_render_heading(curves[-1], metric, plot_width), *plot_lines])
    lines = [Text(_PLOT_SEPARATOR).join(row) for row in zip(*plots, strict=True)]
    return [*lines, _render_legend(selected, siblings)]


def _render_status(reader: RunReader, candidate: Candidate, width: int) -> list[Text]:
    """Render the error of a failed candidate, or else the progress to its first validation."""
    if candidate.state == "failed":
        return [
            *render_paragraph(f"Failed: {candidate.error}", width, "red"),
            *render_paragraph("Its log has the worker's output.", width, "dim"),
        ]
    lines = render_paragraph(format_candidate(reader, candidate), width)
    progress = reader.get_progress(candidate)
    if progress.step_count:
        bar = render_bar(progress.step / progress.step_count, _PROGRESS_BAR_WIDTH, "cyan")
        lines.append(bar + f" step {progress.step:,} of {progress.step_count:,}")
    return lines + render_paragraph("The curves start at the first validation.", width, "dim")


def _create_curve(
    reader: RunReader, candidate: Candidate, line_style: _LineStyle
) -> _LearningCurve:
    """Collect the candidate's metrics in epoch order. Epoch 0 is its parent's best epoch."""
    parent = reader.state.tree.candidates.get(candidate.parent_id or "")
    metrics_by_epoch: dict[float, EpochMetrics] = {0: parent.best_epoch} if parent else {}
    if candidate.rung_metrics and not reader.get_progress(candidate).history:
        metrics_by_epoch[candidate.rung_epochs] = candidate.rung_metrics
    metrics_by_epoch.update(enumerate(reader.get_progress(candidate).history, 1))
    return _LearningCurve(dict(sorted(metrics_by_epoch.items())), line_style)


def _get_points(curve: _LearningCurve, metric: _PlottedMetric) -> list[Point]:
    points = (
        (epoch, getattr(metrics, metric.field_name))
        for epoch, metrics in curve.metrics_by_epoch.items()
    )
    return [(epoch, value) for epoch, value in points if value is not None]


def _render_heading(curve: _LearningCurve, metric: _PlottedMetric, width: int) -> Text:
    """Render the title of `metric` with its latest value in `curve`, unless that is epoch 0's."""
    heading = Text(metric.title)
    latest_epoch = max(curve.metrics_by_epoch, default=0)
    if latest_epoch > 0:
        value = getattr(curve.metrics_by_epoch[latest_epoch], metric.field_name)
        if value is not None:
            position = "last epoch" if latest_epoch % 1 == 0 else "pruning point"
            heading.append(f", {position}:")
            heading.append(f" {value:.{metric.decimal_count}f}", curve.line_style.style)
    heading.align("right", width)
    return heading


def _render_legend(selected: Candidate, siblings: list[Candidate]) -> Text:
    entries = [(f"⠒⠒⠒ {format_short_label(selected)}", _SELECTED_LINE.style)]
    if any(sibling.is_control for sibling in siblings):
        entries.append(("   ⠒×⠒ control", _CONTROL_LINE.style))
    if any(not sibling.is_control for sibling in siblings):
        entries.append(("   ⠂⠂⠂ other candidates", _SIBLING_LINE.style))
    return Text.assemble(" " * Y_AXIS_WIDTH, *entries)
