"""The few operations that the core's own machinery emits.

Primitives are defined with that machinery, so it cannot import them. The package supplies them at import.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from oarlock.core.dispatch import Op, Tensors
    from oarlock.core.recording import Recording
    from oarlock.core.symbolic import SymbolicInt
    from oarlock.core.tensor import Array, Tensor
    from oarlock.ir import Dim, DType, Shape, Type


class Intrinsics(Protocol):
    @property
    def detach(self) -> Op[Tensor]: ...
    @property
    def require(self) -> Op[Tensor]: ...
    @property
    def require_size(self) -> Op[Tensors]: ...
    @property
    def size_value(self) -> Op[Tensor]: ...
    def aligned(self, operands: Sequence[Tensor], /, *, keep_last: int) -> Sequence[Tensor]: ...
    def known_array(self, recording: Recording, tensor: Tensor, /) -> Array | None: ...
    def scalar(self, number: complex, dtype: DType, /) -> Tensor: ...
    def size_from(self, tensor: Tensor, for_minus_one: Dim | None = None, /) -> int | SymbolicInt: ...
    def sum_to(self, x: Tensor, shape: Shape, /) -> Tensor: ...
    def zeros_of(self, type_: Type, /) -> Tensor: ...


primitives: Intrinsics
compiled_runner: Callable[[Op, Sequence[Type], Mapping[str, object]], Callable[..., object]]
"""Compiled code for one operation. The compiler too is written over primitives."""
flattened: Callable[[Array], Array]
"""An array's elements in a row, copied by compiled code."""
