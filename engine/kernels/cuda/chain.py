"""Consecutive layers as one autograd function, so that kernels fuse across block boundaries."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from engine.kernels.cuda import (
    batch_norm,
    depthwise_backward,
    depthwise_forward,
    pointwise_backward,
    pointwise_forward,
)
from engine.kernels.cuda.operands import InputGradient, LayerInput, OutputGradient


class ChainLayer(NamedTuple):
    kind: Literal["stem", "pointwise", "depthwise"]
    """A stem reads the chain's input, which is then a packed image."""
    weight: Tensor
    """[C, 1, 3, 3] if depthwise, and otherwise a matrix."""
    stride: int
    norm: nn.BatchNorm2d
    has_relu6: bool
    starts_residual: bool
    """The previous layer's result is added at the next layer with `ends_residual`."""
    ends_residual: bool


class _SavedLayer(NamedTuple):
    input: LayerInput
    weight: Tensor
    output: Tensor
    norm: Tensor


def apply_chain(x: Tensor, layers: Sequence[ChainLayer]) -> Tensor:
    """Apply `layers` in training mode to contiguous NHWC `x`, in its dtype."""
    parameters = [(layer.weight, layer.norm.weight, layer.norm.bias) for layer in layers]
    return _Chain.apply(x, layers, *(tensor for group in parameters for tensor in group))


class _Chain(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, layers: Sequence[ChainLayer], *_: Tensor) -> Tensor:
        saved = []
        current = LayerInput(x)
        residual = None
        weights = _cast_weights(layers, x.dtype)
        for layer, weight, next_layer in zip(layers, weights, [*layers[1:], None], strict=True):
            if layer.starts_residual:
                residual = current.values
            if layer.kind == "stem":
                current = LayerInput(x)
            if layer.kind == "depthwise":
                output, sums = depthwise_forward.compute_output(current, weight, layer.stride)
            else:
                output, sums = pointwise_forward.compute_output(current, weight)
            norm = batch_norm.compute_norm(sums, output, layer.norm)
            saved.append(_SavedLayer(current, weight, output, norm))
            is_stored = next_layer is None or next_layer.starts_residual or layer.ends_residual
            if layer.has_relu6 and not is_stored:
                current = LayerInput(output, norm)
            else:
                addend = residual if layer.ends_residual else None
                result = batch_norm.normalize_output(output, norm, layer.has_relu6, addend)
                current = LayerInput(result)
        context.layers = layers
        context.saved = saved
        return current.values

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        saved = context.saved
        del context.saved
        # Join the streams after an error too, or a graph capture would raise a different error.
        with contextlib.closing(_SideStream(gradient.device)) as side_stream:
            gradient, *parameter_gradients = _compute_gradients(
                gradient, context.layers, saved, side_stream
            )
        return gradient if context.needs_input_grad[0] else None, None, *parameter_gradients


def _compute_gradients(
    gradient: Tensor,
    layers: Sequence[ChainLayer],
    saved: Sequence[_SavedLayer],
    side_stream: "_SideStream",
) -> list[Tensor]:
    """Return the gradient of the input, then those of the parameters in `apply_chain`'s order."""
    gradient = gradient.contiguous()
    parameter_gradients: list[Tensor] = []
    sums = residual_gradient = None
    for index, layer in reversed(list(enumerate(layers))):
        x, weight, output, norm = saved[index]
        if layer.ends_residual:
            residual_gradient = gradient
        if sums is None:
            gradient, sums = batch_norm.sum_gradient(gradient, output, norm, layer.has_relu6)
        coefficients, *norm_gradients = batch_norm.compute_coefficients(sums, output, norm)
        output_gradient = OutputGradient(gradient, output, coefficients)
        addend = residual_gradient if layer.starts_residual else None
        if layer.kind == "stem":
            result = InputGradient(gradient if addend is None else addend, None, None)
        elif layer.kind == "depthwise":
            result = depthwise_backward.compute_gradients(output_gradient, x, weight, layer.stride)
            if addend is not None:
                result.values.add_(addend)
        else:
            # A stored ReLU6 needs `sum_gradient`: a residual takes the gradient before it.
            has_sums = index > 0 and (x.norm is not None or not layers[index - 1].has_relu6)
            previous_output = saved[index - 1].output if has_sums else None
            result = pointwise_backward.compute_input_gradient(
                output_gradient, x, weight, addend, previous_output
            )
        gradient, sums, partials = result
        weight_gradient = torch.empty_like(layer.weight)
        with side_stream.run_concurrently(output_gradient, partials):
            if partials is None:
                partials = pointwise_backward.compute_weight_partials(output_gradient, x, weight)
            torch.sum(partials, 0, out=weight_gradient.view(partials.shape[1:]))
        parameter_gradients[:0] = weight_gradient, *norm_gradients
    return [gradient, *parameter_gradients]


def _cast_weights(layers: Sequence[ChainLayer], dtype: torch.dtype) -> list[Tensor]:
    """Return each layer's weight, with matrices in `dtype`. Filters stay float32."""
    weights = [layer.weight for layer in layers]
    indices = [index for index, layer in enumerate(layers) if layer.kind != "depthwise"]
    for index in indices:
        weights[index] = torch.empty_like(weights[index], dtype=dtype)
    sources = [layers[index].weight for index in indices]
    torch._foreach_copy_([weights[index] for index in indices], sources)
    return weights


class _SideStream:
    """A CUDA stream for the weight gradients, on which no input gradient depends."""

    def __init__(self, device: torch.device) -> None:
        is_cuda = device.type == "cuda"
        self._stream = _get_side_stream(torch.cuda.current_stream(device)) if is_cuda else None
        self._operands: list[object] = []

    @contextlib.contextmanager
    def run_concurrently(self, *operands: object) -> Iterator[None]:
        """Run the body after the current stream's work. Keep `operands` until `close`."""
        self._operands += operands
        if self._stream is None:
            yield
            return
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            yield

    def close(self) -> None:
        """Make the current stream wait for this one."""
        if self._stream is not None:
            torch.cuda.current_stream().wait_stream(self._stream)
        self._operands.clear()


@functools.cache
def _get_side_stream(main_stream: torch.cuda.Stream) -> torch.cuda.Stream:
    """Return one stream for each `main_stream`, so that jobs on one GPU stay independent."""
    return torch.cuda.Stream(main_stream.device)
