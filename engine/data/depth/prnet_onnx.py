"""Builds PRNet's network (Feng et al., 2018) in ONNX, from its converted checkpoint."""

import numpy as np
import safetensors.numpy

from engine.common.onnx_graph import BATCH_AXIS_NAME, INPUT_NAME, GraphBuilder
from engine.data.depth.prnet_conversion import FACE_MASK_KEY
from engine.pipeline.depth.prnet import POSITION_MAP_SIZE

_RESIDUAL_BLOCK_COUNT = 10
_DECODER_LAYER_COUNT = 17
_UPSAMPLING_LAYERS = (1, 4, 7, 10, 12)


def convert_prnet(weights: bytes) -> bytes:
    """Convert the content of the file that `convert_prnet_checkpoint` returns.

    The outputs are the position map `positions`, and the constant `triangles` of the face.
    """
    tensors = safetensors.numpy.load(weights)
    builder = _PrnetBuilder(tensors)
    features = builder.add_conv_block(INPUT_NAME, "Conv")
    for index in range(_RESIDUAL_BLOCK_COUNT):
        stride = 1 if index % 2 else 2
        features = builder.add_residual_block(features, _format_scope("resBlock", index), stride)
    for index in range(_DECODER_LAYER_COUNT):
        stride = 2 if index in _UPSAMPLING_LAYERS else 1
        scope = _format_scope("Conv2d_transpose", index)
        features = builder.add_decoder_layer(features, scope, stride)
    shape = (BATCH_AXIS_NAME, 3, POSITION_MAP_SIZE, POSITION_MAP_SIZE)
    builder.add_output("positions", builder.add_node("Sigmoid", features), shape)
    triangles = _triangulate_mask(tensors[FACE_MASK_KEY])
    builder.add_output("triangles", triangles, triangles.shape, builder.INT64)
    return builder.serialize_model(shape)


class _PrnetBuilder(GraphBuilder):
    def __init__(self, tensors: dict[str, np.ndarray]) -> None:
        super().__init__("prnet")
        self._tensors = tensors

    def add_residual_block(self, inputs: str, scope: str, stride: int) -> str:
        shortcut = inputs
        if stride != 1:
            shortcut = self._add_convolution(inputs, f"{scope}/shortcut", stride)
        bottleneck = self.add_conv_block(inputs, f"{scope}/Conv")
        bottleneck = self.add_conv_block(bottleneck, f"{scope}/Conv_1", stride)
        residual = self._add_convolution(bottleneck, f"{scope}/Conv_2")
        total = self.add_node("Add", shortcut, residual)
        return self.add_node("Relu", self._add_batch_norm(total, scope))

    def add_decoder_layer(self, inputs: str, scope: str, stride: int) -> str:
        activations = self.add_node("Relu", inputs)
        outputs = self._add_convolution(activations, scope, stride, "ConvTranspose")
        return self._add_batch_norm(outputs, scope)

    def add_conv_block(self, inputs: str, scope: str, stride: int = 1) -> str:
        outputs = self._add_convolution(inputs, scope, stride)
        return self.add_node("Relu", self._add_batch_norm(outputs, scope))

    def _add_convolution(
        self, inputs: str, scope: str, stride: int = 1, operator: str = "Conv"
    ) -> str:
        kernel = self._tensors[f"{scope}/weights"].transpose(3, 2, 0, 1)
        total_padding = max(0, kernel.shape[-1] - stride)
        # TensorFlow's SAME padding puts an odd pixel at the end of each axis.
        pads = (total_padding // 2,) * 2 + (total_padding - total_padding // 2,) * 2
        return self.add_node(operator, inputs, kernel, strides=(stride, stride), pads=pads)

    def _add_batch_norm(self, inputs: str, scope: str) -> str:
        parameters = (
            self._tensors[f"{scope}/BatchNorm/{name}"]
            for name in ("gamma", "beta", "moving_mean", "moving_variance")
        )
        return self.add_node("BatchNormalization", inputs, *parameters, epsilon=1e-3)


def _format_scope(name: str, index: int) -> str:
    """Return TensorFlow's variable scope for the layer `index` among the layers called `name`."""
    return f"{name}_{index}" if index else name


def _triangulate_mask(face_mask: np.ndarray) -> np.ndarray:
    """Return the triangles, two per cell of the position map, that are inside `face_mask`."""
    indices = np.arange(face_mask.size).reshape(face_mask.shape)
    top_left = indices[:-1, :-1]
    top_right = indices[:-1, 1:]
    bottom_left = indices[1:, :-1]
    bottom_right = indices[1:, 1:]
    cell_halves = np.array(
        [(top_left, bottom_left, top_right), (top_right, bottom_left, bottom_right)]
    )
    triangles = cell_halves.transpose(0, 2, 3, 1).reshape(-1, 3)
    return triangles[face_mask.ravel()[triangles].all(1)]
