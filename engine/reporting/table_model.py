"""A table, independent of the format in which it is written."""

from collections.abc import Sequence
from typing import NamedTuple, Self


class NumberCell(str):
    """A cell's text, such as "12.3 M", with the unrounded `value` that CSV gets instead."""

    value: float

    def __new__(cls, value: float, text: str) -> Self:
        cell = super().__new__(cls, text)
        cell.value = value
        return cell


class ReportTable(NamedTuple):
    """All strings are plain text. Each output format escapes them."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_column_count: int = 1
    """The remaining columns hold numbers, and are right-aligned."""
    caption: str = ""
    highlighted_row_index: int | None = None


def format_number(value: float | None, format_spec: str = ",") -> str:
    """Return a `NumberCell` of `value` in `format_spec`, or an empty cell for None."""
    return "" if value is None else NumberCell(value, format(value, format_spec))
