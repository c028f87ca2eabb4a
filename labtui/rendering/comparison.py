"""Render the comparison of runs, with fixed label columns and scrollable number columns."""

from rich.cells import cell_len
from rich.text import Text

from engine.reporting.table_model import ReportTable
from labtui.formatting.escaping import escape_control_characters
from labtui.rendering.paragraphs import render_paragraph
from labtui.rendering.tables import Column, render_table

_MAX_LABEL_WIDTH = 24
_COLUMN_GAP_WIDTH = 2
_ROW_NUMBER_HEADING = "row"


def measure_table_width(table: ReportTable, column_count: int | None = None) -> int:
    """Return the width of the first `column_count` columns, or of all."""
    columns = list(zip(table.headings, *table.rows, strict=True))[:column_count]
    cell_width = sum(max(map(cell_len, column)) for column in columns)
    return cell_width + _COLUMN_GAP_WIDTH * (len(columns) - 1)


def separate_labels(table: ReportTable, max_width: int) -> tuple[ReportTable | None, ReportTable]:
    """Return a table of the text columns and one of the others, both with row numbers.

    Return None and `table` if that fits in `max_width`, or its text columns fit in half of it.
    """
    text_column_count = table.text_column_count
    if (
        measure_table_width(table) <= max_width
        or measure_table_width(table, text_column_count) <= max_width // 2
    ):
        return None, table

    def select_numbered_columns(columns: slice) -> ReportTable:
        return table._replace(
            headings=[_ROW_NUMBER_HEADING, *table.headings[columns]],
            rows=[[str(number), *row[columns]] for number, row in enumerate(table.rows, 1)],
            text_column_count=1,
        )

    label_table = select_numbered_columns(slice(text_column_count))
    return label_table, select_numbered_columns(slice(text_column_count, None))


def render_comparison(table: ReportTable, width: int, skipped_column_count: int) -> list[Text]:
    """Render the whole columns that fit in `width`, and then the notes.

    The first `skipped_column_count` number columns are omitted. A label that all of several rows
    share becomes a note.
    """
    table, shared_labels = _remove_shared_labels(table)
    label_table, table = separate_labels(table, width)
    label_indices = list(range(table.text_column_count))
    all_number_indices = range(table.text_column_count, len(table.headings))
    number_indices = list(all_number_indices[skipped_column_count:])
    lines = _render_columns(table, label_indices + number_indices)
    while len(number_indices) > 1 and lines[0].cell_len > width:
        number_indices.pop()
        lines = _render_columns(table, label_indices + number_indices)

    hidden_headings = [table.headings[i] for i in all_number_indices if i not in number_indices]
    lines.append(Text())
    if label_table:
        indices = list(range(len(label_table.headings)))
        label_lines = _render_columns(label_table._replace(text_column_count=len(indices)), indices)
        lines = [*label_lines, Text(), *lines]
    if hidden_headings:
        lines += render_paragraph(f"← → show {', '.join(hidden_headings)}.", width, "cyan")
    if shared_labels:
        lines += render_paragraph(f"All rows have {', '.join(shared_labels)}.", width, "dim")
    return lines + render_paragraph(table.caption, width, "dim")


def _remove_shared_labels(table: ReportTable) -> tuple[ReportTable, list[str]]:
    """Return `table` without the text columns that are equal in several rows, and those labels."""
    shared_indices = [
        index
        for index in range(table.text_column_count)
        if len(table.rows) > 1 and len({row[index] for row in table.rows}) == 1
    ]
    indices = [index for index in range(len(table.headings)) if index not in shared_indices]
    reduced_table = table._replace(
        headings=[table.headings[index] for index in indices],
        rows=[[row[index] for index in indices] for row in table.rows],
        text_column_count=table.text_column_count - len(shared_indices),
    )
    return reduced_table, [f"{table.headings[i]} {table.rows[0][i]}" for i in shared_indices]


def _render_columns(table: ReportTable, indices: list[int]) -> list[Text]:
    columns = [
        Column(table.headings[index], max_width=_MAX_LABEL_WIDTH)
        if index < table.text_column_count
        else Column(table.headings[index], "right")
        for index in indices
    ]
    rows = [[Text(escape_control_characters(row[i])) for i in indices] for row in table.rows]
    return render_table(columns, rows)
