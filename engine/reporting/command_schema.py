"""The types of `status --json`, `compare --json` and `queue --json`.

Scripts depend on these keys, so they never change. Accuracies are percentages.
"""

from typing import Any, TypedDict

from engine.reporting.report_schema import (
    AccuracyMetrics,
    ConfidenceInterval,
    ReportCandidate,
    ReportDataset,
    ScoringStatus,
)
from engine.runs.storage.state import RunPhase
from engine.settings.schema import InputName, SearchMode


class CandidateStatus(ReportCandidate):
    """A key that is declared here appears in the status, but not in the report."""


class DatasetStatus(ReportDataset):
    """A key that is declared here appears in the status, but not in the report."""


class RoundStatus(TypedDict):
    round: int
    winner: str | None
    candidates: list[CandidateStatus]


class TimeLeftStatus(TypedDict):
    least: int
    most: int


class RunStatus(TypedDict):
    """The output of `labtui status --json`. It can contain paths, hosts and user names."""

    name: str
    state: RunPhase
    end_reason: str | None
    pid: int | None
    folder: str
    mode: SearchMode | None
    kernels: list[str]
    seconds: float
    seconds_left: TimeLeftStatus | None
    waiting_for: str | None
    servers: list[dict[str, Any]]
    released: list[str]
    data: DatasetStatus | None
    rounds: list[RoundStatus]
    best: CandidateStatus | None
    front: list[str]
    extensions: int
    test_scorings: list[ScoringStatus]


class RunComparisonRow(AccuracyMetrics):
    """One run in the output of `labtui compare --json`."""

    name: str
    state: RunPhase
    input: InputName
    mode: SearchMode | None
    seed: int
    devices: int
    best: str | None
    epochs: int | None
    params: int | None
    madds: int | None
    val_accuracy: float | None
    test_accuracy: float | None
    seconds: float
    images_per_s: float | None
    data_fingerprint: str | None


class GroupSummary(TypedDict):
    """A row of `labtui compare`: the runs that differ only in their seed, against the first row."""

    runs: list[str]
    test_accuracy: float | None
    test_interval: ConfidenceInterval | None
    gain: float | None
    gain_interval: ConfidenceInterval | None
    length_differs: bool
    data_differs: bool


class GroupedComparisonRow(RunComparisonRow):
    group: GroupSummary


class QueueStatus(TypedDict):
    """One run in the output of `labtui queue --json`."""

    position: int | None
    name: str
    state: RunPhase
    sweep: str | None
    host: str | None
    folder: str
