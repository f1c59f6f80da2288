"""Fixed-length float32 vectors for numba.

A row's running sum stays in registers only if its length is a compile-time constant. LLVM lowers
these vectors to the processor's registers, so they require no particular instruction set.

A matrix must have a column stride of one element. A matrix typed as C-contiguous must be exactly
as wide as the vector, which makes its row stride a constant. A `template` argument supplies only
the vector type.

Numba's cache does not track this file: after a change, delete `__pycache__` in this directory.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

intrinsic: Any = extending.intrinsic  # typed as Any, since callers omit `typing_context`

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_FLOATS_PER_CACHE_LINE = 16


class VectorType(types.Type):
    """The numba type of a vector of `lane_count` float32 values."""

    def __init__(self, lane_count: int) -> None:
        self.lane_count = lane_count
        self.llvm_type = ir.VectorType(_FLOAT, lane_count)
        super().__init__(f"Vector{lane_count}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        super().__init__(manager, vector_type, vector_type.llvm_type)


def _broadcast_scalar(builder: Any, scalar: Any, lane_count: int) -> Any:
    zeros = ir.Constant(ir.VectorType(scalar.type, lane_count), None)
    first_lane = builder.insert_element(zeros, scalar, _INT(0))
    lane_indices = ir.Constant(ir.VectorType(_INT, lane_count), None)
    return builder.shuffle_vector(first_lane, zeros, lane_indices)


def _call_intrinsic(builder: Any, name: str, return_type: Any, arguments: list) -> Any:
    prototype = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), arguments)


def _locate_row(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any]:
    """Return the address and width of `matrix[row]`, for the arguments (matrix, row, vector)."""
    matrix_type, row_type, vector_type = signature.args
    matrix = context.make_array(matrix_type)(context, builder, arguments[0])
    row = context.cast(builder, arguments[1], row_type, types.intp)
    stride = builder.extract_value(matrix.strides, 0)
    if matrix_type.layout == "C":
        stride = stride.type(4 * vector_type.lane_count)
    offset = builder.mul(row, stride)
    address = builder.gep(builder.bitcast(matrix.data, cgutils.voidptr_t), [offset])
    return address, builder.trunc(builder.extract_value(matrix.shape, 1), _INT)


def _build_lane_mask(builder: Any, width: Any, lane_count: int) -> Any:
    lane_indices = ir.Constant(ir.VectorType(_INT, lane_count), list(range(lane_count)))
    return builder.icmp_signed("<", lane_indices, _broadcast_scalar(builder, width, lane_count))


@intrinsic(prefer_literal=True)
def make_zeros(typing_context: Any, lane_count: Any) -> Any:
    """Return a vector of zeros. `lane_count` must be a literal."""
    vector_type = VectorType(lane_count.literal_value)
    return vector_type(lane_count), lambda *_: ir.Constant(vector_type.llvm_type, None)


@intrinsic
def load_row(typing_context: Any, matrix: Any, row: Any, template: Any) -> Any:
    """Load `matrix[row]`, padded with zeros to the length of `template`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, width = _locate_row(context, builder, signature, arguments)
        operands = [
            builder.bitcast(address, template.llvm_type.as_pointer()),
            _INT(4),  # alignment
            _build_lane_mask(builder, width, template.lane_count),
            ir.Constant(template.llvm_type, None),
        ]
        name = f"llvm.masked.load.v{template.lane_count}f32.p0"
        return _call_intrinsic(builder, name, template.llvm_type, operands)

    return template(matrix, row, template), generate_code


@intrinsic
def load_full_row(typing_context: Any, matrix: Any, row: Any, template: Any) -> Any:
    """Load `matrix[row]` without a mask. `matrix` must be exactly as wide as `template`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, _ = _locate_row(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, template.llvm_type.as_pointer()), align=4)

    return template(matrix, row, template), generate_code


@intrinsic
def load_element(typing_context: Any, array: Any, index: Any, stop: Any, default: Any) -> Any:
    """Return `array[index] if index < stop else default` without a branch, for unsigned indices."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array_value, index_value, stop_value, default_value = arguments
        data = context.make_array(array)(context, builder, array_value).data
        address = builder.select(
            builder.icmp_unsigned("<", index_value, stop_value),
            builder.gep(data, [index_value]),
            cgutils.alloca_once_value(builder, default_value),
        )
        # Without the metadata and the empty assembly, LLVM converts the selection to a branch.
        address.set_metadata("unpredictable", builder.module.add_metadata([]))
        identity_type = ir.FunctionType(address.type, [address.type])
        return builder.load(builder.asm(identity_type, "", "=r,0", [address], side_effect=False))

    return array.dtype(array, types.uint64, types.uint64, array.dtype), generate_code


@intrinsic
def store_row(typing_context: Any, matrix: Any, row: Any, vector: Any) -> Any:
    """Write `vector` to `matrix[row]`, truncated to the width of `matrix`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, width = _locate_row(context, builder, signature, arguments)
        pointer = builder.bitcast(address, vector.llvm_type.as_pointer())
        is_full_width = builder.icmp_signed(">=", width, _INT(vector.lane_count))
        # The masked store of AVX2 is microcoded on AMD processors.
        with builder.if_else(is_full_width) as (full_width_branch, masked_branch):
            with full_width_branch:
                builder.store(arguments[2], pointer, align=4)
            with masked_branch:
                mask = _build_lane_mask(builder, width, vector.lane_count)
                name = f"llvm.masked.store.v{vector.lane_count}f32.p0"
                operands = [arguments[2], pointer, _INT(4), mask]  # 4 is the alignment
                _call_intrinsic(builder, name, ir.VoidType(), operands)

    return types.void(matrix, row, vector), generate_code


@intrinsic
def prefetch_row(typing_context: Any, matrix: Any, row: Any, template: Any) -> Any:
    """Prefetch the cache lines of `matrix[row]`. An out-of-range `row` does not fault."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, _ = _locate_row(context, builder, signature, arguments)
        for lane in range(0, template.lane_count, _FLOATS_PER_CACHE_LINE):
            # The flags select a read, maximum locality and the data cache.
            operands = [builder.gep(address, [_INT(4 * lane)]), _INT(0), _INT(3), _INT(1)]
            _call_intrinsic(builder, "llvm.prefetch.p0", ir.VoidType(), operands)

    return types.void(matrix, row, template), generate_code


@intrinsic
def add_scaled(typing_context: Any, total: Any, factor: Any, vector: Any) -> Any:
    """Return total + factor · vector."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total_value, factor_value, vector_value = arguments
        factors = _broadcast_scalar(builder, factor_value, total.lane_count)
        name = f"llvm.fmuladd.v{total.lane_count}f32"
        return _call_intrinsic(builder, name, total.llvm_type, [factors, vector_value, total_value])

    return total(total, types.float32, vector), generate_code


@intrinsic
def add_vectors(typing_context: Any, first: Any, second: Any) -> Any:
    """Return first + second."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(*arguments)

    return first(first, second), generate_code
