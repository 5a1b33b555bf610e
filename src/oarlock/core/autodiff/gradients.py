"""`backward`, `grad`, and what a tensor keeps of them."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.autodiff.compiled_walk import shortcut_for_a_walk
from oarlock.core.autodiff.custom import record_hook
from oarlock.core.autodiff.forward_mode import ForwardMode, coordinates_of
from oarlock.core.autodiff.presence import add_gradients, with_presence
from oarlock.core.autodiff.tape import Carried, Edge, Leaf, reachable
from oarlock.core.autodiff.walk import walk
from oarlock.core.errors import CaptureError, GraphBreak
from oarlock.core.primitives.row_gradient import RowGradient, make_plain
from oarlock.core.shapes import expect_equal
from oarlock.core.state import captures, in_static_program, local
from oarlock.core.tensor import CLEARED, Tensor, committed
from oarlock.core.views import without_gradient
from oarlock.ir import TensorType
from oarlock.ir.location import user_location

_hook_numbers = itertools.count()


class BackwardWatcher(Protocol):
    def gradient_is_complete(self, leaf: Tensor) -> None: ...

    def backward_has_ended(self) -> None: ...


backward_watchers: weakref.WeakValueDictionary[int, BackwardWatcher] = weakref.WeakValueDictionary()
"""By a leaf's id: who is told of a `backward` that reaches it. The watcher must keep the leaf alive."""


def _seeded(outputs: Sequence[Tensor], grads: Sequence[Tensor | None] | None) -> tuple[list[Edge], list[Tensor]]:
    if grads is not None and len(grads) != len(outputs):
        raise ValueError(f"{len(outputs)} outputs were given {len(grads)} gradients")
    roots, seeds = [], []
    for output, grad in zip(outputs, grads or [None] * len(outputs)):
        if not output.stop_gradient and output.grad_edge is not None:
            type_ = output.ir_type
            if grad is not None:
                for a, b in [(grad.ndim, type_.ndim), *zip(grad.ir_type.shape, type_.shape)]:
                    expect_equal(a, b, f"a {type_} was given a gradient of shape {grad.shape}")
            roots.append(output.grad_edge)
            seeds.append(_ones_of(type_) if grad is None else P.cast(grad, dtype=type_.dtype))
    return roots, seeds


def _ones_of(type_: TensorType) -> Tensor:
    return P.filled(type_.shape, 1, type_.dtype) if type_.shape else P.from_array(np.array(1, type_.dtype.numpy))


def _must_retain(roots: Sequence[Edge], targets: Sequence[Edge] | None) -> bool:
    """Whether the tape has to survive this walk. Refuses a walk that would need a loop's earlier iterations."""
    recording = local.state.recording
    if recording is None or not recording.is_speculative:
        return in_static_program()
    born = [node.born if isinstance(node, Leaf) else node.number for node, _ in targets or ()]
    for node in reachable(roots):
        if isinstance(node, Carried) and (targets is None or any(b < node.loop_started for b in born)):
            raise GraphBreak(
                "differentiates through earlier iterations of the loop that it is in", "do it after the loop"
            )
    return True


def backward(
    outputs: Sequence[Tensor],
    grads: Sequence[Tensor | None] | None = None,
    *,
    retain_graph: bool = False,
    create_graph: bool = False,
) -> None:
    """Add the gradient of `outputs` to the `grad` of every leaf that they depend on."""
    if (recording := local.state.recording) is not None:
        recording.before_walk(outputs)
    roots, seeds = _seeded(outputs, grads)
    retain = _must_retain(roots, None) or retain_graph or create_graph
    if backward_watchers:
        _watched_backward(roots, seeds, create_graph=create_graph, retain_graph=retain)
    else:
        shortcut = shortcut_for_a_walk()
        walk(roots, seeds, None, create_graph=create_graph, retain_graph=retain, deliver=_accumulate, shortcut=shortcut)


def _watched_backward(
    roots: Sequence[Edge], seeds: Sequence[Tensor], *, create_graph: bool, retain_graph: bool
) -> None:
    watchers: dict[BackwardWatcher, None] = {}

    def deliver(tensor: Tensor, grad: Tensor) -> None:
        _accumulate(tensor, grad)
        if (watcher := backward_watchers.get(id(tensor))) is not None:
            watchers[watcher] = None
            watcher.gradient_is_complete(tensor)

    walk(
        roots,
        seeds,
        None,
        create_graph=create_graph,
        retain_graph=retain_graph,
        deliver=deliver,
        is_urgent=lambda leaf: id(leaf.tensor()) in backward_watchers,
        shortcut=shortcut_for_a_walk(),
    )
    for watcher in watchers:
        watcher.backward_has_ended()


def gradients(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor | Edge | None],
    grads: Sequence[Tensor | None] | None = None,
    *,
    retain_graph: bool = False,
    create_graph: bool = False,
    blocked: Sequence[Tensor] = (),
) -> list[Tensor | None]:
    """The gradient of `outputs` for each input, or None where they do not depend on it. See also `settled`."""
    if (recording := local.state.recording) is not None:
        recording.before_walk([item for item in (*outputs, *inputs, *blocked) if isinstance(item, Tensor)])
    edges = [exposed_edge(item) if isinstance(item, Tensor) else item for item in inputs]
    stops = [edge for tensor in blocked if (edge := exposed_edge(tensor))]
    roots, seeds = _seeded(outputs, grads)
    targets = [edge for edge in edges if edge]
    retain, shortcut = _must_retain(roots, targets) or retain_graph, shortcut_for_a_walk()
    has_a_choice = create_graph and retain and not stops and not in_static_program()
    if has_a_choice and recording and not recording.is_speculative and (coordinates := coordinates_of(inputs)):
        results = ForwardMode.of(recording).gradients(roots, seeds, coordinates)
    else:
        found = iter(
            walk(
                roots, seeds, targets, create_graph=create_graph, retain_graph=retain, blocked=stops, shortcut=shortcut
            )
        )
        results = [next(found) if edge else None for edge in edges]
    return [None if grad is None else _own_cell(grad, create_graph) for grad in results]


def _own_cell(grad: Tensor, keep_graph: bool) -> Tensor:
    return with_presence(grad.new_cell() if keep_graph else without_gradient(grad), grad.grad_presence)


def settled(grad: Tensor | None, *, required: str | None = None) -> Tensor | None:
    """A gradient as Python sees it: None if a tensor condition cut it off.

    Finding that out is a graph break. Where it is `required`, or breaks are not allowed, the graph instead
    raises ValueError if it is absent.
    """
    if grad is None or grad.grad_presence is None:
        return grad
    recording, present = local.state.recording, grad.grad_presence
    if recording is not None and (required or not recording.may_break or recording.is_speculative):
        problem = required or "a gradient is read that is None, because a tensor condition skipped every use"
        P.require(present, present, error="ValueError", problem=problem)
        return grad
    exists = bool(present)
    grad.before_change()
    grad.grad_presence = None
    return grad if exists else None


def exposed_edge(tensor: Tensor) -> Edge | None:
    """The edge through which all of a tensor's gradient passes, even what arises inside a compiled call."""
    if tensor.stop_gradient or tensor.grad_edge is None:
        return None
    tensor.grad_edge = tensor.grad_edge[0].exposed(tensor.grad_edge[1])
    return tensor.grad_edge


def stored_gradient(tensor: Tensor) -> Any:
    """What the `grad` slot holds: None, `CLEARED`, or a tensor that may carry a presence bit."""
    if (recording := local.state.recording) is not None:
        recording.gradient_is_read(tensor)
    return tensor.grad_slot


def gradient_of(tensor: Tensor) -> Tensor | None:
    """The `grad` slot as a tensor, for optimizers. An update must be predicated on any `grad_presence`."""
    grad = stored_gradient(tensor)
    return P.zeros_of(tensor.ir_type) if grad is CLEARED else grad


def set_gradient(tensor: Tensor, grad: Any) -> None:
    if local.state.recording is None:
        tensor.grad_slot = grad
    elif grad is not stored_gradient(tensor):
        tensor.before_change()
        tensor.grad_slot = grad


def _accumulate(tensor: Tensor, grad: Tensor) -> None:
    old = stored_gradient(tensor)
    if isinstance(old, Tensor):
        total = add_gradients(old, grad)
        assert total is not None
        old.hold_value(total.raw_value, total.grad_edge)
        old.grad_presence = total.grad_presence
    elif type(grad) is RowGradient:
        set_gradient(tensor, grad.again())
    else:
        fresh = _own_cell(grad, local.state.grad_enabled)
        set_gradient(tensor, with_presence(fresh, None) if old is CLEARED else fresh)


def clear_gradient(tensor: Tensor, set_to_zero: bool = True) -> None:
    """Make `grad` zeros, or None. A gradient that is already None stays so."""
    grad = stored_gradient(tensor)
    if grad is None:
        return
    if set_to_zero and grad is not CLEARED and grad.grad_presence is not None:
        set_gradient(tensor, with_presence(P.zeros_of(tensor.ir_type), grad.grad_presence))
    else:
        set_gradient(tensor, CLEARED if set_to_zero else None)


def _read_grad(tensor: Tensor) -> Tensor | None:
    tensor = committed(tensor) if captures else tensor
    grad = settled(gradient_of(tensor))
    set_gradient(tensor, grad)
    make_plain(grad)
    return grad


def _write_grad(tensor: Tensor, grad: Tensor | None) -> None:
    if grad is not None and (not isinstance(grad, Tensor) or grad.shape != tensor.shape):
        raise ValueError(f"the gradient of a {tensor.ir_type} must be None or a tensor of that shape")
    set_gradient(tensor, None if grad is None else grad.new_cell())


class HookHandle:
    """Removes a gradient hook."""

    def __init__(self, hooks: dict[int, Any] | None, key: int) -> None:
        self._hooks, self._key = hooks, key

    def remove(self) -> bool:
        if self._hooks is None:
            raise CaptureError("a gradient hook that became part of a graph cannot be removed", user_location())
        if (recording := local.state.recording) is not None:
            recording.interrupt_softly(GraphBreak("removes a gradient hook"))
        return self._hooks.pop(self._key, None) is not None


def register_hook(tensor: Tensor, hook: Callable[[Tensor], Tensor | None]) -> HookHandle:
    """Call `hook` with the tensor's gradient whenever that is computed. What it returns replaces the gradient."""
    if tensor.stop_gradient:
        raise RuntimeError("a hook cannot be registered on a tensor with stop_gradient=True")
    if (recording := local.state.recording) is not None and record_hook(recording, tensor, hook):
        return HookHandle(None, 0)
    edge, key = exposed_edge(tensor), next(_hook_numbers)
    if edge is None:
        return HookHandle({}, key)
    edge[0].hooks = edge[0].hooks or {}
    hooks = edge[0].hooks.setdefault(edge[1], {})
    hooks[key] = hook
    return HookHandle(hooks, key)


def retain_grads(tensor: Tensor) -> None:
    """Keep the gradient in `grad` although the tensor is not a leaf."""
    if not tensor.is_leaf and (recording := local.state.recording) is not None:
        recording.interrupt_softly(GraphBreak("calls retain_grads()"))
    edge = exposed_edge(tensor)
    if edge is not None and not isinstance(edge[0], Leaf):
        edge[0].retainers = (edge[0].retainers or {}) | {edge[1]: weakref.ref(tensor)}


def _backward(
    self: Tensor, grad_tensor: Tensor | None = None, retain_graph: bool = False, create_graph: bool = False
) -> None:
    """Add this tensor's gradient to the `grad` of every leaf that it depends on."""
    backward([self], [grad_tensor], retain_graph=retain_graph, create_graph=create_graph)


def _attach() -> None:
    members = {"grad": property(_read_grad, _write_grad), "backward": _backward, "register_hook": register_hook}
    members |= {"retain_grads": retain_grads, "clear_gradient": clear_gradient, "clear_grad": clear_gradient}
    for name, member in members.items():
        setattr(Tensor, name, member)


_attach()
