"""The backend for float32 on a CPU. Layers without a fused kernel run in PyTorch."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from engine.kernels.backend import (
    ACTIVATIONS,
    KernelBackend,
    Layer,
    SequentialBlock,
)
from engine.kernels.cpu import operations
from engine.kernels.cpu.lazy_tensor import ACTIVATION_BOUNDS, LazyTensor
from engine.kernels.cpu.simd import VECTOR_WIDTH

# A larger 1×1 convolution is bound by arithmetic and not by memory, and PyTorch's is then faster.
_MAX_FUSED_WEIGHT_COUNT = 8192
# PyTorch's matrix product beats its 1×1 convolution only on a CPU without AVX-512.
_SHOULD_USE_MATRIX_PRODUCT = torch.backends.cpu.get_cpu_capability() != "AVX512"


class NumbaBackend(KernelBackend):
    supports_evaluation = True

    def apply_layer(self, x: Tensor, layer: Layer) -> Tensor:
        return self.apply_blocks(x, [SequentialBlock((layer,), is_residual=False)])

    def add_layer(self, x: Tensor, layer: Layer, addend: Tensor) -> Tensor:
        output = _apply_layer(_convert_to_lazy(x), layer)
        return output.materialize(_convert_to_lazy(addend).values).permute(0, 3, 1, 2)

    def apply_blocks(self, x: Tensor, blocks: Sequence[SequentialBlock]) -> Tensor:
        lazy = _convert_to_lazy(x)
        for block in blocks:
            if block.is_residual:
                shortcut = lazy.materialize()
                output = functools.reduce(_apply_layer, block.layers, LazyTensor(shortcut))
                lazy = LazyTensor(output.materialize(shortcut))
            else:
                lazy = functools.reduce(_apply_layer, block.layers, lazy)
        return _convert_to_images(lazy)


def _apply_layer(x: LazyTensor, layer: Layer) -> LazyTensor:
    convolution, norm, activation = layer
    if not isinstance(norm, nn.BatchNorm2d) or convolution.out_channels % VECTOR_WIDTH:
        return _convert_to_lazy(ACTIVATIONS[activation](norm(convolution(_convert_to_images(x)))))
    output = _apply_convolution(x, convolution, norm)
    if activation in ACTIVATION_BOUNDS:
        return LazyTensor(*output, ACTIVATION_BOUNDS[activation])
    return LazyTensor(ACTIVATIONS[activation](LazyTensor(*output).materialize()))


def _apply_convolution(
    x: LazyTensor, convolution: nn.Conv2d, norm: nn.BatchNorm2d
) -> tuple[Tensor, Tensor]:
    weight = convolution.weight
    has_kernel = convolution.bias is None and convolution.in_channels % VECTOR_WIDTH == 0
    is_pointwise = convolution.kernel_size == convolution.stride == (1, 1)
    if has_kernel and convolution.groups == convolution.out_channels:
        return operations.apply_depthwise(x, weight, convolution.stride[0], norm)
    if has_kernel and is_pointwise and weight.numel() <= _MAX_FUSED_WEIGHT_COUNT:
        return operations.apply_pointwise(x, weight, norm)
    if is_pointwise and _SHOULD_USE_MATRIX_PRODUCT:
        output = functional.linear(x.materialize(), weight.flatten(1), convolution.bias)
    else:
        output = _convert_to_lazy(convolution(_convert_to_images(x))).values
    return operations.measure_norm(output, norm)


def _convert_to_lazy(images: Tensor) -> LazyTensor:
    return LazyTensor(images.permute(0, 2, 3, 1).contiguous())


def _convert_to_images(x: LazyTensor) -> Tensor:
    return x.materialize().permute(0, 3, 1, 2)
