"""Primitives: each has its type rule, its NumPy reference and its VJP in one place."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from oarlock.core import engine
from oarlock.core.dispatch import Kind, Op, Rules
from oarlock.core.state import local
from oarlock.core.tensor import Tensor
from oarlock.ir import Block, Operation, SequenceType, TensorType, Type, Value


class Primitive(Op):
    """An operation that back ends implement. The class attributes are traits that `primitive` may set."""

    is_costly = False
    """An elementwise function too slow to compute twice."""
    shortcut: Callable[..., Any] | None = None
    """Given the operands and attributes while recording, the result if there is a simpler way to it."""
    lowering: Callable[..., Any] | None = None
    """The same computation in other primitives, which the `decompose` pass puts in its place."""
    write_back: Callable[..., Tensor] | None = None
    """For a view: the whole, with the viewed part replaced. Takes the whole, the part and the attributes."""
    overwrite: Callable[..., None] | None = None
    """The reference, done in place on the first operand."""
    prefers_native: Callable[..., bool] | None = None
    """Given the operand types and attributes, whether eager code should use a compiled kernel."""
    works_on_sizes = False
    """The reference gives the right answer on arrays of `ir.Size` objects."""
    combines_with: Primitive | None = None
    """For a reduction: the elementwise operation that it folds."""

    def __init__(self, reference: Callable[..., Any], kind: Kind, infer: Callable[..., Any], vjp: Rules | None) -> None:
        super().__init__(reference, kind, vjp)
        self.reference, self.infer = reference, infer

    def result_types(self, operands: Sequence[Any], attrs: Mapping[str, Any], regions: Sequence[Block]) -> list[Type]:
        inferred = self.infer(*operands, **attrs)
        return [inferred] if isinstance(inferred, TensorType | SequenceType) else list(inferred)

    def before_recording(self, operands: Sequence[Tensor], attrs: dict[str, Any]) -> Any:
        result = self.shortcut(*operands, **attrs) if self.shortcut else None
        return result._alias() if isinstance(result, Tensor) else result

    def runner(self, types: Sequence[Type], attrs: dict[str, Any], results: list[Type]) -> Callable[..., Any]:
        if self.prefers_native and self.prefers_native(*types, **attrs):
            arguments = [Value(type_) for type_ in types]
            op = Operation(self, arguments, attrs, results)
            executable = engine.compile_block(Block(arguments, [op], op.results), {}, self.name)
            return lambda *arrays, **_: executable(arrays)[0] if self.result_count == 1 else executable(arrays)
        return self._overwriting if self.overwrite else self.reference

    def _overwriting(self, target: Any, *others: Any, **attrs: Any) -> Any:
        assert self.overwrite is not None
        donated = local.state.donated
        if donated is None or not (target is donated or _owner(target) is _owner(donated)):
            return self.reference(target, *others, **attrs)
        self.overwrite(target, *others, **attrs)
        return target


def _owner(array: Any) -> Any:
    return array.base if type(array.base) is type(array) else array


def primitive(
    kind: Kind, infer: Callable[..., Any], vjp: Rules | None = None, **traits: Any
) -> Callable[[Callable[..., Any]], Primitive]:
    """Define a primitive from its NumPy reference.

    `infer` takes the operands' types and the attributes, and gives the result's type or a list of them.
    `vjp` is described at `dispatch.Rules`. `traits` set attributes of `Primitive`, `Op` and `OpDef`.
    """

    def define(reference: Callable[..., Any]) -> Primitive:
        if unknown := [name for name in traits if not hasattr(Primitive, name)]:
            raise TypeError(f"{reference.__name__}: unknown traits {unknown}")
        definition = Primitive(reference, kind, infer, vjp)
        vars(definition).update(traits)
        return definition

    return define


def in_single_precision(reference: Callable[..., Any]) -> Callable[..., Any]:
    """Make a reference compute float16 and bfloat16 in float32, rounding once, as native code does."""

    @functools.wraps(reference)
    def widened(*arrays: Any, **attrs: Any) -> Any:
        dtype = arrays[0].dtype
        if dtype.itemsize != 2 or dtype.kind == "i":
            return reference(*arrays, **attrs)
        return reference(*[a.astype("float32") if a.dtype == dtype else a for a in arrays], **attrs).astype(dtype)

    return widened
