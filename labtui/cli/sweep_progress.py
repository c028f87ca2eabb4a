"""Print the progress of a sweep's runs as plain lines."""

from collections import Counter
from collections.abc import Sequence

from engine.runs.storage.run_reader import RunReader
from engine.runs.storage.sweep_directory import SweepDirectory
from labtui.cli.comparison_output import print_comparison
from labtui.cli.progress import ProgressPrinter, exit_unless_finished, format_activity
from labtui.cli.terminal import print_escaped
from labtui.formatting.event_messages import EventMessageFeed
from labtui.formatting.status_text import format_best_model

_POLL_INTERVAL_SECONDS = 1


def show_sweep_progress(
    sweep: SweepDirectory, readers: Sequence[RunReader], *, should_wait: bool
) -> None:
    """Follow the runs and then compare them if `should_wait`, else print how to watch them."""
    name = sweep.name
    print_escaped(format_sweep_state(sweep, readers))
    if not should_wait:
        print(f"Watch it with `labtui queue`. `labtui compare {name}` shows its results so far.")
        return
    try:
        readers = _follow_runs(readers)
    except KeyboardInterrupt:
        print(f"\n{name} continues. `labtui pause {name}` pauses it.")
        raise
    if any(reader.state.tree.result for reader in readers):
        print()
        print_comparison(readers)
    print_sweep_result(sweep, readers)
    exit_unless_finished(readers)


def print_sweep_result(sweep: SweepDirectory, readers: Sequence[RunReader]) -> None:
    print_escaped(format_sweep_state(sweep, readers))
    if any(not reader.is_pending and reader.phase != "finished" for reader in readers):
        print_escaped(f"Continue it with `labtui resume {sweep.name}`.")


def format_sweep_state(sweep: SweepDirectory, readers: Sequence[RunReader]) -> str:
    """Return a line such as `inputs has 6 runs: 2 running, 4 queued.`"""
    run_count = len(sweep.read_record().members)
    counts = Counter[str](reader.phase for reader in readers)
    counts["missing"] = run_count - len(readers)
    listing = ", ".join(f"{count} {phase}" for phase, count in (+counts).items())
    return f"{sweep.name} has {run_count} run{'s' * (run_count > 1)}: {listing}."


def _follow_runs(readers: Sequence[RunReader]) -> list[RunReader]:
    """Print each run's changes until none is live or queued. Return the runs that still exist."""
    printer = ProgressPrinter(_POLL_INTERVAL_SECONDS)
    feeds = {reader: EventMessageFeed(reader) for reader in readers}
    while True:
        # The last pass also covers the ended runs, since the operator may have resumed one.
        is_last_pass = not any(reader.is_pending for reader in feeds)
        lines = []
        for reader in [item for item in feeds if item.is_pending or is_last_pass]:
            try:
                lines += _read_changes(reader, feeds[reader])
            except FileNotFoundError:
                lines.append(f"{reader.directory.name} was deleted")
                del feeds[reader]
        printer.print_lines(lines, lambda: _format_activities(list(feeds)))
        if is_last_pass and not any(reader.is_pending for reader in feeds):
            return list(feeds)
        printer.wait_for_next_poll(list(feeds))


def _read_changes(reader: RunReader, feed: EventMessageFeed) -> list[str]:
    name = reader.directory.name
    was_pending, was_queued = reader.is_pending, reader.phase == "queued"
    messages = feed.consume_entries(reader.read_updates())
    lines = [f"{name}: {message.text.strip()}" for message in messages if message.severity]
    if was_queued and reader.is_live:
        lines.insert(0, f"{name} started")
    if was_pending and not reader.is_pending:
        detail = reader.state.failure or format_best_model(reader.state.tree)
        lines.append(f"{name} {reader.phase}{f': {detail}' if detail else ''}")
    return lines


def _format_activities(readers: Sequence[RunReader]) -> str:
    finished_count = sum(reader.phase == "finished" for reader in readers)
    activities = [
        f"{reader.directory.name}: {format_activity(reader).strip()}"
        for reader in readers
        if reader.is_live
    ]
    activity = " | ".join(activities) or "waiting in the queue"
    return f"{finished_count} of {len(readers)} finished | {activity}"
