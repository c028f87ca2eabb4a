"""Print a run's progress as plain lines, for `--wait` and for a demo with no terminal."""

import time
from collections.abc import Callable, Sequence

import typer

from engine.common.errors import UserError
from engine.runs.operations.scheduler import advance_queue
from engine.runs.storage.run_reader import RunReader
from engine.search.candidate import Candidate
from labtui.cli.terminal import print_escaped
from labtui.formatting.escaping import escape_lines
from labtui.formatting.event_messages import EventMessageFeed
from labtui.formatting.status_text import (
    format_duration,
    format_epoch_progress,
    format_fastest_model,
    format_model_accuracy,
    format_phase,
    format_time_left,
    get_current_accuracy,
    get_display_label,
)

_PAUSED_EXIT_CODE = 3
_POLL_INTERVAL_SECONDS = 0.2
_ADVANCE_INTERVAL_SECONDS = 30
_ACTIVITY_INTERVAL_SECONDS = 10
"""The current activity is printed after this long with no other output."""


class ProgressPrinter:
    """Prints lines after the time since its creation, and paces the loop that polls the runs."""

    def __init__(self, poll_interval_seconds: float) -> None:
        self._poll_interval_seconds = poll_interval_seconds
        self._started_at = self._printed_at = self._advanced_at = time.monotonic()

    def print_lines(self, lines: list[str], format_current_activity: Callable[[], str]) -> None:
        if not lines and time.monotonic() - self._printed_at > _ACTIVITY_INTERVAL_SECONDS:
            lines = [format_current_activity()]
        for line in lines:
            self._printed_at = time.monotonic()
            print_escaped(f"{format_duration(self._printed_at - self._started_at):>7}  {line}")

    def wait_for_next_poll(self, readers: Sequence[RunReader]) -> None:
        """Sleep. Now and then, advance the queue, as its watchers may have been killed."""
        time.sleep(self._poll_interval_seconds)
        is_due = time.monotonic() - self._advanced_at > _ADVANCE_INTERVAL_SECONDS
        if is_due and any(reader.is_pending and not reader.is_live for reader in readers):
            advance_queue()
            self._advanced_at = time.monotonic()


def show_progress(reader: RunReader, *, should_wait: bool) -> None:
    """Follow a run if `should_wait`, else print how to watch it. Ctrl+C leaves it as it is."""
    run_name = reader.directory.name
    if reader.phase == "queued":
        print(f"{run_name} is queued, and starts after your earlier runs. See `labtui queue`.")
    elif reader.phase == "failed" and not should_wait:  # the queue could not start it
        print(format_run_result(reader))
        exit_unless_finished([reader])
    elif not should_wait:
        print(f"{run_name} is under way. Watch it with `labtui`, or `labtui status {run_name}`.")
    if not should_wait:
        return
    try:
        print_progress_until_end(reader)
    except KeyboardInterrupt:
        state = "queued" if reader.phase == "queued" else "running"
        print(f"\n{run_name} is still {state}. `labtui pause {run_name}` pauses it.")
        raise


def print_progress_until_end(reader: RunReader) -> None:
    """Print progress until the run ends. Raise `typer.Exit` unless the run has finished."""
    printer = ProgressPrinter(_POLL_INTERVAL_SECONDS)
    feed = EventMessageFeed(reader)
    while reader.is_pending:
        printer.wait_for_next_poll([reader])
        try:
            entries = reader.read_updates()
        except FileNotFoundError:  # a queued run holds no lock that prevents this
            raise UserError(f"{reader.directory.name} was deleted.") from None
        lines = [message.text for message in feed.consume_entries(entries)]
        if lines or reader.is_live:
            printer.print_lines(lines, lambda: format_activity(reader))
    print(format_run_result(reader))
    exit_unless_finished([reader])


def exit_unless_finished(readers: Sequence[RunReader]) -> None:
    """Raise `typer.Exit` with 1 if a run has failed or is interrupted, else 3 if one is paused."""
    phases = {reader.phase for reader in readers} - {"finished"}
    if phases:
        raise typer.Exit(_PAUSED_EXIT_CODE if phases == {"paused"} else 1)


def format_run_result(reader: RunReader) -> str:
    """Return escaped lines with the run's phase, its best model and the command that resumes it."""
    run_name = reader.directory.name
    tree = reader.state.tree
    if reader.state.end_reason:
        lines = [f"{run_name} {reader.phase}: {reader.state.end_reason}"]
    else:
        lines = [f"{run_name} is {reader.phase}."]
    if tree.result:
        lines.append(f"The best is {format_model_accuracy(tree.result)}.")
        if fastest_text := format_fastest_model(tree):
            lines.append(fastest_text)
    elif reader.phase == "finished" and not tree.best:
        lines.append("No model had finished its training, so there is none to export.")
    if not reader.is_live and reader.phase != "finished":
        condition = ", unless a setting must change" if reader.phase == "failed" else ""
        lines.append(f"Continue it with `labtui resume {run_name}`{condition}.")
    return escape_lines(*lines)


def format_activity(reader: RunReader) -> str:
    """Return one line with the running candidates and data uploads, or else the run's phase."""
    live_status = reader.live_status
    activities = [
        _format_running_candidate(reader, candidate)
        for candidate in reader.state.tree.open_candidates
        if candidate.state == "running"
    ]
    activities += [
        f"{server.name} {server.status_text}"
        for server in live_status.servers
        if server.state == "copying"
    ]
    if not activities and live_status.waiting_for:
        return f"waiting for {live_status.waiting_for}"
    activity = f"  {'; '.join(activities)}" if activities else format_phase(reader)
    time_left = format_time_left(reader)
    return f"{activity}; {time_left}" if time_left else activity


def _format_running_candidate(reader: RunReader, candidate: Candidate) -> str:
    text = f"{get_display_label(candidate)} {format_epoch_progress(reader, candidate)}"
    accuracy = get_current_accuracy(reader, candidate)
    return text if accuracy is None else f"{text}, {accuracy:.2f} % so far"
