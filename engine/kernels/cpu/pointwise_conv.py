"""Kernels for a 1×1 convolution, with the BatchNorm passes before and after it fused in.

They take a few pixels at a time through every pass, so that normalised values never reach memory.
`row_passes` and `batch_norm` define the arrays.
"""

import numba
import numpy as np

from engine.kernels.cpu import row_passes
from engine.kernels.cpu.compilation import compile_kernel
from engine.kernels.cpu.matrix_product import multiply_matrices
from engine.kernels.cpu.row_passes import Bounds, get_part_range

_ROWS_PER_TILE = 64


@compile_kernel
def compute_output(
    x: np.ndarray,
    norm: np.ndarray,
    bounds: Bounds,
    transposed_weight: np.ndarray,
    output: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Write the raw `output`, and add its moments to `sums`."""
    for part in numba.prange(len(sums)):
        first_row, end_row = get_part_range(len(x), part, len(sums))
        input_buffer = np.empty((_ROWS_PER_TILE, x.shape[1]), np.float32)
        for start in range(first_row, end_row, _ROWS_PER_TILE):
            stop = min(end_row, start + _ROWS_PER_TILE)
            inputs = input_buffer[: stop - start]
            row_passes.activate_rows(x[start:stop], norm, bounds, inputs)
            multiply_matrices(
                inputs,
                transposed_weight,
                output[start:stop],
                False,
                (x[start:stop], output[start:stop]),
            )
            row_passes.add_moment_rows(output[start:stop], output[first_row], sums[part])
        row_passes.remove_centre(sums[part], output[first_row], end_row - first_row)


@compile_kernel
def compute_gradients(
    gradient: np.ndarray,
    output: np.ndarray,
    coefficients: np.ndarray,
    x: np.ndarray,
    norm: np.ndarray,
    bounds: Bounds,
    weight: np.ndarray,
    input_gradient: np.ndarray,
    sums: np.ndarray,
    weight_gradients: np.ndarray,
) -> None:
    """Write `input_gradient`, and add to each part of the last two arguments."""
    for part in numba.prange(len(sums)):
        first_row, end_row = get_part_range(len(x), part, len(sums))
        input_buffer = np.empty((_ROWS_PER_TILE, x.shape[1]), np.float32)
        gradient_buffer = np.empty((_ROWS_PER_TILE, output.shape[1]), np.float32)
        for start in range(first_row, end_row, _ROWS_PER_TILE):
            stop = min(end_row, start + _ROWS_PER_TILE)
            inputs = input_buffer[: stop - start]
            gradients = gradient_buffer[: stop - start]
            row_passes.activate_rows(x[start:stop], norm, bounds, inputs)
            row_passes.add_statistics_gradient(
                gradient[start:stop], output[start:stop], coefficients, gradients
            )
            multiply_matrices(
                gradients, inputs, weight_gradients[part], True, (x[start:stop], output[start:stop])
            )
            results = input_gradient[start:stop]
            multiply_matrices(gradients, weight, inputs, False, (gradient[start:stop], results))
            row_passes.backpropagate_rows(inputs, x[start:stop], norm, bounds, results, sums[part])
