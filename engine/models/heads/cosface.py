"""The CosFace head (Wang et al., 2018): logits are scaled cosines, trained with a margin.

The attributes that hold parameters are tensor keys in stored weights, so their names are fixed.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from engine.models.heads.costs import COSFACE_SCALE
from engine.models.network import Network
from engine.models.spec import ModelSpec

MARGIN = 0.3


class GlobalBatchNorm(nn.BatchNorm1d):
    """Under DDP, normalises over the batches of all ranks.

    A rank can have as few as two images, whose centred features would be exact opposites.
    """

    sum_over_ranks: Callable[[Tensor], Tensor] | None = None

    def forward(self, features: Tensor) -> Tensor:
        if not (self.training and self.sum_over_ranks):
            return super().forward(features)
        values = features.double()  # the variance is a difference of two similar values
        moments = torch.stack([torch.ones_like(values), values, values.square()]).sum(1)
        count, total, square_total = self.sum_over_ranks(moments)
        mean = total / count
        variance = square_total / count - mean.square()
        assert self.running_mean is not None and self.running_var is not None and self.momentum
        with torch.no_grad():
            self.running_mean.lerp_(mean.float(), self.momentum)
            self.running_var.lerp_((variance * count / (count - 1)).float(), self.momentum)
        return ((values - mean) * (variance + self.eps).rsqrt()).float() * self.weight + self.bias


class CosineClassifier(nn.Module):
    def __init__(self, feature_count: int, class_count: int) -> None:
        super().__init__()
        self.norm = GlobalBatchNorm(feature_count)
        """Centres the backbone's features, which are all positive."""
        self.weight = nn.Parameter(0.01 * torch.randn(class_count, feature_count))

    def forward(self, features: Tensor) -> Tensor:
        # In bf16, a logit above 16 would be rounded to a multiple of 0.125.
        with torch.autocast(features.device.type, enabled=False):
            directions = COSFACE_SCALE * functional.normalize(self.weight)
            return functional.linear(functional.normalize(features), directions)


class CosFaceNetwork(Network):
    classifier: CosineClassifier

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.dropout = nn.Dropout(0)

    def compute_features(self, images: Tensor) -> Tensor:
        return self.classifier.norm(self.apply_backbone(images).float())

    def compute_loss(self, logits: Tensor, labels: Tensor, label_smoothing: float) -> Tensor:
        """Return the cross-entropy with a margin, which replaces label smoothing."""
        margins = torch.zeros_like(logits).scatter_(1, labels[:, None], COSFACE_SCALE * MARGIN)
        return functional.cross_entropy(logits - margins, labels, reduction="sum")

    def _create_classifier(self) -> nn.Module:
        return CosineClassifier(self.spec.feature_count, self.spec.classes)
