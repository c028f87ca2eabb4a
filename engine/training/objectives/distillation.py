"""Knowledge distillation: learning from a teacher as well as from the labels."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from engine.models.network import Network
from engine.training.batches import ImageBatch
from engine.training.objectives.base import ClassificationObjective
from engine.training.process_group import ProcessGroup

_TEMPERATURE = 2
_TEACHER_LOSS_WEIGHT = 0.5
# The scale must stay small, or the similarity loss dominates a small student's label loss.
_SIMILARITY_SCALE = 4


class DistillationObjective(ClassificationObjective):
    """Matches the teacher's class probabilities, or else its similarities between images.

    `logit_indices` has the teacher's logit for each class, and is empty if the teacher lacks one.
    """

    logit_indices: Tensor

    def __init__(
        self,
        network: Network,
        label_smoothing: float,
        teacher: Network,
        logit_indices: Sequence[int],
        group: ProcessGroup,
    ) -> None:
        super().__init__(network, label_smoothing)
        self.teacher = teacher.requires_grad_(False)
        self._group = group
        self.register_buffer("logit_indices", torch.tensor(logit_indices, dtype=torch.int64))

    def forward(self, batch: ImageBatch) -> Tensor:
        images = batch.images
        student_logits, student_embeddings = self.network.compute_logits_and_embeddings(images)
        self.teacher.eval()
        self.teacher.training_backend = self.network.training_backend
        with torch.no_grad():
            teacher_logits, teacher_embeddings = self.teacher.compute_logits_and_embeddings(images)
        if len(self.logit_indices):
            matching_logits = teacher_logits[:, self.logit_indices]
            teacher_loss = _compute_kl_divergence(student_logits, matching_logits)
        else:
            global_loss = _compute_kl_divergence(
                self._compute_similarity_logits(student_embeddings),
                self._compute_similarity_logits(teacher_embeddings),
            )
            teacher_loss = self._group.split_global_loss(global_loss)
        label_loss = self._compute_cross_entropy(student_logits, batch.labels)
        return (1 - _TEACHER_LOSS_WEIGHT) * label_loss + _TEACHER_LOSS_WEIGHT * teacher_loss

    def _compute_similarity_logits(self, local_embeddings: Tensor) -> Tensor:
        """Return each image's logits over the other images of all ranks."""
        embeddings = self._group.all_gather(local_embeddings)
        cosines = (embeddings @ embeddings.T).float()
        return (_SIMILARITY_SCALE * cosines).fill_diagonal_(-1e4)


def _compute_kl_divergence(student_logits: Tensor, teacher_logits: Tensor) -> Tensor:
    student_log_probabilities = functional.log_softmax(student_logits.float() / _TEMPERATURE, 1)
    teacher_log_probabilities = functional.log_softmax(teacher_logits.float() / _TEMPERATURE, 1)
    divergence = functional.kl_div(
        student_log_probabilities, teacher_log_probabilities, reduction="sum", log_target=True
    )
    return _TEMPERATURE**2 * divergence
