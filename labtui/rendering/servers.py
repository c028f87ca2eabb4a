"""Render the telemetry of each server and the usage of each of its devices."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rich.text import Text

from engine.cluster.devices import Device
from engine.cluster.gpu_availability import OTHER_RUN_REASON
from engine.cluster.server_snapshot import ServerSnapshot
from engine.cluster.telemetry import GpuTelemetry
from labtui.formatting.escaping import escape_control_characters
from labtui.rendering.meters import (
    BYTES_PER_GIB,
    format_memory_usage,
    format_optional_number,
    render_bar,
    render_sparkline,
    render_temperature,
)
from labtui.rendering.paragraphs import render_paragraph

UtilizationHistory = Mapping[str, Sequence[float | None]]
"""Utilization samples in percent, oldest first, by server name or device id string."""

_MIN_NAME_WIDTH = 9
_MAX_NAME_WIDTH = 20
_PERCENT_WIDTH = 4
_TEMPERATURE_WIDTH = 5
_POWER_WIDTH = 5
_POWER_WITH_LIMIT_WIDTH = 9
_MIN_USAGE_WIDTH = 21
_WIDE_USAGE_WIDTH = 32
_MIN_WIDE_LAYOUT_WIDTH = 110
"""From this width on, the utilization has a bar and the power has its limit."""
_MAX_BAR_WIDTH = 16
_MAX_SPARKLINE_WIDTH = 60
_UPLOAD_BAR_WIDTH = 8
_FULL_MEMORY_FRACTION = 0.9
_SPARKLINE_STYLES = ("blue", "cyan")
"""Adjacent rows alternate between these."""
_GPU_BRAND_PREFIX = re.compile(r"^(NVIDIA |Tesla |GeForce |Quadro )+")
_GPU_VARIANT_SEPARATOR = re.compile(r"-| \d+GB| PCIe| Generation")


class _ColumnWidths(NamedTuple):
    """A column of width 0 is omitted."""

    name: int
    utilization_bar: int
    sparkline: int
    memory_bar: int
    memory_text: int
    power: int
    total: int


class _Readings(NamedTuple):
    history_key: str
    utilization: float | None
    memory_used: int | None
    memory_total: int | None
    gpu: GpuTelemetry | None = None


def render_servers(
    servers: Sequence[ServerSnapshot],
    labels_by_device: Mapping[str, str],
    width: int,
    history: UtilizationHistory | None = None,
) -> list[Text]:
    """Render a row for each server and device. Omit the sparklines if `history` is None.

    `labels_by_device` maps a device's id string to the label of the candidate that runs on it.
    """
    widths = _compute_column_widths(servers, width, has_sparklines=history is not None)
    sparkline_styles = itertools.cycle(_SPARKLINE_STYLES)
    lines: list[Text] = []
    # Unreachable servers come first, so that they are visible without scrolling.
    for server in sorted(servers, key=lambda server: server.state != "lost"):
        lines += _render_server(server, labels_by_device, history or {}, widths, sparkline_styles)
    return lines


def list_column_headings(servers: Sequence[ServerSnapshot], width: int) -> list[tuple[str, int]]:
    """Return the heading and the width of each column of `render_servers` with a history."""
    widths = _compute_column_widths(servers, width, has_sparklines=True)
    has_gpus = any(server.status and server.status.telemetry.gpus for server in servers)
    utilization_width = widths.utilization_bar + bool(widths.utilization_bar) + _PERCENT_WIDTH
    return [
        ("Servers", widths.name),
        ("Utilization" if widths.utilization_bar else "Util", utilization_width),
        ("Memory", widths.memory_bar + 1 + widths.memory_text),
        (" Temp" if has_gpus else "", _TEMPERATURE_WIDTH),
        ("Power" if has_gpus else "", widths.power),
        ("Util history" if widths.utilization_bar else "History", widths.sparkline),
        ("Status", len("Status")),
    ]


def format_gpu_model(gpu: GpuTelemetry) -> str:
    """Return the escaped model without brand and variant: `V100` for `Tesla V100-SXM2-32GB`."""
    name = _GPU_BRAND_PREFIX.sub("", escape_control_characters(gpu.name or "GPU"))
    return _GPU_VARIANT_SEPARATOR.split(name)[0]


def render_device_usage(device: Device, candidate_label: str | None) -> Text:
    """Render the candidate on `device` and the reason that it is unavailable, if any."""
    unavailable_reason = escape_control_characters(device.unavailable_reason or "")
    if candidate_label:
        usage = Text.assemble((f"▶ {candidate_label}", "cyan"))
        if unavailable_reason not in ("", OTHER_RUN_REASON):
            usage.append(f" · {unavailable_reason}", "yellow")
        return usage
    if unavailable_reason:
        return Text.assemble((unavailable_reason, "yellow"))
    return Text.assemble(("free" if device.id.type == "cuda" else "CPU slot", "dim"))


def _compute_column_widths(
    servers: Sequence[ServerSnapshot], total_width: int, *, has_sparklines: bool
) -> _ColumnWidths:
    row_names = [name for server in servers for name in _list_row_names(server)]
    name_width = min(_MAX_NAME_WIDTH, max([_MIN_NAME_WIDTH, *map(len, row_names)]))
    memory_totals = [server.status.telemetry.memory_total for server in servers if server.status]
    max_memory = max(memory_totals, default=0)
    memory_text_width = max(len("00/00 GiB"), len(format_memory_usage(max_memory, max_memory)))
    is_wide = total_width >= _MIN_WIDE_LAYOUT_WIDTH
    power_width = _POWER_WITH_LIMIT_WIDTH if is_wide else _POWER_WIDTH
    text_widths = (name_width, _PERCENT_WIDTH, memory_text_width, _TEMPERATURE_WIDTH, power_width)
    usage_width = _WIDE_USAGE_WIDTH if is_wide else _MIN_USAGE_WIDTH
    meter_count = 1 + is_wide + has_sparklines
    separator_count = len(text_widths) + meter_count
    meters_width = max(0, total_width - sum(text_widths) - usage_width - separator_count)
    bar_width = min(_MAX_BAR_WIDTH, meters_width // (meter_count + is_wide))
    if has_sparklines and not is_wide:
        bar_width = min(bar_width, max(0, meters_width - len("History")))
    sparkline_width = min(_MAX_SPARKLINE_WIDTH, meters_width - bar_width * (1 + is_wide))
    return _ColumnWidths(
        name=name_width,
        utilization_bar=bar_width if is_wide else 0,
        sparkline=sparkline_width if has_sparklines else 0,
        memory_bar=bar_width,
        memory_text=memory_text_width,
        power=power_width,
        total=total_width,
    )


def _list_row_names(server: ServerSnapshot) -> list[str]:
    gpus = server.status.telemetry.gpus if server.status else ()
    return [f"{server.name} CPU", *(f"  {gpu.index} {format_gpu_model(gpu)}" for gpu in gpus)]


def _render_server(
    server: ServerSnapshot,
    labels_by_device: Mapping[str, str],
    history: UtilizationHistory,
    widths: _ColumnWidths,
    sparkline_styles: Iterator[str],
) -> Iterator[Text]:
    if server.status is None:
        yield from _render_disconnected_server(server, widths.total)
        return

    def render_row(name: Text, readings: _Readings) -> Text:
        name.truncate(widths.name, overflow="ellipsis", pad=True)
        samples = history.get(readings.history_key, ())
        sparkline = render_sparkline(samples, widths.sparkline, next(sparkline_styles))
        cells = filter(None, (name, *_render_readings(readings, widths), sparkline))
        row = Text(" ").join(cells).append(" ")
        return Text.assemble((row.plain, "dim italic")) if server.stale_seconds else row

    telemetry = server.status.telemetry
    row = render_row(
        Text.assemble((server.name, "bold"), (" CPU", "dim")),
        _Readings(
            server.name, telemetry.cpu_percent, telemetry.memory_used, telemetry.memory_total
        ),
    )
    yield row + _render_server_state(server, telemetry.disk_free)
    if server.detail:
        yield from render_paragraph(f"  ! {server.detail}", widths.total, "yellow", indent=4)

    gpus_by_uuid = {gpu.uuid: gpu for gpu in telemetry.gpus}
    for device in server.status.devices:
        gpu = gpus_by_uuid.get(device.uuid or "")
        if gpu:
            row = render_row(
                Text(f"  {device.id.device_name} {format_gpu_model(gpu)}"),
                _Readings(str(device.id), gpu.utilisation, gpu.memory_used, gpu.memory_total, gpu),
            )
        else:
            row = Text(f"  {device.id.device_name}".ljust(widths.name + 1))
        yield row + render_device_usage(device, labels_by_device.get(str(device.id)))


def _render_readings(readings: _Readings, widths: _ColumnWidths) -> Iterator[Text]:
    yield render_bar((readings.utilization or 0) / 100, widths.utilization_bar, "green")
    yield Text(f"{format_optional_number(readings.utilization)}%".rjust(_PERCENT_WIDTH))
    memory_fraction = (readings.memory_used or 0) / (readings.memory_total or 1)
    memory_style = "red" if memory_fraction >= _FULL_MEMORY_FRACTION else "magenta"
    yield render_bar(memory_fraction, widths.memory_bar, memory_style)
    memory_text = format_memory_usage(readings.memory_used, readings.memory_total)
    yield Text(memory_text.rjust(widths.memory_text))
    gpu = readings.gpu
    if gpu is None:
        yield Text(" " * (_TEMPERATURE_WIDTH + 1 + widths.power))
        return
    yield render_temperature(gpu.temperature)
    power = format_optional_number(gpu.watts)
    if gpu.watts_limit and widths.power == _POWER_WITH_LIMIT_WIDTH:
        power += f"/{gpu.watts_limit:.0f}"
    yield Text(f"{power} W".rjust(widths.power))


def _render_disconnected_server(server: ServerSnapshot, width: int) -> list[Text]:
    if server.state == "lost":
        text = f"{server.name} ✗ unreachable: {server.detail}"
        return render_paragraph(text, width, "red", indent=4)
    return render_paragraph(f"{server.name} … {server.status_text}", width, "dim", indent=4)


def _render_server_state(server: ServerSnapshot, disk_free_bytes: int) -> Text:
    if server.stale_seconds:
        return Text.assemble((f"? stale for {server.stale_seconds} s", "bold yellow"))
    if server.state == "copying":
        fraction = server.copied_fraction or 0
        bar = render_bar(fraction, _UPLOAD_BAR_WIDTH, "yellow")
        return Text.assemble((f"copying {fraction:4.0%} ", "yellow"), bar)
    return Text.assemble((f"disk {disk_free_bytes / BYTES_PER_GIB:,.0f} GiB free", "dim"))
