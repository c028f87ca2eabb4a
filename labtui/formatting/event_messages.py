"""Convert a run's journal events and server state changes into messages for the operator."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from engine.data.store import DatasetStore, DataSummary
from engine.runs.storage.events import (
    AttemptAbandoned,
    AttemptStarted,
    CandidatesPrunedEvent,
    CheckpointRecorded,
    ControllerEnded,
    ControllerStarted,
    DataReady,
    Event,
    JournalEntry,
    RoundOpenedEvent,
    RoundWonEvent,
    RunDequeued,
    RunQueued,
    SearchExtended,
    SlotCountChanged,
)
from engine.runs.storage.run_reader import RunReader
from engine.runs.storage.state import LIVE_PHASES
from engine.search.candidate import Candidate
from labtui.formatting.status_text import format_data_summary, get_display_label


class EventMessage(NamedTuple):
    text: str
    """Not escaped."""
    severity: Literal["information", "warning", "error"] | None = None
    """None for a progress line, for which the dashboard shows no notification."""


class EventMessageFeed:
    """Produces each message once, for the changes after the feed's creation."""

    def __init__(self, reader: RunReader) -> None:
        self._reader = reader
        # The run's state drops an attempt when it ends, before its last event is formatted.
        self._candidate_ids_by_attempt = {
            number: attempt.candidate_id for number, attempt in reader.state.attempts.items()
        }
        # The queue restarts a run that has had a controller, and whose end is not journalled.
        self._is_started = reader.state.phase in LIVE_PHASES and bool(reader.state.controller)
        self._reported_server_states: dict[str, str] = {}

    def consume_entries(self, entries: Iterable[JournalEntry]) -> list[EventMessage]:
        """Return the messages for `entries`, the result of the reader's latest `read_updates`."""
        messages = []
        for entry in entries:
            event = entry.event
            if isinstance(event, AttemptStarted):
                self._candidate_ids_by_attempt[event.attempt_number] = event.candidate_id
            message = self._format_event(event)
            if isinstance(event, ControllerStarted | ControllerEnded | RunQueued | RunDequeued):
                self._is_started = isinstance(event, ControllerStarted)
            if message:
                messages.append(message)
        return messages + self._consume_server_changes()

    def _format_event(self, event: Event) -> EventMessage | None:
        candidates = self._reader.state.tree.candidates
        match event:
            case ControllerStarted() if self._is_started and self._reader.state.queue_entry:
                return EventMessage("restarted by the queue after an interruption", "warning")
            case DataReady():
                return _format_data_ready(event.data)
            case RoundOpenedEvent():
                proposed = [candidates[proposal.id] for proposal in event.proposals]
                return EventMessage(f"round {proposed[0].round_number}: {_join_labels(proposed)}")
            case CandidatesPrunedEvent() if event.pruned_ids:
                pruned = [candidates[candidate_id] for candidate_id in event.pruned_ids]
                return EventMessage(f"  pruned: {_join_labels(pruned)}")
            case CheckpointRecorded(is_final=True):
                candidate = self._get_candidate(event.attempt_number)
                label = get_display_label(candidate)
                return EventMessage(f"  {label} done: {candidate.val_accuracy:.2f} % on validation")
            case AttemptAbandoned(is_halt=False):
                label = get_display_label(self._get_candidate(event.attempt_number))
                if event.recovery == "give_up":
                    return EventMessage(f"  {label} failed: {event.reason}", "error")
                return EventMessage(f"  {label} will be tried again: {event.reason}", "warning")
            case SlotCountChanged():
                limit = f"at most {event.slot_count} at a time"
                return EventMessage(f"  {event.device_name} runs {limit}: {event.reason}")
            case RoundWonEvent():
                return _format_round_won(candidates[event.winner_id])
            case SearchExtended():
                final_round_number = self._reader.state.tree.final_round_number
                return EventMessage(f"extended to round {final_round_number}", "information")
        return None

    def _get_candidate(self, attempt_number: int) -> Candidate:
        return self._reader.state.tree.candidates[self._candidate_ids_by_attempt[attempt_number]]

    def _consume_server_changes(self) -> list[EventMessage]:
        """Return a message for each server whose state differs from the one last reported.

        A server is not reported until it has an error or a data upload, so that a normal
        connection produces no message.
        """
        messages = []
        for server in self._reader.live_status.servers:
            reported_state = self._reported_server_states.get(server.name)
            is_reportable = reported_state or server.detail or server.copied_fraction is not None
            if is_reportable and server.state != reported_state:
                self._reported_server_states[server.name] = server.state
                text = f"{server.name} {server.status_text}"
                messages.append(EventMessage(text, "warning" if server.state == "lost" else None))
        return messages


def _format_data_ready(summary: DataSummary) -> EventMessage:
    text = format_data_summary(summary)
    if not (summary.skipped or summary.misfiled or summary.straddling):
        return EventMessage(text)
    warnings_file = DatasetStore(summary.store).get_warnings_file(summary.dataset)
    return EventMessage(f"{text} (listed in {warnings_file})", "warning")


def _format_round_won(winner: Candidate) -> EventMessage | None:
    if winner.round_number == 0:  # the base model is its only candidate
        return None
    label = get_display_label(winner)
    text = f"round {winner.round_number} won by {label}, at {winner.val_accuracy:.2f} %"
    return EventMessage(text, "information")


def _join_labels(candidates: Iterable[Candidate]) -> str:
    return " ".join(map(get_display_label, candidates))
