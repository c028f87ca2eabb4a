"""Render the load of all servers in one line, for where their rows do not fit."""

import statistics
from collections.abc import Callable, Sequence

from rich.text import Text

from engine.cluster.server_snapshot import ServerSnapshot
from engine.cluster.telemetry import GpuTelemetry
from labtui.rendering.meters import format_optional_number, get_level_glyph, render_temperature

_GpuRenderer = Callable[[Sequence[GpuTelemetry]], Text]


def render_server_strip(servers: Sequence[ServerSnapshot], width: int) -> Text:
    """Return the most detailed form that fits in `width`, or else the shortest."""
    # Unreachable servers come first, so that truncation does not hide them.
    servers = sorted(servers, key=lambda server: server.state != "lost")
    for render_gpus in (_render_percentages, _render_levels_and_mean, _render_levels):
        strip = Text("  ").join(_render_server(server, render_gpus) for server in servers)
        if strip.cell_len <= width:
            break
    return strip


def _render_server(server: ServerSnapshot, render_gpus: _GpuRenderer) -> Text:
    if server.state == "lost":
        return Text.assemble((f"{server.name} ✗ unreachable", "red"))
    if server.stale_seconds:
        return Text.assemble((f"{server.name} ? stale", "yellow"))
    if server.status is None:
        return Text.assemble((f"{server.name} {server.state}", "dim"))
    telemetry = server.status.telemetry
    uuids = {device.uuid for device in server.devices}
    gpus = [gpu for gpu in telemetry.gpus if gpu.uuid in uuids]
    load = render_gpus(gpus) if gpus else f"CPU {telemetry.cpu_percent:.0f}%"
    return Text.assemble((server.name, "bold"), " ", load)


def _render_percentages(gpus: Sequence[GpuTelemetry]) -> Text:
    cells = (
        Text.assemble((f"{gpu.index}:", "dim"), _format_percent(gpu.utilisation)) for gpu in gpus
    )
    return Text(" ").join(cells) + _render_max_temperature(gpus)


def _render_levels_and_mean(gpus: Sequence[GpuTelemetry]) -> Text:
    percentages = [gpu.utilisation for gpu in gpus if gpu.utilisation is not None]
    mean = _format_percent(statistics.fmean(percentages) if percentages else None)
    return Text.assemble(_render_levels(gpus), " ", mean, _render_max_temperature(gpus))


def _render_levels(gpus: Sequence[GpuTelemetry]) -> Text:
    return Text.assemble(("".join(get_level_glyph(gpu.utilisation) for gpu in gpus), "green"))


def _render_max_temperature(gpus: Sequence[GpuTelemetry]) -> Text:
    temperatures = [gpu.temperature for gpu in gpus if gpu.temperature is not None]
    return render_temperature(max(temperatures)) if temperatures else Text()


def _format_percent(percent: float | None) -> str:
    """Return a fixed width, so that the strip does not shift with each sample."""
    return f"{format_optional_number(percent)}%".ljust(4)
