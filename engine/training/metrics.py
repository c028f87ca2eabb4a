"""The metrics of one epoch."""

from collections.abc import Sequence

from engine.common.records import Record

LOSS_PART_COUNT = 64
"""The groups of images whose losses are journalled, for a paired test of two models."""


class EpochMetrics(Record):
    """Checkpoints and reports store these fields by name."""

    train_loss: float | None
    """None for weights that were evaluated without training."""
    val_loss: float
    val_accuracy: float
    threshold: float
    """An image whose highest logit is below this is classified as unknown."""


def find_best_epoch_index(history: Sequence[EpochMetrics]) -> int:
    """Return the index of the highest validation accuracy. Ties go to the later epoch."""
    return max(range(len(history)), key=lambda index: (history[index].val_accuracy, index))
