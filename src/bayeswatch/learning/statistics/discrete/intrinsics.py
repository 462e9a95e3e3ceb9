"""LLVM intrinsics for bit-packed counting: vector instructions that no Numba loop compiles to."""

from typing import Any

from llvmlite import ir
from numba import types

from bayeswatch.jit import intrinsic

BLOCK_BYTES = 32
BLOCK_BITS = 8 * BLOCK_BYTES
ADDER_ROWS = 31
"""The number of rows in one pass of the carry-save adder, whose sums then have five bits."""


@intrinsic
def add_rows(_: Any, bits: Any, block: Any, offsets: Any, start: Any, sums: Any) -> Any:
    """Add bit b of byte i to `sums[32 b + i]`, for the 31 blocks at `bits[block + offsets[start + …]]`.

    It uses LLVM's portable vector types, because no loop is auto-vectorised across non-contiguous rows.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.IntType(8), BLOCK_BYTES)

        def get_address(argument: int, index: Any) -> Any:
            array = context.make_array(signature.args[argument])(context, builder, arguments[argument])
            return builder.gep(array.data, [index])

        def get_vector_pointer(argument: int, index: Any) -> Any:
            return builder.bitcast(get_address(argument, index), vector.as_pointer())

        def add_digits(digits: list[Any]) -> list[Any]:
            """Return the binary digits of the sum of 2^k - 1 one-bit numbers."""
            if len(digits) == 1:
                return digits
            carry, half, total = digits[0], len(digits) // 2, []
            for left, right in zip(add_digits(digits[1 : half + 1]), add_digits(digits[half + 1 :]), strict=True):
                odd = builder.xor(left, right)
                total.append(builder.xor(odd, carry))
                carry = builder.or_(builder.and_(left, right), builder.and_(odd, carry))
            return [*total, carry]

        int64 = ir.IntType(64)
        rows = [builder.load(get_address(2, builder.add(arguments[3], int64(row)))) for row in range(ADDER_ROWS)]
        blocks = [builder.load(get_vector_pointer(0, builder.add(arguments[1], row)), align=1) for row in rows]
        digits = add_digits(blocks)
        for bit in range(8):
            pointer = get_vector_pointer(4, int64(bit * BLOCK_BYTES))
            total = builder.load(pointer, align=1)
            for power, digit in enumerate(digits):
                shift = builder.lshr if bit > power else builder.shl
                shifted = shift(digit, vector([abs(bit - power)] * BLOCK_BYTES))
                total = builder.add(total, builder.and_(shifted, vector([1 << power] * BLOCK_BYTES)))
            builder.store(total, pointer, align=1)

    return types.void(bits, types.int64, offsets, types.int64, sums), generate_code


@intrinsic
def prefetch(_: Any, bits: Any, offset: Any) -> Any:
    """Prefetch `bits[offset]` into the L2 cache."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array, int32 = context.make_array(signature.args[0])(context, builder, arguments[0]), ir.IntType(32)
        pointer = builder.gep(array.data, [arguments[1]])
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type)
        builder.call(function, [pointer, int32(0), int32(2), int32(1)])

    return types.void(bits, types.int64), generate_code
