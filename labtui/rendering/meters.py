"""Render measurements, any of which may be unknown, as bars, sparklines and numbers."""

from collections.abc import Iterable

from rich.text import Text

from engine.search.candidate import Candidate

BYTES_PER_GIB = 2**30
# The top three eighths of a cell stay empty, so that the sparklines of adjacent rows do not merge.
_SPARKLINE_LEVELS = "▁▂▃▄▅"
_WARM_CELSIUS = 70
_HOT_CELSIUS = 85


def render_bar(fraction: float, width: int, style: str) -> Text:
    """Render `fraction`, clamped to [0, 1], at a resolution of half a cell."""
    half_cell_count = round(2 * width * min(1, max(0, fraction)))
    filled = "━" * (half_cell_count // 2)
    if half_cell_count % 2:
        filled += "╸"
    return Text.assemble((filled, style), ("─" * (width - len(filled)), "bright_black"))


def render_sparkline(percentages: Iterable[float | None], width: int, style: str) -> Text:
    """Render the last `width` values, aligned right. None and missing values appear as dots."""
    glyphs = "".join(map(get_level_glyph, percentages))
    visible_glyphs = glyphs[max(0, len(glyphs) - width) :]
    padding = "." * (width - len(visible_glyphs))
    return Text.assemble((padding, "bright_black"), (visible_glyphs, style))


def get_level_glyph(percent: float | None) -> str:
    if percent is None:
        return "."
    return _SPARKLINE_LEVELS[round(min(percent, 100) * (len(_SPARKLINE_LEVELS) - 1) / 100)]


def render_temperature(celsius: int | None) -> Text:
    """Render five cells. A hot GPU also gets a `!`."""
    text = f"{format_optional_number(celsius)}°C"
    if celsius is None:
        return Text(f"{text:>5}")
    if celsius >= _HOT_CELSIUS:
        return Text.assemble((f"!{text}"[-5:], "bold red"))
    return Text.assemble((f"{text:>5}", "yellow" if celsius >= _WARM_CELSIUS else "green"))


def format_memory_usage(used_bytes: int | None, total_bytes: int | None) -> str:
    if used_bytes is None or total_bytes is None:
        return "? GiB"
    return f"{used_bytes / BYTES_PER_GIB:.0f}/{total_bytes / BYTES_PER_GIB:.0f} GiB"


def format_latency(candidate: Candidate) -> str:
    """Return "" unless the strategy has measured the latency of `candidate`."""
    return "" if candidate.latency_ms is None else f"{candidate.latency_ms:.2f} ms"


def format_optional_number(value: float | None) -> str:
    return "?" if value is None else f"{value:.0f}"
