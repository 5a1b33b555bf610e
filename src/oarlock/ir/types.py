"""The types of values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from oarlock.ir.dtypes import DType
from oarlock.ir.sizes import Dim, Shape, Size, product


class TensorType(NamedTuple):
    dtype: DType
    shape: Shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> Dim:
        return product(self.shape)

    def with_shape(self, shape: Iterable[Dim]) -> TensorType:
        return TensorType(self.dtype, tuple(shape))

    def with_dtype(self, dtype: DType) -> TensorType:
        return TensorType(dtype, self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype.label}[{', '.join(map(str, self.shape))}]"


class SequenceType(NamedTuple):
    """An immutable list of values.

    In the element's shape, None marks a size that differs between elements. The element itself is None
    while nothing is known about it.
    """

    dtype: DType
    element: Type | None

    def __repr__(self) -> str:
        return f"sequence[{self.dtype.label if self.element is None else self.element}]"


Type: TypeAlias = TensorType | SequenceType


def bindings(declared: Type, actual: Any) -> Iterator[tuple[str, Dim]]:
    """The value of each symbol that stands alone in `declared`, read from anything with a `shape`."""
    if isinstance(declared, TensorType):
        for pattern, size in zip(declared.shape, actual.shape):
            if isinstance(pattern, Size) and pattern.is_symbol:
                yield pattern.text, size


def without_symbols(type_: Any, symbols: frozenset[str] | None = None) -> Any:
    """A type as a sequence's element, with None for the sizes that mention `symbols` (by default, any)."""
    if isinstance(type_, SequenceType):
        return SequenceType(type_.dtype, without_symbols(type_.element, symbols))
    if type_ is None:
        return None
    hidden = [isinstance(n, Size) and (symbols is None or bool(n.symbols & symbols)) for n in type_.shape]
    return type_.with_shape(None if hide else n for n, hide in zip(type_.shape, hidden))


def common_element(a: Any, b: Any) -> Any:
    """The element type of a sequence that holds both. Raises TypeError if none can."""
    if a is None or b is None:
        return b if a is None else a
    if type(a) is not type(b) or a.dtype is not b.dtype or (isinstance(a, TensorType) and a.ndim != b.ndim):
        raise TypeError(f"one tensor array cannot hold both {a} and {b}")
    if isinstance(a, SequenceType):
        return SequenceType(a.dtype, common_element(a.element, b.element))
    return a.with_shape(m if m == n else None for m, n in zip(a.shape, b.shape))
