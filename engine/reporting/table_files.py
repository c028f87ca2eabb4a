"""Renders any table as LaTeX and CSV."""

import itertools
import re
import textwrap

from engine.common.text import format_csv
from engine.reporting.latex_text import CHARACTER_MACRO, CHARACTER_MACRO_DEFINITION, escape_latex
from engine.reporting.table_model import NumberCell, ReportTable

BYTE_ORDER_MARK = "\ufeff"
"""Without this prefix, Excel decodes a CSV file's non-ASCII text incorrectly."""

_MAX_ROWS_PER_PAGE = 40
_MAX_CELL_WIDTH = 28  # in characters
_CODE_POINT_WIDTH = 7  # in characters
_MIN_HEADING_WIDTH = 9  # in characters
_MAX_UNWRAPPED_COLUMN_COUNT = 4
_MINUS_SIGN = re.compile(r"(?<![\w.])-(?=\d)")


def render_table_files(name: str, table: ReportTable) -> dict[str, bytes]:
    """Return the contents of `name`.tex and `name`.csv, by file name."""
    return {
        f"{name}.tex": format_latex_table(table).encode(),
        f"{name}.csv": format_csv_table(table).encode(errors="backslashreplace"),
    }


def format_csv_table(table: ReportTable) -> str:
    """Return `table` as CSV, with the value of each `NumberCell` and no spreadsheet formula.

    Only a table with non-ASCII text starts with `BYTE_ORDER_MARK`.
    """
    rows = (
        [cell.value if isinstance(cell, NumberCell) else cell for cell in row] for row in table.rows
    )
    text = format_csv(table.headings, rows)
    return text if text.isascii() else BYTE_ORDER_MARK + text


def format_latex_table(table: ReportTable) -> str:
    r"""Return `table` as a `tabular` for `\input`, which needs only the package booktabs.

    The document supplies the float, so the caption is a comment. A `tabular` cannot span pages,
    so a long table becomes several, each with the headings.
    """
    number_column_count = len(table.headings) - table.text_column_count
    alignments = "l" * table.text_column_count + "r" * number_column_count
    headings = " & ".join(
        _format_heading(table, index, alignment) for index, alignment in enumerate(alignments)
    )
    rows = [_format_row(table, index) for index in range(len(table.rows))]
    body = "\n\\par\\bigskip\\noindent\n".join(
        "\n".join(
            [
                rf"\begin{{tabular}}{{{alignments}}}",
                r"\toprule",
                rf"{headings} \\",
                r"\midrule",
                *page_rows,
                r"\bottomrule",
                r"\end{tabular}%",
            ]
        )
        for page_rows in list(itertools.batched(rows, _MAX_ROWS_PER_PAGE)) or [()]
    )
    lines = [r"% Needs \usepackage{booktabs}."]
    if table.caption:
        lines.append(f"% {escape_latex(table.caption)}")
    if CHARACTER_MACRO in body:
        lines.append(CHARACTER_MACRO_DEFINITION)
    return "\n".join([*lines, body, ""])


def _format_heading(table: ReportTable, column_index: int, alignment: str) -> str:
    """In a table of many columns, wrap a heading that is wider than its column's cells."""
    cell_width = max((len(row[column_index]) for row in table.rows), default=0)
    width = min(max(cell_width, _MIN_HEADING_WIDTH), _MAX_CELL_WIDTH)
    heading = table.headings[column_index].replace(" %", "\N{NO-BREAK SPACE}%")
    if len(table.headings) <= _MAX_UNWRAPPED_COLUMN_COUNT:
        width = _MAX_CELL_WIDTH
    lines = textwrap.wrap(heading, width, break_long_words=False, break_on_hyphens=False)
    text = r" \\ ".join(map(escape_latex, lines))
    if len(lines) < 2:
        return text
    return rf"\begin{{tabular}}[b]{{@{{}}{alignment}@{{}}}}{text}\end{{tabular}}"


def _format_row(table: ReportTable, row_index: int) -> str:
    cells = [
        _format_text_cell(cell)
        if column_index < table.text_column_count
        else escape_latex(_MINUS_SIGN.sub("\N{MINUS SIGN}", cell))
        for column_index, cell in enumerate(table.rows[row_index])
    ]
    if row_index == table.highlighted_row_index:
        cells = [cell and rf"\textbf{{{cell}}}" for cell in cells]
    return " & ".join(cells) + r" \\"


def _format_text_cell(cell: str) -> str:
    """Wrap a long cell, also after the separators of a name or a config that has no space."""
    text = escape_latex(cell)
    if len(cell) + (_CODE_POINT_WIDTH - 1) * text.count(CHARACTER_MACRO) <= _MAX_CELL_WIDTH:
        return text
    text = re.sub(r"(,|\\_)", r"\1\\allowbreak{}", text)
    return rf"\parbox[t]{{{_MAX_CELL_WIDTH / 2:g}em}}{{\raggedright {text}\strut}}"
