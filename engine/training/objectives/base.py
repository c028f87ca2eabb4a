"""The base class of objectives, which define a training loss and evaluation measures."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from engine.models.network import Network
from engine.training.batches import ImageBatch

MEASURE_COUNT = 4


class Objective(nn.Module):
    """A subclass's `forward` returns the loss summed over a batch.

    DDP wraps the objective, not the network, so `forward` may call any of the network's methods.
    """

    measures_depend_on_batch = False
    """Whether an image's measures depend on the other images in its batch."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.persistent_state = nn.Module()
        """Checkpoints store its `state_dict`."""

    def measure_batch(self, batch: ImageBatch) -> Tensor:
        """Return a row of `MEASURE_COUNT` values for each image.

        They are its loss, predicted label, maximum logit, and maximum logit of a wrong class.
        """
        logits = self.network(batch.images).float()
        max_logits, predicted_labels = logits.max(1)
        max_other_logits = logits.scatter(1, batch.labels[:, None], -torch.inf).amax(1)
        losses = functional.cross_entropy(logits, batch.labels, reduction="none")
        return torch.stack([losses, predicted_labels.float(), max_logits, max_other_logits], 1)


class ClassificationObjective(Objective):
    def __init__(self, network: Network, label_smoothing: float) -> None:
        super().__init__(network)
        self._label_smoothing = label_smoothing

    def forward(self, batch: ImageBatch) -> Tensor:
        return self._compute_cross_entropy(self.network(batch.images), batch.labels)

    def _compute_cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.network.compute_loss(logits, labels, self._label_smoothing)
