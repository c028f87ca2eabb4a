"""The interface between a network and its kernels, with PyTorch as the reference."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional

from engine.kernels.activations import LEAKY_RELU_SLOPE, Activation
from engine.kernels.augmentation import augment_images

ACTIVATIONS: dict[Activation | None, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    "relu6": functools.partial(functional.hardtanh, min_val=0.0, max_val=6.0),
    "relu": functional.relu,
    "hardswish": functional.hardswish,
    "leaky": functools.partial(functional.leaky_relu, negative_slope=LEAKY_RELU_SLOPE),
}


class Layer(NamedTuple):
    convolution: nn.Conv2d
    norm: nn.Module
    """BatchNorm2d or Identity."""
    activation: Activation | None


class SequentialBlock(NamedTuple):
    layers: tuple[Layer, ...]
    is_residual: bool


class Stems(NamedTuple):
    """The input layers. They read consecutive channels of the image, and their outputs add."""

    layers: tuple[Layer, ...]
    input_mean: Tensor
    input_deviation: Tensor
    input_side: int
    """Images of another side are resized to this one."""


class KernelBackend:
    """Runs layers in PyTorch. A subclass overrides the operations that it has kernels for."""

    supports_evaluation = False
    """Whether it also runs BatchNorm with its running statistics."""

    def apply_convolution(self, x: Tensor, convolution: nn.Conv2d) -> Tensor:
        return convolution(x)

    def apply_batch_norm(self, x: Tensor, norm: nn.Module, activation: Activation | None) -> Tensor:
        return ACTIVATIONS[activation](norm(x))

    def apply_layer(self, x: Tensor, layer: Layer) -> Tensor:
        x = self.apply_convolution(x, layer.convolution)
        return self.apply_batch_norm(x, layer.norm, layer.activation)

    def add_layer(self, x: Tensor, layer: Layer, addend: Tensor) -> Tensor:
        return addend + self.apply_layer(x, layer)

    def apply_blocks(self, x: Tensor, blocks: Sequence[SequentialBlock]) -> Tensor:
        for block in blocks:
            output = functools.reduce(self.apply_layer, block.layers, x)
            x = x + output if block.is_residual else output
        return x

    def apply_trunk(
        self, images: Tensor, stems: Stems, blocks: Sequence[SequentialBlock]
    ) -> Tensor:
        """Normalise float `images` of 0..255, then apply `stems` and `blocks`."""
        x = resize_images((images - stems.input_mean) / stems.input_deviation, stems.input_side)
        first_layer, *other_layers = stems.layers
        if not other_layers:
            return self.apply_blocks(self.apply_layer(x, first_layer), blocks)
        start = first_layer.convolution.in_channels
        total = self.apply_layer(x[:, :start], first_layer)
        for layer in other_layers:
            end = start + layer.convolution.in_channels
            total = self.add_layer(x[:, start:end], layer, total)
            start = end
        return self.apply_blocks(total, blocks)

    def gather_images(
        self, pixels: Tensor, rows: Tensor, random_values: Tensor, flip_only: bool
    ) -> Tensor:
        """Return `rows` of uint8 NHWC `pixels` as augmented float32 NCHW images."""
        return augment_images(pixels[rows].permute(0, 3, 1, 2), random_values, flip_only)


TORCH_BACKEND = KernelBackend()


def resize_images(images: Tensor, side: int) -> Tensor:
    if images.shape[-1] == side:
        return images
    return functional.interpolate(images, side, mode="bilinear")
