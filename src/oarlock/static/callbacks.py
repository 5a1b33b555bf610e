"""Operations that call Python each time the graph runs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.autograd.derivatives import tensor_list
from oarlock.core import primitives as P
from oarlock.core.autodiff.custom import attach_backward
from oarlock.core.autodiff.tape import Gradients
from oarlock.core.callback import Printer, call_python
from oarlock.core.mutation import rebind
from oarlock.core.notices import as_api_call
from oarlock.core.tensor import Array, Tensor

__all__ = ["Print", "py_func"]


def _call_backward(function: Callable[..., Any], count: int, *arrays: Array) -> list[Any]:
    """The first `count` arrays are zeros, which stand in for the gradients that `function` gives as None."""
    returned = function(*arrays[count:])
    grads = returned if isinstance(returned, list | tuple) else [returned]
    if len(grads) != count:
        raise ValueError(f"backward_func must return a gradient or None for each of {count} inputs, not {len(grads)}")
    return [zeros if grad is None else grad for zeros, grad in zip(arrays, grads)]


def py_func(
    func: Callable[..., Any],
    x: Tensor | Sequence[Tensor] | None,
    out: Tensor | Sequence[Tensor] | None,
    backward_func: Callable[..., Any] | None = None,
    skip_vars_in_backward_input: Tensor | Sequence[Tensor] | None = None,
) -> Any:
    """Make `out` hold what `func` returns for the arrays of `x`. It must already have the right shapes and dtypes.

    `backward_func` gets the arrays of `x` and `out` that are not skipped, then the gradients of `out`. It
    returns a gradient for each of `x`, where None stands for zeros.
    """
    inputs, outputs, skipped = (
        [] if items is None else tensor_list(items, "x, out and the skipped variables")
        for items in (x, out, skip_vars_in_backward_input)
    )
    results = call_python(*inputs, function=func, types=tuple(tensor.ir_type for tensor in outputs))
    if backward_func is not None:
        pairs = zip([*inputs, *outputs], [*inputs, *results])
        kept = [tensor.new_cell() for named, tensor in pairs if not any(named is other for other in skipped)]
        types = tuple(tensor.ir_type for tensor in inputs)

        def backward(grads: Any) -> Gradients:
            zeros = [P.filled(type_.shape, 0, type_.dtype) for type_ in types]
            function = functools.partial(_call_backward, backward_func, len(zeros))
            return call_python(*zeros, *kept, *grads, function=function, types=types)

        attach_backward(inputs, results, backward)
    for output, result in zip(outputs, results):
        rebind(output, result)
    return out


@as_api_call
def Print(
    input: Tensor,
    first_n: int = -1,
    message: str | None = None,
    summarize: int = 20,
    print_tensor_name: bool = True,
    print_tensor_type: bool = True,
    print_tensor_shape: bool = True,
    print_tensor_layout: bool = True,
    print_tensor_lod: bool = True,
    print_phase: str = "both",
) -> Tensor:
    """Pass a tensor on, printing it, its gradient or "both" on each of the `first_n` runs."""
    if (phase := print_phase.lower()) not in ("forward", "backward", "both"):
        raise ValueError(f"print_phase must be 'forward', 'backward' or 'both', not {print_phase!r}")

    def report(suffix: str) -> Printer:
        heading = [f"Variable: {input.name}{suffix}"] * print_tensor_name + ([message] if message else [])
        return Printer(heading, first_n or -1, summarize, print_tensor_type, print_tensor_shape)

    if phase != "backward":
        call_python(input, function=report(""), types=())
    if phase == "forward" or input.stop_gradient:
        return input.new_cell()
    result, report_gradient = input.detach().new_cell(), report("@GRAD")

    def backward(grads: Sequence[Any]) -> Gradients:
        call_python(*grads, function=report_gradient, types=())
        return grads

    attach_backward([input], [result], backward)
    return result
