"""The backbone that a spec describes, with a linear classifier.

The attributes that hold submodules are tensor keys in stored weights, so their names are fixed.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from engine.kernels.activations import LEAKY_RELU_SLOPE
from engine.kernels.backend import (
    ACTIVATIONS,
    TORCH_BACKEND,
    KernelBackend,
    Layer,
    SequentialBlock,
    Stems,
)
from engine.models.backbones import small_cnn
from engine.models.block_plan import BlockPlan, PoolKind
from engine.models.input_statistics import get_input_statistics
from engine.models.layers import GatedConvolution, create_output_layer
from engine.models.spec import ModelSpec

_POOL_FUNCTIONS: dict[PoolKind | None, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    "2x2": lambda x: functional.max_pool2d(x, 2),
    "3x3": lambda x: functional.max_pool2d(x, 3, 2, 1),
    "global": lambda x: x.mean((2, 3), keepdim=True),
}


class NetworkBlock(nn.Module):
    """A tied block owns no convolutions, so no checkpoint or export can untie it."""

    def __init__(self, plan: BlockPlan) -> None:
        super().__init__()
        self.plan = plan
        self.convs = nn.ModuleList(map(GatedConvolution, () if plan.is_tied else plan.all_convs))
        self.norms = nn.ModuleList(
            nn.BatchNorm2d(conv.out_channels) if conv.has_batch_norm else nn.Identity()
            for conv in plan.all_convs
        )
        for weight in self.convs.parameters():
            if weight.ndim > 1:
                nn.init.kaiming_normal_(weight, mode="fan_out")

    def forward(self, x: Tensor, layers: Sequence[Layer], backend: KernelBackend) -> Tensor:
        """Apply `layers`, which has one entry for each of `plan.all_convs`."""
        plan = self.plan
        shortcut = _POOL_FUNCTIONS[plan.pool](x)
        output = shortcut
        for conv_plan, layer in zip(plan.convs, layers, strict=False):
            output = backend.apply_layer(output, layer)
            if conv_plan.squeeze_channels:
                assert isinstance(layer.convolution, GatedConvolution)
                output = layer.convolution.apply_gate(output)
        if plan.projection:
            shortcut = backend.apply_layer(shortcut, layers[-1])
        if plan.is_residual:
            return ACTIVATIONS[plan.residual_activation](shortcut + output)
        return output


class FlatHead(nn.Module):
    """The module that a `FlatHeadPlan` describes."""

    def __init__(self, plan: small_cnn.FlatHeadPlan) -> None:
        super().__init__()
        # One convolution over both inputs, split so that widening one shifts no other channel.
        mixed_channels = small_cnn.MIXED_CHANNEL_COUNT
        self.early = nn.Conv2d(plan.early_block.out_channels, mixed_channels, 1, bias=False)
        self.late = nn.Conv2d(plan.late_block.out_channels, mixed_channels, 1)
        self.dense = nn.Sequential(
            nn.LeakyReLU(LEAKY_RELU_SLOPE),
            nn.Flatten(),
            nn.Linear(plan.flattened_size, small_cnn.FEATURE_COUNT),
            nn.BatchNorm1d(small_cnn.FEATURE_COUNT),
            nn.LeakyReLU(LEAKY_RELU_SLOPE),
            nn.Dropout(0.05),
            nn.BatchNorm1d(small_cnn.FEATURE_COUNT),
        )

    def forward(self, early_output: Tensor, late_output: Tensor) -> Tensor:
        early_output = functional.max_pool2d(early_output, small_cnn.DOWNSAMPLING_FACTOR)
        late_output = functional.max_pool2d(late_output, 2)
        return self.dense(self.early(early_output) + self.late(late_output))


class Network(nn.Module):
    """Maps float images of 0..255 to logits. Images are NCHW, with RGB and optionally depth."""

    input_mean: Tensor
    input_deviation: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.block_plans = spec.get_blocks()
        self.blocks = nn.ModuleDict({plan.name: NetworkBlock(plan) for plan in self.block_plans})
        self.training_backend = TORCH_BACKEND
        self.flat_head = FlatHead(spec.flat_head) if spec.flat_head else None
        self.dropout = nn.Dropout(0 if self.flat_head else 0.2)
        self.classifier = self._create_classifier()
        means, deviations = torch.tensor(get_input_statistics(spec))
        self.register_buffer("input_mean", means.view(1, -1, 1, 1), persistent=False)
        self.register_buffer(
            "input_deviation", deviations.view(1, -1, 1, 1).clone(), persistent=False
        )

    def forward(self, images: Tensor) -> Tensor:
        features = self.compute_features(images[:, : self.spec.channel_count])
        return self.classifier(self.dropout(features))

    def compute_logits_and_embeddings(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return logits and unit-length embeddings, whose dot products are cosine similarities."""
        features = self.compute_features(images[:, : self.spec.channel_count])
        return self.classifier(self.dropout(features)), functional.normalize(features)

    def compute_loss(self, logits: Tensor, labels: Tensor, label_smoothing: float) -> Tensor:
        """Return the training loss, summed over the batch."""
        return functional.cross_entropy(
            logits, labels, reduction="sum", label_smoothing=label_smoothing
        )

    def compute_features(self, images: Tensor) -> Tensor:
        """Return the classifier's input."""
        return self.apply_backbone(images)

    def select_fixations(self, images: Tensor) -> Tensor:
        """Return the coordinates at which the backbone reads `images`.

        The shape is (image, fixation, 2), for x and y in 0..1. A whole image is read at its centre.
        """
        return images.new_full((images.shape[0], 1, 2), 0.5)

    def get_lr_multiplier(self, name: str) -> float:
        """Return the learning rate's factor for the parameter or child `name`. Zero freezes it."""
        return 1

    def apply_backbone(self, images: Tensor) -> Tensor:
        """Return one vector of `spec.feature_count` values for each image or glimpse."""
        backend = self.training_backend
        if not (self.blocks.training or backend.supports_evaluation):
            backend = TORCH_BACKEND
        stem_count = 2 if self.spec.input == "rgb+d" else 1
        # The depth stem is the first block, but it reads the channels after the colour stem's.
        stem_plans = reversed(self.block_plans[:stem_count])
        stem_layers = tuple(layer for plan in stem_plans for layer in self._get_layers(plan))
        stems = Stems(stem_layers, self.input_mean, self.input_deviation, self.spec.input_size)
        plans = self.block_plans[stem_count:]
        trunk = [
            SequentialBlock(self._get_layers(plan), plan.is_residual)
            for plan in itertools.takewhile(lambda plan: plan.is_sequential, plans)
        ]
        trunk_output = backend.apply_trunk(images, stems, trunk)
        output = trunk_output
        for plan in plans[len(trunk) :]:
            output = self.blocks[plan.name](output, self._get_layers(plan), backend)
        if self.flat_head:
            # Its trunk is exactly the first stage, because the second stage starts with a pool.
            return self.flat_head(trunk_output, output)
        return output.mean((2, 3))

    def _create_classifier(self) -> nn.Module:
        return create_output_layer(self.spec.feature_count, self.spec.classes)

    def _get_layers(self, plan: BlockPlan) -> tuple[Layer, ...]:
        """Pair the block's norms with its convolutions, or with its original's if it is tied."""
        block = cast(NetworkBlock, self.blocks[plan.name])
        convs = block.convs
        if plan.is_tied:
            convs = cast(NetworkBlock, self.blocks[str(plan.id.original_id)]).convs
        activations = (conv.activation for conv in plan.all_convs)
        return tuple(map(Layer._make, zip(convs, block.norms, activations, strict=True)))
