"""The parts of BatchNorm that are not fused into a convolution. `row_passes` defines the arrays.

A kernel's `sums` have a part for each thread, and the parts are added in order.
"""

import numba
import numpy as np

from engine.kernels.cpu import row_passes
from engine.kernels.cpu.compilation import compile_kernel, compile_serial_kernel
from engine.kernels.cpu.row_passes import Bounds, get_part_range
from engine.kernels.cpu.simd import VECTOR_WIDTH, load_vector, store_vector


@compile_serial_kernel
def compute_norm(
    sums: np.ndarray,
    pixel_count: int,
    parameters: tuple[np.ndarray, ...],
    momentum: float,
    epsilon: float,
    is_training: bool,
    norm: np.ndarray,
    inverse_deviation: np.ndarray,
) -> None:
    """Write the last two arguments. In training, update the running statistics from `sums`."""
    weight, bias, running_mean, running_variance = parameters
    for channel in range(len(weight)):
        mean: float = np.float64(running_mean[channel])
        variance: float = np.float64(running_variance[channel])
        if is_training:
            total = squares = 0.0
            for part in range(len(sums)):
                total += sums[part, 0, channel]
                squares += sums[part, 1, channel]
            running_mean[channel] += momentum * (total / pixel_count - mean)
            mean = total / pixel_count
            variance = abs(squares / pixel_count - mean * mean)
            unbiased_variance = variance * pixel_count / (pixel_count - 1)
            running_variance[channel] += momentum * (unbiased_variance - running_variance[channel])
        inverse_deviation[channel] = 1 / np.sqrt(variance + epsilon)
        norm[0, channel] = mean
        norm[1, channel] = weight[channel] * inverse_deviation[channel]
        norm[2, channel] = bias[channel]


@compile_serial_kernel
def backpropagate_norm(
    norm_gradient: np.ndarray,
    norm: np.ndarray,
    inverse_deviation: np.ndarray,
    pixel_weight: float,
    coefficients: np.ndarray,
    weight_gradient: np.ndarray,
) -> None:
    """Write the last two arguments. `pixel_weight` is each pixel's share in the statistics."""
    for channel in range(len(weight_gradient)):
        weight_gradient[channel] = norm_gradient[1, channel] * inverse_deviation[channel]
        factor = -pixel_weight * norm[1, channel]
        coefficients[0, channel] = norm[0, channel]
        coefficients[1, channel] = factor * weight_gradient[channel] * inverse_deviation[channel]
        coefficients[2, channel] = factor * norm_gradient[2, channel]


@compile_kernel
def compute_moments(x: np.ndarray, sums: np.ndarray) -> None:
    for part in numba.prange(len(sums)):
        start, stop = get_part_range(len(x), part, len(sums))
        row_passes.add_moment_rows(x[start:stop], x[start], sums[part])
        row_passes.remove_centre(sums[part], x[start], stop - start)


@compile_kernel
def add_statistics_gradient(
    gradient: np.ndarray,
    x: np.ndarray,
    coefficients: np.ndarray,
    part_count: int,
) -> None:
    """Update `gradient` in place."""
    for part in numba.prange(part_count):
        start, stop = get_part_range(len(x), part, part_count)
        row_passes.add_statistics_gradient(
            gradient[start:stop], x[start:stop], coefficients, gradient[start:stop]
        )


@compile_kernel
def activate(
    x: np.ndarray,
    norm: np.ndarray,
    bounds: Bounds,
    addend: np.ndarray,
    output: np.ndarray,
    part_count: int,
) -> None:
    """Write the activation of BatchNorm of `x`, plus `addend` unless that is empty."""
    channel_count = x.shape[1]
    for part in numba.prange(part_count):
        start, stop = get_part_range(len(x), part, part_count)
        for row in range(start, stop):
            for channel in range(0, channel_count, VECTOR_WIDTH):
                offset = row * channel_count + channel
                channel_norm = row_passes.load_channels(norm, channel)
                value = row_passes.activate_vector(load_vector(x, offset), channel_norm, bounds)
                if len(addend):
                    value = value + load_vector(addend, offset)
                store_vector(output, offset, value)


@compile_kernel
def backpropagate_activation(
    gradient: np.ndarray,
    x: np.ndarray,
    norm: np.ndarray,
    bounds: Bounds,
    input_gradient: np.ndarray,
    sums: np.ndarray,
) -> None:
    for part in numba.prange(len(sums)):
        start, stop = get_part_range(len(x), part, len(sums))
        row_passes.backpropagate_rows(
            gradient[start:stop],
            x[start:stop],
            norm,
            bounds,
            input_gradient[start:stop],
            sums[part],
        )
