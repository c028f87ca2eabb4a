"""Reconstructs from a run's journal which candidate ran on each device, and when."""

from collections.abc import Iterable

from engine.reporting.report_schema import TimelineSpan
from engine.runs.storage.events import AttemptStarted
from engine.runs.storage.journal import JournalReader
from engine.runs.storage.run_directory import RunDirectory
from engine.runs.storage.state import RunState


def read_timeline(run_directory: RunDirectory) -> list[TimelineSpan]:
    """Return one span per attempt and device, sorted by device and start.

    An attempt that is still running ends at the journal's last entry.
    """
    state = RunState()
    spans = []
    open_attempts: dict[int, tuple[AttemptStarted, float]] = {}
    for entry in JournalReader(run_directory.journal_file).read_entries():
        state.apply_entry(entry)
        for number, attempt in state.attempts.items():
            open_attempts.setdefault(number, (attempt, state.elapsed_seconds))
        for number in open_attempts.keys() - state.attempts.keys():
            attempt, start_seconds = open_attempts.pop(number)
            spans += _create_spans(attempt, start_seconds, state.elapsed_seconds)
    for attempt, start_seconds in open_attempts.values():
        spans += _create_spans(attempt, start_seconds, state.elapsed_seconds)
    return sorted(spans, key=lambda span: (span["device"], span["start"]))


def compute_busy_seconds(spans: Iterable[TimelineSpan]) -> float:
    """Return the time during which at least one of `spans` runs."""
    seconds = end = 0.0
    for span in sorted(spans, key=lambda span: span["start"]):
        seconds += max(0, span["end"] - max(span["start"], end))
        end = max(end, span["end"])
    return seconds


def split_into_rows(spans: Iterable[TimelineSpan]) -> list[list[TimelineSpan]]:
    """Partition `spans` into the fewest rows in which no two overlap."""
    rows: list[list[TimelineSpan]] = []
    for span in sorted(spans, key=lambda span: span["start"]):
        row = next((row for row in rows if row[-1]["end"] <= span["start"]), None)
        if row is None:
            rows.append([span])
        else:
            row.append(span)
    return rows


def _create_spans(
    attempt: AttemptStarted, start_seconds: float, end_seconds: float
) -> list[TimelineSpan]:
    return [
        {
            "device": device_name,
            "candidate": attempt.candidate_id,
            "start": round(start_seconds, 1),
            "end": round(end_seconds, 1),
        }
        for device_name in attempt.device_names
    ]
