"""Runs the pipeline's ONNX graphs with torch, so that each network is defined only once."""

import math
from collections.abc import Callable
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.nn import functional

_MIN_BATCH_SIZE = 4
_MAX_INPUT_ELEMENT_COUNT = 2**23


class TorchNetwork:
    """Supports the operators and attributes of the converters in `engine.data`."""

    def __init__(self, content: bytes, device: torch.device) -> None:
        graph = onnx.load_model_from_string(content).graph
        # Shapes and paddings are read on the host.
        host_names = {node.input[1] for node in graph.node if node.op_type in ("Pad", "Reshape")}
        self._constants: dict[str, Any] = {}
        for initializer in graph.initializer:
            values = numpy_helper.to_array(initializer)
            self._constants[initializer.name] = (
                values.tolist()
                if initializer.name in host_names
                else torch.tensor(values, device=device)
            )
        self._input_name = graph.input[0].name
        self.input_shape = _get_shape(graph.input[0])
        self.output_shapes = list(map(_get_shape, graph.output))
        self._output_names = [output.name for output in graph.output]
        last_uses = {name: index for index, node in enumerate(graph.node) for name in node.input}
        self._steps = [
            (
                _OPERATORS[node.op_type],
                list(node.input),
                {item.name: helper.get_attribute_value(item) for item in node.attribute},
                node.output[0],
                {name for name in node.input if last_uses[name] == index},
            )
            for index, node in enumerate(graph.node)
        ]

    def __call__(self, inputs: Tensor) -> list[Tensor]:
        """Return the outputs, in the graph's order, for a batch of any length."""
        max_batch_size = max(1, _MAX_INPUT_ELEMENT_COUNT // math.prod(inputs.shape[1:]))
        batches = inputs.split(1 << (max_batch_size.bit_length() - 1))
        outputs = zip(*map(self._run_padded_batch, batches), strict=True)
        return [
            torch.cat(parts)[: len(inputs)] if shape[0] == 0 else parts[0]
            for parts, shape in zip(outputs, self.output_shapes, strict=True)
        ]

    def _run_padded_batch(self, inputs: Tensor) -> list[Tensor]:
        # cuDNN plans each convolution again for every new shape, so use only powers of two.
        batch_size = max(_MIN_BATCH_SIZE, 1 << (len(inputs) - 1).bit_length())
        padded_inputs = inputs.new_zeros((batch_size, *inputs.shape[1:]))
        padded_inputs[: len(inputs)] = inputs
        return self.run_batch(padded_inputs)

    def run_batch(self, inputs: Tensor) -> list[Tensor]:
        """Return the outputs for a batch whose length rarely changes."""
        tensors = self._constants | {self._input_name: inputs}
        for operator, input_names, attributes, output_name, expired_names in self._steps:
            tensors[output_name] = operator(*(tensors[name] for name in input_names), **attributes)
            for name in expired_names:
                del tensors[name]
        return [tensors[name] for name in self._output_names]


def _get_shape(value: onnx.ValueInfoProto) -> list[int]:
    """Return the shape, with 0 for the batch axis."""
    return [axis.dim_value for axis in value.type.tensor_type.shape.dim]


def _convolve(
    inputs: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    strides: tuple[int, ...] = (1, 1),
    pads: tuple[int, ...] = (0, 0, 0, 0),
    group: int = 1,
) -> Tensor:
    top, left, bottom, right = pads
    is_scaling = weight.shape == (group, 1, 1, 1) and bias is None and max(strides) == 1
    if is_scaling and not any(pads):  # as in `GraphBuilder.add_prelu`
        return inputs * weight.view(-1, 1, 1)
    if (top, left) == (bottom, right):
        return functional.conv2d(inputs, weight, bias, strides, (top, left), groups=group)
    padded_inputs = functional.pad(inputs, (left, right, top, bottom))
    return functional.conv2d(padded_inputs, weight, bias, strides, groups=group)


def _convolve_transposed(
    inputs: Tensor, weight: Tensor, *, strides: list[int], pads: list[int]
) -> Tensor:
    top, left, bottom, right = pads
    outputs = functional.conv_transpose2d(inputs, weight, stride=strides)
    return functional.pad(outputs, (-left, -right, -top, -bottom))


def _normalize_batch(
    inputs: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float
) -> Tensor:
    return functional.batch_norm(inputs, mean, variance, scale, bias, eps=epsilon)


def _pad(inputs: Tensor, pads: list[int]) -> Tensor:
    """ONNX lists every axis's start and then every end. torch lists pairs, last axis first."""
    axes = reversed(range(inputs.ndim))
    return functional.pad(inputs, [count for axis in axes for count in pads[axis :: inputs.ndim]])


_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": torch.add,
    "AveragePool": lambda inputs, kernel_shape, strides: functional.avg_pool2d(
        inputs, kernel_shape, strides
    ),
    "BatchNormalization": _normalize_batch,
    "Conv": _convolve,
    "ConvTranspose": _convolve_transposed,
    "Flatten": lambda inputs: inputs.flatten(1),
    "Gemm": lambda inputs, weight, bias, transB: functional.linear(
        inputs, weight if transB else weight.T, bias
    ),
    "GlobalAveragePool": lambda inputs: inputs.mean((2, 3), keepdim=True),
    "Identity": lambda inputs: inputs,
    "MatMul": torch.matmul,
    "MaxPool": lambda inputs, kernel_shape, strides, ceil_mode=0: functional.max_pool2d(
        inputs, kernel_shape, strides, ceil_mode=bool(ceil_mode)
    ),
    "Pad": _pad,
    "PRelu": functional.prelu,
    "Relu": torch.relu,
    "Reshape": torch.reshape,
    "Sigmoid": torch.sigmoid,
    "Softmax": lambda inputs, axis: inputs.softmax(axis),
    "Sub": torch.sub,
    "Transpose": lambda inputs, perm: inputs.permute(perm),
}
