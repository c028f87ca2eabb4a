"""The element-wise steps of BatchNorm and a clamping activation, which the kernels share.

Matrices are C-contiguous [pixel, channel], with a multiple of `VECTOR_WIDTH` channels. A `norm` is
[3, C]: mean, scale and bias, so that BatchNorm of x is (x - mean) * scale + bias. `sums` are
float64 [2, C]. They are added in float32 only over a few rows.
"""

from typing import Any

import numpy as np

from engine.kernels.cpu.compilation import compile_subroutine
from engine.kernels.cpu.simd import (
    VECTOR_WIDTH,
    add_to_doubles,
    create_zero_vector,
    load_vector,
    select_less,
    store_vector,
)

Bounds = tuple[np.float32, np.float32]
"""The range to which an activation clamps."""
Vectors = tuple[Any, ...]

_ROWS_PER_SUM = 16


@compile_subroutine
def get_part_range(count: int, part: int, part_count: int) -> tuple[int, int]:
    """Return the start and stop of one of `part_count` equal parts. A thread computes one part."""
    index: Any = np.int64(part)  # `prange` yields unsigned values, whose products would be floats
    return count * index // part_count, count * (index + 1) // part_count


@compile_subroutine
def load_channels(values: np.ndarray, channel: int) -> Vectors:
    """Return a vector from each of the three rows of `values`."""
    channel_count = values.shape[1]
    return (
        load_vector(values, channel),
        load_vector(values, channel_count + channel),
        load_vector(values, 2 * channel_count + channel),
    )


@compile_subroutine
def create_totals() -> Vectors:
    return create_zero_vector(), create_zero_vector()


@compile_subroutine
def add_totals(sums: np.ndarray, channel: int, totals: Vectors) -> None:
    add_to_doubles(sums, channel, totals[0])
    add_to_doubles(sums, sums.shape[1] + channel, totals[1])


@compile_subroutine
def normalize_vector(x: Any, norm: Vectors) -> Any:
    return (x - norm[0]) * norm[1] + norm[2]


@compile_subroutine
def activate_vector(x: Any, norm: Vectors, bounds: Bounds) -> Any:
    """Return the activation of BatchNorm of `x`. NaN stays NaN."""
    y = normalize_vector(x, norm)
    y = select_less(y, bounds[0], bounds[0], y)
    return select_less(bounds[1], y, bounds[1], y)


@compile_subroutine
def backpropagate_vector(
    gradient: Any, x: Any, norm: Vectors, bounds: Bounds, totals: Vectors
) -> tuple[Any, Vectors]:
    """Return the gradient of `x` in `activate_vector`, and `totals` plus the scale's and bias's."""
    y = normalize_vector(x, norm)
    gradient = select_less(bounds[0], y, select_less(y, bounds[1], gradient, 0), 0)
    return gradient * norm[1], (gradient * (x - norm[0]) + totals[0], gradient + totals[1])


@compile_subroutine
def add_moment_vector(x: Any, centre: Any, totals: Vectors) -> Vectors:
    """Return `totals` plus x - `centre` and its square.

    A value of x as the `centre` avoids cancellation in the variance when the mean is large.
    """
    difference = x - centre
    return difference + totals[0], difference * difference + totals[1]


@compile_subroutine
def remove_centre(sums: np.ndarray, centre: np.ndarray, row_count: int) -> None:
    """Convert `sums` of `add_moment_vector` to those of x and its square."""
    for channel in range(len(centre)):
        shift = np.float64(centre[channel])
        sums[1, channel] += shift * (2 * sums[0, channel] + row_count * shift)
        sums[0, channel] += row_count * shift


@compile_subroutine
def activate_rows(x: np.ndarray, norm: np.ndarray, bounds: Bounds, output: np.ndarray) -> None:
    """Write `output`, whose rows may be longer than those of `x`."""
    row_count, channel_count = x.shape
    for row in range(row_count):
        for channel in range(0, channel_count, VECTOR_WIDTH):
            value = load_vector(x, row * channel_count + channel)
            value = activate_vector(value, load_channels(norm, channel), bounds)
            store_vector(output, row * output.shape[1] + channel, value)


@compile_subroutine
def backpropagate_rows(
    gradient: np.ndarray,
    x: np.ndarray,
    norm: np.ndarray,
    bounds: Bounds,
    input_gradient: np.ndarray,
    sums: np.ndarray,
) -> None:
    row_count, channel_count = x.shape
    for start in range(0, row_count, _ROWS_PER_SUM):
        for channel in range(0, channel_count, VECTOR_WIDTH):
            channel_norm = load_channels(norm, channel)
            totals = create_totals()
            for row in range(start, min(row_count, start + _ROWS_PER_SUM)):
                offset = row * channel_count + channel
                value, totals = backpropagate_vector(
                    load_vector(gradient, offset),
                    load_vector(x, offset),
                    channel_norm,
                    bounds,
                    totals,
                )
                store_vector(input_gradient, offset, value)
            add_totals(sums, channel, totals)


@compile_subroutine
def add_moment_rows(x: np.ndarray, centre: np.ndarray, sums: np.ndarray) -> None:
    row_count, channel_count = x.shape
    for start in range(0, row_count, _ROWS_PER_SUM):
        for channel in range(0, channel_count, VECTOR_WIDTH):
            totals = create_totals()
            for row in range(start, min(row_count, start + _ROWS_PER_SUM)):
                value = load_vector(x, row * channel_count + channel)
                totals = add_moment_vector(value, load_vector(centre, channel), totals)
            add_totals(sums, channel, totals)


@compile_subroutine
def add_statistics_gradient(
    gradient: np.ndarray, x: np.ndarray, coefficients: np.ndarray, output: np.ndarray
) -> None:
    """Write `gradient` plus the gradient that reaches `x` through its mean and variance.

    That has the form of BatchNorm, with `coefficients` as the `norm`. The rows of `output` may be
    longer than those of `x`.
    """
    row_count, channel_count = x.shape
    for row in range(row_count):
        for channel in range(0, channel_count, VECTOR_WIDTH):
            offset = row * channel_count + channel
            value = normalize_vector(load_vector(x, offset), load_channels(coefficients, channel))
            value = value + load_vector(gradient, offset)
            store_vector(output, row * output.shape[1] + channel, value)
