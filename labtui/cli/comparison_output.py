"""Print the comparison of runs, in as many parts as the terminal's width needs."""

import shutil
import sys
import textwrap
from collections.abc import Sequence

from engine.reporting.comparison_groups import group_runs
from engine.reporting.comparison_table import (
    create_comparison_table,
    list_comparison_notes,
    select_columns,
)
from engine.reporting.table_model import ReportTable
from engine.runs.storage.run_reader import RunReader
from labtui.cli.terminal import print_escaped, print_table
from labtui.formatting.status_text import shorten_label
from labtui.rendering.comparison import measure_table_width, separate_labels

_MAX_MODEL_LABEL_WIDTH = 24


def print_comparison(readers: Sequence[RunReader]) -> None:
    groups = group_runs(readers)
    table = create_comparison_table(groups)
    rows = [
        [
            shorten_label(cell, _MAX_MODEL_LABEL_WIDTH) if heading == "best" else cell
            for heading, cell in zip(table.headings, row, strict=True)
        ]
        for row in table.rows
    ]
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    label_table, table = separate_labels(table._replace(rows=rows), width)
    for part in split_table(label_table, width) if label_table else ():
        print_table(part.headings, part.rows)
        print()
    for part_index, part in enumerate(split_table(table, width)):
        if part_index:
            print()
        print_table(part.headings, part.rows, part.text_column_count)
    for note in list_comparison_notes(groups):
        print_escaped(*textwrap.wrap(note, width, break_on_hyphens=False))


def split_table(table: ReportTable, max_width: int) -> list[ReportTable]:
    """Return parts that each have the text columns, and one more at least."""
    # An interval is in the same part as its estimate, the column before it.
    blocks: list[list[str]] = []
    for heading in table.headings[table.text_column_count :]:
        if heading.endswith(" CI"):
            blocks[-1].append(heading)
        else:
            blocks.append([heading])
    parts = blocks[:1]
    for block in blocks[1:]:
        if measure_table_width(select_columns(table, parts[-1] + block)) <= max_width:
            parts[-1] += block
        else:
            parts.append(block)
    return [select_columns(table, headings) for headings in parts]
