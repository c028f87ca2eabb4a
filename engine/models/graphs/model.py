"""Assembles the ONNX model of a network."""

from collections.abc import Mapping

import numpy as np

from engine.common.onnx_graph import BATCH_AXIS_NAME
from engine.models.graphs.heads import HEAD_GRAPHS
from engine.models.graphs.layers import LayerBuilder, Section
from engine.models.spec import ModelSpec


def build_onnx_model(spec: ModelSpec, weights: Mapping[str, np.ndarray]) -> bytes:
    """Return the model with all outputs of its head, and with the input normalization inside."""
    builder = LayerBuilder(weights)
    outputs = HEAD_GRAPHS[spec.head](builder, spec)
    embeddings = builder.add_normalization(outputs.features)
    with builder.enter_section(Section.FLOAT32):
        if outputs.logits:
            builder.add_output("logits", outputs.logits, (BATCH_AXIS_NAME, spec.classes))
        builder.add_output("embeddings", embeddings, (BATCH_AXIS_NAME, outputs.feature_count))
    return builder.serialize_model((BATCH_AXIS_NAME, spec.channel_count, spec.size, spec.size))
