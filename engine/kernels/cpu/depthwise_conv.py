"""Kernels for a depthwise convolution, with the BatchNorm passes before and after it fused in.

Arrays are NHWC. The kernels copy a band of an image's rows into a buffer with a border of zeros,
convolve it while it is in the cache, and meanwhile prefetch the next band. A `window` has the
offset of each tap in that buffer, and `taps` its offset in the weights: they are tuples, so that
numba specialises the kernels by their length. `row_passes` defines the other arrays.
"""

import numba
import numpy as np

from engine.kernels.cpu import row_passes
from engine.kernels.cpu.compilation import compile_kernel, compile_subroutine
from engine.kernels.cpu.depthwise_layout import Geometry, Offsets
from engine.kernels.cpu.row_passes import Bounds, get_part_range
from engine.kernels.cpu.simd import (
    FLOATS_PER_CACHE_LINE,
    VECTOR_WIDTH,
    load_vector,
    load_vectors,
    prefetch,
    store_vector,
    store_vectors,
    sum_vectors,
)

_OUTPUT_PIXELS_PER_BAND = 56
_Filters = tuple[np.ndarray, int, Offsets, Offsets]
"""The weights, the stride, `window` and `taps`."""


@compile_kernel
def compute_output(
    x: np.ndarray,
    norm: np.ndarray,
    bounds: Bounds,
    weight: np.ndarray,
    geometry: Geometry,
    window: Offsets,
    taps: Offsets,
    output: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Write the raw `output`, and add its moments to each part of `sums`."""
    stride, border, buffer_height, buffer_width, pixel_size = geometry
    _, output_height, output_width, channel_count = output.shape
    band_height = max(1, _OUTPUT_PIXELS_PER_BAND // output_width)
    for part in numba.prange(len(sums)):
        first_image, end_image = get_part_range(len(x), part, len(sums))
        buffer = np.zeros((buffer_height, buffer_width, pixel_size), np.float32)
        centre = np.empty(channel_count, np.float32)
        for image in range(first_image, end_image):
            loaded_count = 0
            for top in range(0, output_height, band_height):
                needed_count = min(x.shape[1], (top + band_height - 1) * stride + border + 1)
                for row in range(loaded_count, needed_count):
                    target = buffer[row + border, border:]
                    row_passes.activate_rows(x[image, row], norm, bounds, target)
                loaded_count = needed_count
                if image == first_image and top == 0:
                    _convolve_first_pixel(buffer, weight, window, taps, centre)
                _convolve_band(
                    buffer[top * stride :],
                    (weight, stride, window, taps),
                    output[image, top : top + band_height],
                    centre,
                    sums[part],
                    x[image, loaded_count:],
                )
        pixel_count = (end_image - first_image) * output_height * output_width
        row_passes.remove_centre(sums[part], centre, pixel_count)


@compile_subroutine
def _convolve_first_pixel(
    buffer: np.ndarray, weight: np.ndarray, window: Offsets, taps: Offsets, output: np.ndarray
) -> None:
    for channel in range(0, len(output), VECTOR_WIDTH):
        products = load_vectors(buffer, channel, window) * load_vectors(weight, channel, taps)
        store_vector(output, channel, sum_vectors(products))


@compile_subroutine
def _convolve_band(
    buffer: np.ndarray,
    filters: _Filters,
    output: np.ndarray,
    centre: np.ndarray,
    sums: np.ndarray,
    next_inputs: np.ndarray,
) -> None:
    weight, stride, window, taps = filters
    height, width, channel_count = output.shape
    done_count = 0
    for channel in range(0, channel_count, VECTOR_WIDTH):
        weights = load_vectors(weight, channel, taps)
        totals = row_passes.create_totals()
        for row in range(height):
            for column in range(width):
                source = (row * buffer.shape[1] + column) * stride * buffer.shape[2] + channel
                value = sum_vectors(load_vectors(buffer, source, window) * weights)
                store_vector(output, (row * width + column) * channel_count + channel, value)
                totals = row_passes.add_moment_vector(value, load_vector(centre, channel), totals)
                prefetch(next_inputs, done_count * stride * stride)
                prefetch(next_inputs, done_count * stride * stride + FLOATS_PER_CACHE_LINE)
                prefetch(output, output.size + done_count)
                done_count += VECTOR_WIDTH
        row_passes.add_totals(sums, channel, totals)


@compile_kernel
def compute_gradients(
    gradient: np.ndarray,
    output: np.ndarray,
    coefficients: np.ndarray,
    x: np.ndarray,
    norm: np.ndarray,
    bounds: Bounds,
    weight: np.ndarray,
    geometry: Geometry,
    window: Offsets,
    taps: Offsets,
    input_gradient: np.ndarray,
    sums: np.ndarray,
    weight_gradients: np.ndarray,
) -> None:
    """Write `input_gradient`, and add to each part of the last two arguments.

    Weights and their gradients are in the order of `get_backward_layout`.
    """
    stride, border, buffer_height, buffer_width, pixel_size = geometry
    _, output_height, output_width, _ = output.shape
    band_height = max(1, _OUTPUT_PIXELS_PER_BAND // output_width)
    bottom_border = buffer_height - output_height - border
    for part in numba.prange(len(sums)):
        first_image, end_image = get_part_range(len(x), part, len(sums))
        buffer = np.zeros((buffer_height, buffer_width, pixel_size), np.float32)
        for image in range(first_image, end_image):
            loaded_count = 0
            for top in range(0, output_height, band_height):
                needed_count = min(output_height, top + band_height + bottom_border)
                for row in range(loaded_count, needed_count):
                    target = buffer[row + border, border:]
                    row_passes.add_statistics_gradient(
                        gradient[image, row], output[image, row], coefficients, target
                    )
                loaded_count = needed_count
                rows = slice(top * stride, (top + band_height) * stride)
                _backpropagate_band(
                    buffer[top:],
                    (weight, stride, window, taps),
                    (x[image, rows], norm, bounds),
                    (input_gradient[image, rows], sums[part], weight_gradients[part]),
                    (gradient[image, loaded_count:], output[image, loaded_count:]),
                )


@compile_subroutine
def _backpropagate_band(
    buffer: np.ndarray,
    filters: _Filters,
    inputs: tuple[np.ndarray, np.ndarray, Bounds],
    results: tuple[np.ndarray, np.ndarray, np.ndarray],
    next_outputs: tuple[np.ndarray, np.ndarray],
) -> None:
    weight, stride, window, taps = filters
    x, norm, bounds = inputs
    input_gradient, sums, weight_gradient = results
    height, width, channel_count = x.shape
    done_count = done_output_count = 0
    output_step = VECTOR_WIDTH // (stride * stride)
    for channel in range(0, channel_count, VECTOR_WIDTH):
        channel_norm = row_passes.load_channels(norm, channel)
        totals = row_passes.create_totals()
        for phase in range(stride * stride):
            first_tap = phase * len(taps) * channel_count + channel
            weights = load_vectors(weight, first_tap, taps)
            weight_totals = load_vectors(weight_gradient, first_tap, taps)
            first_row, first_column = divmod(phase, stride)
            for buffer_row, row in enumerate(range(first_row, height, stride)):
                source = buffer_row * buffer.shape[1] * buffer.shape[2] + channel
                column = first_column
                while column < width:  # a range with a variable step would divide
                    offset = (row * width + column) * channel_count + channel
                    gradients = load_vectors(buffer, source, window)
                    raw = load_vector(x, offset)
                    activated = row_passes.activate_vector(raw, channel_norm, bounds)
                    weight_totals = gradients * activated + weight_totals
                    value, totals = row_passes.backpropagate_vector(
                        sum_vectors(gradients * weights), raw, channel_norm, bounds, totals
                    )
                    store_vector(input_gradient, offset, value)
                    prefetch(x, x.size + done_count)
                    prefetch(input_gradient, x.size + done_count)
                    prefetch(next_outputs[0], done_output_count)
                    prefetch(next_outputs[1], done_output_count)
                    done_count += VECTOR_WIDTH
                    done_output_count += output_step
                    column += stride
                    source += buffer.shape[2]
            store_vectors(weight_gradient, first_tap, taps, weight_totals)
        row_passes.add_totals(sums, channel, totals)
