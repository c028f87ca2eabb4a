"""Converts the weights file of dlib's face recognition network to ONNX, without dlib."""

import math

import numpy as np

from engine.common.onnx_graph import BATCH_AXIS_NAME, INPUT_NAME, GraphBuilder
from engine.pipeline.chip_region import CHIP_SIZE
from engine.pipeline.verifier import TEMPLATE_SIZE

_STEM_CHANNELS = 32
_STEM_OUTPUT_SIDE = 35
# The channel count, block count and first stride of each stage.
_STAGES = (32, 3, 1), (64, 4, 2), (128, 3, 2), (256, 3, 2), (256, 1, 2)
_PIXEL_MEAN = np.array([122.782, 117.001, 104.298], np.float32).reshape(1, 3, 1, 1)
_PIXEL_SCALE = 1 / 256
_TENSOR_VERSION = 2


def convert_verifier(weights: bytes) -> bytes:
    """Return a model that maps aligned RGB chips of 0..255 to templates.

    `weights` is searched, not parsed, so the caller must have verified its digest.
    """
    return _VerifierConverter(weights).build_model()


class _VerifierConverter:
    def __init__(self, weights: bytes) -> None:
        self._weights = weights
        self._offset = 0
        self._graph = GraphBuilder("verifier")

    def build_model(self) -> bytes:
        graph = self._graph
        x = graph.add_node("Sub", INPUT_NAME, _PIXEL_MEAN)
        x = self._add_convolution(x, (_STEM_CHANNELS, 3, 7, 7), 2, _PIXEL_SCALE)
        x = graph.add_node("Relu", x)
        x = graph.add_node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2])
        in_channels = _STEM_CHANNELS
        side = _STEM_OUTPUT_SIDE
        for out_channels, block_count, first_stride in _STAGES:
            for stride in [first_stride] + [1] * (block_count - 1):
                x = self._add_block(x, in_channels, out_channels, stride, side)
                in_channels = out_channels
                side //= stride
        x = graph.add_node("Flatten", graph.add_node("GlobalAveragePool", x))
        x = graph.add_node("MatMul", x, self._read_tensor(in_channels, TEMPLATE_SIZE))
        graph.add_output("templates", x, [BATCH_AXIS_NAME, TEMPLATE_SIZE])
        return graph.serialize_model([BATCH_AXIS_NAME, 3, CHIP_SIZE, CHIP_SIZE])

    def _add_block(
        self, x: str, in_channels: int, out_channels: int, stride: int, side: int
    ) -> str:
        graph = self._graph
        branch = self._add_convolution(x, (out_channels, in_channels, 3, 3), stride)
        branch = graph.add_node("Relu", branch)
        branch = self._add_convolution(branch, (out_channels, out_channels, 3, 3), 1)
        if stride == 2:  # dlib pads the operands of a sum with zeros, to one shape
            x = graph.add_node("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])
            x = self._add_padding(x, channel_count=out_channels - in_channels)
            branch = self._add_padding(branch, pixel_count=side // 2 - (side - 1) // 2)
        return graph.add_node("Relu", graph.add_node("Add", x, branch))

    def _add_padding(self, x: str, channel_count: int = 0, pixel_count: int = 0) -> str:
        pads = np.array([0, 0, 0, 0, 0, channel_count, pixel_count, pixel_count], np.int64)
        return self._graph.add_node("Pad", x, pads) if pads.any() else x

    def _add_convolution(
        self, x: str, shape: tuple[int, int, int, int], stride: int, input_scale: float = 1
    ) -> str:
        """Read a convolution, and fold into it the affine layer that follows it."""
        out_channels = shape[0]
        weight, bias = np.split(self._read_tensor(math.prod(shape) + out_channels), [-out_channels])
        scale, shift = self._read_tensor(2 * out_channels).reshape(2, -1)
        weight = weight.reshape(shape) * input_scale * scale.reshape(-1, 1, 1, 1)
        pads = [int(stride == 1)] * 4
        return self._graph.add_node(
            "Conv", x, weight, bias * scale + shift, strides=[stride, stride], pads=pads
        )

    def _read_tensor(self, *shape: int) -> np.ndarray:
        """Return the next tensor whose header has `shape`, padded to four dimensions."""
        header = b"".join(map(_encode_integer, (_TENSOR_VERSION, *shape, 1, 1, 1)[:5]))
        start = self._weights.index(header, self._offset) + len(header)
        tensor = np.frombuffer(self._weights, "<f4", math.prod(shape), start)
        self._offset = start + tensor.nbytes
        return tensor.reshape(shape)


def _encode_integer(value: int) -> bytes:
    """Encode as dlib does: the byte count, then the little-endian bytes."""
    byte_count = (value.bit_length() + 7) // 8
    return bytes([byte_count]) + value.to_bytes(byte_count, "little")
