"""Turns complex arithmetic into arithmetic on real and imaginary parts, which kernels can do and fuse.

Each rule leaves a `make_complex` of two real values, which the next operation takes apart again. So a complex tensor
is only put together where it leaves the block, or meets an operation that has no rule here.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from oarlock.compiler.passes.decompose import inline_lowering
from oarlock.core import primitives as P
from oarlock.core.tensor import Tensor
from oarlock.ir import DType, Kind, OpDef, Operation, Rewriter, RuleSet, Value, dtypes

split_complex = RuleSet()


def _parts(x: Tensor) -> tuple[Tensor, Tensor]:
    return P.real(x), P.imag(x)


def _bilinear(product: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def formula(x: Tensor, y: Tensor, **attrs: object) -> Tensor:
        (a, b), (c, d) = _parts(x), _parts(y)
        re = product(a, c, **attrs) - product(b, d, **attrs)
        return P.make_complex(re, product(a, d, **attrs) + product(b, c, **attrs))

    return formula


def _quotient(x: Tensor, y: Tensor) -> Tensor:
    """Smith's method, which scales by the divisor's larger part so that nothing overflows early."""
    (a, b), (c, d) = _parts(x), _parts(y)
    is_flat, is_zero = P.absolute(c) >= P.absolute(d), (c == 0) & (d == 0)
    larger, smaller = P.where(is_flat, c, d), P.where(is_flat, d, c)
    ratio = P.where(is_zero, smaller, smaller / larger)
    scale = 1 / P.where(is_zero, P.absolute(larger), larger + smaller * ratio)
    re, im = P.where(is_flat, a + b * ratio, a * ratio + b), P.where(is_flat, b - a * ratio, b * ratio - a)
    return P.make_complex(re * scale, im * scale)


def _exponential(x: Tensor) -> Tensor:
    a, b = _parts(x)
    size = P.exp(a)
    return P.make_complex(size * P.cos(b), P.where(b == 0, b, size * P.sin(b)))


def _cast(x: Tensor, *, dtype: DType) -> Tensor:
    if dtype is dtypes.bool_:
        return (P.real(x) != 0) | (P.imag(x) != 0)
    if not dtype.is_complex:
        return P.cast(P.real(x), dtype=dtype)
    part = dtypes.real_part_of(dtype)
    re, im = _parts(x) if x.dtype.is_complex else (x, P.scalar(0, part))
    return P.make_complex(P.cast(re, dtype=part), P.cast(im, dtype=part))


_FORMULAS: dict[OpDef, Callable[..., Tensor]] = {
    **{product: _bilinear(product) for product in (P.multiply, P.matmul, P.contract)},
    P.divide: _quotient,
    P.exp: _exponential,
    P.equal: lambda x, y: (P.real(x) == P.real(y)) & (P.imag(x) == P.imag(y)),
    P.cast: _cast,
}


@split_complex.rewrite(*_FORMULAS)
def apply_formula(op: Operation, rewriter: Rewriter) -> Sequence[Value] | None:
    is_complex = any(value.type.dtype.is_complex for value in (*op.operands, op.result))
    return inline_lowering(op, _FORMULAS[op.definition], rewriter) if is_complex else None


@split_complex.rewrite(P.real, P.imag)
def take_known_part(op: Operation, rewriter: Rewriter) -> Value | None:
    if (pair := op.operands[0].produced_by(P.make_complex)) is None:
        return None
    part = pair.operands[0 if op.definition is P.real else 1]
    return part if part.type == op.result.type else rewriter.emit(P.broadcast, part, shape=op.result.tensor_type.shape)


@split_complex.rewrite()
def treat_parts_alike(op: Operation, rewriter: Rewriter) -> Value | None:
    is_linear = op.definition.is_linear or op.definition.kind in (Kind.VIEW, Kind.MOVEMENT)
    if not is_linear or not op.result.type.dtype.is_complex:
        return None
    if not op.does_arithmetic and not any(value.produced_by(P.make_complex) for value in op.operands):
        return None  # whole numbers move faster than their parts

    def on(part: OpDef) -> Value:
        operands = [rewriter.emit(part, value) if value.type.dtype.is_complex else value for value in op.operands]
        return rewriter.emit(op.definition, *operands, **op.attrs)

    return rewriter.emit(P.make_complex, on(P.real), on(P.imag))
