"""Distils the verifier into a face model, on the batch's photos and on blends of two of them.

Trained on labels alone, a model maps every face close to one of the known people. A blend is the
face of nobody, and the verifier's template says where such a face belongs.
"""

import torch
from torch import Tensor
from torch.nn import functional

from engine.data.onnx_interpreter import TorchNetwork
from engine.kernels.augmentation import (
    RANDOM_VALUES_PER_IMAGE,
    augment_images,
    restrict_to_pixel_shifts,
)
from engine.kernels.backend import resize_images
from engine.models.network import Network
from engine.settings.schema import TrainSettings
from engine.training.batches import ImageBatch
from engine.training.objectives.base import ClassificationObjective
from engine.training.seeds import create_generator

_TEMPLATE_LOSS_WEIGHT = 30
_MASK_GRID_SIDE = 4
# Each cell's weight is uniform over this width around 0.5, so that some show only one photo.
_MASK_WEIGHT_RANGE = 1.6


def blend_images(images: Tensor, blend_count: int) -> Tensor:
    """Return `images`, then `blend_count` blends of each with another, under smooth masks."""
    first = images.repeat(blend_count, 1, 1, 1)
    second = torch.cat([images.roll(shift, 0) for shift in range(1, blend_count + 1)])
    grid = torch.rand(len(first), 1, _MASK_GRID_SIDE, _MASK_GRID_SIDE, device=images.device)
    masks = resize_images((grid - 0.5) * _MASK_WEIGHT_RANGE + 0.5, images.shape[-1]).clamp(0, 1)
    return torch.cat([images, first.lerp(second, masks)])


class BlendObjective(ClassificationObjective):
    """Its batches are only flipped. It augments them after blending, which needs aligned faces."""

    projection: Tensor

    def __init__(self, network: Network, settings: TrainSettings, verifier: TorchNetwork) -> None:
        super().__init__(network, settings.label_smoothing)
        self._settings = settings
        self._verifier = verifier
        # It is constant, so that a checkpoint holds nothing more and a child model can continue.
        shape = network.spec.feature_count, verifier.output_shapes[0][-1]
        projection = torch.randn(shape, generator=create_generator("projection"))
        self.register_buffer("projection", projection, persistent=False)

    def forward(self, batch: ImageBatch) -> Tensor:
        with torch.no_grad():
            images = self._augment_images(blend_images(batch.images, self._settings.blends))
            chips = resize_images(images[:, :3], self._verifier.input_shape[-1])
            (templates,) = self._verifier.run_batch(
                chips.contiguous(memory_format=torch.channels_last)
            )
            # The features are centred by a BatchNorm, and all templates have much in common.
            targets = templates.float() - templates.float().mean(0)
        features = self.network.compute_features(images)
        logits = self.network.classifier(features[: len(batch.labels)])
        cosines = functional.cosine_similarity(features @ self.projection, targets)
        label_loss = self._compute_cross_entropy(logits, batch.labels)
        return label_loss + _TEMPLATE_LOSS_WEIGHT * (1 - cosines).sum()

    def _augment_images(self, images: Tensor) -> Tensor:
        values = 2 * torch.rand(len(images), RANDOM_VALUES_PER_IMAGE, device=images.device) - 1
        if self._settings.augment == "shift":
            values = restrict_to_pixel_shifts(values, images.shape[-1])
        return augment_images(images, values, flip_only=self._settings.augment == "flip")
