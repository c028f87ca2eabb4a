"""The charts of an evaluation, as PNG files."""

import io
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.ticker import MaxNLocator

from engine.evaluation.fonts import DEFAULT_FONT_FILE, elide_text, split_by_font
from engine.evaluation.identification import Confusion, PersonMetrics
from engine.evaluation.rates import Curve, Rate
from engine.reporting.chart_style import RC_PARAMETERS, ROLE_COLORS, TEXT_COLOR, create_figure

_MAX_PERSON_COUNT = 50
_MAX_CONFUSION_COUNT = 25
_MAX_NAME_LENGTH = 28
_DOTS_PER_INCH = 140
_BLUE = ROLE_COLORS["winner"]
_ORANGE = ROLE_COLORS["control"]
_GREY = ROLE_COLORS["other"]


class CurveLabels(NamedTuple):
    title: str
    false_accepts: str
    true_accepts: str


class _BarSeries(NamedTuple):
    label: str
    color: str
    values: Sequence[float]


@matplotlib.rc_context(RC_PARAMETERS)
def render_curve(
    curve: Curve, labels: CurveLabels, true_accepts: Rate | None, false_accepts: Rate | None
) -> bytes:
    """Plot `curve`, and mark the two rates at the threshold in use, if there is one."""
    figure = create_figure(4.6)
    axes = figure.subplots()
    false_percents = [point.false_accept_percent for point in curve.points]
    true_percents = [point.true_accept_percent for point in curve.points]
    axes.step(false_percents, true_percents, where="post", color=_BLUE, clip_on=False)
    # The axis is logarithmic from the least non-zero rate, and linear below it to include 0.
    least_exponent = min(1, math.floor(math.log10(min(filter(None, false_percents), default=10))))
    axes.set_xscale("symlog", linthresh=10.0**least_exponent, linscale=0.4)
    ticks = [0, *(10.0**exponent for exponent in range(least_exponent, 3))]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    if true_accepts and false_accepts:
        axes.plot(
            [false_accepts.percent or 0],
            [true_accepts.percent or 0],
            "D",
            color=_ORANGE,
            markersize=7,
            clip_on=False,
            label=f"At the threshold: {true_accepts.percent:.1f} % "
            f"at {false_accepts.percent:.2f} %",
        )
        figure.legend(loc="outside lower right")
    axes.grid(axis="x")
    axes.set(xlim=(0, 100), ylim=(0, 100), xlabel=labels.false_accepts, ylabel=labels.true_accepts)
    axes.set_title(labels.title, loc="left", pad=12)
    return _render_png(figure)


@matplotlib.rc_context(RC_PARAMETERS)
def render_people(people: Sequence[PersonMetrics]) -> bytes:
    """Plot the outcomes of the photos of the least accurate people, as stacked bars."""
    shown = sorted(people, key=lambda person: person.accuracy.percent or 0)[:_MAX_PERSON_COUNT]

    def list_percents(rates: Iterable[Rate | None]) -> list[float]:
        return [(rate.percent or 0) if rate else 0 for rate in rates]

    correct = list_percents(person.accuracy for person in shown)
    no_face = list_percents(person.no_face for person in shown)
    unknown = list_percents(person.called_unknown for person in shown)
    wrong = (100 - np.sum([correct, no_face, unknown], 0)).tolist()
    has_threshold = shown[0].identified is not None
    series = [
        _BarSeries("identified" if has_threshold else "nearest is correct", _BLUE, correct),
        *([_BarSeries("called unknown", _GREY, unknown)] if has_threshold else []),
        _BarSeries("wrong name" if has_threshold else "nearest is wrong", _ORANGE, wrong),
        _BarSeries("no face", TEXT_COLOR, no_face),
    ]
    names = [f"{_elide_name(person.person)} ({person.accuracy.total:,})" for person in shown]
    title = f"Accuracy per person{_format_selection(len(shown), len(people), 'lowest')}"
    figure = _plot_bars(names, series, title, "% of the person's photos (their number in brackets)")
    figure.axes[0].set_xlim(0, 100)
    return _render_png(figure)


@matplotlib.rc_context(RC_PARAMETERS)
def render_confusions(confusions: Sequence[Confusion]) -> bytes:
    shown = confusions[:_MAX_CONFUSION_COUNT]
    names = [
        f"{_elide_name(item.person)}{'' if item.known else ' (stranger)'} "
        f"→ {_elide_name(item.taken_for)}"
        for item in shown
    ]
    series = [
        _BarSeries("named", _ORANGE, [item.named for item in shown]),
        _BarSeries("only nearest", _GREY, [item.photos - item.named for item in shown]),
    ]
    title = f"Confusions{_format_selection(len(shown), len(confusions), 'worst')}"
    figure = _plot_bars(names, series, title, "Photos")
    figure.axes[0].xaxis.set_major_locator(MaxNLocator(integer=True))
    return _render_png(figure)


def _plot_bars(
    names: Sequence[str], series: Sequence[_BarSeries], title: str, axis_label: str
) -> Figure:
    figure = create_figure(1.3 + 0.2 * len(names))
    axes = figure.subplots()
    offsets = np.zeros(len(names))
    for label, color, values in series:
        axes.barh(range(len(names)), values, left=offsets, color=color, label=label)
        offsets += values
    runs = list(map(split_by_font, names))
    font_files = [DEFAULT_FONT_FILE, *sorted({run.font_file for name in runs for run in name})]
    axes.set_yticks(
        range(len(names)),
        ["".join(run.text for run in name) for name in runs],
        fontfamily=list(map(_register_font, dict.fromkeys(font_files))),
    )
    axes.set(ylim=(len(names) - 0.4, -0.6), xlabel=axis_label)
    axes.grid(axis="y", visible=False)
    axes.set_title(title, loc="left")
    figure.legend(loc="outside lower right", ncols=len(series))
    return figure


def _register_font(font_file: str) -> str:
    """Add a font that matplotlib's cached list can lack, and return its family."""
    fontManager.addfont(font_file)
    return FontProperties(fname=font_file).get_name()


def _elide_name(name: str) -> str:
    """Shorten `name`. The marks keep a right-to-left name from reordering the text around it."""
    text = elide_text("".join(run.text for run in split_by_font(name)), _MAX_NAME_LENGTH)
    return f"\N{LEFT-TO-RIGHT MARK}{text}\N{LEFT-TO-RIGHT MARK}"


def _format_selection(shown_count: int, total: int, criterion: str) -> str:
    return f": the {shown_count} {criterion} of {total:,}" if shown_count < total else ""


def _render_png(figure: Figure) -> bytes:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=_DOTS_PER_INCH)
    return png.getvalue()
