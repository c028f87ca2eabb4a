"""Access to the terminal that a command runs in."""

import json
import sys
from collections.abc import Iterable, Sequence

from labtui.formatting.escaping import escape_control_characters, escape_lines

# Rich truncates cells to fit the console, and a truncated number reads as a different value.
_TABLE_CONSOLE_WIDTH = 10_000


def is_interactive() -> bool:
    """Return whether both stdin and stdout are terminals, as the dashboard requires."""
    return sys.stdin.isatty() and sys.stdout.isatty()


def print_escaped(*lines: object) -> None:
    """Print `lines` with their control characters escaped, and flush stdout."""
    print(escape_lines(*lines), flush=True)


def print_json(value: object) -> None:
    # `indent` selects json's slow encoder, so scripts that poll get compact output.
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], text_column_count: int = sys.maxsize
) -> None:
    """Print escaped cells in full. The columns after `text_column_count` are right-aligned."""
    from rich.console import Console  # slow to import, and most commands print no table
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(Text(heading), justify="left" if index < text_column_count else "right")
    for row in rows:
        table.add_row(*(Text(escape_control_characters(cell)) for cell in row))
    Console(width=_TABLE_CONSOLE_WIDTH).print(table)
