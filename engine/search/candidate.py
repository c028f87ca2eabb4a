"""One model of a search: its architecture, its training state and its results."""

import functools
from dataclasses import dataclass, field
from typing import Literal

from engine.models.spec import ModelSpec
from engine.settings.schema import TrainSettings
from engine.training.checkpoint_id import CheckpointId
from engine.training.jobs import ScheduleSegment
from engine.training.metrics import EpochMetrics, find_best_epoch_index
from engine.training.results import ExecutionMode, ScoringResult

CandidateState = Literal["waiting", "running", "done", "pruned", "failed"]


@dataclass(eq=False)
class Candidate:
    """Only its own methods change a candidate. `CandidateProposal` documents the first fields."""

    id: str
    parent_id: str | None
    spec: ModelSpec
    is_control: bool
    params: int
    madds: int
    seed: int | None
    probe_specs: tuple[ModelSpec, ...]
    layer_index: int
    distils_parent: bool

    round_number: int
    train_settings: TrainSettings
    segment: ScheduleSegment | None
    base_changes: tuple[str, ...]
    """The base model's stage changes. `label` omits them, as a budget can cause many."""
    base_resolution: float
    rung_epochs: float
    """The length of the round's probes, in epochs. The rung is their end."""
    is_rung_pending: bool
    """It must stop at the rung until a pruning decision lets it continue."""

    _state: CandidateState = field(default="waiting", init=False)
    checkpoint_id: CheckpointId | None = None
    """Its latest checkpoint, or its final weights once it is done."""
    step: int = 0
    step_count: int = 0
    probe_step_count: int = 0
    """The steps of the probe that it has survived, which `step` no longer counts."""
    history: tuple[EpochMetrics, ...] = ()
    rung_metrics: EpochMetrics | None = None
    score_ratios: tuple[float, ...] = ()
    """One for each of `probe_specs`."""
    val_loss_parts: tuple[float, ...] = ()
    """The validation loss of its final weights, split among fixed groups of images."""
    test_result: ScoringResult | None = None
    latency_ms: float | None = None
    """Measured only by a strategy that ranks by it."""
    exceeds_max_latency: bool = False
    device_names: tuple[str, ...] = ()
    images_per_s: float | None = None
    execution_mode: ExecutionMode | None = None
    micro_batch_count: int = 1
    error_count: int = 0
    error: str | None = None

    @property
    def state(self) -> CandidateState:
        return self._state

    @property
    def file(self) -> str | None:
        """The path of `checkpoint_id` in the run directory."""
        return str(self.checkpoint_id) if self.checkpoint_id else None

    @property
    def config(self) -> str:
        """Its spec's `config`, with the input size if the search has changed that."""
        return self.spec.format_relative_config((), self.base_resolution)

    @property
    def cost(self) -> float:
        """The measure by which the models of one search are cheaper than each other."""
        return self.latency_ms or self.madds

    @functools.cached_property
    def label(self) -> str:
        if self.seed:
            return f"{'control' if self.is_control else self.config} #{self.seed}"
        if self.is_control:
            return "control"
        config = self.spec.format_relative_config(self.base_changes, self.base_resolution)
        return "base" if not self.round_number or config == "[]" else config

    @property
    def best_epoch(self) -> EpochMetrics:
        return self.select_epoch(self.history)

    @property
    def val_accuracy(self) -> float | None:
        metrics = self.best_epoch if self.history else self.rung_metrics
        return metrics.val_accuracy if metrics else None

    @property
    def epoch_count(self) -> int:
        return sum(epoch.train_loss is not None for epoch in self.history)

    @property
    def is_unfinished(self) -> bool:
        return self._state in ("waiting", "running")

    @property
    def is_waiting_at_rung(self) -> bool:
        return self.is_rung_pending and bool(self.rung_metrics) and self.is_unfinished

    def select_epoch(self, history: tuple[EpochMetrics, ...]) -> EpochMetrics:
        """Return the epoch of `history` whose weights this candidate would end with."""
        keeps_last_epoch = self.segment or self.train_settings.keeps_last_epoch
        return history[-1 if keeps_last_epoch else find_best_epoch_index(history)]

    def start_attempt(self, device_names: tuple[str, ...]) -> None:
        """Mark it as running, unless it is done and the attempt only scores it."""
        if self.is_unfinished:
            self._state = "running"
            self.device_names = device_names

    def end_attempt(self) -> None:
        if self._state == "running":
            self._state = "waiting"

    def record_checkpoint(
        self,
        checkpoint_id: CheckpointId | None,
        step: int,
        step_count: int,
        new_epochs: tuple[EpochMetrics, ...],
    ) -> None:
        """Record its progress. The end of a probe has no `checkpoint_id`, and leaves no history."""
        self.checkpoint_id = checkpoint_id
        self.step = step
        self.step_count = step_count
        self.history = self.history + new_epochs if checkpoint_id else ()

    def record_throughput(self, images_per_s: float | None) -> None:
        self.images_per_s = images_per_s or self.images_per_s

    def record_execution_mode(self, execution_mode: ExecutionMode) -> None:
        self.execution_mode = execution_mode

    def record_rung_metrics(self, metrics: EpochMetrics) -> None:
        self.rung_metrics = metrics

    def record_latency(self, latency_ms: float, max_latency_ms: float | None) -> None:
        self.latency_ms = latency_ms
        self.exceeds_max_latency = max_latency_ms is not None and latency_ms > max_latency_ms

    def record_test_result(self, result: ScoringResult) -> None:
        self.test_result = result

    def record_error(self, reason: str) -> None:
        self.error_count += 1
        self.error = reason

    def mark_done(
        self, score_ratios: tuple[float, ...] = (), val_loss_parts: tuple[float, ...] = ()
    ) -> None:
        self._state = "done"
        self.score_ratios = score_ratios
        self.val_loss_parts = val_loss_parts
        self.error = None
        self.error_count = 0

    def mark_failed(self) -> None:
        """Stop its training for good. A candidate that only failed to be scored stays done."""
        if self.is_unfinished:
            self._state = "failed"

    def mark_pruned(self) -> None:
        if self.is_unfinished:
            self._state = "pruned"

    def apply_pruning(self, *, is_pruned: bool) -> None:
        """Start its full training or prune it. A later decision may reverse the pruning."""
        self.is_rung_pending = False
        if self._state in ("waiting", "pruned"):
            self._state = "pruned" if is_pruned else "waiting"
        if self._state == "waiting" and self.checkpoint_id is None:
            self.probe_step_count += self.step
            self.step = 0

    def double_micro_batch_count(self) -> None:
        self.micro_batch_count *= 2

    def discard_checkpoint(self) -> None:
        """Restart its training from its parent's weights."""
        self.checkpoint_id = None
        self.step = 0
        self.history = ()
        if self.is_rung_pending:
            self.rung_metrics = None

    def restart_from_parent(self, parent_id: str | None) -> None:
        """Discard its checkpoint, and take its initial weights from `parent_id`."""
        self.discard_checkpoint()
        self.parent_id = parent_id

    def record_weights_deletion(self) -> None:
        """Record that its final weights are deleted, so that it cannot become a parent."""
        self.checkpoint_id = None

    def requeue_after_stop(self) -> None:
        """Undo `mark_pruned`."""
        self._state = "waiting"

    def reset_errors(self, *, requeue: bool) -> None:
        """Restore its retries. With `requeue`, a failed candidate waits for a device again."""
        self.error_count = 0
        if requeue and self._state == "failed":
            self._state = "waiting"
