"""Branches and loops written as functions. They work in static programs, under `to_static` and eagerly."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from oarlock.autograd.py_layer import PyLayer
from oarlock.core import primitives as P
from oarlock.core import pytree
from oarlock.core.control import arrays
from oarlock.core.control.branch import branch
from oarlock.core.control.joining import Box, Slot, sequence_in
from oarlock.core.control.loop import loop
from oarlock.core.notices import call_user
from oarlock.core.state import grad_mode, in_static_program, local
from oarlock.core.symbolic import Number, is_placeholder
from oarlock.core.tensor import Tensor
from oarlock.core.traits import takes_sequences
from oarlock.ir import dtypes
from oarlock.static.callbacks import Print
from oarlock.static.nn.loop_block import While as While
from oarlock.static.open_recording import OpenRecording
from oarlock.tensor.array import TensorArray

__all__ = ["case", "cond", "static_pylayer", "switch_case", "while_loop"]

Branch = Callable[[], Any]

_MOST_UNROLLED = 128
"""How many iterations of a static loop over tensors Python may decide, as it can from their sizes."""


def _check_callable(role: str, function: Any) -> None:
    if not callable(function):
        raise TypeError(f"{role} must be callable, not a {type(function).__name__}")


def _slots_of(*functions: Any) -> list[Slot]:
    recording = local.state.recording
    return [] if recording is None else recording.slots_of(*[f for f in functions if f is not None])


def _fetchable(item: Any) -> Any:
    """In a static program, what a region decides is a tensor or a tensor array."""
    if not in_static_program():
        return item
    if type(item) is list and (sequence := sequence_in(item)) is not None:
        return TensorArray(sequence.dtype, item)
    if (parts := pytree.children(item)) is not None:
        return pytree.rebuild(pytree.outline(item), [_fetchable(part) for part in parts])
    return item.tensor if type(item) is Number else item


def _first_that_holds(pairs: Sequence[tuple[Any, Branch | None]], default: Branch | None) -> Any:
    def call(function: Branch | None) -> Any:
        return None if function is None else call_user(function)

    if not pairs:
        return call(default)
    (test, function), *rest = pairs
    functions = [function for _, function in pairs] + [default]
    return _fetchable(
        branch(test, lambda: call(function), lambda: _first_that_holds(rest, default), lambda: _slots_of(*functions))
    )


def cond(
    pred: Any,
    true_fn: Branch | None = None,
    false_fn: Branch | None = None,
    name: str | None = None,
    return_names: Sequence[str] | None = None,
) -> Any:
    """`true_fn() if pred else false_fn()`. Only the chosen one runs, and both must return the same structure."""
    for role, function in (("true_fn", true_fn), ("false_fn", false_fn)):
        if function is not None:
            _check_callable(role, function)
    return _first_that_holds([(pred, true_fn)], false_fn)


def _pairs(role: str, items: Any, default: Branch | None) -> list[tuple[Any, Branch]]:
    if not isinstance(items, list | tuple) or not items or not all(isinstance(p, tuple) and len(p) == 2 for p in items):
        raise TypeError(f"{role} must be a list of pairs, and not be empty")
    for function in [function for _, function in items] + [default] * (default is not None):
        _check_callable(f"each function of {role}, and the default,", function)
    return list(items)


def case(pred_fn_pairs: Sequence[tuple[Tensor, Branch]], default: Branch | None = None, name: str | None = None) -> Any:
    """The result of the first function whose condition holds. If none does, that of `default`, or else the last."""
    pairs = _pairs("pred_fn_pairs", pred_fn_pairs, default)
    return _first_that_holds(pairs, default) if default else _first_that_holds(pairs[:-1], pairs[-1][1])


def switch_case(
    branch_index: Tensor,
    branch_fns: Mapping[int, Branch] | Iterable[Any],
    default: Branch | None = None,
    name: str | None = None,
) -> Any:
    """The result of the function with this index. If there is none, that of `default`, or else of the highest."""
    if not isinstance(branch_index, Tensor) or not branch_index.dtype.is_integer:
        raise TypeError("branch_index must be an integer tensor")
    items = list(branch_fns.items() if isinstance(branch_fns, Mapping) else branch_fns)
    pairs = _pairs("branch_fns", list(enumerate(items)) if all(map(callable, items)) else items, default)
    indices = [index for index, _ in pairs]
    if not all(isinstance(index, int) for index in indices):
        raise TypeError(f"the indices of branch_fns must be ints, not {indices}")
    if len(set(indices)) != len(indices):
        raise ValueError(f"the indices of branch_fns must differ, but are {indices}")
    return case([(branch_index == index, function) for index, function in sorted(pairs)], default)


def _is_decided_without(condition: object, loop_vars: list[Any]) -> bool:
    """Whether a condition is a Python value that holds, although all loop variables are tensors."""
    is_python = not (isinstance(condition, Tensor) or is_placeholder(condition))
    return is_python and bool(condition) and all(isinstance(leaf, Tensor) for leaf in pytree.leaves(loop_vars))


@takes_sequences
def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    is_test: bool = False,
    name: str | None = None,
) -> list[Any]:
    """`while cond(*loop_vars): loop_vars = body(*loop_vars)`. The variables may change size, but not rank or dtype."""
    _check_callable("cond", cond)
    _check_callable("body", body)
    if not isinstance(loop_vars, list | tuple):
        raise TypeError(f"loop_vars must be a list or tuple, not {type(loop_vars).__name__}")
    if not loop_vars:
        raise ValueError("loop_vars is empty")
    recording: Any = local.state.recording
    if recording is not None:
        for leaf in pytree.leaves(list(loop_vars)):
            if isinstance(leaf, TensorArray):  # a region undoes and carries writes to a cell, but not to a list
                arrays.as_recorded(leaf, leaf.dtype)
    boxes = [Box(f"loop variable {number}", value) for number, value in enumerate(loop_vars)]
    is_static, unrolled = isinstance(recording, OpenRecording), itertools.count()

    def iteration() -> None:
        values = [box.value for box in boxes]
        if is_static:  # the body may assign into a container, which each recording of it must find as it was
            values = pytree.map_leaves(lambda leaf: leaf, values)
        results = call_user(body, *values)
        is_one = not isinstance(results, list | tuple) or isinstance(results, TensorArray)
        results = [results] if is_one else results
        if len(results) != len(boxes):
            raise ValueError(f"body returns {len(results)} values for {len(boxes)} loop variables")
        for box, result in zip(boxes, results):
            box.value = result

    def test() -> Any:
        values = [box.value for box in boxes]
        holds = call_user(cond, *values)
        if is_static and _is_decided_without(holds, values) and next(unrolled) == _MOST_UNROLLED:
            raise TypeError(f"cond must return a bool tensor, but keeps returning {holds!r}, so the loop never ends")
        return holds

    with recording.sharing_parameters(iteration) if is_static else contextlib.nullcontext(iteration) as step:
        loop(test, step, lambda: [*boxes, *_slots_of(cond, body)])
    return [_fetchable(box.value) for box in boxes]


def static_pylayer(
    forward_fn: Callable[..., Any],
    inputs: Sequence[Any],
    backward_fn: Callable[..., Any] | None = None,
    name: str | None = None,
) -> Any:
    """`forward_fn(*inputs)`, with `backward_fn` from its results' gradients to the inputs'. Without one it has none."""
    if backward_fn is None:
        with grad_mode(False):
            return call_user(forward_fn, *inputs)

    derive = backward_fn

    class Given(PyLayer):
        forward = staticmethod(lambda ctx, *args: call_user(forward_fn, *args))
        backward = staticmethod(lambda ctx, *grads: call_user(derive, *grads))

    return Given.apply(*inputs)


def Assert(cond: Tensor, data: Sequence[Tensor] | None = None, summarize: int = 20, name: str | None = None) -> None:
    """Raise ValueError when the program runs, unless `cond` holds, after printing the tensors in `data`."""
    if not isinstance(cond, Tensor) or cond.dtype is not dtypes.bool_ or cond.ir_type.numel != 1:
        raise TypeError("the condition of Assert must be a bool tensor of one element")

    def show() -> None:
        for tensor in data or ():
            Print(tensor, summarize=summarize, print_phase="forward")

    holds = P.reshape(cond, shape=())
    branch(holds, lambda: None, show)
    P.require(holds, holds, error="ValueError", problem="the condition of Assert is false")
