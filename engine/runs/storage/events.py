"""The journal's stored format. Every later release must read what these classes have written.

No class here is sent between processes, so that a message can change without changing the format.
The embedded `ModelSpec`, `DataSummary` and settings are stored formats themselves.
`tests/fixtures/journal-schema.json` pins all of them.
"""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from engine.common.records import Record
from engine.data.store import DataSummary
from engine.models.spec import ModelSpec
from engine.settings.schema import SearchMode, ServerSettings, TrainSettings

JOURNAL_FORMAT = 1
HALTED_REASON = "halted"
"""The reason of an attempt that ends on a pause, a stop or a release."""

Recovery = Literal["carry_on", "retry", "split_batch", "start_over", "give_up"]
"""What follows an abandoned attempt. Only "retry" and "give_up" count as errors of the candidate.

"carry_on" resumes from the last checkpoint, and "start_over" from the parent's weights.
"""
AttemptNumber = Annotated[int, Field(alias="attempt")]


class StoredEpoch(Record):
    train_loss: float | None
    val_loss: float
    val_accuracy: float
    threshold: float


class StoredExecutionMode(Record):
    kernels: Literal["fused", "torch"]
    cuda_graph: bool


class StoredTestResult(Record):
    type: Literal["scored"] = "scored"
    accuracy: float
    misclassifications: Annotated[dict[int, int], Field(alias="mistakes")]
    unknown_percent: Annotated[float | None, Field(alias="unknown")] = None
    fixation_paths: list[list[tuple[float, float]]] = Field(default_factory=list, alias="paths")


class StoredSegment(Record):
    first_epoch: Annotated[int, Field(alias="first")]
    total_epoch_count: Annotated[int, Field(alias="of")]


class StoredProposal(Record):
    id: str
    parent_id: Annotated[str | None, Field(alias="parent")]
    spec: ModelSpec
    is_control: Annotated[bool, Field(alias="control")] = False
    params: int
    madds: int
    seed: int | None = None
    probe_specs: Annotated[tuple[ModelSpec, ...], Field(alias="probes")] = ()
    layer_index: Annotated[int, Field(alias="layer")] = -1
    distils_parent: bool = False


class RoundOpenedEvent(Record):
    type: Literal["round_opened"] = "round_opened"
    train_settings: Annotated[TrainSettings, Field(alias="recipe")]
    proposals: tuple[StoredProposal, ...]
    rung_fraction: Annotated[float | None, Field(alias="rung")] = None
    segment: StoredSegment | None = None


class CandidatesPrunedEvent(Record):
    type: Literal["pruned"] = "pruned"
    pruned_ids: Annotated[tuple[str, ...], Field(alias="losers")]


class RoundWonEvent(Record):
    type: Literal["round_won"] = "round_won"
    winner_id: Annotated[str, Field(alias="winner")]
    parent_ids: Annotated[tuple[str, ...], Field(alias="parents")] = ()


class SearchEndedEvent(Record):
    type: Literal["search_ended"] = "search_ended"
    reason: str


class LatenciesMeasuredEvent(Record):
    type: Literal["latencies_measured"] = "latencies_measured"
    latencies_ms: tuple[tuple[ModelSpec, float], ...]
    max_latency_ms: float | None


class SearchExtended(Record):
    """Reopens a finished run. `labtui extend` writes it, while it holds the run's lock."""

    type: Literal["search_extended"] = "search_extended"
    round_count: Annotated[int, Field(alias="rounds")]


class RunQueued(Record):
    """The run waits for its turn. It stays in the queue until it is paused, fails or finishes."""

    type: Literal["queued"] = "queued"
    host: str
    """The only host that starts the run, since its settings may name that host's devices."""
    mode: SearchMode
    servers: tuple[ServerSettings, ...]
    environment: dict[str, str] = Field(default_factory=dict)
    """The variables that select and configure GPUs, as the queueing command had them."""
    sweep: str | None = None
    """The name of the sweep that queued the run."""
    shared_slots: tuple[str, ...] = ()
    """A server's name for each run of the sweep that may be live at once. Empty to run alone."""


class RunDequeued(Record):
    """A run that has no controller leaves the queue: it was cancelled, or it cannot start."""

    type: Literal["dequeued"] = "dequeued"
    state: Literal["paused", "failed"]
    reason: str | None = None


class ControllerStarted(Record):
    type: Literal["controller_started"] = "controller_started"
    host: str
    pid: int
    mode: SearchMode
    servers: tuple[ServerSettings, ...]
    versions: dict[str, str]
    directory: Annotated[Path | None, Field(alias="folder")] = None


class DataReady(Record):
    type: Literal["data_ready"] = "data_ready"
    data: DataSummary


class AttemptStarted(Record):
    type: Literal["attempt_started"] = "attempt_started"
    attempt_number: AttemptNumber
    candidate_id: Annotated[str, Field(alias="candidate")]
    device_names: Annotated[tuple[str, ...], Field(alias="devices")]


class CheckpointRecorded(Record):
    type: Literal["checkpointed"] = "checkpointed"
    attempt_number: AttemptNumber
    file: str
    """Empty at the end of a probe. In runs of 0.1.0, a survivor continues from its rung's file."""
    is_final: Annotated[bool, Field(alias="final")]
    step: int
    step_count: Annotated[int, Field(alias="steps")]
    new_epochs: tuple[StoredEpoch, ...]
    """The epochs completed since the candidate's previous checkpoint."""
    images_per_s: float | None
    rung_metrics: Annotated[StoredEpoch | None, Field(alias="rung_score")] = None
    score_ratios: tuple[float, ...] = ()
    execution_mode: Annotated[StoredExecutionMode | None, Field(alias="path")] = None
    """None in runs of 0.1.0."""
    val_loss_parts: tuple[float, ...] = ()
    """Only in a final checkpoint. Empty in runs of 0.1.0, which all have `search.threshold`."""
    mean_job_count: float = 1
    """The jobs that shared the device while `images_per_s` was measured."""
    all_reduce_seconds: float | None = None
    """None for one device, and in runs of earlier releases."""


class TestScored(Record):
    type: Literal["test_scored"] = "test_scored"
    attempt_number: AttemptNumber
    result: StoredTestResult


class AttemptAbandoned(Record):
    type: Literal["attempt_abandoned"] = "attempt_abandoned"
    attempt_number: AttemptNumber
    reason: str
    recovery: Annotated[Recovery, Field(alias="then")] = "carry_on"

    @property
    def is_halt(self) -> bool:
        return self.reason == HALTED_REASON


class SlotCountChanged(Record):
    """The most jobs that a device runs at once, after a measurement or an error."""

    type: Literal["slot_count_changed"] = "slot_count_changed"
    device_name: Annotated[str, Field(alias="device")]
    slot_count: int
    reason: str


class PauseStarted(Record):
    type: Literal["pausing"] = "pausing"


class ControllerEnded(Record):
    type: Literal["controller_ended"] = "controller_ended"
    state: Literal["paused", "failed", "finished"]
    reason: str | None = None


DecisionEvent = (
    RoundOpenedEvent
    | CandidatesPrunedEvent
    | RoundWonEvent
    | SearchEndedEvent
    | LatenciesMeasuredEvent
)
AttemptEvent = CheckpointRecorded | TestScored | AttemptAbandoned
Event = (
    ControllerStarted
    | DataReady
    | DecisionEvent
    | AttemptStarted
    | AttemptEvent
    | SlotCountChanged
    | PauseStarted
    | ControllerEnded
    | SearchExtended
    | RunQueued
    | RunDequeued
)


class JournalEntry(Record):
    """One line of the journal."""

    format: int = JOURNAL_FORMAT
    time: float
    event: Annotated[Event, Field(discriminator="type")]
