"""`grad` and `backward`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.core.autodiff import gradients
from oarlock.core.tensor import Tensor

__all__ = ["backward", "grad"]


def tensor_list(items: object, role: str, *, allows_none: bool = False) -> list[Any]:
    """One tensor or several, as a list."""
    listed = list(items) if isinstance(items, list | tuple | set) else [items]
    for item in listed:
        if not isinstance(item, Tensor) and not (allows_none and item is None):
            raise TypeError(f"{role} must be a Tensor or a list of them, but has a {type(item).__name__}")
    return listed


def _seeds(grads: object, role: str) -> list[Tensor | None] | None:
    return None if grads is None else tensor_list(grads, role, allows_none=True) or None


def _refuse_dump(path: str | None) -> None:
    if path is not None:
        raise NotImplementedError("dump_backward_graph_path is not supported")


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Tensor | Sequence[Tensor] | set[Tensor] | None = None,
    *,
    dump_backward_graph_path: str | None = None,
) -> list[Any]:
    """The gradient of the sum of `outputs` for each input. No tensor's `grad` changes."""
    _refuse_dump(dump_backward_graph_path)
    if not only_inputs:
        raise NotImplementedError("only_inputs=False is not supported")
    outputs, inputs = tensor_list(outputs, "outputs"), tensor_list(inputs, "inputs")
    if not outputs or not inputs:
        raise ValueError("grad needs at least one output and one input")
    found = gradients.gradients(
        outputs,
        inputs,
        _seeds(grad_outputs, "grad_outputs"),
        retain_graph=create_graph if retain_graph is None else retain_graph,
        create_graph=create_graph,
        blocked=() if no_grad_vars is None else tensor_list(no_grad_vars, "no_grad_vars"),
    )
    results = []
    for number, (tensor, gradient) in enumerate(zip(inputs, found)):
        problem = f"the outputs do not depend on input {number}; pass allow_unused=True to get None for it"
        if gradient is None and tensor.stop_gradient:
            problem = f"input {number} has stop_gradient=True; pass allow_unused=True to get None for it"
        results.append(gradients.settled(gradient, required=None if allow_unused else problem))
        if results[-1] is None and not allow_unused:
            raise ValueError(problem)
    return results


def backward(
    tensors: Tensor | Sequence[Tensor],
    grad_tensors: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool = False,
    *,
    dump_backward_graph_path: str | None = None,
) -> None:
    """Add the gradient of several tensors to the `grad` of every leaf that they depend on."""
    _refuse_dump(dump_backward_graph_path)
    roots = tensor_list(tensors, "tensors")
    if not roots or len(set(map(id, roots))) != len(roots):
        raise ValueError("backward needs at least one tensor, and none of them twice")
    gradients.backward(roots, _seeds(grad_tensors, "grad_tensors"), retain_graph=retain_graph)
