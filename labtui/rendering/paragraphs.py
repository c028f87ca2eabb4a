"""Wrap untrusted text into the lines of a panel."""

import textwrap

from rich.text import Text

from labtui.formatting.escaping import escape_control_characters

_MIN_WIDTH = 20


def render_paragraph(
    text: str, width: int, style: str = "", indent: int = 0, max_line_count: int | None = None
) -> list[Text]:
    """Escape and wrap `text`. Each line but the first starts with `indent` spaces."""
    lines = textwrap.wrap(
        escape_control_characters(text),
        max(_MIN_WIDTH, width),
        subsequent_indent=" " * indent,
        max_lines=max_line_count,
        placeholder=" …",
        break_on_hyphens=False,
    )
    return [Text.assemble((line, style)) for line in lines]
