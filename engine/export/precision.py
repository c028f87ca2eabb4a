"""Converts a float32 ONNX model to float16 or int8, with onnxruntime's tools."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx

from engine.common.onnx_graph import INPUT_NAME
from engine.models.graphs.layers import Section

_PRODUCT_OPERATORS = ("Conv", "Gemm", "MatMul")


def convert_to_float16(content: bytes) -> bytes:
    """Return the model with float16 weights and activations. Its input and outputs stay float32."""
    from onnxruntime.transformers import float16, onnx_model

    model = onnx.load_from_string(content)
    float32_nodes = [
        node.name for node in model.graph.node if node.name.startswith(Section.FLOAT32)
    ]
    model = float16.convert_float_to_float16(
        model, keep_io_types=True, node_block_list=float32_nodes
    )
    editor = onnx_model.OnnxModel(model)
    editor.remove_cascaded_cast_nodes()  # which would round each tensor between two float32 nodes
    editor.topological_sort(is_deterministic=True)  # the casts were appended to the graph
    return _serialize_compactly(editor.model)


def quantize_to_int8(content: bytes, calibration_batches: Iterable[np.ndarray]) -> bytes:
    """Return the model in QDQ format, with per-channel weights and static activation ranges."""
    from onnxruntime import quantization
    from onnxruntime.quantization import quant_utils

    model = onnx.load_from_string(content)
    # BatchNorm is already folded. Without this mark, onnxruntime logs advice to do that.
    quant_utils.add_pre_process_metadata(model)
    with tempfile.TemporaryDirectory() as directory:
        input_file = Path(directory, "float32.onnx")
        output_file = Path(directory, "int8.onnx")
        onnx.save(model, input_file)
        quantization.quantize_static(
            input_file,
            output_file,
            _CalibrationReader(calibration_batches),
            per_channel=True,
            reduce_range=True,  # 8-bit weights overflow the 16-bit sums of x86 without VNNI
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_quantize=_list_quantizable_nodes(model.graph),
            extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm"]},
        )
        return _serialize_compactly(onnx.load(output_file))


class _CalibrationReader:
    def __init__(self, batches: Iterable[np.ndarray]) -> None:
        self._batches = iter(batches)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({INPUT_NAME: batch} for batch in self._batches), None)


def _list_quantizable_nodes(graph: onnx.GraphProto) -> list[str]:
    constant_names = {initializer.name for initializer in graph.initializer}
    return [
        node.name
        for node in graph.node
        if node.name.startswith(Section.BACKBONE)
        or (
            node.name.startswith(Section.HEAD)
            and node.op_type in _PRODUCT_OPERATORS
            and node.input[1] in constant_names
        )
    ]


def _serialize_compactly(model: onnx.ModelProto) -> bytes:
    del model.graph.value_info[:]
    return model.SerializeToString()
