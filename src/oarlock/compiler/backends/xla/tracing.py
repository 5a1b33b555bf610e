"""Turns operations whose sizes are all known into one XLA computation."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from oarlock.compiler.backends.reference import run_reference
from oarlock.compiler.backends.xla import stacks
from oarlock.compiler.backends.xla.lowerings import LOWERINGS, padded
from oarlock.compiler.backends.xla.routines import ROUTINES
from oarlock.core import primitives as P
from oarlock.core.control.branch import if_else
from oarlock.core.control.loop import while_loop
from oarlock.core.control.scan_op import grouped, scan_loop
from oarlock.core.primitives.known_values import splat_of
from oarlock.core.primitives.sequences import MISSING_ELEMENT
from oarlock.ir import Attributes, Block, Kind, OpDef, Operation, SequenceType, TensorType, Type, Value
from oarlock.ir.location import located
from oarlock.ir.sizes import holds, substitute

Scalar: TypeAlias = jax.Array | np.integer[Any] | np.bool_ | int
"""A number that is either traced or already known."""
_DISCONTINUOUS = (P.floor, P.round_even, P.equal, P.reduce_max, P.reduce_min)


def _types(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]


def _is_array(type_: Type, with_stacks: bool) -> bool:
    return isinstance(type_, TensorType) or (with_stacks and stacks.can_hold(type_))


def _keep_their_sizes(sources: Sequence[Value], targets: Sequence[Value]) -> bool:
    pairs = zip(_types(sources), _types(targets))
    return all(a == b or (isinstance(a, SequenceType) and a.element is None) for a, b in pairs)


class Implemented:
    """The primitives that XLA has a counterpart of."""

    def __contains__(self, definition: object) -> bool:
        return isinstance(definition, OpDef) and (definition in LOWERINGS or definition.name in ROUTINES)


def is_traceable(op: Operation, with_stacks: bool = False) -> bool:
    """Whether XLA can run it: no host call, no size that only running it reveals, and no sequence but stacks."""
    if not all(_is_array(type_, with_stacks) for type_ in _types([*op.operands, *op.results])):
        return False
    if not op.regions:
        is_check = op.definition in (P.require, P.require_size)
        return op.definition in Implemented() or op.definition.kind is Kind.SEQUENCE or is_check
    if op.definition is scan_loop:
        return all(map(is_traceable, op.regions[0].ops))
    first_result = 1 if op.definition is while_loop else 0  # a loop's body gives its next condition first
    return all(
        _keep_their_sizes(op.operands[1:], region.arguments)
        and _keep_their_sizes(region.results[first_result:], op.results)
        and all(is_traceable(inner, with_stacks) for inner in region.ops)
        for region in op.regions
    )


def _delicate_products(block: Block) -> set[Value]:
    """The products that reach an operation for which the last bit can change everything.

    XLA repeats work in several kernels, and fuses a product with a sum in only some of them. An index and its
    interpolation weight, or a maximum and the search for it in backward, would then disagree.
    """
    feeding: set[Value] = set()
    for op in reversed(block.ops):
        passes_on = op.definition.kind in (Kind.ELEMENTWISE, Kind.VIEW, Kind.MOVEMENT)
        if op.definition in _DISCONTINUOUS or (passes_on and not feeding.isdisjoint(op.results)):
            feeding.update(value for value in op.operands if value.type.dtype.is_floating_point)
    return {value for value in feeding if value.produced_by(P.multiply) or value.produced_by(P.divide)}


def _rounded(product: jax.Array) -> jax.Array:
    """The same numbers, behind a choice that keeps the next sum from absorbing the multiplication."""
    return jnp.where(jnp.isnan(product), np.nan, product)


class Failure(NamedTuple):
    """XLA cannot raise, so the first check that fails is carried to the end, for the host to raise."""

    check: Scalar
    """Its number, counted from 1. Zero while all is well."""
    value: Scalar
    length: Scalar
    """Of the sequence that lacks an item."""


class BlockTracer:
    def __init__(self, sizes: Mapping[str, int], capacity: int, passed: Container[Operation]) -> None:
        """`capacity` is the room in each stack. `passed` has the checks that the host has made already."""
        self.sizes, self.capacity, self.passed = sizes, capacity, passed
        self._old_data: dict[Value, Any] = {}
        self._checks_heeded: dict[Value, int] = {}
        self.checks: list[Operation] = []
        self.failure = Failure(np.int32(0), np.int64(0), np.int64(0))

    def error(self, failure: Failure) -> Exception:
        op = self.checks[int(failure.check) - 1]
        if op.definition is P.sequence_write:
            return stacks.OutOfRoom(int(failure.value))
        if op.definition is P.sequence_read:
            problem = located(MISSING_ELEMENT, op.location)
            return P.requirement_error("IndexError", problem, int(failure.value), int(failure.length))
        if op.name in ROUTINES:
            return ValueError(located(ROUTINES[op.name].problem, op.location))
        problem, size = located(op.attrs["problem"], op.location), substitute(op.attrs.get("size", 0), self.sizes)
        return P.requirement_error(op.attrs["error"], problem, int(failure.value), size)

    def run_updating(self, block: Block, arguments: Sequence[Any], updates: Mapping[Value, Value]) -> list[Any]:
        """`run`, where some results replace arguments. After a failed check they have those arguments' data."""
        given = dict(zip(block.arguments, arguments, strict=True))
        self._old_data = {new: given[old] for new, old in updates.items()}
        return list(map(self._unless_failed, block.results, self.run(block, arguments)))

    def _unless_failed(self, value: Value, data: Any) -> Any:
        """The choice is made where the value is, so that its readers use the outcome.

        If a weight's update read a moment from before the choice, XLA would have to copy the old moment first.
        """
        if value not in self._old_data or self._checks_heeded.get(value, 0) == len(self.checks):
            return data
        self._checks_heeded[value] = len(self.checks)
        return jnp.where(self.failure.check == 0, data, self._old_data[value])

    def run(self, block: Block, arguments: Sequence[Any]) -> list[Any]:
        data = dict(zip(block.arguments, arguments, strict=True))
        delicate = _delicate_products(block)
        for number, op in enumerate(block.ops):
            attrs = {key: substitute(item, self.sizes) for key, item in op.attrs.items()}
            if op.definition is P.require_size and not holds(attrs["size"], attrs["relation"]):
                self._fail_if(np.True_, op, np.int64(0))  # what follows need not even have valid shapes
                unreached = {value for later in block.ops[number:] for value in later.results}
                return [self._zeros(value) if value in unreached else data[value] for value in block.results]
            data.update(zip(op.results, self._results(op, [data[value] for value in op.operands], attrs), strict=True))
            data.update((value, _rounded(data[value])) for value in op.results if value in delicate)
            data.update((value, self._unless_failed(value, data[value])) for value in op.results)
        return [data[value] for value in block.results]

    def _as(self, type_: Type, data: Any) -> Any:
        is_sequence = isinstance(type_, SequenceType)
        return stacks.conformed(data, substitute(type_, self.sizes), self.capacity) if is_sequence else data

    def _zeros(self, value: Value) -> Any:
        if isinstance(value.type, SequenceType):
            return self._as(value.type, None)
        return jnp.zeros([max(size, 0) for size in substitute(value.type.shape, self.sizes)], value.type.dtype.numpy)

    def _results(self, op: Operation, operands: list[Any], attrs: Attributes) -> Sequence[Any]:
        if op.definition is scan_loop:
            return self._scan(op, operands)
        if op.regions:
            return self._branch(op, *operands) if op.definition is if_else else self._loop(op, *operands)
        if op.definition.kind is Kind.SEQUENCE:
            return [self._on_stack(op, *operands) if operands else self._zeros(op.result)]
        if op.definition is P.require_size:
            return []
        if op.definition is P.require:
            return [self._required(op, *jnp.broadcast_arrays(*operands))]
        if op.definition not in LOWERINGS:
            return self._routine(op, operands, attrs)
        shape = substitute(op.result.tensor_type.shape, self.sizes)
        if 0 in shape:
            return [self._zeros(op.result)]
        if op.definition is P.update_slice and operands[1].size and min(attrs["steps"], default=0) > 0:
            fill = splat_of(op.operands[0])
            if fill is not None:
                return [padded(fill, operands[1], shape, **attrs)]
        return [LOWERINGS[op.definition](*operands, **attrs)]

    def _routine(self, op: Operation, operands: list[Any], attrs: Attributes) -> Sequence[Any]:
        if all(0 in substitute(value.tensor_type.shape, self.sizes) for value in op.results):
            return [self._zeros(value) for value in op.results]
        if not all(operand.size for operand in operands):  # then no element counts, as in the determinant of nothing
            return run_reference(op, [np.zeros(operand.shape, operand.dtype) for operand in operands], self.sizes)
        routine = ROUTINES[op.name]
        results = jax.tree.leaves(routine.lower(*operands, **attrs))
        if routine.problem:
            self._fail_if(results.pop(), op, np.int64(0))
        return [result.astype(value.type.dtype.numpy) for result, value in zip(results, op.results, strict=True)]

    def _required(self, op: Operation, x: jax.Array, holds: jax.Array) -> jax.Array:
        if x.size and op not in self.passed:
            self._fail_if(~holds.all(), op, x.ravel()[holds.argmin()].astype(np.int64))
        return x

    def _on_stack(self, op: Operation, stack: stacks.Stack, *others: Any) -> Any:
        type_ = op.result.type
        if op.definition in (P.sequence_read, P.sequence_read_gradient):
            type_ = SequenceType(type_.dtype, type_)
        stack = self._as(type_, stack)
        if op.definition is P.sequence_add:
            return stack.add(self._as(type_, others[0]))
        if op.definition is P.sequence_write:
            self._fail_if(others[0] >= self.capacity, op, others[0])
        elif op.definition is P.sequence_read:
            self._fail_if(~stack.holds(others[0]), op, others[0], stack.length)
        return stacks.LOWERINGS[op.definition](stack, *others)

    def _fail_if(self, fails: jax.Array | np.bool_, op: Operation, value: Scalar, length: Scalar = 0) -> None:
        self.checks.append(op)
        is_first, found = fails & (self.failure.check == 0), Failure(np.int32(len(self.checks)), value, length)
        self.failure = Failure(*[jnp.where(is_first, new, old) for new, old in zip(found, self.failure)])

    def _region(
        self, region: Block, failure: Failure, arguments: Sequence[Any], types: Sequence[Type]
    ) -> tuple[Failure, list[Any]]:
        self.failure = failure
        results = self.run(region, arguments)
        return self.failure, list(map(self._as, types, results))

    def _branch(self, op: Operation, condition: jax.Array, *captured: Any) -> list[Any]:
        types = _types(op.results)
        arms = [lambda failure, region=region: self._region(region, failure, captured, types) for region in op.regions]
        self.failure, results = lax.cond(condition, arms[0], arms[1], self.failure)
        return list(results)

    def _loop(self, op: Operation, *operands: Any) -> list[Any]:
        types = _types([op.operands[0], *op.results])
        state, captured = list(map(self._as, types, operands)), operands[len(types) :]
        self.failure, state = lax.while_loop(
            lambda carry: carry[1][0] & (carry[0].check == 0),
            lambda carry: self._region(op.regions[0], carry[0], [*carry[1][1:], *captured], types),
            (self.failure, state),
        )
        return state[1:]

    def _scan(self, op: Operation, operands: Sequence[Any]) -> list[Any]:
        (body,), (starts, sliced, captured) = op.regions, grouped(operands, op.attrs)

        def step(state: tuple[Failure, list[Any]], slices: list[Any]) -> tuple[tuple[Failure, list[Any]], list[Any]]:
            failure, results = self._region(body, state[0], [*state[1], *slices, *captured], _types(body.results))
            return (failure, results[: len(starts)]), results[len(starts) :]

        (self.failure, finals), stacked = lax.scan(step, (self.failure, starts), sliced, reverse=op.attrs["reverse"])
        return [*finals, *stacked]
