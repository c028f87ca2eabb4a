"""The types of report.json. The commands' JSON extends some of them.

Scripts depend on these keys, so they never change. Accuracies are percentages.
"""

from typing import Any, Literal, TypedDict

from engine.data.store import Split
from engine.runs.storage.state import RunPhase
from engine.search.candidate import CandidateState
from engine.settings.schema import (
    BackboneName,
    ExportPrecision,
    HeadName,
    InputName,
    ReplicaKind,
    SearchMode,
    ViewName,
)

type ConfidenceInterval = tuple[float, float]
type SettingsTables = dict[str, dict[str, Any]]
type ConfirmationVerdict = Literal["gain", "loss", "noise"]
type RecognizerName = Literal["model", "verified", "verifier"]
type ThresholdSource = Literal["strangers", "known_people", "fixed", "none"]


class SpecData(TypedDict):
    """A `ModelSpec` as JSON."""

    backbone: BackboneName
    input: InputName
    width: float
    resolution: float
    size: int
    classes: int
    replicas: list[int]
    replica: ReplicaKind
    changes: list[str]
    head: HeadName
    view: ViewName
    fixations: int


class ReportCandidate(TypedDict):
    """The keys of a candidate that the report copies from the status, in order."""

    id: str
    config: str
    label: str
    spec: SpecData
    parent: str | None
    control: bool
    state: CandidateState
    error: str | None
    epochs: int
    step: int
    val_accuracy: float | None
    test_accuracy: float | None
    params: int
    madds: int
    devices: list[str]
    images_per_s: float | None
    kernels: Literal["fused", "torch"] | None
    cuda_graph: bool | None
    score_ratios: dict[str, float]
    search_latency_ms: float | None
    """The latency by which the strategy `compact` ranked it. None for other strategies."""


class ReportDataset(TypedDict):
    """The keys of the dataset that the report copies from the status, in order."""

    images: int
    classes: int
    test: int
    fingerprint: str
    skipped: int
    train: int
    val: int
    misfiled: int
    """The number of images that are filed under two labels."""
    straddling: int
    """The number of near-duplicate groups that span two splits."""


class ScoringStatus(TypedDict):
    """One use of the test split: `models` were scored when `run` ended in `round`."""

    run: str
    round: int
    models: list[str]


class AccuracyMetrics(TypedDict):
    """Both values are None for a model that has not been scored on the test split."""

    test_interval: ConfidenceInterval | None
    balanced_accuracy: float | None


class ReportRound(TypedDict):
    round: int
    winner: str | None
    candidates: list[ReportCandidate]


class ReportModel(ReportCandidate, AccuracyMetrics):
    """A finished candidate that the report describes in detail."""

    round: int
    called_unknown: float | None
    """The percentage of test images whose score is below the unknown-class threshold."""
    latency_ms: float


class ControlComparison(TypedDict):
    """A modified model against its control, with one seed."""

    winner: str
    config: str
    control: str
    winner_test_accuracy: float
    control_test_accuracy: float
    gain: float
    interval: ConfidenceInterval


class SeedAccuracies(TypedDict):
    seed: int | None
    found: float
    """The test accuracy of the modified architecture."""
    control: float


class ConfirmationResult(TypedDict):
    """A modified architecture against the base architecture, averaged over several seeds."""

    config: str
    cause: str
    epochs: int
    seeds: list[SeedAccuracies]
    found: float
    control: float
    gain: float
    interval: ConfidenceInterval
    verdict: ConfirmationVerdict


class ClassMetrics(TypedDict):
    person: str
    test_photos: int
    test_accuracy: float | None
    most_taken_for: str | None
    """The most frequent wrong prediction."""


class ClassConfusion(TypedDict):
    """`photos` of the `of` test images of the class `person` were predicted as `taken_for`."""

    person: str
    taken_for: str
    photos: int
    of: int


class CurvePoint(TypedDict):
    epoch: int
    """Counted from the start of the base model's training."""
    train_loss: float | None
    val_loss: float
    val_accuracy: float


class TimelineSpan(TypedDict):
    """One attempt on one device. Times are seconds since the run began, excluding pauses."""

    device: str
    candidate: str
    start: float
    end: float


class PaperDifference(TypedDict):
    setting: str
    here: object
    paper: object


class RecognitionRates(TypedDict):
    """The results of the model alone, of the model with the verifier, or of the verifier alone."""

    recognizer: RecognizerName
    threshold: float | None
    threshold_source: ThresholdSource
    accuracy: float
    """The percentage of known photos whose nearest person is right."""
    identified: float | None
    """The percentage whose nearest person is right and reaches the threshold."""
    called_unknown: float | None
    strangers_named: float | None
    strangers_named_interval: ConfidenceInterval | None


class StrangerCount(TypedDict):
    people: int
    photos: int


class VerifierCost(TypedDict):
    params: int
    madds: int
    bytes: int
    latency_ms: float


class RecognitionReport(TypedDict):
    """How the exported model tells known people from strangers."""

    exported: RecognizerName
    split: Split
    """The source of the known photos."""
    stranger_rate: float
    calibration_strangers: StrangerCount
    measured_strangers: StrangerCount
    rates: list[RecognitionRates]
    verifier: VerifierCost | None


class PrecisionScore(TypedDict):
    """The results of a file in float16 or int8, and of the same model in float32.

    Without labels, an accuracy is the percentage of embeddings closest to their float32 one.
    """

    split: Split
    photos: int
    accuracy: float
    fp32_accuracy: float
    called_unknown: float | None
    """At the file's threshold from validation. None without labels."""


class DeploymentReport(TypedDict):
    """The exported files, in onnxruntime on one core. The pipeline includes model.onnx."""

    precision: ExportPrecision
    batch_size: int | None
    model_bytes: int
    pipeline_bytes: int
    latency_ms: float
    pipeline_latency_ms: float
    score: PrecisionScore | None


class ReportData(TypedDict):
    """The content of report.json, from which the other report files are rendered.

    A report is shared outside the lab, so it must contain no path, host or error message.
    """

    answer: list[str]
    """The paragraphs of the summary."""
    name: str
    state: RunPhase
    end_reason: str | None
    pid: int | None
    mode: SearchMode | None
    kernels: list[str]
    seconds: float
    released: list[str]
    data: ReportDataset
    rounds: list[ReportRound]
    best: ReportModel
    front: list[str]
    extensions: int
    test_scorings: list[ScoringStatus]
    """Those of the run, and then that of its confirmation."""
    cheapest: ReportModel
    exported: str
    exported_model: ReportModel
    recognition: RecognitionReport | None
    deployment: DeploymentReport | None
    comparison: ControlComparison | None
    confirmation: ConfirmationResult | None
    people: list[ClassMetrics]
    most_confused: list[ClassConfusion]
    fixations: list[list[tuple[float, float]]]
    without_saccades: float | None
    curves: dict[str, list[CurvePoint]]
    timeline: list[TimelineSpan]
    departures_from_paper: list[PaperDifference]
    settings: SettingsTables
    versions: dict[str, str]
