"""The dimensions of the heads' layers, and the cost of each kind of layer."""

import itertools
import random
from typing import NamedTuple

# A glimpse is nested crops of these fractions of the image's side, each resized to GLIMPSE_SIZE.
CROP_FRACTIONS = 0.625, 0.375, 0.156, 0.047
GLIMPSE_SIZE = 30

COSFACE_SCALE = 32

PROJECTION_HIDDEN_SIZE = 1024
PROJECTION_OUTPUT_SIZE = 128

TOKEN_SIZE = 256
TRANSFORMER_LAYER_COUNT = 6
"""The layer count of both the transformer's encoder and its decoder."""
ATTENTION_HEAD_COUNT = 8
FEED_FORWARD_SIZE = 1024
QUERY_COUNT = 10

POLICY_HIDDEN_SIZE = 256
POSITION_COUNT = 100
"""The number of positions that the saccade policy can select on each axis."""


class HeadCost(NamedTuple):
    parameter_count: int
    mult_add_count: int


def list_evaluation_coordinates(fixation_count: int) -> list[tuple[float, float]]:
    """Return the (x, y) in 0..1 of the fixations of a head that has no policy."""
    # These coordinates are not stored with the weights, so the seed must never change.
    generator = random.Random(0)
    coordinates = [(generator.random(), generator.random()) for _ in range(fixation_count - 1)]
    return [(0.5, 0.5), *coordinates]


def sum_costs(*costs: HeadCost) -> HeadCost:
    return HeadCost(
        sum(cost.parameter_count for cost in costs), sum(cost.mult_add_count for cost in costs)
    )


def compute_state_size(feature_count: int, fixation_count: int) -> int:
    """Return the policy's input size: features, x and y, and the saccade's one-hot index."""
    return feature_count + 2 + fixation_count - 1


def compute_mlp_cost(*layer_sizes: int, call_count: int = 1) -> HeadCost:
    """Return the cost of linear layers between `layer_sizes`, applied `call_count` times."""
    weight_count = sum(in_size * out_size for in_size, out_size in itertools.pairwise(layer_sizes))
    bias_count = sum(layer_sizes[1:])
    return HeadCost(weight_count + bias_count, call_count * weight_count)


def compute_transformer_cost(token_count: int) -> HeadCost:
    """Return the cost of the encoder, the decoder and the learned queries."""
    feed_forward = compute_mlp_cost(TOKEN_SIZE, FEED_FORWARD_SIZE, TOKEN_SIZE)
    attention_parameters = 4 * compute_mlp_cost(TOKEN_SIZE, TOKEN_SIZE).parameter_count
    norm_parameters = 2 * TOKEN_SIZE
    # The counts are for one encoder layer and one decoder layer together.
    layer_parameters = (
        3 * attention_parameters + 2 * feed_forward.parameter_count + 5 * norm_parameters
    )
    layer_mult_adds = (
        _count_attention_mult_adds(token_count, token_count)
        + _count_attention_mult_adds(QUERY_COUNT, QUERY_COUNT)
        + _count_attention_mult_adds(QUERY_COUNT, token_count)
        + (token_count + QUERY_COUNT) * feed_forward.mult_add_count
    )
    parameter_count = (
        TRANSFORMER_LAYER_COUNT * layer_parameters + 2 * norm_parameters + QUERY_COUNT * TOKEN_SIZE
    )
    return HeadCost(parameter_count, TRANSFORMER_LAYER_COUNT * layer_mult_adds)


def _count_attention_mult_adds(query_count: int, key_count: int) -> int:
    projection_mult_adds = 2 * (query_count + key_count) * TOKEN_SIZE**2
    return projection_mult_adds + 2 * query_count * key_count * TOKEN_SIZE
