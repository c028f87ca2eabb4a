"""Renders any chart as PDF, PNG and SVG."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.text import Text

from engine.reporting.chart_style import RC_PARAMETERS

_DOTS_PER_INCH = 200
# STIX matches the Times of most papers, and embedding it takes a quarter of DejaVu's time.
_PRINT_FONT_FAMILIES = ["STIXGeneral", "DejaVu Sans"]
_PRINT_FONT_SCALE = 1.15  # STIX is narrower by more than this, so a frozen layout still fits


def render_chart_files(name: str, figure: Figure) -> dict[str, bytes]:
    """Return the contents of `name`.pdf and `name`.png, by file name.

    Draw `figure` with `chart_style.create_figure`, within `matplotlib.rc_context(RC_PARAMETERS)`.
    The PDF is vector graphics with an embedded TrueType font. Neither file has a date, so equal
    figures give equal files.
    """
    pdf_metadata = dict.fromkeys(("CreationDate", "Creator", "Producer"))
    with _use_print_font(figure):
        return {
            f"{name}.pdf": _save_figure(figure, format="pdf", metadata=pdf_metadata),
            f"{name}.png": _save_figure(figure, format="png", dpi=_DOTS_PER_INCH),
        }


def render_svg(figure: Figure) -> str:
    """Return an `<svg>` element for embedding in HTML, without prolog or metadata."""
    no_metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    document = _save_figure(figure, format="svg", metadata=no_metadata).decode()
    return document[document.index("<svg") :]


@contextlib.contextmanager
def _use_print_font(figure: Figure) -> Iterator[None]:
    fonts = {text: text.get_fontproperties().copy() for text in figure.findobj(Text)}
    for text, font in fonts.items():
        text.set(family=_PRINT_FONT_FAMILIES, size=_PRINT_FONT_SCALE * font.get_size())
    try:
        yield
    finally:
        for text, font in fonts.items():
            text.set_fontproperties(font)


def _save_figure(figure: Figure, **options: Any) -> bytes:
    """Save `figure` and freeze its layout, since a layout engine draws each format twice."""
    buffer = io.BytesIO()
    with matplotlib.rc_context(RC_PARAMETERS):
        figure.savefig(buffer, **options)
        figure.set_layout_engine(None)
    return buffer.getvalue()
