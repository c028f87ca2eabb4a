"""The buffer shapes and tap offsets of the depthwise kernels."""

import functools
import itertools

import numpy as np

from engine.kernels.cpu.simd import FLOATS_PER_CACHE_LINE

Geometry = tuple[int, int, int, int, int]
"""The stride, the border before a buffer's first pixel, and the buffer's shape."""
Offsets = tuple[int, ...]
Layout = tuple[Geometry, Offsets, Offsets]
"""A kernel's `geometry`, `window` and `taps`."""


@functools.lru_cache(maxsize=256)
def get_forward_layout(shape: tuple[int, ...], kernel_size: int, stride: int) -> Layout:
    """Return the layout of a buffer for inputs of `shape`, which is HWC."""
    return _create_layout(shape, stride, kernel_size // 2, kernel_size)


@functools.lru_cache(maxsize=256)
def get_backward_layout(
    shape: tuple[int, ...], kernel_size: int, stride: int
) -> tuple[Layout, np.ndarray]:
    """Return the layout of a buffer for output gradients of `shape`, and the index of each weight.

    An input pixel's phase is its position modulo `stride`, and selects the weights that connect it
    to a window of outputs. The indices are [phase, tap], flattened. A tap that connects nothing has
    the index after the last weight.
    """
    padding = kernel_size // 2
    distances = np.arange(-(padding // stride), (padding + stride - 1) // stride + 1)
    positions = np.arange(stride)[:, None] + padding - stride * distances
    rows, columns = positions[:, None, :, None], positions[None, :, None, :]
    is_connected = (np.minimum(rows, columns) >= 0) & (np.maximum(rows, columns) < kernel_size)
    indices = np.where(is_connected, rows * kernel_size + columns, kernel_size**2)
    return _create_layout(shape, stride, padding // stride, len(distances)), indices.ravel()


def _create_layout(shape: tuple[int, ...], stride: int, border: int, window_side: int) -> Layout:
    height, width, channel_count = shape
    # With an odd number of cache lines for each pixel, a channel's values use all cache sets.
    pixel_size = FLOATS_PER_CACHE_LINE * (-(-channel_count // FLOATS_PER_CACHE_LINE) | 1)
    buffer_shape = height + window_side - 1, width + window_side - 1, pixel_size
    positions = itertools.product(range(window_side), repeat=2)
    window = tuple((row * buffer_shape[1] + column) * pixel_size for row, column in positions)
    taps = tuple(tap * channel_count for tap in range(len(window)))
    return (stride, border, *buffer_shape), window, taps
