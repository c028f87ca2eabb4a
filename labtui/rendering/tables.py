"""Align cells into lines, one per row, which a list with a cursor can show."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from rich.text import Text

_COLUMN_SEPARATOR = "  "


class Column(NamedTuple):
    heading: str
    alignment: Literal["left", "right"] = "left"
    max_width: int | None = None
    """A longer cell ends in an ellipsis."""


def render_table(columns: Sequence[Column], rows: Sequence[Sequence[Text]]) -> list[Text]:
    """Return the heading's line, and then a line for each of `rows`."""
    all_rows = [[Text(column.heading, "dim") for column in columns], *rows]
    widths = _measure_columns(columns, all_rows)
    return [render_row(columns, widths, row) for row in all_rows]


def _measure_columns(columns: Sequence[Column], rows: Sequence[Sequence[Text]]) -> list[int]:
    """Return the width of each column, which fits its heading and its cells up to its maximum."""
    widths = []
    for index, column in enumerate(columns):
        width = max([len(column.heading), *(row[index].cell_len for row in rows)])
        widths.append(min(width, column.max_width or width))
    return widths


def render_row(columns: Sequence[Column], widths: Sequence[int], cells: Sequence[Text]) -> Text:
    line = Text()
    for column, width, cell in zip(columns, widths, cells, strict=True):
        fitted_cell = cell.copy()
        fitted_cell.truncate(width, overflow="ellipsis")
        fitted_cell.align(column.alignment, width)
        line.append(fitted_cell).append(_COLUMN_SEPARATOR)
    line.rstrip()
    return line
