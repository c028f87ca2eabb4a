"""Render what a run is doing before its first round, or why it has failed and what to do next."""

from collections.abc import Sequence

from rich.text import Text

from engine.runs.operations.queueing import QueueItem
from engine.runs.storage.run_reader import RunReader
from engine.settings.schema import Settings
from labtui.formatting.escaping import escape_control_characters
from labtui.formatting.status_text import (
    format_data_summary,
    format_phase,
    format_status_detail,
    format_time_left,
)
from labtui.rendering.meters import render_bar
from labtui.rendering.paragraphs import render_paragraph
from labtui.rendering.tree import STATE_MARKERS

_LABEL_WIDTH = 11
_STAGE_TITLE_WIDTH = 22
_MAX_BAR_WIDTH = 40
_COUNTS_WIDTH = 30


def render_startup(reader: RunReader, settings: Settings, width: int) -> list[Text]:
    """Render the state of each stage up to the first round, and then the run's settings."""
    servers = reader.servers
    connected_count = sum(server.status is not None for server in servers)
    lines = []
    if reader.is_live:
        is_connected = bool(servers) and connected_count == len(servers)
        detail = f"{connected_count} of {len(servers)} connected" if servers else ""
        lines.append(_render_stage("done" if is_connected else "running", "Servers", detail))
    lines += _render_preparation(reader, width)
    lines.append(_render_stage("waiting", "Base model", _format_epochs(settings.train.epochs)))
    if settings.search.strategy != "single":
        detail = f"{settings.search.strategy}, {_format_epochs(settings.search.epochs)} per round"
        lines.append(_render_stage("waiting", "Search", detail))
    model = settings.model
    return [
        *lines,
        Text(),
        *_render_field("Data", f"{settings.data.path}, at {settings.data.size} px", width),
        *_render_field("Model", f"{model.backbone} ×{model.width:g}, {model.input}", width),
    ]


def render_queue(reader: RunReader, queue_items: Sequence[QueueItem]) -> list[Text]:
    """Render the runs for which the queued run of `reader` waits, and then that run."""
    lines = [Text.assemble(("Queue", "bold"))]
    for item in queue_items:
        is_open_run = item.reader.directory == reader.directory
        marker = f"#{item.position}" if item.position else STATE_MARKERS["running"][0]
        parts = (marker.rjust(3), format_phase(item.reader), format_time_left(item.reader))
        text = escape_control_characters("  ".join(parts))
        lines.append(Text.assemble((text, "cyan" if is_open_run else "")))
        if is_open_run:
            break
    hint = "p takes it out of the queue. r opens the list, to move it or start it now."
    return [*lines, Text.assemble((hint, "dim"))]


def render_failure(reader: RunReader, width: int, max_cause_line_count: int | None) -> list[Text]:
    """Render the cause of a failed run, the next step, and the path of the controller's log."""
    cause = format_status_detail(reader)
    return [
        *render_paragraph(cause, width, "red", max_line_count=max_cause_line_count),
        *_render_field("Next step", _format_next_step(reader), width),
        *_render_field("Log", str(reader.directory.log_file), width),
    ]


def render_log_tail(log_lines: Sequence[str], width: int, max_line_count: int) -> list[Text]:
    """Render a heading and the end of `log_lines`, or nothing if no line of them fits."""
    body_line_count = max_line_count - 2
    if not log_lines or body_line_count < 1:
        return []
    lines = [
        line
        for log_line in log_lines[-body_line_count:]
        for line in render_paragraph(log_line, width, "dim", indent=4)
    ]
    return [Text(), Text.assemble(("Controller log", "bold")), *lines[-body_line_count:]]


def _format_epochs(epoch_count: int) -> str:
    return "1 epoch" if epoch_count == 1 else f"{epoch_count} epochs"


def _format_next_step(reader: RunReader) -> str:
    if reader.state.data is None:
        return (
            "Fix the cause, and press p to resume. `labtui prepare` lists the skipped photos. "
            "To change a setting, press n for a new search."
        )
    if any(candidate.state == "failed" for candidate in reader.state.tree.open_candidates):
        return (
            "Read the log of a ✗ candidate. Press p to retry, m to retry on other devices, "
            "or n for a new search with other settings."
        )
    return (
        "Fix the cause, and press p to resume from the last checkpoints, or m to resume on "
        "other devices. `labtui doctor` checks the servers."
    )


def _render_preparation(reader: RunReader, width: int) -> list[Text]:
    title = "Preparing photos"
    if reader.state.data:
        return [_render_stage("done", title, format_data_summary(reader.state.data))]
    if not reader.is_live:
        return [_render_stage("failed" if reader.phase == "failed" else "waiting", title, "")]
    progress = reader.live_status.preparing
    if progress is None:
        return [_render_stage("running", title, "scanning the files…")]
    if progress.done == progress.total:
        return [_render_stage("running", title, "finding duplicates, and splitting…")]
    bar_width = max(0, min(_MAX_BAR_WIDTH, width - _STAGE_TITLE_WIDTH - _COUNTS_WIDTH))
    bar = render_bar(progress.done / max(1, progress.total), bar_width, "cyan")
    counts = f" {progress.done:,} of {progress.total:,} photos"
    lines = [_render_stage("running", title, "") + bar + counts]
    if time_left := format_time_left(reader):
        lines.append(Text.assemble(" " * _STAGE_TITLE_WIDTH, (time_left, "dim")))
    return lines


def _render_stage(state: str, title: str, detail: str) -> Text:
    marker, style = STATE_MARKERS[state]
    return Text.assemble((f"{marker} {title}".ljust(_STAGE_TITLE_WIDTH), style), (detail, "dim"))


def _render_field(label: str, text: str, width: int) -> list[Text]:
    lines = render_paragraph(label.ljust(_LABEL_WIDTH) + text, width, indent=_LABEL_WIDTH)
    lines[0].stylize("bold", 0, len(label))
    return lines
