"""The panel with a row for each server and device, and the strip that replaces it."""

import time
from collections.abc import Mapping, Sequence

from rich.text import Text
from textual.content import Content

from engine.cluster.server_snapshot import ServerSnapshot
from labtui.rendering.server_strip import render_server_strip
from labtui.rendering.servers import UtilizationHistory, list_column_headings, render_servers
from labtui.tui.widgets.line_view import LineView

# Each second's readings of 16 GPUs would be about 8 KB/s of traffic.
_READINGS_INTERVAL_SECONDS = 1.9
_NO_SERVERS_TEXT = "No telemetry yet. A Slurm partition has it only during a run."
_SCROLL_HINT = " · tab scrolls"
_BORDER_TITLE_MARGIN = 2
"""The text of a border starts one cell to the right of the lines, and ends one to their left."""


class ServerPanel(LineView):
    """The top border has the column headings. If rows overflow, the bottom one has the strip."""

    def __init__(self) -> None:
        super().__init__("Servers", id="servers", can_focus=True)
        self._next_update_time = 0.0
        self._cache_key: object = None
        self._border_texts: tuple[Content, Text] | None = None

    def update_view(
        self,
        servers: Sequence[ServerSnapshot],
        labels_by_device: Mapping[str, str],
        history: UtilizationHistory,
    ) -> None:
        """Show a change of state at once, and new readings every `_READINGS_INTERVAL_SECONDS`."""
        if not self.display:
            return
        states = [(server.name, server.status_text, server.devices) for server in servers]
        cache_key = (self.size, self.line_width, labels_by_device, states)
        if cache_key == self._cache_key and time.monotonic() < self._next_update_time:
            return
        self._cache_key = cache_key
        self._next_update_time = time.monotonic() + _READINGS_INTERVAL_SECONDS
        lines = render_servers(servers, labels_by_device, self.line_width, history)
        self.set_lines(lines or [Text.assemble((_NO_SERVERS_TEXT, "dim"))])
        strip = Text()
        if self.show_vertical_scrollbar:
            strip_width = self.size.width - _BORDER_TITLE_MARGIN - len(_SCROLL_HINT)
            strip = render_server_strip(servers, strip_width) + _SCROLL_HINT
        border_texts = (_render_headings(servers, self.line_width), strip)
        if border_texts != self._border_texts:
            self._border_texts = border_texts
            self.border_title = border_texts[0]
            self.border_subtitle = strip or None


class ServerStrip(LineView):
    def update_view(self, servers: Sequence[ServerSnapshot]) -> None:
        if self.display:
            self.set_lines([render_server_strip(servers, self.line_width)])


def _render_headings(servers: Sequence[ServerSnapshot], width: int) -> Content:
    (title, name_width), *columns = list_column_headings(servers, width)
    if not any(server.status for server in servers):
        return Content(title)
    headings = " ".join(heading[:size].ljust(size) for heading, size in columns if size)
    return Content.assemble(title.ljust(name_width), (headings, "$text-muted"))
