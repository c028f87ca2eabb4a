"""A run's state, as the fold of its journal. The controller and every reader use this one fold."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from engine.data.store import DataSummary
from engine.runs.storage.conversion import convert_record, convert_to_decision
from engine.runs.storage.events import (
    AttemptAbandoned,
    AttemptStarted,
    CheckpointRecorded,
    ControllerEnded,
    ControllerStarted,
    DataReady,
    JournalEntry,
    PauseStarted,
    RunDequeued,
    RunQueued,
    SearchExtended,
    SlotCountChanged,
    TestScored,
)
from engine.search.candidate import Candidate
from engine.search.tree import SearchTree
from engine.settings.schema import ServerSettings
from engine.training.checkpoint_id import CheckpointId
from engine.training.metrics import EpochMetrics
from engine.training.results import ExecutionMode, ScoringResult

RunPhase = Literal[
    "queued", "preparing", "running", "pausing", "paused", "interrupted", "failed", "finished"
]
LIVE_PHASES = ("preparing", "running", "pausing")
ENDED_PHASES = ("paused", "failed", "finished")
# No controller was running in the time before one of these events.
_IDLE_EVENT_TYPES = ControllerStarted, SearchExtended, RunQueued, RunDequeued


@dataclass
class SplitScoring:
    """The candidates that were scored on the test split at one end of the search."""

    round_number: int
    candidate_ids: list[str] = field(default_factory=list)


class MeasuredThroughput(NamedTuple):
    """A candidate's last journalled throughput, with the conditions of its measurement."""

    device_names: tuple[str, ...]
    images_per_s: float
    mean_job_count: float
    all_reduce_seconds: float | None


@dataclass
class RunState:
    locate_store: Callable[[Path], Path] = Path
    """Maps the journal's path of the dataset store to its present path."""
    phase: RunPhase = "preparing"
    """The last journalled phase. A live phase holds only while the run's lock is taken."""
    failure: str | None = None
    controller: ControllerStarted | None = None
    queue_entry: RunQueued | None = None
    """Set from the time that the run is queued until it is paused, fails or finishes."""
    queued_at: float = 0
    starts_since_checkpoint: int = 0
    """The controllers that have started since the run's last checkpoint, or since it was queued."""
    placement: ControllerStarted | RunQueued | None = None
    """The last event that set the run's servers and mode."""
    servers: list[ServerSettings] = field(default_factory=list)
    """Every server that any of the run's controllers has used."""
    directories: set[Path] = field(default_factory=set)
    """Every path at which the run directory has had a controller."""
    versions: dict[str, list[str]] = field(default_factory=dict)
    """By package. There are several if it was upgraded while the run was paused."""
    data: DataSummary | None = None
    tree: SearchTree = field(default_factory=SearchTree)
    attempts: dict[int, AttemptStarted] = field(default_factory=dict)
    """The attempts in progress. An event of any other attempt is stale, and is ignored."""
    last_attempt_number: int = 0
    slot_counts: dict[str, int] = field(default_factory=dict)
    """By device name. A device that is not listed follows `search.jobs_per_gpu`."""
    throughputs: dict[str, MeasuredThroughput] = field(default_factory=dict)
    """By candidate id."""
    test_scorings: dict[int, SplitScoring] = field(default_factory=dict)
    """By the number of extensions that preceded them."""
    elapsed_seconds: float = 0
    """The time spent with a controller, which excludes pauses."""
    preparing_seconds: float = 0
    updated_at: float = 0

    @property
    def end_reason(self) -> str | None:
        return self.tree.end_reason if self.phase == "finished" else self.failure

    def apply_entries(self, entries: Iterable[JournalEntry]) -> None:
        for entry in entries:
            self.apply_entry(entry)

    def apply_entry(self, entry: JournalEntry) -> None:
        event = entry.event
        if self.controller and not isinstance(event, _IDLE_EVENT_TYPES):
            self.elapsed_seconds += max(0, entry.time - self.updated_at)
        self.updated_at = entry.time
        match event:
            case ControllerStarted():
                self._apply_controller_start(event)
            case DataReady():
                self._apply_data(event.data)
            case AttemptStarted():
                self.attempts[event.attempt_number] = event
                self.last_attempt_number = event.attempt_number
                self._get_candidate(event.attempt_number).start_attempt(event.device_names)
            case CheckpointRecorded() | TestScored() | AttemptAbandoned() if (
                event.attempt_number not in self.attempts
            ):
                pass
            case CheckpointRecorded():
                self._apply_checkpoint(event)
            case TestScored():
                self._apply_test_result(event)
            case AttemptAbandoned():
                self._apply_abandonment(event)
            case SlotCountChanged():
                self.slot_counts[event.device_name] = event.slot_count
            case PauseStarted():
                self.phase = "pausing"
            case RunQueued():
                self._reset_for_start()
                self.phase = "queued"
                self.queue_entry = self.placement = event
                self.queued_at = entry.time
                self.starts_since_checkpoint = 0
            case ControllerEnded() | RunDequeued():
                self.drop_attempts()
                self.queue_entry = None
                self.phase = event.state
                self.failure = event.reason
            case SearchExtended():
                self.tree.apply_extension(event.round_count)
                self.phase = "running" if self.data else "preparing"
            case _:
                self.tree.apply_decision(convert_to_decision(event))

    def get_mean_job_count(self, candidate_id: str) -> float:
        """Return the jobs that shared the candidate's device at its journalled `images_per_s`."""
        throughput = self.throughputs.get(candidate_id)
        return throughput.mean_job_count if throughput else 1

    def drop_attempts(self) -> None:
        """End all attempts, as their controller has exited."""
        for attempt_number in list(self.attempts):
            self._end_attempt(attempt_number)

    def _reset_for_start(self) -> None:
        self.drop_attempts()
        if self.phase == "failed":  # the operator resumes a failed run to retry it
            self.tree.reset_errors()
        self.failure = None

    def _apply_controller_start(self, event: ControllerStarted) -> None:
        self._reset_for_start()
        self.starts_since_checkpoint += 1
        for package, version in event.versions.items():
            versions = self.versions.setdefault(package, [])
            if version not in versions:
                versions.append(version)
        self.servers += [server for server in event.servers if server not in self.servers]
        if event.directory:
            self.directories.add(event.directory)
        self.controller = self.placement = event
        self.phase = "running" if self.data else "preparing"

    def _apply_data(self, data: DataSummary) -> None:
        """Apply the first dataset, or a rebuilt one with the same fingerprint."""
        if self.data is None:
            self.preparing_seconds = self.elapsed_seconds
        self.tree.val_image_count = data.val
        self.data = data.model_copy(update={"store": self.locate_store(data.store)})
        self.phase = "running"

    def _apply_checkpoint(self, event: CheckpointRecorded) -> None:
        candidate = self._get_candidate(event.attempt_number)
        new_epochs = tuple(convert_record(epoch, EpochMetrics) for epoch in event.new_epochs)
        checkpoint_id = CheckpointId.from_string(event.file) if event.file else None
        candidate.record_checkpoint(checkpoint_id, event.step, event.step_count, new_epochs)
        candidate.record_throughput(event.images_per_s)
        if event.images_per_s:
            self.throughputs[candidate.id] = MeasuredThroughput(
                candidate.device_names,
                event.images_per_s,
                event.mean_job_count,
                event.all_reduce_seconds,
            )
        self.starts_since_checkpoint = 0
        if event.execution_mode:
            candidate.record_execution_mode(convert_record(event.execution_mode, ExecutionMode))
        if event.is_final:
            candidate.mark_done(event.score_ratios, event.val_loss_parts)
            self._end_attempt(event.attempt_number)
        elif event.rung_metrics:
            candidate.record_rung_metrics(convert_record(event.rung_metrics, EpochMetrics))
            self._end_attempt(event.attempt_number)

    def _apply_test_result(self, event: TestScored) -> None:
        candidate = self._get_candidate(event.attempt_number)
        candidate.record_test_result(convert_record(event.result, ScoringResult))
        scoring = self.test_scorings.setdefault(
            self.tree.extension_count, SplitScoring(self.tree.rounds[-1].number)
        )
        scoring.candidate_ids.append(candidate.id)
        self._end_attempt(event.attempt_number)

    def _apply_abandonment(self, event: AttemptAbandoned) -> None:
        candidate = self._get_candidate(event.attempt_number)
        match event.recovery:
            case "split_batch":
                candidate.double_micro_batch_count()
            case "start_over":
                candidate.discard_checkpoint()
            case "retry":
                candidate.record_error(event.reason)
            case "give_up":
                candidate.record_error(event.reason)
                candidate.mark_failed()
        self._end_attempt(event.attempt_number)

    def _end_attempt(self, attempt_number: int) -> None:
        self._get_candidate(attempt_number).end_attempt()
        del self.attempts[attempt_number]

    def _get_candidate(self, attempt_number: int) -> Candidate:
        return self.tree.candidates[self.attempts[attempt_number].candidate_id]
