"""Adds primitives and compiler passes from outside the package."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock import ir
from oarlock.core import primitives as _primitives
from oarlock.core.autodiff.rules import Rules
from oarlock.core.primitive import Primitive
from oarlock.core.primitive import primitive as _primitive
from oarlock.core.settings import settings
from oarlock.ir import Kind, OpDef, OpenBlock, Operation, Pass, Rewriter, RuleSet, TensorType, Value, dtypes, verify
from oarlock.ir.verifier import VerificationError, compatible

__all__ = [
    "Block",
    "Operation",
    "Rewriter",
    "RuleSet",
    "TensorType",
    "Value",
    "add_pass",
    "primitive",
    "primitives",
    "remove_pass",
]

Block = OpenBlock
"""A user's pass is given a copy that it may edit, and may build its result by appending."""

_OLDER_NAMES = {
    "logistic": "sigmoid",
    "matrix_product": "matmul",
    "positive_part": "relu",
    "sections": "split_by_lengths",
    "true_positions": "nonzero",
    "witness_of": "shape_carrier",
    "witness_type": "shape_carrier_type",
}
_NAMES = {name: name for name, item in vars(_primitives).items() if callable(item)} | _OLDER_NAMES
primitives = types.ModuleType(f"{__name__}.primitives", _primitives.__doc__)
vars(primitives).update({name: getattr(_primitives, own) for name, own in _NAMES.items()}, __all__=list(_NAMES))


def primitive(
    infer: Callable[..., Any],
    vjp: Rules | None = None,
    *,
    lowering: Callable[..., Any] | None = None,
    result_count: int = 1,
    can_fail: bool = False,
) -> Callable[[Callable[..., Any]], Primitive]:
    """Decorator that makes an operation on tensors from a pure function of arrays and keyword-only attributes.

    `infer` takes a `TensorType` for each operand and the attributes, and gives the results' types. `vjp` maps
    an operand's name to its gradient, a function of tensors whose parameters name what it reads: `grad`, `out`,
    operands and attributes. Compiled code calls back to the function, unless `lowering` spells it in tensor
    operations. `can_fail` keeps a call whose results are unused, for the error that it may raise.
    """

    def define(function: Callable[..., Any]) -> Primitive:
        @functools.wraps(function)
        def reference(*arrays: Any, **attrs: Any) -> Any:
            inferred = infer(*[TensorType(dtypes.BY_NUMPY[array.dtype], array.shape) for array in arrays], **attrs)
            output = function(*map(_read_only, arrays), **attrs)
            if result_count == 1:
                return _as_promised(function.__name__, output, inferred)
            return [_as_promised(function.__name__, *pair) for pair in zip(output, inferred, strict=True)]

        if (ours := OpDef.registry.get(function.__name__)) is not None and ours.is_built_in:
            reference.__name__ = f"user_{function.__name__}"  # so that we can add an operation and break no program
        register = _primitive(Kind.HOST, infer, vjp, lowering=lowering, result_count=result_count, can_fail=can_fail)
        return register(reference)

    return define


def _read_only(array: Any) -> Any:
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def _as_promised(name: str, output: Any, type_: TensorType) -> Any:
    array = np.array(output)  # a copy, as the function may keep what it returns
    if array.dtype != type_.dtype.numpy or array.shape != tuple(type_.shape):
        raise TypeError(f"{name} returned {array.dtype}{list(array.shape)}, but its type rule says {type_}")
    return array


def add_pass(name: str, run: Callable[[OpenBlock], ir.Block]) -> None:
    """Run a `RuleSet`, or any function from a block to a new block, in every compilation from now on.

    It sees simplified primitives, and what it leaves unused is removed after it.
    """
    if not callable(run):
        raise TypeError(f"a pass must be callable, not {type(run).__name__}")
    if any(name == added.name for added in settings.added_passes):
        raise ValueError(f"a pass named {name!r} is already added")

    def checked(block: ir.Block) -> ir.Block:
        result = run(OpenBlock(block.arguments, block.ops, block.results))
        if not isinstance(result, ir.Block):
            raise TypeError(f"the pass {name!r} must return a Block, not {type(result).__name__}")
        try:
            verify(result)
        except VerificationError as error:
            raise VerificationError(f"after {name}: {error}") from None
        for old, new in ((block.arguments, result.arguments), (block.results, result.results)):
            if len(old) != len(new) or not all(compatible(a.type, b.type) for a, b in zip(old, new)):
                raise VerificationError(f"the pass {name!r} changed the types of the block's arguments or results")
        return ir.Block(result.arguments, result.ops, result.results)

    settings.change(added_passes=(*settings.added_passes, Pass(name, checked)))


def remove_pass(name: str) -> None:
    """Undo `add_pass`."""
    kept = tuple(added for added in settings.added_passes if added.name != name)
    if len(kept) == len(settings.added_passes):
        raise ValueError(f"no pass named {name!r} was added")
    settings.change(added_passes=kept)
