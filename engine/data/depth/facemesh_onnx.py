"""Converts Face Mesh from TFLite to ONNX. It supports only the operators of that model."""

import io
import itertools
import re
import zipfile
from typing import Any

import numpy as np
import tflite

from engine.common.onnx_graph import BATCH_AXIS_NAME, INPUT_NAME, GraphBuilder
from engine.data.depth.facemesh_download import CONNECTIONS_MEMBER, MODEL_MEMBER

_DTYPES = {tflite.TensorType.FLOAT16: np.float16, tflite.TensorType.INT32: np.int32}
_VERTEX_COUNT = 468
# The vertex indices of one corner of each eye and of the mouth.
_HOLE_CORNERS = (33, 263, 78)


def convert_facemesh(archive: bytes) -> bytes:
    """Convert the content of the file that `fetch_facemesh_archive` returns.

    The outputs are the `vertices` in pixels of the input, and the constant `triangles`.
    """
    with zipfile.ZipFile(io.BytesIO(archive)) as zip_file:
        model = tflite.Model.GetRootAsModel(zip_file.read(MODEL_MEMBER), 0)
        triangles = _parse_triangles(zip_file.read(CONNECTIONS_MEMBER).decode())
    graph = model.Subgraphs(0)
    builder = GraphBuilder("facemesh")
    coordinates = _add_operators(builder, model, graph)
    vertices = builder.add_node("Reshape", coordinates, np.array([-1, _VERTEX_COUNT, 3]))
    builder.add_output("vertices", vertices, (BATCH_AXIS_NAME, _VERTEX_COUNT, 3))
    builder.add_output("triangles", triangles, triangles.shape, builder.INT64)
    _, height, width, channel_count = graph.Tensors(graph.Inputs(0)).ShapeAsNumpy().tolist()
    return builder.serialize_model((BATCH_AXIS_NAME, channel_count, height, width))


def _add_operators(builder: GraphBuilder, model: Any, graph: Any) -> str:
    """Add the operators on which the first output of `graph` depends, and return that output."""
    operators = map(graph.Operators, range(graph.OperatorsLength()))
    producers = {operator.Outputs(0): operator for operator in operators}
    tensors: dict[int, Any] = {graph.Inputs(0): INPUT_NAME, **_read_constants(model, graph)}

    def get_tensor(tensor_id: int) -> Any:
        if tensor_id not in tensors:
            operator = producers[tensor_id]
            name = tflite.opcode2name(model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode())
            operands = list(map(get_tensor, operator.InputsAsNumpy().tolist()))
            tensors[tensor_id] = _add_operator(builder, name, operator, operands)
        return tensors[tensor_id]

    return get_tensor(graph.Outputs(0))


def _read_constants(model: Any, graph: Any) -> dict[int, np.ndarray]:
    constants = {}
    for tensor_id in range(graph.TensorsLength()):
        tensor = graph.Tensors(tensor_id)
        buffer = model.Buffers(tensor.Buffer())
        if buffer.DataLength():
            values = buffer.DataAsNumpy().view(_DTYPES[tensor.Type()])
            constants[tensor_id] = values.reshape(tensor.ShapeAsNumpy())
    return constants


def _add_operator(builder: GraphBuilder, name: str, operator: Any, operands: list[Any]) -> Any:
    """Add the channels-first equivalent of a channels-last operator, and return its result."""
    match name, operands:
        case "DEQUANTIZE", [values]:
            return values.astype(np.float32)
        case "CONV_2D", [inputs, weight, bias]:
            attributes = _read_convolution_options(operator, tflite.Conv2DOptions, weight)
            return builder.add_node(
                "Conv", inputs, weight.transpose(0, 3, 1, 2), bias, **attributes
            )
        case "DEPTHWISE_CONV_2D", [inputs, weight, bias]:
            attributes = _read_convolution_options(operator, tflite.DepthwiseConv2DOptions, weight)
            weight = weight.transpose(3, 0, 1, 2)
            return builder.add_node("Conv", inputs, weight, bias, group=len(weight), **attributes)
        case "PRELU", [inputs, slopes]:
            return builder.add_prelu(inputs, slopes)
        case "ADD", _:
            return builder.add_node("Add", *operands)
        case "MAX_POOL_2D", [inputs]:
            return builder.add_node("MaxPool", inputs, kernel_shape=(2, 2), strides=(2, 2))
        case "PAD", [inputs, padding]:
            pads = padding[[0, 3, 1, 2]].T.ravel().astype(np.int64)
            return builder.add_node("Pad", inputs, pads)
    raise NotImplementedError(f"The TFLite operator {name} is not supported.")


def _read_convolution_options(
    operator: Any, options_class: type, weight: np.ndarray
) -> dict[str, tuple[int, ...]]:
    table = operator.BuiltinOptions()
    options = options_class()
    options.Init(table.Bytes, table.Pos)
    stride = options.StrideH()
    total_padding = weight.shape[1] - stride if options.Padding() == tflite.Padding.SAME else 0
    # TensorFlow's SAME padding puts an odd pixel at the end of each axis.
    pads = (total_padding // 2,) * 2 + (total_padding - total_padding // 2,) * 2
    return {"strides": (stride, stride), "pads": pads}


def _parse_triangles(source_code: str) -> np.ndarray:
    """Return the triangles in MediaPipe's connections module, with the eyes and mouth closed."""
    tessellation = source_code.partition("FACEMESH_TESSELATION =")[2]
    edges = [(int(start), int(end)) for start, end in re.findall(r"\((\d+), (\d+)\)", tessellation)]
    # The tessellation lists three consecutive edges per triangle.
    triangles = [[start for start, _ in triangle] for triangle in itertools.batched(edges, 3)]
    edge_set = set(edges)
    next_boundary_vertex = {start: end for start, end in edges if (end, start) not in edge_set}
    for corner in _HOLE_CORNERS:
        boundary = [corner]
        while next_boundary_vertex[boundary[-1]] != corner:
            boundary.append(next_boundary_vertex[boundary[-1]])
        # Fill the hole with a triangle strip that alternates between its upper and lower edge.
        while len(boundary) > 2:
            triangles.append([boundary[-1], boundary[0], boundary[1]])
            boundary = boundary[:0:-1]
    return np.array(triangles)
