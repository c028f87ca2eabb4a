"""Render a line plot in Braille characters.

Only the cells that a line crosses are stored, which keeps a redraw fast enough for each key press.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.text import Text

Point = tuple[float, float]
_SparseRow = dict[int, tuple[int, str]]
"""The dot bits and the style of each non-empty cell, by column index."""
_MarkerRow = dict[int, tuple[str, str]]
"""The character and the style of each marker, by column index."""

Y_AXIS_WIDTH = 7
"""The width of a label and the axis line."""
_BRAILLE_OFFSET = 0x2800
_DOT_COLUMNS_PER_CELL = 2
_DOT_ROWS_PER_CELL = 4
_DOT_BITS = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))
"""Indexed by a dot's column, then its row, within a cell."""
_EMPTY_CELL = (0, "")
_MIN_MARKER_DISTANCE = 4
"""In columns, so that markers cannot hide a line."""


class PlotSeries(NamedTuple):
    points: Sequence[Point]
    style: str
    dash_pattern: str = "1"
    """Repeats along the line: "1" draws a dot and "0" skips one."""
    marker: str = ""
    """A character for its points. It covers every line, so the series shows even in a tie."""


def render_plot(
    series_list: Sequence[PlotSeries], max_x: int, decimal_count: int, width: int, height: int
) -> list[Text]:
    """Render `height` lines, the last of which is the x axis from 0 to `max_x`.

    A later series covers an earlier one. The y labels have `decimal_count` decimals.
    """
    column_count = max(2, width - Y_AXIS_WIDTH)
    row_count = max(2, height - 1)
    min_y, max_y = _compute_y_range(series_list, min_span=10**-decimal_count * row_count)
    dot_column_count = _DOT_COLUMNS_PER_CELL * column_count
    dot_row_count = _DOT_ROWS_PER_CELL * row_count
    rows: list[_SparseRow] = [{} for _ in range(row_count)]
    markers: list[_MarkerRow] = [{} for _ in range(row_count)]
    for series in series_list:
        scaled_points = [
            (
                x / max_x * (dot_column_count - 1),
                (max_y - y) / (max_y - min_y) * (dot_row_count - 1),
            )
            for x, y in _downsample_points(series.points, dot_column_count)
        ]
        _draw_line(rows, scaled_points, series.style, series.dash_pattern)
        if series.marker:
            _draw_markers(markers, scaled_points, series.marker, series.style)

    tick_values = {0: max_y, row_count - 1: min_y}
    if row_count % 2:
        tick_values[row_count // 2] = (max_y + min_y) / 2
    lines = []
    for row_index, row in enumerate(rows):
        tick_value = tick_values.get(row_index)
        y_axis = "│" if tick_value is None else f"{tick_value:.{decimal_count}f}┤"
        segments = _group_by_style(row, markers[row_index], column_count)
        lines.append(Text.assemble((y_axis.rjust(Y_AXIS_WIDTH), "dim"), *segments))
    x_axis = "╰".rjust(Y_AXIS_WIDTH) + f" epoch {max_x}".rjust(column_count, "─")
    return [*lines, Text.assemble((x_axis, "dim"))]


def _compute_y_range(series_list: Sequence[PlotSeries], min_span: float) -> tuple[float, float]:
    """Return the range of the y values, widened to `min_span` without extending below 0."""
    values = [y for series in series_list for _, y in series.points] or [0]
    min_value = min(values)
    max_value = max(values)
    margin = max(0, min_span - (max_value - min_value)) / 2
    min_y = max(0, min_value - margin)
    return min_y, max_value + 2 * margin - (min_value - min_y)


def _downsample_points(points: Sequence[Point], target_count: int) -> Sequence[Point]:
    """Return every nth point, counted from the end so that the last point is always included."""
    stride = max(1, len(points) // target_count)
    return points[::-stride][::-1]


def _draw_line(
    rows: list[_SparseRow], points: Sequence[Point], style: str, dash_pattern: str
) -> None:
    """Draw into `rows`. A cell has one style, so dots of another style in it are erased."""
    is_drawn = itertools.cycle(digit == "1" for digit in dash_pattern)
    for x, y in itertools.compress(_interpolate_dots(points), is_drawn):
        column_index, dot_column = divmod(x, _DOT_COLUMNS_PER_CELL)
        row_index, dot_row = divmod(y, _DOT_ROWS_PER_CELL)
        bits, cell_style = rows[row_index].get(column_index, _EMPTY_CELL)
        if cell_style != style:
            bits = 0
        rows[row_index][column_index] = bits | _DOT_BITS[dot_column][dot_row], style


def _draw_markers(rows: list[_MarkerRow], points: Sequence[Point], marker: str, style: str) -> None:
    """Mark the last of `points`, and each earlier one that is far enough from the next marker."""
    max_column_index = math.inf
    for x, y in reversed(points):
        column_index = round(x) // _DOT_COLUMNS_PER_CELL
        if column_index <= max_column_index:
            rows[round(y) // _DOT_ROWS_PER_CELL][column_index] = marker, style
            max_column_index = column_index - _MIN_MARKER_DISTANCE


def _interpolate_dots(points: Sequence[Point]) -> Iterator[tuple[int, int]]:
    """Yield the coordinates of each dot on the polyline through `points`."""
    for (x0, y0), (x1, y1) in itertools.pairwise(points):
        step_count = round(max(abs(x1 - x0), abs(y1 - y0), 1))
        for step in range(step_count):
            x = x0 + (x1 - x0) * step / step_count
            y = y0 + (y1 - y0) * step / step_count
            yield round(x), round(y)
    if points:
        last_x, last_y = points[-1]
        yield round(last_x), round(last_y)


def _group_by_style(
    row: _SparseRow, markers: _MarkerRow, column_count: int
) -> Iterator[tuple[str, str]]:
    """Yield the text and the style of each sequence of adjacent cells with one style."""
    cells = {index: (chr(_BRAILLE_OFFSET + bits), style) for index, (bits, style) in row.items()}
    cells |= markers
    dense_row = (cells.get(column_index, (" ", "")) for column_index in range(column_count))
    for style, segment in itertools.groupby(dense_row, key=lambda cell: cell[1]):
        yield "".join(character for character, _ in segment), style
