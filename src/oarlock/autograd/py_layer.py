"""Operations whose forward and backward the user writes."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from oarlock.core import primitives as P
from oarlock.core import pytree
from oarlock.core.autodiff.custom import attach_backward
from oarlock.core.autodiff.saving import SavingHooks, hooks_in_force
from oarlock.core.autodiff.tape import Gradients, Node
from oarlock.core.conversion import astype
from oarlock.core.mutation import write
from oarlock.core.notices import call_user, observe_attribute
from oarlock.core.shapes import expect_equal
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Tensor, wrap
from oarlock.core.views import without_gradient

__all__ = ["PyLayer", "PyLayerContext"]


class _Packed:
    """A saved tensor, as `saved_tensors_hooks` keep it."""

    def __init__(self, tensor: Tensor, hooks: SavingHooks) -> None:
        self.hooks, self.contents, self.edge = hooks, hooks.pack(tensor), tensor.grad_edge

    @classmethod
    def of(cls, item: object, hooks: SavingHooks) -> object:
        return cls(item, hooks) if isinstance(item, Tensor) else item

    def unpacked(self) -> Tensor:
        return wrap(self.hooks.unpack(self.contents).current_value(), self.edge)


class PyLayerContext:
    """Carries tensors, and any attribute, from a `PyLayer`'s forward to its backward."""

    def __init__(self) -> None:
        self.container: tuple[object, ...] = ()
        self.non_differentiable: tuple[Tensor, ...] = ()
        self.not_inplace_tensors: tuple[Tensor, ...] = ()
        self.materialize_grads = True
        self.grad_in_dtype_consistent = True
        self._output_edges: dict[int, tuple[weakref.ref[Node], int]] = {}
        """By the id of a saved output. They are weak, as the node holds this context."""

    def save_for_backward(self, *tensors: object) -> None:
        """Keep tensors for `saved_tensor`."""
        self.container = tensors
        if (hooks := hooks_in_force()) is not None:
            self.container = pytree.map_leaves(lambda item: _Packed.of(item, hooks), tensors)

    def saved_tensor(self) -> tuple[Any, ...]:
        """What `save_for_backward` was given."""

        def restored(item: Any) -> object:
            if type(item) is _Packed:
                return item.unpacked()
            reference, number = self._output_edges.get(id(item), (lambda: None, 0))
            node = reference()
            return item if node is None else wrap(item.current_value(), (node, number))

        saved: tuple[Any, ...] = pytree.map_leaves(restored, self.container)
        return saved

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """The same as `saved_tensor()`."""
        return self.saved_tensor()

    def mark_not_inplace(self, *args: Tensor) -> None:
        """Say that these inputs keep their own gradient path, even if forward changes and returns them."""
        self.not_inplace_tensors = args

    def mark_non_differentiable(self, *args: Tensor) -> None:
        """Say that these outputs need no gradient."""
        self.non_differentiable = args

    def set_materialize_grads(self, value: bool) -> None:
        """Choose whether backward gets zeros or None for an output that no gradient reached."""
        self.materialize_grads = value

    def set_grad_in_dtype_consistent(self, flag: bool) -> None:
        """Choose whether the gradients that backward gets have the outputs' dtypes. Here they always do."""
        self.grad_in_dtype_consistent = flag


def _tensors_in(item: Any) -> list[Tensor]:
    """A tensor, or a list of nothing but tensors, takes one place in backward's arguments and results."""
    parts = item if isinstance(item, list | tuple) else [item]
    return list(parts) if all(isinstance(part, Tensor) for part in parts) else []


def _regrouped(groups: Sequence[Any], flat: Sequence[Any]) -> list[Any]:
    rest = iter(flat)

    def refilled(group: object) -> object:
        return pytree.map_leaves(lambda _: next(rest), group) if _tensors_in(group) else group

    return [refilled(group) for group in groups]


class PyLayer:
    """Subclass it with static methods `forward(ctx, ...)` and `backward(ctx, *grads)`, and call `apply`."""

    @staticmethod
    def forward(ctx: PyLayerContext, *args: Any, **kwargs: Any) -> Any:
        """Compute the outputs. The tape is off."""
        raise NotImplementedError("a PyLayer must define forward")

    @staticmethod
    def backward(ctx: PyLayerContext, *args: Any) -> Any:
        """Given a gradient for each tensor output, return one for each tensor input."""
        raise NotImplementedError("a PyLayer must define backward")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, and have its outputs' gradients go through `backward`."""
        observe_attribute(cls, "forward")
        observe_attribute(cls, "backward")
        ctx = PyLayerContext()
        groups = [item for item in (*args, *kwargs.values()) if _tensors_in(item)]
        given = [tensor for group in groups for tensor in _tensors_in(group)]
        inputs = [tensor.new_cell() for tensor in given]
        versions = {id(tensor): tensor.version_counter()[0] for tensor in given if not tensor.is_leaf}
        with grad_mode(False):
            returned = call_user(cls.forward, ctx, *args, **kwargs)
        is_many = isinstance(returned, list | tuple)
        parts = list(returned) if is_many else [returned]
        originals = [tensor for part in parts for tensor in _tensors_in(part)]
        if not originals:
            raise ValueError(f"{cls.__name__}.forward must return at least one Tensor")
        fresh = [without_gradient(t) if t.grad_edge is not None else t.new_cell() for t in originals]
        types = [tensor.ir_type for tensor in fresh]
        input_types = [None if tensor.grad_edge is None else tensor.ir_type for tensor in inputs]
        output_groups = [part for part in parts if _tensors_in(part)]
        counts = [len(_tensors_in(group)) for group in groups]

        def backward(grads: Gradients) -> Gradients:
            if ctx.materialize_grads:
                grads = [P.zeros_of(type_) if grad is None else grad.new_cell() for grad, type_ in zip(grads, types)]
            found = call_user(cls.backward, ctx, *_regrouped(output_groups, grads))
            return _checked(cls.__name__, found, counts, input_types)

        attach_backward(inputs, fresh, backward, uses=[cls.backward])
        for original, tensor in zip(originals, fresh):
            if any(original is marked for marked in ctx.non_differentiable):
                tensor.grad_edge = None
            elif tensor.grad_edge is not None and original.grad_edge is None:
                ctx._output_edges[id(original)] = weakref.ref(tensor.grad_edge[0]), tensor.grad_edge[1]
        _link_changed_inputs(ctx, versions, originals, fresh)
        results = _regrouped(parts, fresh)
        return pytree.rebuild(pytree.outline(returned), results) if is_many else results[0]


def _link_changed_inputs(
    ctx: PyLayerContext, versions: dict[int, int], returned: Sequence[Tensor], outputs: Sequence[Tensor]
) -> None:
    """An input that forward changed in place and returned is an output now, so its later uses go through backward."""
    for tensor, output in zip(returned, outputs):
        is_changed = id(tensor) in versions and tensor.version_counter()[0] != versions[id(tensor)]
        if is_changed and not any(tensor is marked for marked in ctx.not_inplace_tensors):
            write(tensor, output)


def _checked(layer: str, found: object, counts: Sequence[int], types: Sequence[Any]) -> Gradients:
    """What a backward returned, as one gradient for each input tensor."""
    parts = list(found) if isinstance(found, list | tuple) else [found]
    flat = [g for part, count in zip(parts, counts) for g in ([None] * count if part is None else pytree.leaves(part))]
    if len(counts) == 1 and len(parts) == counts[0] > 1:
        parts, flat = [parts], parts
    if len(parts) != len(counts) or len(flat) != len(types):
        raise ValueError(f"{layer}.backward returns {len(parts)} gradients for {len(counts)} tensor inputs")
    grads: list[Tensor | None] = []
    for number, (grad, type_) in enumerate(zip(flat, types)):
        if grad is not None and not isinstance(grad, Tensor):
            raise TypeError(f"{layer}.backward must return tensors or None, not {type(grad).__name__}")
        if grad is None or type_ is None:
            grads.append(None)
            continue
        problem = f"{layer}.backward returns a {grad.ir_type} as the gradient of input {number}, a {type_}"
        for a, b in [(grad.ndim, type_.ndim), *zip(grad.ir_type.shape, type_.shape)]:
            expect_equal(a, b, problem)
        grads.append(astype(grad, type_.dtype))
    return grads
