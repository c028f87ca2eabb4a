"""Autograd functions that each return a convolution's raw output and its BatchNorm's `norm`."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn

from engine.kernels.cpu import batch_norm, depthwise_conv, pointwise_conv
from engine.kernels.cpu.depthwise_layout import get_backward_layout, get_forward_layout
from engine.kernels.cpu.lazy_tensor import (
    LazyTensor,
    allocate_aligned,
    create_sums,
    get_norm_gradient,
    view_array,
    view_norm,
    view_rows,
)
from engine.kernels.cpu.row_passes import Bounds


def apply_pointwise(x: LazyTensor, weight: Tensor, layer: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    return _FusedConvolution.apply(*x, weight, layer.weight, layer.bias, layer, _PointwiseKernels())


def apply_depthwise(
    x: LazyTensor, weight: Tensor, stride: int, layer: nn.BatchNorm2d
) -> tuple[Tensor, Tensor]:
    kernels = _DepthwiseKernels(weight.shape[-1], stride)
    return _FusedConvolution.apply(*x, weight, layer.weight, layer.bias, layer, kernels)


def measure_norm(output: Tensor, layer: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """Return the contiguous NHWC `output` of one of PyTorch's convolutions, and its `norm`."""
    return _Measurement.apply(output, layer.weight, layer.bias, layer)


_Input = tuple[np.ndarray, np.ndarray, Bounds]
"""The arrays of a `LazyTensor`."""
_OutputGradient = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The first three arguments of `add_statistics_gradient`."""


class _PointwiseKernels:
    def compute_output(self, x: _Input, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, norm, bounds = x
        output = allocate_aligned(*values.shape[:3], len(weight))
        sums = create_sums(output)
        pointwise_conv.compute_output(
            view_rows(values), norm, bounds, _copy_aligned(weight.T), view_rows(output), sums
        )
        return output, sums

    def compute_gradients(
        self,
        output_gradient: _OutputGradient,
        x: _Input,
        weight: np.ndarray,
        input_gradient: np.ndarray,
        sums: np.ndarray,
    ) -> np.ndarray:
        """Write `input_gradient` and `sums`, and return the gradient of `weight`."""
        gradient, output, coefficients = output_gradient
        values, norm, bounds = x
        parts = np.zeros((len(sums), *weight.shape), np.float32)
        pointwise_conv.compute_gradients(
            *(view_rows(gradient), view_rows(output), coefficients),
            *(view_rows(values), norm, bounds),
            *(weight, view_rows(input_gradient), sums, parts),
        )
        return parts.sum(0)


class _DepthwiseKernels:
    def __init__(self, kernel_size: int, stride: int) -> None:
        self._kernel_size = kernel_size
        self._stride = stride

    def compute_output(self, x: _Input, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        image_count, height, width, channel_count = x[0].shape
        stride = self._stride
        output = allocate_aligned(
            image_count, -(-height // stride), -(-width // stride), channel_count
        )
        sums = create_sums(output)
        layout = get_forward_layout(x[0].shape[1:], self._kernel_size, stride)
        depthwise_conv.compute_output(*x, _copy_aligned(weight.T), *layout, output, sums)
        return output, sums

    def compute_gradients(
        self,
        output_gradient: _OutputGradient,
        x: _Input,
        weight: np.ndarray,
        input_gradient: np.ndarray,
        sums: np.ndarray,
    ) -> np.ndarray:
        shape = output_gradient[0].shape[1:]
        layout, indices = get_backward_layout(shape, self._kernel_size, self._stride)
        padded_weight = np.zeros((self._kernel_size**2 + 1, len(weight)), np.float32)
        padded_weight[:-1] = weight.T
        parts = np.zeros((len(sums), len(indices), len(weight)), np.float32)
        depthwise_conv.compute_gradients(
            *output_gradient,
            *x,
            _copy_aligned(padded_weight[indices]),
            *layout,
            input_gradient,
            sums,
            parts,
        )
        padded_gradient = np.empty_like(padded_weight)
        padded_gradient[indices] = parts.sum(0)
        return padded_gradient[:-1].T.copy()


def _copy_aligned(array: np.ndarray) -> np.ndarray:
    copy = allocate_aligned(*array.shape)
    copy[:] = array
    return copy


class _Normalization:
    """Computes the `norm` of one batch's raw `output`, and later its gradients."""

    def __init__(self, output: np.ndarray, sums: np.ndarray, layer: Any) -> None:
        channel_count = output.shape[-1]
        pixel_count = output.size // channel_count
        self.norm = allocate_aligned(3, channel_count)
        self._inverse_deviation = np.empty(channel_count, np.float32)
        self._pixel_weight = 1 / pixel_count if layer.training else 0.0
        tensors = layer.weight, layer.bias, layer.running_mean, layer.running_var
        batch_norm.compute_norm(
            sums,
            pixel_count,
            tuple(map(view_array, tensors)),
            layer.momentum,
            layer.eps,
            layer.training,
            self.norm,
            self._inverse_deviation,
        )

    def compute_gradients(self, norm_gradient: Tensor) -> tuple[np.ndarray, Tensor, Tensor]:
        """Return `coefficients`, and the gradients of BatchNorm's weight and bias."""
        coefficients = allocate_aligned(*self.norm.shape)
        weight_gradient = np.empty_like(self._inverse_deviation)
        gradient = norm_gradient.numpy()
        batch_norm.backpropagate_norm(
            *(gradient, self.norm, self._inverse_deviation, self._pixel_weight),
            *(coefficients, weight_gradient),
        )
        return coefficients, torch.from_numpy(weight_gradient), torch.from_numpy(gradient[2])


class _FusedConvolution(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        values: Tensor,
        norm: Tensor | None,
        bounds: Bounds,
        weight: Tensor,
        _norm_weight: Tensor,
        _norm_bias: Tensor,
        layer: nn.BatchNorm2d,
        kernels: _PointwiseKernels | _DepthwiseKernels,
    ) -> tuple[Tensor, Tensor]:
        x = view_array(values), view_norm(norm, values.shape[-1]), bounds
        context.activation = x[1:]
        context.weight = view_array(weight).reshape(weight.shape[0], -1)
        context.kernels = kernels
        array, sums = kernels.compute_output(x, context.weight)
        context.normalization = _Normalization(array, sums, layer)
        output = torch.from_numpy(array)
        context.save_for_backward(values, output, weight)
        return output, torch.from_numpy(context.normalization.norm)

    @staticmethod
    def backward(context: Any, gradient: Tensor, norm_gradient: Tensor) -> tuple[Any, ...]:
        values, output, weight = context.saved_tensors
        x = view_array(values)
        coefficients, *norm_gradients = context.normalization.compute_gradients(norm_gradient)
        input_gradient = allocate_aligned(*x.shape)
        sums = create_sums(x)
        weight_gradient = context.kernels.compute_gradients(
            (view_array(gradient), view_array(output), coefficients),
            (x, *context.activation),
            context.weight,
            input_gradient,
            sums,
        )
        return (
            torch.from_numpy(input_gradient),
            get_norm_gradient(sums) if context.needs_input_grad[1] else None,
            None,
            torch.from_numpy(weight_gradient.reshape(weight.shape)),
            *norm_gradients,
            None,
            None,
        )


class _Measurement(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        output: Tensor,
        _norm_weight: Tensor,
        _norm_bias: Tensor,
        layer: nn.BatchNorm2d,
    ) -> tuple[Tensor, Tensor]:
        array = view_array(output)
        sums = create_sums(array)
        if layer.training:
            batch_norm.compute_moments(view_rows(array), sums)
        context.normalization = _Normalization(array, sums, layer)
        context.save_for_backward(output)
        return output, torch.from_numpy(context.normalization.norm)

    @staticmethod
    def backward(context: Any, gradient: Tensor, norm_gradient: Tensor) -> tuple[Any, ...]:
        coefficients, *norm_gradients = context.normalization.compute_gradients(norm_gradient)
        # Only the one kernel that read the output has written `gradient`, so it can be replaced.
        rows = view_rows(view_array(gradient))
        output_rows = view_rows(view_array(*context.saved_tensors))
        batch_norm.add_statistics_gradient(rows, output_rows, coefficients, numba.get_num_threads())
        return gradient, *norm_gradients, None
