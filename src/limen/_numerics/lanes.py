"""A numba type for eight doubles that move together, with its arithmetic.

LLVM's loop vectoriser gives up on loops as short as a cluster's nodes, so kernels spell their
vectors out. LLVM lowers them to whatever vector instructions the processor has. `Lanes` mix with
scalars under `+ - * /` and comparisons; comparisons give masks for `where`, `&` and `|`.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 8
VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_BITS = ir.VectorType(ir.IntType(64), WIDTH)
_FUSE = ("contract",)


class LanesType(types.Type):
    def __init__(self, name: str = "Lanes") -> None:
        super().__init__(name)


class MaskType(types.Type):
    def __init__(self, name: str = "Mask") -> None:
        super().__init__(name)


# Kernels use these as annotations too.
Lanes: Any = LanesType()
Mask: Any = MaskType()
register_model(LanesType)(lambda dmm, kind: models.PrimitiveModel(dmm, kind, VECTOR))
register_model(MaskType)(
    lambda dmm, kind: models.PrimitiveModel(dmm, kind, ir.VectorType(ir.IntType(1), WIDTH))
)


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), WIDTH)(order))


def _widen(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind in (Lanes, Mask):
        return value
    scalar = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(VECTOR(ir.Undefined), scalar, ir.IntType(32)(0))
    return _shuffle(builder, first, [0] * WIDTH)


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, *(_widen(context, builder, *pair) for pair in pairs))

    return lower


def _binary(operators: list[Any], result: Any, emit: Callable[..., Any], kind: Any = Lanes) -> None:
    def typer(left: Any, right: Any) -> Any:
        return result if kind in (left, right) else None

    for symbol in operators:
        type_callable(symbol)(lambda context: typer)
        for pair in ((kind, kind), (kind, types.Number), (types.Number, kind)):
            lower_builtin(symbol, *pair)(_lowering(emit))


def _unary(symbol: Any, emit: Callable[..., Any]) -> None:
    type_callable(symbol)(lambda context: lambda value: Lanes if value == Lanes else None)
    lower_builtin(symbol, Lanes)(_lowering(emit))


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, value: Any) -> Any:
        kind = ir.FunctionType(VECTOR, [VECTOR])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f64")
        return builder.call(function, [value])

    return emit


def _pick(order: str) -> Callable[..., Any]:
    return lambda b, x, y: b.select(b.fcmp_ordered(order, y, x), y, x)


def _fold(combine: Callable[..., Any]) -> Callable[..., Any]:
    def emit(builder: Any, value: Any) -> Any:
        for half in (4, 2, 1):
            other = _shuffle(builder, value, [k ^ half for k in range(WIDTH)])
            value = combine(builder, value, other)
        return builder.extract_element(value, ir.IntType(32)(0))

    return emit


_binary([operator.add, operator.iadd], Lanes, lambda b, x, y: b.fadd(x, y, flags=_FUSE))
_binary([operator.sub, operator.isub], Lanes, lambda b, x, y: b.fsub(x, y, flags=_FUSE))
_binary([operator.mul, operator.imul], Lanes, lambda b, x, y: b.fmul(x, y, flags=_FUSE))
_binary([operator.truediv, operator.itruediv], Lanes, lambda b, x, y: b.fdiv(x, y))
_binary([operator.lt], Mask, lambda b, x, y: b.fcmp_ordered("<", x, y))
_binary([operator.le], Mask, lambda b, x, y: b.fcmp_ordered("<=", x, y))
_binary([operator.gt], Mask, lambda b, x, y: b.fcmp_ordered(">", x, y))
_binary([operator.ge], Mask, lambda b, x, y: b.fcmp_ordered(">=", x, y))
_binary([operator.and_], Mask, lambda b, x, y: b.and_(x, y), Mask)
_binary([operator.or_], Mask, lambda b, x, y: b.or_(x, y), Mask)
_unary(operator.neg, lambda b, x: b.fneg(x))
_unary(abs, _llvm("fabs"))


def _one(result: Any, emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda typing, x: (result(x), _lowering(emit)))


def _two(result: Any, emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda typing, x, y: (result(x, y), _lowering(emit)))


def _any(builder: Any, mask: Any) -> Any:
    packed = builder.bitcast(mask, ir.IntType(WIDTH))
    return builder.icmp_unsigned("!=", packed, packed.type(0))


def _bits(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda b, x: b.bitcast(emit(b, b.bitcast(x, _BITS)), VECTOR)


splat = _one(Lanes, lambda b, x: x)  # a scalar in every lane
count_from = _one(Lanes, lambda b, x: b.fadd(x, VECTOR([float(k) for k in range(WIDTH)])))
sqrt = _one(Lanes, _llvm("sqrt"))
maximum = _two(Lanes, _pick(">"))  # a NaN in the first argument passes through
minimum = _two(Lanes, _pick("<"))
lane_sum = _one(types.float64, _fold(lambda b, x, y: b.fadd(x, y)))
lane_max = _one(types.float64, _fold(_pick(">")))
any_lane = _one(types.boolean, _any)
# The bit fields that `exp` and `log` work on.
low_bits_to_exponent = _one(Lanes, _bits(lambda b, x: b.shl(x, _BITS(52))))
exponent_to_low_bits = _one(
    Lanes, _bits(lambda b, x: b.or_(b.lshr(x, _BITS(52)), _BITS(0x433 << 52)))
)
mantissa = _one(
    Lanes, _bits(lambda b, x: b.or_(b.and_(x, _BITS((1 << 52) - 1)), _BITS(1023 << 52)))
)


@intrinsic
def where(typing: Any, mask: Any, yes: Any, no: Any) -> Any:
    """Choose lane by lane."""
    return Lanes(mask, yes, no), _lowering(lambda b, m, x, y: b.select(m, x, y))


@intrinsic
def lane(typing: Any, vector: Any, index: Any) -> Any:
    """One lane, as a scalar."""
    return types.float64(vector, index), lambda c, b, s, args: b.extract_element(*args)


@intrinsic
def polynomial(typing: Any, x: Any, coefficients: Any) -> Any:
    """A polynomial, constant term first, as two interleaved Horner chains to hide latency."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        terms = [
            _widen(context, builder, term, types.float64)
            for term in cgutils.unpack_tuple(builder, args[1])
        ]

        def horner(base: Any, chain: list[Any]) -> Any:
            total = chain[-1]
            for term in chain[-2::-1]:
                total = builder.fadd(builder.fmul(total, base, flags=_FUSE), term, flags=_FUSE)
            return total

        square = builder.fmul(args[0], args[0])
        return horner(args[0], [horner(square, terms[0::2]), horner(square, terms[1::2])])

    return Lanes(x, coefficients), lower
