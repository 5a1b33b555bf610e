"""The dispatcher: every operation passes through `Op.__call__`, which either runs it or records it."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from oarlock.core.autodiff.tape import Edge, Gradients, Node, next_number
from oarlock.core.devices import DeviceArray
from oarlock.core.settings import settings
from oarlock.core.state import ThreadState, local
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import Block, OpDef, Operation, TensorType, Type, Value, dtypes
from oarlock.ir.sizes import substitute

Rules: TypeAlias = Mapping[str, Callable[..., Any]]
"""The VJP of each differentiable operand, by the operand's name.

A rule's parameters name what it reads, and only that is saved: `grad`, `out`, an operand, `<operand>_type`,
`types` (of all operands), `position` (of this operand, among `*operands`) or an attribute. With several
results, `grad` and `out` are tuples. A rule may return a gradient that is still broadcast.
"""

_MOST_PLANS = 20_000


class Kind(enum.Enum):
    """How an operation reads its operands. Passes and back ends go by this, not by names."""

    CREATION = enum.auto()
    ELEMENTWISE = enum.auto()
    REDUCTION = enum.auto()
    VIEW = enum.auto()
    MOVEMENT = enum.auto()
    CONTRACTION = enum.auto()
    SEQUENCE = enum.auto()
    CONTROL = enum.auto()
    COMPOSITE = enum.auto()
    HOST = enum.auto()
    """Has no native code: compiled programs call its reference."""


class Plan(NamedTuple):
    """How to run an operation on operands of given types, worked out once."""

    operand_types: tuple[Type, ...]
    result_types: list[Type]
    run: Callable[..., Any]


class Op(OpDef):
    """An operation that can be called on tensors: positional operands, then hashable keyword attributes."""

    kind: Kind
    broadcasts = False
    """Operands broadcast against each other, and their gradients are summed back."""
    unbroadcast_axes = 0
    """How many trailing axes take no part in broadcasting."""
    result_count: int | None = 1
    """None if it varies. Any count but 1 makes a call return a tuple."""
    differentiable_results: int | None = None
    """How many leading results carry gradients. By default, all inexact ones."""

    def __init__(self, function: Callable[..., Any], kind: Kind, vjp: Rules | None, name: str | None = None) -> None:
        super().__init__(name or function.__name__)
        self.kind, self.__doc__ = kind, function.__doc__
        self.rules = _Rules(function, vjp or {})
        self._plans: dict[Any, Plan] = {}

    def __call__(self, *operands: Tensor, **attrs: Any) -> Any:
        state = local.state
        if state.recording is not None:
            return state.recording.apply(self, operands, attrs)
        return self.run(state, operands, attrs)

    def run(self, state: ThreadState, operands: Sequence[Tensor], attrs: dict[str, Any]) -> Any:
        """The eager path, where each microsecond counts."""
        arrays, key, tracked = [], [settings.version, *attrs.items()], False
        try:
            for tensor in operands:
                if tensor._view is not None:
                    tensor._view.refresh(tensor)
                array = tensor._value
                arrays.append(array)
                key += array.shape, array.dtype
                if tensor._edge is not None:
                    tracked = True
        except AttributeError:
            raise self.bad_operands(operands) from None
        plan = self._plans.get(tuple(key)) or self._new_plan(tuple(key), arrays, attrs)
        output = state.quiet.run(plan.run, *arrays, **attrs)
        if self.result_count == 1:
            result = wrap(output if type(output) is np.ndarray else _as_value(output))
            if tracked and state.grad_enabled:
                self.attach(operands, arrays, attrs, plan.operand_types, (result,), plan.result_types)
            return result
        results = tuple([wrap(_as_value(array)) for array in output or ()])
        if tracked and state.grad_enabled:
            self.attach(operands, arrays, attrs, plan.operand_types, results, plan.result_types)
        return results

    def _new_plan(self, key: Any, arrays: list[Any], attrs: dict[str, Any]) -> Plan:
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        types = tuple(TensorType(dtypes.BY_NUMPY[array.dtype], array.shape) for array in arrays)
        results = self.checked_types(types, attrs)
        plan = self._plans[key] = Plan(types, results, self.runner(types, attrs, results))
        return plan

    def runner(self, types: Sequence[Type], attrs: dict[str, Any], results: list[Type]) -> Callable[..., Any]:
        """What computes the results from arrays of these types."""
        raise NotImplementedError

    def checked_types(self, types: Sequence[Type], attrs: Mapping[str, Any]) -> list[Type]:
        try:
            return self.result_types(types, attrs, ())
        except (TypeError, ValueError, IndexError) as error:
            operands = f" (given {', '.join(map(str, types))})" if types else ""
            raise type(error)(f"{self.name}: {error}{operands}") from None

    def bad_operands(self, operands: Sequence[Any]) -> Exception:
        for operand in operands:
            if not isinstance(operand, Tensor):
                return TypeError(f"{self.name}: expected a Tensor, not {type(operand).__name__}")
        return RuntimeError(f"{self.name}: an operand belongs to a graph, and has no data outside it")

    def before_recording(self, operands: Sequence[Tensor], attrs: dict[str, Any]) -> Any:
        """The results, if they can be had without recording this operation."""
        return None

    def signature(
        self, operands: Sequence[Tensor], types: Sequence[Type], attrs: dict[str, Any]
    ) -> tuple[list[Type], Sequence[Block]]:
        """The result types and regions with which to record it."""
        return self.checked_types(types, attrs), ()

    def replay(self, op: Operation, operands: Sequence[Tensor], sizes: Mapping[str, Any]) -> Sequence[Tensor]:
        """Do a recorded operation again on other tensors, whose sizes `sizes` relates to the recorded ones."""
        attrs = {key: substitute(item, sizes) for key, item in op.attrs.items()} if sizes else op.attrs
        results = self(*operands, **attrs)
        return (results,) if self.result_count == 1 else results  # type: ignore[no-any-return]

    def attach_recorded(self, op: Operation, operands: Sequence[Tensor], results: Sequence[Tensor]) -> Node | None:
        types = [[value.type for value in values] for values in (op.operands, op.results)]
        return self.attach(operands, op.operands, op.attrs, types[0], results, types[1])

    def attach(
        self,
        operands: Sequence[Tensor],
        values: Sequence[Any],
        attrs: Mapping[str, Any],
        operand_types: Sequence[Type],
        results: Sequence[Tensor],
        result_types: Sequence[Type],
    ) -> Node | None:
        """Put the operation on the tape, saving what the rules of its tracked operands read."""
        if not (self.rules.exist and results) or not (result_types[0].dtype.is_inexact or len(results) > 1):
            return None
        mask = tuple([tensor._edge is not None for tensor in operands])
        active, read, reads_results = self.rules.usage.get(mask) or self.rules.work_out_usage(mask)
        if True not in active:
            return None
        node = RuleNode()
        node.op, node.attrs, node.operand_types, node.result_types = self, attrs, operand_types, result_types
        node.edges = [tensor._edge if is_active else None for tensor, is_active in zip(operands, active)]
        node.number, node.output_count = next_number(), len(results)
        node.saved = {position: (values[position], operands[position]._edge) for position in read}
        watched = [operands[position] for position in read]
        if reads_results:
            node.saved_results = [result._value for result in results]
            watched += results
        node.versions = [(counter := tensor._version_counter(), counter[0]) for tensor in watched]
        for number, result in enumerate(results):
            result._edge = node.output_edge(number)
        return node


def _as_value(output: Any) -> Any:
    return output if type(output) is DeviceArray else np.asarray(output)


class _Rules:
    """An operation's VJP rules, with what each one reads."""

    def __init__(self, function: Callable[..., Any], rules: Rules) -> None:
        parameters = inspect.signature(function).parameters.values()
        self.operand_names = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.VAR_POSITIONAL)]
        self.variadic = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
        self.defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        if unknown := rules.keys() - set(self.operand_names):
            raise ValueError(f"{function.__name__} has a VJP for {sorted(unknown)}, which are not its operands")
        self.exist = bool(rules)
        self.by_name = {name: (rule, tuple(inspect.signature(rule).parameters)) for name, rule in rules.items()}
        self.usage: dict[tuple[bool, ...], tuple[tuple[bool, ...], tuple[int, ...], bool]] = {}

    def of(self, position: int) -> tuple[Callable[..., Any], tuple[str, ...]] | None:
        return self.by_name.get(self.operand_names[min(position, len(self.operand_names) - 1)])

    def work_out_usage(self, tracked: tuple[bool, ...]) -> tuple[tuple[bool, ...], tuple[int, ...], bool]:
        rules = [self.of(position) if is_tracked else None for position, is_tracked in enumerate(tracked)]
        names = {name for rule in rules if rule for name in rule[1]}
        last = len(self.operand_names) - 1
        read = tuple(p for p in range(len(tracked)) if self.operand_names[min(p, last)] in names)
        self.usage[tracked] = tuple(rule is not None for rule in rules), read, "out" in names
        return self.usage[tracked]


class RuleNode(Node):
    """One application of an operation that has VJP rules."""

    op: Op
    attrs: Mapping[str, Any]
    operand_types: Sequence[Any]
    result_types: Sequence[Any]
    saved: dict[int, tuple[Any, Edge | None]]
    saved_results: Sequence[Any] = ()

    def output_edge(self, number: int) -> Edge | None:
        limit = self.op.differentiable_results
        return (self, number) if self.result_types[number].dtype.is_inexact and number < (limit or number + 1) else None

    def release(self) -> None:
        self.released, self.saved, self.saved_results = True, {}, ()

    def backward(self, grads: Gradients, wanted: Sequence[bool]) -> Gradients:
        results: list[Tensor | None] = [None] * len(wanted)
        # An update's gradient is read before its base's is written, which can then happen in place.
        for position in range(len(wanted))[:: -1 if self.op.kind is Kind.MOVEMENT else 1]:
            if wanted[position] and (found := self.op.rules.of(position)):
                gradient = found[0](*[self._argument(name, grads, position) for name in found[1]])
                if self.op.broadcasts and gradient is not None:
                    gradient = _fitted(gradient, self.operand_types[position])
                results[position] = gradient
        return results

    def _argument(self, name: str, grads: Gradients, position: int) -> Any:
        single, rules = self.op.result_count == 1, self.op.rules
        if name == "grad":
            return grads[0] if single or self.op.differentiable_results == 1 else self._with_zeros(grads)
        if name == rules.variadic:
            return [wrap(*self.saved[p]) for p in range(rules.operand_names.index(name), len(self.edges))]
        if name in rules.operand_names:
            saved = self.saved.get(rules.operand_names.index(name))
            return saved and wrap(*saved)
        if name == "out":
            outputs = tuple(wrap(value, self.output_edge(n)) for n, value in enumerate(self.saved_results))
            return outputs[0] if single else outputs
        if name in self.attrs:
            return self.attrs[name]
        if name in ("position", "types"):
            return position if name == "position" else self.operand_types
        if name in rules.defaults:
            return rules.defaults[name]
        return self.operand_types[rules.operand_names.index(name.removesuffix("_type"))]

    def _with_zeros(self, grads: Gradients) -> tuple[Tensor, ...]:
        from oarlock.core.primitives import zeros_of

        return tuple(zeros_of(type_) if grad is None else grad for grad, type_ in zip(grads, self.result_types))


def _fitted(gradient: Tensor, operand: TensorType) -> Tensor:
    value = gradient._value
    if (value.type.shape if type(value) is Value else value.shape) == operand.shape:
        return gradient
    from oarlock.core.primitives import sum_to

    return sum_to(gradient, operand.shape)
