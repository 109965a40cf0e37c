"""Looking at 64 bytes of text at once, in LLVM's own terms."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LANES = 64


@intrinsic
def places_of(_: Any, *kinds: Any) -> Any:
    """Bit k says whether data[at + k] is the byte. Takes data, at and the byte, unchecked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, at, byte = (builder.extract_value(arguments[0], place) for place in range(3))
        lanes = ir.VectorType(ir.IntType(8), LANES)
        first = builder.gep(context.make_array(kinds[0])(context, builder, data).data, [at])
        text = builder.load(builder.bitcast(first, lanes.as_pointer()), align=1)
        byte = context.cast(builder, byte, kinds[2], types.uint8)
        single = builder.insert_element(ir.Constant(lanes, None), byte, ir.IntType(32)(0))
        zeros = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
        is_same = builder.icmp_unsigned("==", text, builder.shuffle_vector(single, single, zeros))
        return builder.bitcast(is_same, ir.IntType(LANES))

    return types.uint64(types.StarArgTuple.from_types(kinds)), generate


@intrinsic
def _count_bits(_: Any, kind: Any) -> Any:
    return types.uint64(types.uint64), lambda _, builder, __, values: builder.ctpop(values[0])


@intrinsic
def _lowest_bit(_: Any, kind: Any) -> Any:
    """Its place, or 64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.uint64), generate


# A kernel calls them without the first argument.
count_bits: Any = _count_bits
lowest_bit: Any = _lowest_bit
