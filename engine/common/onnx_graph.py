"""Builds an ONNX model node by node, from weights in numpy arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET_VERSION = 17
INPUT_NAME = "images"
BATCH_AXIS_NAME = "batch"

Shape = Sequence[int | str]
Operand = str | np.ndarray
"""The name of a tensor in the graph, or a constant."""


class GraphBuilder:
    """A graph with one float32 input, which is named `INPUT_NAME`."""

    INT64 = onnx.TensorProto.INT64

    def __init__(self, name: str) -> None:
        self.node_prefix = ""
        """Starts the name of each node that is added."""
        self._graph = onnx.GraphProto(name=name)
        self._constant_names: set[str] = set()

    def add_node(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        """Append a node, and return the name of its output."""
        output_name = f"{operator}_{len(self._graph.node)}"
        input_names = [
            operand if isinstance(operand, str) else self.add_constant(operand)
            for operand in operands
        ]
        node_name = self.node_prefix + output_name
        node = helper.make_node(operator, input_names, [output_name], node_name, **attributes)
        self._graph.node.append(node)
        return output_name

    def add_constant(self, values: np.ndarray, name: str = "") -> str:
        """Append an initializer unless there is one called `name`, and return its name."""
        name = name or f"constant_{len(self._graph.initializer)}"
        if name not in self._constant_names:
            self._constant_names.add(name)
            self._graph.initializer.append(numpy_helper.from_array(values, name))
        return name

    def add_prelu(self, inputs: str, slopes: np.ndarray) -> str:
        """Add a PReLU of NCHW `inputs`, as (1 - slope) × ReLU(x) + slope × x.

        onnxruntime runs these depthwise convolutions four times as fast as its PRelu operator,
        which also makes it leave its blocked memory layout.
        """
        slopes = slopes.reshape(-1, 1, 1, 1)
        rectified = self.add_node("Relu", inputs)
        return self.add_node(
            "Add",
            self.add_node("Conv", rectified, 1 - slopes, group=len(slopes)),
            self.add_node("Conv", inputs, slopes, group=len(slopes)),
        )

    def add_output(
        self, name: str, operand: Operand, shape: Shape, element_type: int = onnx.TensorProto.FLOAT
    ) -> None:
        source_name = operand if isinstance(operand, str) else self.add_constant(operand)
        self._graph.node.append(
            helper.make_node("Identity", [source_name], [name], self.node_prefix + name)
        )
        self._graph.output.append(helper.make_tensor_value_info(name, element_type, shape))

    def serialize_model(self, input_shape: Shape) -> bytes:
        opsets = [helper.make_opsetid("", OPSET_VERSION)]
        model = helper.make_model_gen_version(
            self._graph, opset_imports=opsets, producer_name="labtui"
        )
        model.graph.input.append(
            helper.make_tensor_value_info(INPUT_NAME, onnx.TensorProto.FLOAT, input_shape)
        )
        return model.SerializeToString()
