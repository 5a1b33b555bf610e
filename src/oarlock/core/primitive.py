"""Primitives: each has its type rule, its NumPy reference and its VJP in one place."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, overload

import numpy as np

from oarlock.core import intrinsics
from oarlock.core.autodiff.rules import Rules
from oarlock.core.devices import CPU, AnyArray, device_for, from_host, on_host
from oarlock.core.dispatch import Op, Result, TensorFunction, Tensors
from oarlock.core.instruments import Runner
from oarlock.core.settings import settings
from oarlock.core.state import local
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import Attributes, Block, Kind, Operation, SequenceType, TensorType, Type, sizes

TypeRule: TypeAlias = Callable[..., Type | Sequence[Type]]
"""Takes the operands' types and the attributes, and gives the result's type or a list of them."""

_MOST_COMPUTED_ON_HOST = 64
"""Up to this size, what follows from numbers and sizes alone is not worth a kernel on a device."""
_PROMOTES_BY_VALUE = np.lib.NumpyVersion(np.__version__).major < 2


class Primitive(Op[Result]):
    """An operation that back ends implement. The class attributes are traits that `primitive` may set."""

    is_costly = False
    """An elementwise function too slow to compute twice."""
    shortcut: Callable[..., Tensor | Tensors | None] | None = None
    """Given the operands and attributes while recording, the result if there is a simpler way to it."""
    lowering: TensorFunction | None = None
    """The same computation in other primitives, which the `decompose` pass puts in its place."""
    write_back: Callable[..., Tensor] | None = None
    """For a view: the whole, with the viewed part replaced. Takes the whole, the part and the attributes."""
    then: Callable[..., dict[str, Any]] | None = None
    """For a view: given the attributes of two in a row, those of the one that does both."""
    prefers_native: Callable[..., bool] | None = None
    """Given the operand types and attributes, whether eager code should use a compiled kernel."""
    native_runner: Runner | None = None
    """What eager code then runs, if not the operation's own compiled graph."""
    works_on_sizes = False
    """The reference gives the right answer on arrays of `ir.Size` objects."""
    combines_with: Primitive[Tensor] | None = None
    """For a reduction: the elementwise operation that it folds."""
    keeps_rows: Callable[[int, Mapping[int, int], Attributes], bool] | None = None
    """Whether each row of the result reads only that row of some operands, if its kind does not tell.

    Takes the result's rank, the ranks of those operands by position, and the attributes. All have as many rows.
    """
    scaled_weight: Callable[..., Tensor] | None = None
    """For a convolution: takes its weight, a factor for each channel of the result, and `groups`. Folds the two."""

    def __init__(self, reference: Runner, kind: Kind, infer: TypeRule, vjp: Rules | None) -> None:
        super().__init__(reference, kind, vjp)
        if _PROMOTES_BY_VALUE and kind is Kind.ELEMENTWISE:
            reference = _never_on_scalars(reference)
        self.reference, self.infer = reference, infer

    @property
    def is_built_in(self) -> bool:
        return self.reference.__module__.startswith("oarlock.")

    def result_types(self, operands: Sequence[Type], attrs: Attributes, regions: Sequence[Block]) -> list[Type]:
        inferred = self.infer(*operands, **attrs)
        return [inferred] if isinstance(inferred, TensorType | SequenceType) else list(inferred)

    def before_recording(self, operands: Sequence[Tensor], attrs: Attributes) -> Tensor | Tensors | None:
        result = self.shortcut(*operands, **attrs) if self.shortcut else None
        return result.new_cell() if isinstance(result, Tensor) else result

    def runner(self, types: Sequence[Type], attrs: Attributes, results: list[Type]) -> Runner:
        on_cpu: Runner = self._overwriting if self.overwrite else self.reference
        if types and not (types[0].dtype.is_half or types[0].dtype.is_float8):
            on_cpu = getattr(on_cpu, "unwidened", on_cpu)
        if self.prefers_native and self.prefers_native(*types, **attrs):
            on_cpu = self.native_runner or intrinsics.compiled_runner(self, types, attrs)
        return self._on_any_device(on_cpu, types, attrs, results) if settings.uses_devices else on_cpu

    def _on_any_device(self, on_cpu: Runner, types: Sequence[Any], attrs: Attributes, results: list[Any]) -> Runner:
        on_device = intrinsics.compiled_runner(self, types, attrs)
        gives_scalars = not any(type_.shape for type_ in results)
        is_tiny = all(type(t.numel) is int and t.numel <= _MOST_COMPUTED_ON_HOST for t in (*types, *results))

        def run(*values: AnyArray, **attrs: object) -> Any:
            device, is_placed = device_for(values, gives_scalars=gives_scalars)
            if device != CPU and (is_placed or not is_tiny):
                return on_device(*values)
            output = on_cpu(*map(on_host, values), **attrs)
            if self.result_count == 1:
                return from_host(output, device, is_placed)
            return [from_host(array, device, is_placed) for array in output or ()]

        return run

    def _overwriting(self, target: Array, *others: Array, **attrs: object) -> Any:
        assert self.overwrite is not None
        donated = local.state.donated
        if donated is None or not (target is donated or _owner(target) is _owner(donated)):
            return self.reference(target, *others, **attrs)
        self.overwrite(target, *others, **attrs)
        return target


def _never_on_scalars(reference: Runner) -> Runner:
    """In NumPy 1, `x + 1` widens a 0-d float32 to float64. Given one axis, it keeps its dtype, as in NumPy 2."""

    @functools.wraps(reference)
    def on_arrays(*arrays: Array, **attrs: object) -> Any:
        for array in arrays:
            if array.ndim:
                return reference(*arrays, **attrs)
        return reference(*[array.reshape(1) for array in arrays], **attrs)[0]

    if hasattr(reference, "unwidened"):
        vars(on_arrays)["unwidened"] = _never_on_scalars(reference.unwidened)
    return on_arrays


def _owner(array: Array) -> Array:
    return array.base if type(array.base) is type(array) else array


def from_size(elements: int, *, broadcasts: bool = False) -> Callable[..., bool]:
    """A `prefers_native` for operations whose work goes by their largest operand, or by the operands' joint shape."""

    def is_large(*types: TensorType, **attrs: object) -> bool:
        if any(type_.dtype.is_complex or type_.dtype.is_float8 for type_ in types):
            return False
        shapes = [tuple(map(sizes.estimate, type_.shape)) for type_ in types]
        return _largest_reaches([np.broadcast_shapes(*shapes)] if broadcasts else shapes, elements)

    return is_large


def _largest_reaches(shapes: Sequence[tuple[int, ...]], elements: int) -> bool:
    return max(map(math.prod, shapes)) >= elements


def primitive_of(op: Operation) -> Primitive:
    """The definition of an operation that has no regions."""
    assert isinstance(op.definition, Primitive), op
    return op.definition


@overload
def primitive(  # type: ignore[overload-overlap]  # 1 is an int too
    kind: Kind,
    infer: TypeRule,
    vjp: Rules | None = None,
    *,
    result_count: Literal[1] = 1,
    **traits: object,
) -> Callable[[Callable[..., object]], Primitive[Tensor]]: ...
@overload
def primitive(
    kind: Kind, infer: TypeRule, vjp: Rules | None = None, *, result_count: int | None, **traits: object
) -> Callable[[Callable[..., object]], Primitive[Tensors]]: ...
def primitive(kind: Kind, infer: TypeRule, vjp: Rules | None = None, **traits: object) -> Callable[[Runner], Primitive]:
    """Define a primitive from its NumPy reference.

    `vjp` is described at `autodiff.rules.Rules`. `traits` set attributes of `Primitive`, `Op` and `OpDef`.
    """

    def define(reference: Runner) -> Primitive:
        if unknown := [name for name in traits if not hasattr(Primitive, name)]:
            raise TypeError(f"{reference.__name__}: unknown traits {unknown}")
        definition: Primitive = Primitive(reference, kind, infer, vjp)
        vars(definition).update(traits)
        return definition

    return define


def in_single_precision(reference: Runner) -> Runner:
    """Make a reference compute the narrower floats in float32, rounding once, as native code does."""

    @functools.wraps(reference)
    def widened(*arrays: Array, **attrs: object) -> Any:
        dtype = arrays[0].dtype
        if dtype.itemsize > 2 or dtype.kind in "iub":
            return reference(*arrays, **attrs)
        return reference(*[a.astype("float32") if a.dtype == dtype else a for a in arrays], **attrs).astype(dtype)

    widened.unwidened = reference  # type: ignore[attr-defined]
    return widened
