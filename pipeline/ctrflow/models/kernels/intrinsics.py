"""Steps for Numba kernels, in LLVM's own terms. They take flat float32 arrays, unchecked."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 32


@intrinsic
def combine(_: Any, *kinds: Any) -> Any:
    """target[at:][:32] = the sum over k < count of factors[first + k * gap] * rows[k, start:][:32].

    LLVM keeps the sum in registers only if it is written as one vector.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, at, factors, first, gap, rows, start, count = _unpacked(
            context, builder, kinds, arguments
        )
        lanes = ir.VectorType(ir.FloatType(), LANES)
        zeros = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)

        def lanes_at(array: Any, index: Any) -> Any:
            return builder.bitcast(builder.gep(array.data, [index]), lanes.as_pointer())

        total = cgutils.alloca_once_value(builder, ir.Constant(lanes, None))
        row_length = builder.extract_value(rows.shape, 1)
        with cgutils.for_range(builder, count) as loop:
            place = builder.add(first, builder.mul(loop.index, gap))
            factor = builder.load(builder.gep(factors.data, [place]))
            single = builder.insert_element(ir.Constant(lanes, None), factor, ir.IntType(32)(0))
            place = builder.add(start, builder.mul(loop.index, row_length))
            row = builder.load(lanes_at(rows, place), align=4)
            spread = builder.shuffle_vector(single, single, zeros)
            product = builder.fmul(spread, row, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        builder.store(builder.load(total), lanes_at(target, at), align=4)

    return types.void(types.StarArgTuple.from_types(kinds)), generate


@intrinsic
def move(_: Any, *kinds: Any) -> Any:
    """target[at:][:count] = source[start:][:count], by memcpy."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, at, source, start, count = _unpacked(context, builder, kinds, arguments)
        pointers = builder.gep(target.data, [at]), builder.gep(source.data, [start])
        cgutils.raw_memcpy(builder, *pointers, count, 4)

    return types.void(types.StarArgTuple.from_types(kinds)), generate


@intrinsic
def prefetch(_: Any, *kinds: Any) -> Any:
    """Start to fetch the first cache line of table[row], and do not wait for it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        table, row = _unpacked(context, builder, kinds, arguments)
        start = builder.gep(table.data, [builder.mul(row, builder.extract_value(table.shape, 1))])
        pointer, number = builder.bitcast(start, cgutils.voidptr_t), cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, number(0), number(3), number(1)])  # read, keep, data

    return types.void(types.StarArgTuple.from_types(kinds)), generate


def _unpacked(context: Any, builder: Any, kinds: Any, arguments: Any) -> list[Any]:
    return [
        context.make_array(kind)(context, builder, value)
        if isinstance(kind, types.Array)
        else context.cast(builder, value, kind, types.intp)
        for kind, value in zip(kinds, cgutils.unpack_tuple(builder, arguments[0]), strict=True)
    ]
