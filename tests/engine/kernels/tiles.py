"""Overrides the tiles that the Triton kernels select."""

import triton.language as tl

from engine.kernels.cuda import (
    batch_norm,
    depthwise_backward,
    depthwise_forward,
    pointwise_backward,
    pointwise_forward,
)
from engine.kernels.cuda.tiles import MatrixTile, StripTile, round_up_block


def _replace_selectors(monkeypatch, select_matrix_tile, select_strip_tile):
    for module in (pointwise_forward, pointwise_backward):
        monkeypatch.setattr(module, "select_matrix_tile", select_matrix_tile)
    for module in (depthwise_forward, depthwise_backward):
        monkeypatch.setattr(module, "select_strip_tile", select_strip_tile)


def force_tiles(monkeypatch, matrix_tile, strip_tile):
    _replace_selectors(monkeypatch, lambda *_: matrix_tile, lambda *_: strip_tile)


def _fit_matrix_tile(kernel, n_size, k_size, row_count):
    blocks = (min(512, round_up_block(size)) for size in (row_count, n_size, k_size))
    return MatrixTile(*blocks, 4, 1, 1)


def _fit_strip_tile(kernel, stride, output_shape):
    batch_size, _, width, channel_count = output_shape
    blocks = (min(128, round_up_block(size)) for size in (batch_size * width, channel_count))
    return StripTile(*blocks, 1, 4, 1, 1)


def use_interpreter_tiles(monkeypatch):
    """Fit tiles to the tensors, because the interpreter's time is per program and per element."""
    _replace_selectors(monkeypatch, _fit_matrix_tile, _fit_strip_tile)
    monkeypatch.setattr(batch_norm, "_SUM_ROWS", tl.constexpr(16))
    monkeypatch.setattr(batch_norm, "_SUM_CHANNELS", tl.constexpr(256))
