"""numba intrinsics for SIMD vectors of float32 values, which LLVM would not derive from loops.

A value is a fixed number of vectors, held in registers. `+`, `-` and `*` broadcast a single vector
or a float. An `offset` counts floats from the start of an array, and has no bounds check.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

VECTOR_WIDTH = 8
FLOATS_PER_CACHE_LINE = 16
# Typed as Any, because numba's annotations keep `typing_context` in the decorated signature.
intrinsic: Any = extending.intrinsic
CONTRACT = ["contract"]  # allows fused multiply-add, but no reordering of sums


class _Vectors(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"float32_vectors_{count}")


@register_model(_Vectors)
class _VectorsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _Vectors) -> None:
        vector_type = ir.VectorType(ir.FloatType(), VECTOR_WIDTH)
        super().__init__(manager, numba_type, ir.ArrayType(vector_type, numba_type.count))


def emit_load(builder: Any, data: Any, offset: Any, width: int = VECTOR_WIDTH) -> Any:
    pointer_type = ir.VectorType(data.type.pointee, width).as_pointer()
    return builder.load(builder.bitcast(builder.gep(data, [offset]), pointer_type), align=4)


def emit_store(builder: Any, data: Any, offset: Any, vector: Any) -> None:
    pointer = builder.bitcast(builder.gep(data, [offset]), vector.type.as_pointer())
    builder.store(vector, pointer, align=4)


def emit_broadcast(builder: Any, value: Any, width: int = VECTOR_WIDTH) -> Any:
    zeros = ir.Constant(ir.VectorType(ir.FloatType(), width), None)
    vector = builder.insert_element(zeros, value, ir.IntType(32)(0))
    indices = ir.Constant(ir.VectorType(ir.IntType(32), width), None)
    return builder.shuffle_vector(vector, zeros, indices)


def _unpack_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Return the data pointer and absolute offsets for the arguments (array, offset, offsets)."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    offsets = cgutils.unpack_tuple(builder, arguments[2])
    return data, [builder.add(arguments[1], offset) for offset in offsets]


@intrinsic
def load_vectors(typing_context: Any, array: Any, offset: Any, offsets: Any) -> Any:
    """Return a vector for each of the tuple `offsets`, which are relative to `offset`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, addresses = _unpack_address(context, builder, signature, arguments)
        return cgutils.pack_array(builder, [emit_load(builder, data, at) for at in addresses])

    offsets_type = types.UniTuple(types.int64, len(offsets))
    return _Vectors(len(offsets))(array, types.int64, offsets_type), generate_code


@intrinsic
def store_vectors(typing_context: Any, array: Any, offset: Any, offsets: Any, vectors: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, addresses = _unpack_address(context, builder, signature, arguments)
        for index, address in enumerate(addresses):
            emit_store(builder, data, address, builder.extract_value(arguments[3], index))
        return context.get_dummy_value()

    offsets_type = types.UniTuple(types.int64, vectors.count)
    return types.void(array, types.int64, offsets_type, vectors), generate_code


@intrinsic
def load_vector(typing_context: Any, array: Any, offset: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        return cgutils.pack_array(builder, [emit_load(builder, data, arguments[1])])

    return _Vectors(1)(array, types.int64), generate_code


@intrinsic
def store_vector(typing_context: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        emit_store(builder, data, arguments[1], builder.extract_value(arguments[2], 0))
        return context.get_dummy_value()

    return types.void(array, types.int64, _Vectors(1)), generate_code


@intrinsic
def add_to_doubles(typing_context: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Add `vector` to the values at `offset` in the float64 `array`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        total = emit_load(builder, data, arguments[1])
        addend = builder.fpext(builder.extract_value(arguments[2], 0), total.type)
        emit_store(builder, data, arguments[1], builder.fadd(total, addend))
        return context.get_dummy_value()

    return types.void(array, types.int64, _Vectors(1)), generate_code


@intrinsic
def prefetch(typing_context: Any, array: Any, offset: Any) -> Any:
    """Start loading the cache line at `offset`, which may lie past the end of `array`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        pointer = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        # The flags select a read, the second-level cache, and data.
        builder.call(function, [pointer, *map(cgutils.int32_t, (0, 2, 1))])
        return context.get_dummy_value()

    return types.void(array, types.int64), generate_code


@intrinsic
def create_zero_vector(typing_context: Any) -> Any:
    return _Vectors(1)(), lambda context, *_: context.get_constant_null(_Vectors(1))


@intrinsic
def sum_vectors(typing_context: Any, vectors: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        terms = cgutils.unpack_tuple(builder, arguments[0], vectors.count)
        total = functools.reduce(functools.partial(builder.fadd, flags=CONTRACT), terms)
        return cgutils.pack_array(builder, [total])

    return _Vectors(1)(vectors), generate_code


def _type_elementwise(emit: Callable[..., Any], *operand_types: Any) -> Any:
    """Return the signature and code generator that call `emit(builder, *vectors)` per vector."""
    count = max(getattr(operand_type, "count", 1) for operand_type in operand_types)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = []
        for operand_type, value in zip(operand_types, arguments, strict=True):
            if isinstance(operand_type, _Vectors):
                vectors = cgutils.unpack_tuple(builder, value, operand_type.count)
            else:
                value = context.cast(builder, value, operand_type, types.float32)
                vectors = [emit_broadcast(builder, value)]
            operands.append(vectors * (count // len(vectors)))
        results = [emit(builder, *vectors) for vectors in zip(*operands, strict=True)]
        return cgutils.pack_array(builder, results)

    return _Vectors(count)(*operand_types), generate_code


@intrinsic
def select_less(typing_context: Any, left: Any, right: Any, if_less: Any, otherwise: Any) -> Any:
    """Return `if_less` where `left < right`, which is false for NaN."""

    def emit(builder: Any, first: Any, second: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", first, second), *choices)

    return _type_elementwise(emit, left, right, if_less, otherwise)


def _register_operator(python_operator: Callable[..., Any], instruction: str) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=CONTRACT)

    @extending.type_callable(python_operator)
    def create_typer(context: Any) -> Any:
        def get_result_type(left: Any, right: Any) -> Any:
            if isinstance(left, _Vectors):
                return _type_elementwise(emit, left, right)[0].return_type
            return None

        return get_result_type

    @extending.lower_builtin(python_operator, _Vectors, types.Any)
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _type_elementwise(emit, *signature.args)[1](context, builder, signature, arguments)


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
