"""The layers of an inference graph. Each reads its weights by their keys in the checkpoint."""

import contextlib
import enum
from collections.abc import Iterator, Mapping

import numpy as np

from engine.common.onnx_graph import GraphBuilder, Operand
from engine.kernels.activations import LEAKY_RELU_SLOPE, Activation

_NORM_EPSILON = 1e-5
_MIN_VECTOR_LENGTH = 1e-12


class Section(enum.StrEnum):
    """The prefix of a node's name, which says how the node's precision can be reduced."""

    BACKBONE = "backbone/"
    """Weights and activations can be quantized."""
    HEAD = "head/"
    """Only the products with a weight matrix can be quantized."""
    FLOAT32 = "float32/"
    """Pixel coordinates and norms, which need more digits or range than float16 has."""


class LayerBuilder(GraphBuilder):
    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        super().__init__("recognizer")
        self.weights = weights
        self.node_prefix = Section.HEAD

    @contextlib.contextmanager
    def enter_section(self, section: Section) -> Iterator[None]:
        outer_prefix = self.node_prefix
        self.node_prefix = section
        yield
        self.node_prefix = outer_prefix

    def add_convolution(
        self, inputs: str, key: str, norm_key: str = "", stride: int = 1, group_count: int = 1
    ) -> str:
        """Add the convolution `key`, with the BatchNorm `norm_key` folded into its weights.

        A tied replica has its original's `key` and its own `norm_key`, so it gets its own weights.
        """
        weight = self.weights[f"{key}.weight"]
        bias = self.weights.get(f"{key}.bias", np.zeros(len(weight), np.float32))
        if norm_key:
            scale, shift = self._get_batch_norm_affine(norm_key)
            weight = weight * scale[:, None, None, None]
            bias = bias * scale + shift
        kernel_size = weight.shape[-1]
        return self.add_node(
            "Conv",
            inputs,
            self.add_constant(weight, f"{norm_key or key}.weight"),
            self.add_constant(bias, f"{norm_key or key}.bias"),
            kernel_shape=(kernel_size, kernel_size),
            strides=(stride, stride),
            pads=(kernel_size // 2,) * 4,
            group=group_count,
        )

    def add_linear(self, inputs: str, key: str) -> str:
        """Apply the linear layer `key` to a matrix."""
        return self.add_node("Gemm", inputs, *self._add_parameters(key), transB=1)

    def add_batch_norm(self, inputs: str, key: str) -> str:
        """Apply the BatchNorm `key`, which follows no convolution, to a matrix."""
        scale, shift = self._get_batch_norm_affine(key)
        with self.enter_section(Section.FLOAT32):  # a constant feature has a very large scale
            return self.add_node("Add", self.add_node("Mul", inputs, scale), shift)

    def add_layer_norm(self, inputs: str, key: str) -> str:
        parameters = self._add_parameters(key)
        return self.add_node("LayerNormalization", inputs, *parameters, epsilon=_NORM_EPSILON)

    def add_activation(self, inputs: str, activation: Activation | None) -> str:
        match activation:
            case None:
                return inputs
            case "relu":
                return self.add_node("Relu", inputs)
            case "relu6":
                zero = self.add_constant(np.array(0, np.float32), "zero")
                six = self.add_constant(np.array(6, np.float32), "six")
                return self.add_node("Clip", inputs, zero, six)
            case "hardswish":
                return self.add_node("Mul", inputs, self.add_hard_sigmoid(inputs))
            case "leaky":
                return self.add_node("LeakyRelu", inputs, alpha=LEAKY_RELU_SLOPE)

    def add_hard_sigmoid(self, inputs: str) -> str:
        return self.add_node("HardSigmoid", inputs, alpha=1 / 6, beta=0.5)

    def add_max_pool(self, inputs: str, size: int, stride: int = 0, padding: int = 0) -> str:
        strides = (stride or size,) * 2
        return self.add_node(
            "MaxPool", inputs, kernel_shape=(size, size), strides=strides, pads=(padding,) * 4
        )

    def add_normalization(self, inputs: str) -> str:
        """Scale each row to unit length."""
        with self.enter_section(Section.FLOAT32):
            lengths = self.add_node("ReduceL2", inputs, axes=[1])
            lengths = self.add_node("Clip", lengths, np.array(_MIN_VECTOR_LENGTH, np.float32))
            return self.add_node("Div", inputs, lengths)

    def add_reshape(self, inputs: Operand, *shape: int) -> str:
        """Reshape `inputs`. A dimension of 0 is copied from the input, and -1 is inferred."""
        return self.add_node("Reshape", inputs, np.array(shape))

    def _add_parameters(self, key: str) -> list[str]:
        keys = (f"{key}.weight", f"{key}.bias")
        return [self.add_constant(self.weights[key], key) for key in keys]

    def _get_batch_norm_affine(self, key: str) -> tuple[np.ndarray, np.ndarray]:
        deviation = np.sqrt(self.weights[f"{key}.running_var"] + _NORM_EPSILON)
        scale = self.weights.get(f"{key}.weight", 1) / deviation
        shift = self.weights.get(f"{key}.bias", 0) - self.weights[f"{key}.running_mean"] * scale
        return scale, shift
