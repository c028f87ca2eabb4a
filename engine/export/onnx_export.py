"""Builds an export's `model.onnx`, in the precision and with the interface that were chosen."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import onnx

from engine.data.store import DataSummary, Split
from engine.export.options import OnnxOptions
from engine.export.precision_check import reduce_precision
from engine.models.graphs.model import build_onnx_model
from engine.pipeline.networks import Network, load_onnx_network
from engine.pipeline.recognizer import load_recognition_network
from engine.reporting.report_schema import PrecisionScore
from engine.search.candidate import Candidate


class ModelFile(NamedTuple):
    content: bytes
    output_names: list[str]
    network: Network
    """Runs `content`, with the embeddings as its last output."""
    scoring_network: Network
    """The same graph with a dynamic batch dimension, so that scoring pads no batch."""
    validation_threshold: float
    score: PrecisionScore | None
    """None for float32, which the run itself has scored."""


def create_model_file(
    model: Candidate, weights: Mapping[str, np.ndarray], data: DataSummary, options: OnnxOptions
) -> ModelFile:
    """Convert `model`. Raise `UserError` if it cannot have the precision in `options`."""
    content = build_onnx_model(model.spec, weights)
    threshold = model.best_epoch.threshold
    score = None
    if options.precision != "fp32":
        # The test photos are scored only for the models that the run itself has scored on them.
        split: Split = "test" if model.test_result else "val"
        reduced_model = reduce_precision(content, options.precision, model.spec, data, split)
        content = reduced_model.content
        score = reduced_model.score
        threshold = threshold if reduced_model.threshold is None else reduced_model.threshold
    output_names = model.spec.head_definition.select_output_names(options.include_embeddings)
    file_content = restrict_interface(content, len(output_names), options.batch_size)
    network = load_recognition_network(file_content, output_names)
    scoring_network = load_onnx_network(content) if options.batch_size else network
    return ModelFile(file_content, output_names, network, scoring_network, threshold, score)


def restrict_interface(content: bytes, output_count: int, batch_size: int | None) -> bytes:
    """Declare only the first outputs, and fix the batch dimension if `batch_size` is given.

    The tensors of the other outputs stay in the graph, under their names.
    """
    model = onnx.load_from_string(content)
    del model.graph.output[output_count:]
    if batch_size:
        for value in (*model.graph.input, *model.graph.output):
            value.type.tensor_type.shape.dim[0].dim_value = batch_size
    return model.SerializeToString()
