"""The graph of `compute_logits_and_embeddings` for each head."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from engine.common.onnx_graph import INPUT_NAME, Operand
from engine.models.graphs.backbone import add_backbone
from engine.models.graphs.fixations import add_fixation_features
from engine.models.graphs.layers import LayerBuilder, Section
from engine.models.graphs.transformer import add_tokens, add_transformer
from engine.models.heads import costs
from engine.models.spec import ModelSpec
from engine.settings.schema import HeadName


class HeadOutputs(NamedTuple):
    features: str
    """The embeddings before normalization."""
    feature_count: int
    logits: str | None = None


def _add_classifier(builder: LayerBuilder, spec: ModelSpec) -> HeadOutputs:
    features = add_backbone(builder, spec, INPUT_NAME)
    return HeadOutputs(features, spec.feature_count, builder.add_linear(features, "classifier"))


def _add_cosface(builder: LayerBuilder, spec: ModelSpec) -> HeadOutputs:
    features = builder.add_batch_norm(add_backbone(builder, spec, INPUT_NAME), "classifier.norm")
    weight = builder.weights["classifier.weight"]
    directions = costs.COSFACE_SCALE * weight / np.linalg.norm(weight, axis=1, keepdims=True)
    logits = builder.add_node("Gemm", builder.add_normalization(features), directions, transB=1)
    return HeadOutputs(features, spec.feature_count, logits)


def _add_projection(builder: LayerBuilder, spec: ModelSpec) -> HeadOutputs:
    feature_count = spec.fixation_count * spec.feature_count
    features = add_fixation_features(builder, spec, _get_coordinates(spec))
    return HeadOutputs(builder.add_reshape(features, -1, feature_count), feature_count)


def _add_linear_probe(builder: LayerBuilder, spec: ModelSpec) -> HeadOutputs:
    outputs = _add_projection(builder, spec)
    standardized = builder.add_batch_norm(outputs.features, "classifier.0")
    return outputs._replace(logits=builder.add_linear(standardized, "classifier.1"))


def _add_fixation_transformer(builder: LayerBuilder, spec: ModelSpec) -> HeadOutputs:
    coordinates = _get_coordinates(spec)
    features = add_fixation_features(builder, spec, coordinates)
    tokens = add_tokens(builder, features, coordinates, spec.fixation_count)
    return _classify_tokens(builder, tokens)


def _add_saccades(builder: LayerBuilder, spec: ModelSpec) -> HeadOutputs:
    coordinates: Operand = _get_coordinates(spec)[:, :1]
    tokens = []
    for index in range(spec.fixation_count):
        features = add_fixation_features(builder, spec, coordinates)
        tokens.append(add_tokens(builder, features, coordinates, 1))
        if index < spec.fixation_count - 1:
            coordinates = _add_policy(builder, spec, features, coordinates, index)
    return _classify_tokens(builder, builder.add_node("Concat", *tokens, axis=1))


def _add_policy(
    builder: LayerBuilder, spec: ModelSpec, features: str, coordinates: Operand, index: int
) -> str:
    """Return the coordinates of the fixation that follows the fixation `index`."""
    # The state is the features, the coordinates and the one-hot index, each with its own weights.
    feature_weight, coordinate_weight, index_weight = np.split(
        builder.weights["policy.0.weight"].T, [spec.feature_count, spec.feature_count + 2]
    )
    bias = builder.weights["policy.0.bias"] + index_weight[index]
    with builder.enter_section(Section.FLOAT32):  # a rounding error can select another position
        state = builder.add_node("LayerNormalization", features, np.ones(len(feature_weight), "f"))
        weight_name = builder.add_constant(feature_weight, "policy.0.weight")
        hidden = builder.add_node(
            "Add",
            builder.add_node("Gemm", state, weight_name, bias),
            builder.add_node("MatMul", builder.add_reshape(coordinates, -1, 2), coordinate_weight),
        )
        values = builder.add_linear(builder.add_node("Relu", hidden), "policy.2")
        values = builder.add_reshape(values, -1, 1, 2, costs.POSITION_COUNT)
        actions = builder.add_node("ArgMax", values, axis=3, keepdims=0)
        positions = np.arange(costs.POSITION_COUNT, dtype=np.float32) / (costs.POSITION_COUNT - 1)
        return builder.add_node("Gather", positions, actions)


def _classify_tokens(builder: LayerBuilder, tokens: str) -> HeadOutputs:
    features = add_transformer(builder, tokens)
    return HeadOutputs(features, costs.TOKEN_SIZE, builder.add_linear(features, "classifier"))


def _get_coordinates(spec: ModelSpec) -> np.ndarray:
    return np.array([costs.list_evaluation_coordinates(spec.fixation_count)], np.float32)


HEAD_GRAPHS: dict[HeadName, Callable[[LayerBuilder, ModelSpec], HeadOutputs]] = {
    "classifier": _add_classifier,
    "cosface": _add_cosface,
    "contrastive": _add_projection,
    "linear": _add_linear_probe,
    "transformer": _add_fixation_transformer,
    "saccades": _add_saccades,
}
