"""`paddle.compat`: functions whose signatures or results are PyTorch's where Paddle's own differ."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import oarlock
from oarlock.core.conversion import astype, wider_dtype
from oarlock.core.random import generator
from oarlock.core.tensor import Tensor
from oarlock.functional import split
from oarlock.tensor.keywords import delivered

__all__ = ["equal", "max", "median", "min", "nanmedian", "seed", "slogdet", "sort", "split", "unique"]

Output = Tensor | Sequence[Tensor] | None
Result = TypeVar("Result")


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


class SignAndLogarithm(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def _stored(result: Result, out: Output) -> Result:
    if out is not None:
        delivered(result, out)
    return result


def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the shapes and the values are the same, whatever the dtypes."""
    dtype = wider_dtype(input.dtype, other.dtype)
    return bool(oarlock.equal_all(astype(input, dtype), astype(other, dtype)))


def slogdet(x: Tensor, out: Output = None) -> SignAndLogarithm:
    """The determinant's sign, and the logarithm of its magnitude."""
    sign, logarithm = oarlock.linalg.slogdet(x).unbind()
    return _stored(SignAndLogarithm(sign, logarithm.real() if x.dtype.is_complex else logarithm), out)


def sort(
    input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False, out: Output = None
) -> ValuesAndIndices:
    """The elements in order along an axis, and where they came from. Equal ones always keep their order."""
    order = oarlock.argsort(input, dim, descending)
    values = oarlock.take_along_axis(input, order, dim) if input.ndim else input.clone()
    return _stored(ValuesAndIndices(values, order), out)


def _extreme(
    name: str, of_all: Callable[..., Tensor], of_two: Callable[..., Tensor], position: Callable[..., Tensor]
) -> Callable[..., Tensor | ValuesAndIndices]:
    def extreme(
        input: Tensor,
        dim: int | Tensor | None = None,
        keepdim: bool = False,
        *,
        other: Tensor | None = None,
        out: Output = None,
    ) -> Tensor | ValuesAndIndices:
        if isinstance(dim, Tensor) and other is None:
            dim, other = None, dim
        if (other is not None and dim is not None) or (keepdim and dim is None):
            raise TypeError(f"{name} takes a tensor alone, with another tensor, or with dim and keepdim")
        if dim is None:
            return _stored(of_all(input) if other is None else of_two(input, other), out)
        indices = position(input, dim, keepdim=True)
        pair = (oarlock.take_along_axis(input, indices, dim) if input.ndim else input.clone()), indices
        return _stored(ValuesAndIndices(*[x if keepdim or not x.ndim else x.squeeze(dim) for x in pair]), out)

    extreme.__name__ = extreme.__qualname__ = name
    extreme.__doc__ = f"The {name}imum of all elements, of two tensors, or along `dim` together with its positions."
    return extreme


min = _extreme("min", oarlock.amin, oarlock.minimum, oarlock.argmin)
max = _extreme("max", oarlock.amax, oarlock.maximum, oarlock.argmax)


def median(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Output = None
) -> Tensor | ValuesAndIndices:
    """The middle element, or the lower of two. Along `dim`, it comes with its positions."""
    found = oarlock.median(input, dim, keepdim, "min")
    return _stored(found if dim is None else ValuesAndIndices(*found), out)


def nanmedian(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Output = None
) -> Tensor | ValuesAndIndices:
    """The `median` of the elements that are not NaN."""
    found = oarlock.nanmedian(input, dim, keepdim, "min")
    return _stored(found if dim is None else ValuesAndIndices(*found), out)


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """The distinct elements or slices, and on request each one's place among them and their counts."""
    found: Tensor | tuple[Tensor, ...] = oarlock.unique(input, False, return_inverse, return_counts, dim, sorted=sorted)
    return found


def seed() -> int:
    """Restart the random numbers from a seed that the operating system picks, and return it."""
    return generator.seed()
