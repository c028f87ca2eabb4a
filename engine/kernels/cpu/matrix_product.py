"""The product of two matrices that fit the cache, which a kernel computes between its other passes.

numba reaches BLAS only through SciPy, whose import would take longer than the rest of numba's.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils

from engine.kernels.cpu import simd
from engine.kernels.cpu.compilation import compile_subroutine

# A tile of the result stays in registers: 12 of them at the first width.
_TILE_HEIGHT = 4
_REGISTER_WIDTH = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8
_TILE_WIDTHS = (3 * _REGISTER_WIDTH, *sorted({2 * _REGISTER_WIDTH, 16, 8}, reverse=True))


class _Tile(NamedTuple):
    """A part of the result. Offsets and strides count floats."""

    left_offset: Any
    left_row_stride: Any
    left_depth_stride: Any
    right_offset: Any
    result_offset: Any
    result_row_stride: Any
    height: Any
    width: Any
    depth: Any


@compile_subroutine
def multiply_matrices(
    left: np.ndarray,
    right: np.ndarray,
    result: np.ndarray,
    is_transposed: bool,
    streamed: tuple[np.ndarray, np.ndarray],
) -> None:
    """Set `result` to `left @ right`, or if `is_transposed`, add `left.T @ right` to it.

    All are C-contiguous, and the width of `result` is a multiple of `simd.VECTOR_WIDTH`.
    Meanwhile, prefetch the memory that follows each of `streamed`, which the caller reads next.
    """
    height, width = result.shape
    depth = len(right)
    row_stride, depth_stride = (1, height) if is_transposed else (depth, 1)
    tile_count = -(-height // _TILE_HEIGHT) * -(-width // _TILE_WIDTHS[0])
    first_line_count = streamed[0].size // (simd.FLOATS_PER_CACHE_LINE * tile_count) + 1
    second_line_count = streamed[1].size // (simd.FLOATS_PER_CACHE_LINE * tile_count) + 1
    tile_index = 0
    for row in range(0, height, _TILE_HEIGHT):
        column = 0
        while column < width:
            tile = _Tile(
                left_offset=row * row_stride,
                left_row_stride=row_stride,
                left_depth_stride=depth_stride,
                right_offset=column,
                result_offset=row * width + column,
                result_row_stride=width,
                height=min(_TILE_HEIGHT, height - row),
                width=_select_tile_width(width - column),
                depth=depth,
            )
            _multiply_tile(left, right, result, tile, is_transposed)
            column += tile.width
            _prefetch_lines(streamed[0], tile_index * first_line_count, first_line_count)
            _prefetch_lines(streamed[1], tile_index * second_line_count, second_line_count)
            tile_index += 1


@compile_subroutine
def _prefetch_lines(array: np.ndarray, first_line: int, line_count: int) -> None:
    """Prefetch cache lines, which are counted from the end of `array`."""
    for line in range(first_line, first_line + line_count):
        simd.prefetch(array, array.size + line * simd.FLOATS_PER_CACHE_LINE)


@compile_subroutine
def _select_tile_width(remaining_width: int) -> int:
    if remaining_width == 4 * _REGISTER_WIDTH:  # two equal tiles are faster than a narrow one
        return 2 * _REGISTER_WIDTH
    for width in _TILE_WIDTHS:
        if width <= remaining_width:
            break
    return width


@simd.intrinsic
def _multiply_tile(
    typing_context: Any, left: Any, right: Any, result: Any, tile: Any, is_added: Any
) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = [
            context.make_array(array_type)(context, builder, value).data
            for array_type, value in zip((left, right, result), arguments, strict=False)
        ]
        values = _Tile(*cgutils.unpack_tuple(builder, arguments[3]))
        for width in _TILE_WIDTHS:
            with builder.if_then(builder.icmp_signed("==", values.width, cgutils.intp_t(width))):
                _emit_tile(builder, pointers, values._replace(width=width), arguments[4])
        return context.get_dummy_value()

    return types.void(left, right, result, tile, types.boolean), generate_code


def _emit_tile(builder: Any, pointers: list[Any], tile: _Tile, is_added: Any) -> None:
    """Emit the product for `tile`, whose `width` is a constant."""

    def offset_pointer(pointer: Any, offset: Any, index: Any, stride: Any) -> Any:
        return builder.gep(pointer, [builder.add(offset, builder.mul(index, stride))])

    left, right, result = pointers
    lane_count = min(_REGISTER_WIDTH, tile.width)
    columns = list(map(cgutils.intp_t, range(0, tile.width, lane_count)))
    # A tile of fewer rows repeats its first row.
    rows = [
        builder.select(builder.icmp_signed("<", row, tile.height), row, cgutils.intp_t(0))
        for row in map(cgutils.intp_t, range(_TILE_HEIGHT))
    ]
    zeros = ir.Constant(ir.VectorType(ir.FloatType(), lane_count), None)
    totals = [[cgutils.alloca_once_value(builder, zeros) for _ in columns] for _ in rows]
    cells = [
        (offset_pointer(result, tile.result_offset, row, tile.result_row_stride), column, total)
        for row, row_totals in zip(rows, totals, strict=True)
        for column, total in zip(columns, row_totals, strict=True)
    ]
    with builder.if_then(is_added):
        for pointer, column, total in cells:
            builder.store(simd.emit_load(builder, pointer, column, lane_count), total)
    left_rows = [offset_pointer(left, tile.left_offset, row, tile.left_row_stride) for row in rows]
    with cgutils.for_range(builder, tile.depth) as loop:
        right_row = offset_pointer(right, tile.right_offset, loop.index, tile.result_row_stride)
        vectors = [simd.emit_load(builder, right_row, column, lane_count) for column in columns]
        left_offset = builder.mul(loop.index, tile.left_depth_stride)
        for left_row, row_totals in zip(left_rows, totals, strict=True):
            value = builder.load(builder.gep(left_row, [left_offset]))
            factor = simd.emit_broadcast(builder, value, lane_count)
            for vector, total in zip(vectors, row_totals, strict=True):
                product = builder.fmul(factor, vector, flags=simd.CONTRACT)
                builder.store(
                    builder.fadd(product, builder.load(total), flags=simd.CONTRACT), total
                )
    for pointer, column, total in cells:
        simd.emit_store(builder, pointer, column, builder.load(total))
