"""The graph of `FixationTransformer.aggregate_fixations`. Tokens are (image, token, value)."""

import numpy as np

from engine.common.onnx_graph import Operand
from engine.models.graphs.layers import LayerBuilder, Section
from engine.models.heads import costs


def add_tokens(builder: LayerBuilder, features: str, coordinates: Operand, count: int) -> str:
    """Return `count` tokens for each image, from `features` with a row for each fixation."""
    tokens = builder.add_reshape(builder.add_linear(features, "token"), -1, count, costs.TOKEN_SIZE)
    frequencies = 2 * np.pi * 10_000 ** -np.linspace(0, 1, costs.TOKEN_SIZE // 4, dtype=np.float32)
    with builder.enter_section(Section.FLOAT32):
        angles = builder.add_node("Mul", builder.add_reshape(coordinates, 0, 0, 2, 1), frequencies)
        angles = builder.add_reshape(angles, 0, 0, -1)
        waves = (builder.add_node("Sin", angles), builder.add_node("Cos", angles))
    return builder.add_node("Add", tokens, builder.add_node("Concat", *waves, axis=2))


def add_transformer(builder: LayerBuilder, tokens: str) -> str:
    """Return the mean of the decoded queries. Each sublayer normalizes its input."""
    for index in range(costs.TRANSFORMER_LAYER_COUNT):
        layer_key = f"transformer.encoder.layers.{index}"
        tokens = _add_attention(builder, tokens, f"{layer_key}.norm1", f"{layer_key}.self_attn")
        tokens = _add_feed_forward(builder, tokens, f"{layer_key}.norm2", layer_key)
    memory = builder.add_layer_norm(tokens, "transformer.encoder.norm")
    # The first attention to `memory` broadcasts the queries over the images.
    queries = builder.add_constant(builder.weights["queries"][None])
    for index in range(costs.TRANSFORMER_LAYER_COUNT):
        layer_key = f"transformer.decoder.layers.{index}"
        queries = _add_attention(builder, queries, f"{layer_key}.norm1", f"{layer_key}.self_attn")
        queries = _add_attention(
            builder, queries, f"{layer_key}.norm2", f"{layer_key}.multihead_attn", memory
        )
        queries = _add_feed_forward(builder, queries, f"{layer_key}.norm3", layer_key)
    queries = builder.add_layer_norm(queries, "transformer.decoder.norm")
    return builder.add_node("ReduceMean", queries, axes=[1], keepdims=0)


def _add_attention(
    builder: LayerBuilder, inputs: str, norm_key: str, key: str, memory: str | None = None
) -> str:
    """Add the attention of `inputs` to `memory`, or else to themselves, to `inputs`."""
    normalized = builder.add_layer_norm(inputs, norm_key)
    head_size = costs.TOKEN_SIZE // costs.ATTENTION_HEAD_COUNT
    weights = np.split(builder.weights[f"{key}.in_proj_weight"], 3)
    biases = np.split(builder.weights[f"{key}.in_proj_bias"], 3)

    def add_heads(index: int, source: str, permutation: tuple[int, ...], scale: float = 1) -> str:
        projected = _add_projection(builder, source, weights[index] * scale, biases[index] * scale)
        heads = builder.add_reshape(projected, 0, 0, costs.ATTENTION_HEAD_COUNT, head_size)
        return builder.add_node("Transpose", heads, perm=permutation)

    queries = add_heads(0, normalized, (0, 2, 1, 3), scale=head_size**-0.5)
    keys = add_heads(1, memory or normalized, (0, 2, 3, 1))
    values = add_heads(2, memory or normalized, (0, 2, 1, 3))
    attention = builder.add_node("Softmax", builder.add_node("MatMul", queries, keys))
    heads = builder.add_node("MatMul", attention, values)
    heads = builder.add_node("Transpose", heads, perm=(0, 2, 1, 3))
    merged = builder.add_reshape(heads, 0, 0, costs.TOKEN_SIZE)
    return builder.add_node("Add", inputs, _add_linear(builder, merged, f"{key}.out_proj"))


def _add_feed_forward(builder: LayerBuilder, inputs: str, norm_key: str, layer_key: str) -> str:
    hidden = _add_linear(builder, builder.add_layer_norm(inputs, norm_key), f"{layer_key}.linear1")
    output = _add_linear(builder, builder.add_node("Relu", hidden), f"{layer_key}.linear2")
    return builder.add_node("Add", inputs, output)


def _add_linear(builder: LayerBuilder, tokens: str, key: str) -> str:
    weights = builder.weights
    return _add_projection(builder, tokens, weights[f"{key}.weight"], weights[f"{key}.bias"])


def _add_projection(
    builder: LayerBuilder, tokens: str, weight: np.ndarray, bias: np.ndarray
) -> str:
    return builder.add_node("Add", builder.add_node("MatMul", tokens, weight.T), bias)
