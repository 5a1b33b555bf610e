"""Walks a block and writes each operation by its rule, from a table by name.

An operation without an export rule, or whose rule declines, is written as its expansion or its lowering.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from oarlock.compiler.passes import simplify
from oarlock.compiler.passes.dead_code import remove_dead_code
from oarlock.compiler.passes.decompose import pass_operands_on
from oarlock.compiler.passes.fold import fold_constant, merge_duplicate
from oarlock.core import primitives as P
from oarlock.core.autodiff.custom import custom_gradient
from oarlock.core.declaration import Declaration
from oarlock.core.primitive import Primitive
from oarlock.core.recording import trace
from oarlock.core.tensor import Tensor
from oarlock.interop.export.builder import ProgramBuilder, StoredValue
from oarlock.ir import Block, DType, Kind, Operation, RuleSet, SequenceType, TensorType, Value, dtypes
from oarlock.ir.location import located

Function = TypeVar("Function", bound=Callable[..., Any])

_MOST_DIMENSIONS = 9
"""Paddle's limit."""
_WIDER = {
    **dict.fromkeys((dtypes.bool_, dtypes.uint8, dtypes.int8, dtypes.int16), dtypes.int32),
    **dict.fromkeys((dtypes.float16, dtypes.bfloat16), dtypes.float32),
}
"""Paddle has few CPU kernels for these types."""

_tidy = RuleSet()
_tidy.rewrite(P.detach, P.opaque, P.redirect_gradient, custom_gradient)(pass_operands_on)
_tidy.rewrite(P.reshape, P.broadcast, P.cast)(simplify.drop_identity)
_tidy.rewrite(P.reshape, P.broadcast)(simplify.merge_repeated)
_tidy.rewrite(P.transpose)(simplify.merge_transposes)
_tidy.rewrite(P.where)(simplify.choose_known)
_tidy.rewrite()(fold_constant)
_tidy.rewrite()(merge_duplicate)


class ExportError(NotImplementedError):
    """A model does something that the file format cannot express."""


class _Rule(NamedTuple):
    function: Callable[..., Any]
    widens_from: int | None


_RULES: dict[str, _Rule] = {}
_DECLARED = "pd_op.*"


def export_rule(names: str, *, widens_from: int | None = 0) -> Callable[[Function], Function]:
    """Make a function the way to write the operations `names`.

    It takes the `Exporter`, the operands and the attributes, and returns the results, or None to decline. Operands
    from position `widens_from` on reach it with at least 32 bits. Results are cast back.
    """

    def register(function: Function) -> Function:
        _RULES.update(dict.fromkeys(names.split(), _Rule(function, widens_from)))
        return function

    return register


def declared_rule(function: Function) -> Function:
    """Make a function the way to write every declared operation that has no rule of its own."""
    _RULES[_DECLARED] = _Rule(function, None)
    return function


def _rule_for(op: Operation) -> _Rule | None:
    return _RULES.get(op.name) or (_RULES[_DECLARED] if isinstance(op.definition, Declaration) else None)


class Exporter(ProgramBuilder):
    op: Operation
    """The operation being written."""
    types: list[Any]
    """The types that its rule should give."""
    pads_float32 = False
    """Paddle's predictor gives such a `pad` to a oneDNN kernel that writes out of bounds."""

    def __init__(self, expands: Callable[[Operation], bool] | None = None, *, has_free_ranks: bool = False) -> None:
        """`expands` picks composites to write as their expansions although they have a rule.

        With `has_free_ranks`, the rank of a model's output may depend on its input, as Paddle allows.
        """
        super().__init__()
        self.expands, self.has_free_ranks = expands, has_free_ranks
        self.values: dict[Value, StoredValue] = {}
        self.user_op = ""
        self._last_uses: dict[Value, Operation | None] = {}
        self._is_expanding = False

    @property
    def type(self) -> Any:
        return self.types[0]

    def refuse(self, problem: str) -> ExportError:
        return ExportError(located(f"the model cannot be saved: {problem}", self.location))

    def walk(self, block: Block, arguments: Sequence[StoredValue], borrowed: Iterable[int] = ()) -> list[StoredValue]:
        """Write a block's operations here. The arguments at the `borrowed` positions are needed again afterwards."""
        block = remove_dead_code(_tidy(block))
        self._last_uses.update({value: uses[-1] for value, uses in block.uses().items() if uses})
        self._last_uses.update({block.arguments[position]: None for position in borrowed})
        self._bind(block.arguments, arguments)
        for op in block.ops:
            if not self._is_expanding:
                self.location, self.user_op = op.location or self.location, op.name.removeprefix("pd_op.")
            self._bind(op.results, self._export(op, [self.values[value] for value in op.operands]))
        return [self.values[value] for value in block.results]

    def is_last_use(self, op: Operation, position: int) -> bool:
        value = op.operands[position]
        return self._last_uses[value] is op and op.operands.count(value) == 1

    def _bind(self, values: Sequence[Value], variables: Sequence[StoredValue]) -> None:
        for value, variable in zip(values, variables, strict=True):
            self.values[value] = variable._replace(type=value.type)
            self.note_sizes(self.values[value])

    def _export(self, op: Operation, operands: list[StoredValue]) -> list[StoredValue]:
        for value in op.results:
            if isinstance(value.type, TensorType) and value.type.ndim > _MOST_DIMENSIONS:
                raise self.refuse(f"it makes a {value.type}, and Paddle allows {_MOST_DIMENSIONS} dimensions")
            if isinstance(value.type, SequenceType) and isinstance(value.type.element, SequenceType):
                raise self.refuse("Paddle has no arrays of tensor arrays")
        rule = None if self.expands and self.expands(op) else _rule_for(op)
        if rule is not None and (results := self._by_rule(rule, op, operands)) is not None:
            return results
        if op.definition.kind is Kind.COMPOSITE:
            return self._expand(op.regions[0], operands)
        if isinstance(op.definition, Primitive) and op.definition.lowering is not None:
            return self.traced_many(functools.partial(op.definition.lowering, **op.attrs), *operands)
        described = f"{op.name} of a {operands[0].type}" if operands else op.name
        within = "" if self.user_op == op.name else f", and {self.user_op} needs it"
        raise self.refuse(f"oarlock cannot write {described} to a file{within}")

    def _by_rule(self, rule: _Rule, op: Operation, operands: list[StoredValue]) -> list[StoredValue] | None:
        function, first = rule
        wider = {}
        if first is not None:
            wider = {operand.dtype: _WIDER[operand.dtype] for operand in operands[first:] if operand.dtype in _WIDER}
            operands = operands[:first] + [self.cast(x, wider.get(x.dtype, x.dtype)) for x in operands[first:]]
        declared = [value.type for value in op.results]
        outer = vars(self).get("op"), vars(self).get("types")
        self.op, self.types = op, [t._replace(dtype=wider[t.dtype]) if t.dtype in wider else t for t in declared]
        results = function(self, *operands, **op.attrs)
        self.op, self.types = outer  # type: ignore[assignment]
        if results is None:
            return None
        results = [results] if isinstance(results, StoredValue) else results
        return [self.cast(result, type_.dtype) for result, type_ in zip(results, declared, strict=True)]

    def _expand(self, block: Block, operands: Sequence[StoredValue]) -> list[StoredValue]:
        before, self._is_expanding = self._is_expanding, True
        results = self.walk(block, operands, range(len(operands)))
        self._is_expanding = before
        return results

    def traced_many(self, function: Callable[..., Any], *operands: StoredValue) -> list[StoredValue]:
        """Write what a function of tensors does."""

        def listed(*tensors: Tensor) -> Sequence[Tensor]:
            results = function(*tensors)
            return [results] if isinstance(results, Tensor) else results

        types = [operand.type for operand in operands]
        return self._expand(trace(listed, types, [False] * len(types), trusts_sizes=True, is_final=True), operands)

    def traced(self, function: Callable[..., Any], /, *operands: StoredValue, **attrs: Any) -> StoredValue:
        return self.traced_many(functools.partial(function, **attrs), *operands)[0]

    def cast(self, x: StoredValue, dtype: DType) -> StoredValue:
        return x if x.dtype is dtype else self.emit("cast", [x], x.type.with_dtype(dtype), dtype=dtype)

    def reshaped(self, x: StoredValue, shape: Sequence[Any]) -> StoredValue:
        return self.traced(P.reshape, x, shape=tuple(shape))

    def spread(self, *operands: StoredValue) -> list[StoredValue]:
        """The operands in the result's shape, for an operation that does not broadcast."""
        return [self.traced(P.broadcast, operand, shape=self.type.shape) for operand in operands]
