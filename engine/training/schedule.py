"""The learning rate at each step, and early stopping."""

import math
from dataclasses import dataclass
from typing import Self

from engine.settings.schema import TrainSettings
from engine.training.jobs import ScheduleSegment
from engine.training.metrics import EpochMetrics

_WARM_UP_FRACTION = 0.15
# A later segment has a reinitialised optimiser, whose first updates would be too large.
_SEGMENT_WARM_UP_STEP_COUNT = 20


@dataclass(frozen=True)
class TrainingSchedule:
    """A pure function of the validation history, so it adds no state to a checkpoint."""

    train_settings: TrainSettings
    steps_per_epoch: int
    history: tuple[EpochMetrics, ...]
    segment: ScheduleSegment | None = None

    @classmethod
    def from_step_count(cls, train_settings: TrainSettings, step_count: int) -> Self:
        """Return the schedule of a probe, which warms up and anneals within `step_count` steps."""
        return cls(train_settings.model_copy(update={"epochs": 1}), step_count, history=())

    @property
    def epoch_count(self) -> int:
        """`train.epochs`, or fewer once early stopping has triggered."""
        final_epoch = self._find_early_stopping_epoch()
        if final_epoch is None:
            return self.train_settings.epochs
        if self.train_settings.schedule == "annealed":
            final_epoch += 1  # stopping at a high learning rate would lose the gain of annealing
        return min(self.train_settings.epochs, final_epoch)

    @property
    def step_count(self) -> int:
        return self.epoch_count * self.steps_per_epoch

    def get_learning_rate(self, step: int) -> float:
        """Return the learning rate at `step`, which counts from the start of the job."""
        settings = self.train_settings
        if settings.schedule == "constant":
            return settings.lr
        first_epoch = self.segment.first_epoch if self.segment else 0
        total_epoch_count = self.segment.total_epoch_count if self.segment else settings.epochs
        global_step = first_epoch * self.steps_per_epoch + step
        total_step_count = total_epoch_count * self.steps_per_epoch
        factor = _compute_warm_up_cosine_factor((global_step + 0.5) / total_step_count)
        if first_epoch:
            factor *= min(1, (step + 1) / min(_SEGMENT_WARM_UP_STEP_COUNT, self.steps_per_epoch))
        if self.epoch_count < settings.epochs:  # decay linearly over the final epoch
            factor *= min(1, (self.step_count - step) / self.steps_per_epoch)
        return settings.lr * factor

    def _find_early_stopping_epoch(self) -> int | None:
        """Return the number, from 1, of the epoch that exhausted `train.patience`, if any has."""
        best_accuracy = -1.0
        best_epoch = 0
        for epoch, metrics in enumerate(self.history, 1):
            if metrics.val_accuracy > best_accuracy:
                best_accuracy = metrics.val_accuracy
                best_epoch = epoch
            elif epoch - best_epoch == self.train_settings.patience:
                return epoch
        return None


def _compute_warm_up_cosine_factor(progress: float) -> float:
    """Return the fraction of the peak learning rate at `progress`, which is in 0..1."""
    if progress < _WARM_UP_FRACTION:
        return progress / _WARM_UP_FRACTION
    decay_progress = (progress - _WARM_UP_FRACTION) / (1 - _WARM_UP_FRACTION)
    return (1 + math.cos(math.pi * decay_progress)) / 2
