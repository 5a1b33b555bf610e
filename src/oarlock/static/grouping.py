"""A recording that gathers what one call of the API records into a group. See `groups` and `forms`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from oarlock.core import primitives as P
from oarlock.core import pytree
from oarlock.core.autodiff.tape import Leaf
from oarlock.core.dispatch import Op
from oarlock.core.random import generator
from oarlock.core.state import thread_setting
from oarlock.core.tensor import Tensor
from oarlock.interop.identity import identity
from oarlock.ir import Kind, Operation, Value
from oarlock.ir.sizes import symbols_of
from oarlock.nn.functional.common import biased_product
from oarlock.static.editable import EditableRecording
from oarlock.static.forms import Form, form_of_call
from oarlock.static.groups import Facade, group_of

Result = TypeVar("Result")


def _product_then_sum(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Paddle's programs have a linear layer as two operations, and so the patterns that users write do."""
    with thread_setting("autocast", None):
        return x @ weight + bias


class GroupingRecording(EditableRecording):
    def __init__(self) -> None:
        super().__init__()
        self._members: list[Operation] | None = None
        """What the call that is being gathered has recorded."""

    def api_call(
        self, key: object, run: Callable[..., Result], args: Sequence[object], kwargs: Mapping[str, object]
    ) -> Result:
        if self.is_gathering:
            return run(*args, **kwargs)
        form = form_of_call(key, args, kwargs)
        return run(*args, **kwargs) if form is None else self.as_one(form, lambda: run(*args, **kwargs))

    def as_one(self, form: Form, run: Callable[[], Result]) -> Result:
        """Record a function as the operation that a form describes."""
        operands = [tensor.current_value() for _, tensor in form.tensors()]
        state = generator.cell
        with self._gathering() as members:
            found = run()
            results = [leaf for leaf in pytree.leaves(found) if isinstance(leaf, Tensor)]
            for result in results:
                result.current_value()  # a view is only computed when it is needed
        is_named = len(members) == 1 and identity(members[0]).name == form.full_name
        is_plain = all(type(result) is Tensor for result in results) and not any(
            result is tensor for result in results for _, tensor in form.tensors()
        )
        if results and is_plain and not is_named:
            self._group(members, form.facade(len(results)), operands, results, state.raw_value)
        return found

    def apply(self, op: Op, operands: Sequence[Tensor], attrs: dict[str, object]) -> object:
        """What makes unknown sizes broadcast becomes part of the operation that needs it."""
        is_layer = op is biased_product and len(operands) == 3 and len({x.dtype for x in operands}) == 1
        if is_layer and not (self.is_gathering or self.trusts_sizes):
            return _product_then_sum(*operands)
        may_align = op.broadcasts and not self.is_gathering and not self.trusts_sizes
        if not (may_align and symbols_of(tuple(x.ir_type for x in operands if isinstance(x, Tensor)))):
            return super().apply(op, operands, attrs)
        values = [tensor.current_value() for tensor in operands if isinstance(tensor, Tensor)]
        with self._gathering() as members:
            result = super().apply(op, operands, attrs)
        is_aligned = any(member.definition is not P.detach for member in members[:-1])
        if is_aligned and isinstance(result, Tensor) and members[-1].definition is op:
            name, operand_names, attributes, result_names = identity(members[-1])
            form = Form(name, dict(zip(operand_names, operands)), attributes)
            self._group(members, form.facade(len(result_names)), values, [result], None)
        return result

    @property
    def is_gathering(self) -> bool:
        return self._members is not None

    @contextlib.contextmanager
    def _gathering(self) -> Iterator[list[Operation]]:
        outer, members = self._members, list[Operation]()
        self._members = members
        try:
            yield members
        finally:
            self._members = outer

    def append(self, operation: Operation) -> Operation:
        super().append(operation)
        if self._members is not None:
            self._members.append(self.frame.block.ops[-1] if self.is_speculative else self.last_placed)
        return operation

    def _group(
        self,
        members: Sequence[Operation],
        facade: Facade,
        operands: Sequence[Value],
        results: Sequence[Tensor],
        state: Value | None,
    ) -> None:
        if not self._can_group(members):
            return
        values, frame = [tensor.current_value() for tensor in results], self.frame
        if self.is_speculative:
            del frame.block.ops[len(frame.block.ops) - len(members) :]
        else:
            self.take_back(members)
        group = group_of(members, facade, operands, values, state)
        group.location = self.where()
        for old, new, tensor in zip(values, group.results, results):
            if new is not old:
                self._pass_on(tensor, old, new)
        for member in members:
            if member.definition is P.detach:  # so that later operations do not lean on this one's insides
                frame.shared.pop(member.operands[0], None)
        if self.is_speculative:
            frame.block.ops.append(group)
        else:
            self.place(group)

    def _can_group(self, members: Sequence[Operation]) -> bool:
        """Not if a member has blocks for the user to see, or if something else has come between them."""
        if any(op.definition.communicates or (op.regions and op.definition.kind is Kind.CONTROL) for op in members):
            return False
        if self.is_speculative:
            return not members or self.frame.block.ops[-len(members) :] == list(members)
        users = {use.op for op in members for value in op.results for use in self.body.uses(value)}
        return all(op in self.body for op in members) and users <= set(members)

    def _pass_on(self, tensor: Tensor, old: Value, new: Value) -> None:
        """Make a result that was only another cell for a value hold a value of its own."""
        tensor.raw_value, edge = new, tensor.grad_edge
        self.frame.carries_gradient[new] = edge is not None
        if not self.is_speculative:
            if self.cells.get(old) is tensor:
                del self.cells[old]
            self.cells[new] = tensor
            if edge is not None and not isinstance(edge[0], Leaf):
                self.edges[new] = edge
