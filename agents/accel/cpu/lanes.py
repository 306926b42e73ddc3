"""Rows of 64 floats that a Numba kernel keeps in registers. LLVM's own vectoriser will not hold them across a loop."""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

WIDTH = 64
_FLOATS, _WHOLE = ir.VectorType(ir.FloatType(), WIDTH), ir.IntType(32)
intrinsic: Any = extending.intrinsic


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("parenv.lanes")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, _FLOATS)


@intrinsic
def zeros(_: Any) -> Any:
    return _Lanes()(), lambda *_: ir.Constant(_FLOATS, None)


@intrinsic
def add_product(_: Any, total: Any, factor: Any, lanes: Any) -> Any:
    """`total + factor * lanes`, where `factor` is a number."""

    def build(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return _call(builder, f"llvm.fma.v{WIDTH}f32", _FLOATS, _repeated(builder, given[1]), given[2], given[0])

    return total(total, types.float32, lanes), build


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """From that place rightwards. Past the row's end they are 0, and no memory is touched."""

    def build(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        place = _place(context, builder, signature, given)
        return _call(builder, f"llvm.masked.load.v{WIDTH}f32.p0", _FLOATS, *place, ir.Constant(_FLOATS, None))

    return _Lanes()(matrix, types.intp, types.intp), build


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    """As many as fit in the row."""

    def build(context: Any, builder: Any, signature: Any, given: Any) -> None:
        place = _place(context, builder, signature, given)
        _call(builder, f"llvm.masked.store.v{WIDTH}f32.p0", ir.VoidType(), given[3], *place)

    return types.none(matrix, types.intp, types.intp, lanes), build


def _place(context: Any, builder: Any, signature: Any, given: Any) -> tuple[Any, Any, Any]:
    """In a C-ordered float32 matrix: the address, its alignment, and which lanes lie within the row."""
    kind, (matrix, row, column, *_) = signature.args[0], given
    matrix = context.make_array(kind)(context, builder, matrix)
    address = cgutils.get_item_pointer(context, builder, kind, matrix, [row, column])
    room = builder.trunc(builder.sub(builder.extract_value(matrix.shape, 1), column), _WHOLE)
    within = builder.icmp_signed(
        "<", ir.Constant(ir.VectorType(_WHOLE, WIDTH), list(range(WIDTH))), _repeated(builder, room)
    )
    return builder.bitcast(address, _FLOATS.as_pointer()), _WHOLE(4), within


def _repeated(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.Constant(ir.VectorType(value.type, WIDTH), None), value, _WHOLE(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_WHOLE, WIDTH), None))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)
