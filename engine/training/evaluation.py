"""Evaluates a network on a split that is partitioned among the ranks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from engine.data.store import Split
from engine.training.batches import iterate_evaluation_batches
from engine.training.job_context import JobContext
from engine.training.jobs import Job
from engine.training.metrics import LOSS_PART_COUNT
from engine.training.objectives.base import MEASURE_COUNT, Objective
from engine.training.precision import create_autocast, select_dtype
from engine.training.unknown_threshold import compute_unknown_threshold

# Inference keeps no activations for a backward pass, so its batches can be larger.
_VALIDATION_BATCH_FACTOR = 8


@dataclass(frozen=True)
class EvaluationResult:
    loss: float
    loss_parts: tuple[float, ...]
    """What each group of consecutive images contributes to `loss`, which is their sum.

    A split is sorted by label, so an effect that a class's images share stays in few parts.
    """
    accuracy: float
    """In percent."""
    threshold: float
    """An image whose maximum logit is lower is treated as an unknown class."""
    misclassifications: dict[int, int]
    """Maps an image's index in the split to its wrongly predicted label."""
    max_logits: Tensor

    @classmethod
    def from_sample_metrics(cls, measures: Tensor, labels: Tensor) -> Self:
        """Summarise the rows that `Objective.measure_batch` returned for a whole split."""
        losses, predicted_labels, max_logits, max_other_logits = measures.T
        is_correct = predicted_labels == labels
        threshold_inputs = (max_logits, max_other_logits, is_correct)
        wrong_indices = (~is_correct).nonzero()[:, 0].tolist()
        parts = losses.cpu().tensor_split(min(LOSS_PART_COUNT, len(losses)))
        return cls(
            loss=float(losses.mean()),
            loss_parts=tuple(float(part.sum()) / len(losses) for part in parts),
            accuracy=100 * int(is_correct.sum()) / len(labels),
            threshold=compute_unknown_threshold(
                *(values.numpy(force=True) for values in threshold_inputs)
            ),
            misclassifications={index: int(predicted_labels[index]) for index in wrong_indices},
            max_logits=max_logits,
        )


@torch.no_grad()
def evaluate_split(
    objective: Objective,
    split: Split,
    job: Job,
    context: JobContext,
    before_batch: Callable[[], None],
) -> EvaluationResult:
    """Measure each image of `split` once. All ranks call `before_batch` equally often.

    The test split always runs in fp32, as the exported model does.
    """
    group = context.group
    source = context.get_image_source(split, job)
    measures = torch.zeros(len(source.reader), MEASURE_COUNT, device=group.device)
    # BatchNorm statistics differ by rank, and rank zero's are the ones that are saved.
    group.broadcast_buffers(objective.network)
    objective.eval()
    batch_size = max(1, job.train_settings.batch_size // job.micro_batch_count)
    dtype = torch.float32
    if group.device.type == "cuda" and split == "val":
        dtype = select_dtype(job.train_settings.precision, group)
        if not objective.measures_depend_on_batch:
            batch_size *= _VALIDATION_BATCH_FACTOR
    with (
        torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False),
        create_autocast(group.device, dtype),
    ):
        batches = iterate_evaluation_batches(source, batch_size, job.spec.channel_count, group)
        for indices, batch in batches:
            before_batch()
            if len(indices):
                measures[int(indices[0]) : int(indices[-1]) + 1] = objective.measure_batch(batch)
    return EvaluationResult.from_sample_metrics(group.all_reduce(measures), source.reader.labels)
