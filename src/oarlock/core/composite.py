"""Composites: Paddle-level operations written over primitives, which stay one operation until `decompose`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, overload

from oarlock.core.autodiff.region_node import RegionNode
from oarlock.core.autodiff.rules import NodeTemplate, Rules
from oarlock.core.autodiff.tape import Gradients, Node
from oarlock.core.autodiff.walk import pull_back, watched_by_backward
from oarlock.core.dispatch import Op, Result, Tensors
from oarlock.core.evaluate import evaluate
from oarlock.core.locks import cached_property
from oarlock.core.primitives import require_size
from oarlock.core.recording import Recording, trace
from oarlock.core.settings import settings
from oarlock.core.specialize import AttributeItems, Specializer
from oarlock.core.state import grad_mode, local
from oarlock.core.symbolic import wrap_size
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import Attributes, Block, Dim, Kind, Operation, Type, sizes
from oarlock.ir.graph import Data, RegionRunner

FUSE_FROM = 1 << 14
"""The operand size, in elements, from which eager code gains by compiling a composite."""


def when_large(*operands: Tensor, **attrs: object) -> bool:
    for tensor in operands:  # noqa: SIM110 (a generator would slow every small call)
        if getattr(tensor.raw_value, "size", 0) >= FUSE_FROM:
            return True
    return False


def always(*operands: Tensor, **attrs: object) -> bool:
    """For what NumPy has no quick way to do at any size."""
    return True


class Expansion(NamedTuple):
    block: Block
    tracked: list[bool]
    """Which results carry a gradient."""
    watched: list[bool]
    """Which operands, then results, the gradient reads."""


class Composite(Op[Result]):
    regions_are_implied = True
    fuses: Callable[..., bool] | None = None
    """Given the operands and attributes, whether eager code runs it as compiled kernels. See `when_large`."""

    def __init__(self, function: Callable[..., Any], vjp: Rules | None, name: str | None) -> None:
        super().__init__(function, Kind.COMPOSITE, vjp, name)
        self.function = function
        self._cached_expansion = functools.lru_cache(maxsize=512)(self._expansion)
        self._eager_template = functools.lru_cache(maxsize=512)(self._template_for)

    def __call__(self, *operands: Tensor | None, **attrs: object) -> Result:
        tensors: Any = operands
        while tensors and tensors[-1] is None:
            tensors = tensors[:-1]
        for tensor in tensors:
            if not isinstance(tensor, Tensor):
                raise self.bad_operands(tensors)
        recording = local.state.recording
        if recording is None:
            if self.fuses is not None and self.fuses(*tensors, **attrs):
                results = self._compiled(tensors, tuple(attrs.items()))
                return results[0] if self.result_count == 1 else tuple(results)  # type: ignore[return-value]
            if self.result_count == 1 and not self.rules.exist:  # `_inline`, made short for the common case
                return self.function(*tensors, **attrs).new_cell()  # type: ignore[no-any-return]
        elif self._stays_whole(recording, tensors):
            return recording.apply(self, tensors, attrs)  # type: ignore[no-any-return]
        return self._inline(tensors, attrs)  # type: ignore[no-any-return]

    def _stays_whole(self, recording: Recording, operands: Sequence[Tensor]) -> bool:
        if recording.is_final:  # a region's gradient is derived from its block, which must keep the rule
            return recording.is_speculative and self.uses_own_vjp and any(_tracked(operands))
        decomposes = settings.decompose_forward and recording.ends  # a static program waits for `decompose`
        return not decomposes or self.name in settings.kept_composites

    @property
    def uses_own_vjp(self) -> bool:
        return self.rules.exist and (not settings.decompose_backward or self.name in settings.kept_composites)

    def _inline(self, operands: Sequence[Tensor], attrs: Attributes) -> Any:
        recording = local.state.recording
        may_attach = recording is None or recording.is_final  # elsewhere the rule would be lost with the operation
        if not (may_attach and self.uses_own_vjp and any(_tracked(operands))):
            results = self._results(operands, attrs)
        else:
            with grad_mode(False):
                results = [wrap(result.current_value()) for result in self._results(operands, attrs)]
            tracked = tuple([operand.grad_edge is not None for operand in operands])
            types, result_types = (tuple([tensor.ir_type for tensor in tensors]) for tensors in (operands, results))
            template_for = self._template_for if recording else self._eager_template
            if template := template_for(tracked, types, result_types, tuple(attrs.items())):
                node = template.attach(operands, [operand.current_value() for operand in operands], attrs, results)
                node.location = recording.where() if recording else None
        return results[0] if self.result_count == 1 else tuple(results)

    def _template_for(
        self, tracked: tuple[bool, ...], types: Sequence[Type], result_types: Sequence[Type], attrs: AttributeItems
    ) -> NodeTemplate | None:
        """Eager nodes share one only if their `attrs` agree too, as it stands for them in a compiled backward."""
        return self.node_template(tracked, types, result_types)

    def _results(self, operands: Sequence[Tensor], attrs: Attributes) -> list[Tensor]:
        if local.state.recording is not None:
            attrs = {key: wrap_size(item) for key, item in attrs.items()}
        results = self.function(*operands, **attrs)
        return [result.new_cell() for result in ([results] if self.result_count == 1 else results)]

    def _expansion(
        self, types: Sequence[Type], tracked: Sequence[bool], attrs: AttributeItems, version: int
    ) -> Expansion:
        facts: list[list[bool]] = []

        def body(*operands: Tensor) -> list[Tensor]:
            results = self.function(*operands, **{key: wrap_size(item) for key, item in attrs})
            results = [results] if self.result_count == 1 else list(results)
            facts.extend(
                ([r.grad_edge is not None for r in results], watched_by_backward(results, [*operands, *results]))
            )
            return results

        # Every call shares the block, and gives it that call's line.
        return Expansion(trace(body, types, tracked, keeps_locations=False), *facts)

    def _expand(self, types: Sequence[Type], tracked: Sequence[bool], attrs: Attributes) -> Expansion:
        key = tuple(types), tuple(tracked), tuple(attrs.items()), settings.version
        is_symbolic = sizes.symbols_of(key[:3])  # then expanding makes decisions, which each recording must see
        return self._expansion(*key) if is_symbolic else self._cached_expansion(*key)

    @cached_property
    def _compiled(self) -> Specializer:
        def results_of(*operands: Tensor, **attrs: object) -> Sequence[Tensor]:
            # Only a whole operation keeps its rule, and only an expanded one can take a number as an input.
            results: Any = self(*operands, **attrs) if self.rules.exist else self.function(*operands, **attrs)
            return [result.new_cell() for result in ([results] if self.result_count == 1 else results)]

        return Specializer(
            results_of,
            self.name,
            is_operation=True,
            weights=self.weights,
            takes_float_inputs=not self.rules.exist,
        )

    def result_types(self, operands: Sequence[Type], attrs: Attributes, regions: Sequence[Block]) -> list[Type]:
        return [value.type for value in regions[0].results]

    def implied_regions(self, operands: Sequence[Type], attrs: Attributes) -> tuple[Block, ...]:
        return (self._expand(operands, [type_.dtype.is_inexact for type_ in operands], attrs).block,)

    def signature(
        self, operands: Sequence[Tensor], types: Sequence[Type], attrs: Attributes
    ) -> tuple[list[Type], Sequence[Block]]:
        expansion = self._expand(types, _tracked(operands), attrs)
        recording = local.state.recording
        assert recording is not None
        recording.frame.shared[expansion.block] = expansion
        return self.result_types(types, attrs, [expansion.block]), [expansion.block]

    def attach_recorded(self, op: Operation, operands: Sequence[Tensor], results: Sequence[Tensor]) -> Node | None:
        if self.uses_own_vjp:
            return super().attach_recorded(op, operands, results)
        assert local.state.recording is not None
        expansion = local.state.recording.frame.shared[op.regions[0]]
        node = RegionNode(op, operands, results, expansion.tracked, _pull_back_expansion)
        watched = [tensor for tensor, flag in zip([*operands, *results], expansion.watched) if flag]
        node.versions = [(counter := tensor.version_counter(), counter[0]) for tensor in watched]
        return node

    def interpret(self, op: Operation, operands: Sequence[Data], run: RegionRunner[Data]) -> list[Data]:
        return run(op.regions[0], operands)

    def replay(self, op: Operation, operands: Sequence[Tensor], sizes: Mapping[str, Dim]) -> Sequence[Tensor]:
        if not self.uses_own_vjp:
            return evaluate(op.regions[0], operands, sizes)
        for inner in op.regions[0].ops:  # the new expansion trusts its sizes, so the old one's checks must stay
            if inner.definition is require_size:
                require_size.replay(inner, [], sizes)
        return super().replay(op, operands, sizes)


def _pull_back_expansion(op: Operation, operands: list[Tensor], grads: Gradients, wanted: Sequence[bool]) -> Gradients:
    return pull_back(lambda inputs: evaluate(op.regions[0], inputs), operands, wanted, grads)


def _tracked(operands: Sequence[Tensor]) -> tuple[bool, ...]:
    enabled = local.state.grad_enabled
    return tuple([enabled and not tensor.stop_gradient and tensor.grad_edge is not None for tensor in operands])


@overload
def composite(  # type: ignore[overload-overlap]  # 1 is an int too
    vjp: Rules | None = None, *, name: str | None = None, result_count: Literal[1] = 1, **traits: object
) -> Callable[[Callable[..., object]], Composite[Tensor]]: ...
@overload
def composite(
    vjp: Rules | None = None, *, name: str | None = None, result_count: int | None, **traits: object
) -> Callable[[Callable[..., object]], Composite[Tensors]]: ...
def composite(
    vjp: Rules | None = None, *, name: str | None = None, **traits: object
) -> Callable[[Callable[..., Any]], Composite]:
    """Define a composite from a pure function: tensors first, then hashable keyword-only attributes.

    Trailing operands may be None. It may not write to a tensor, draw random numbers or make a size that
    depends on data. `vjp` (see `autodiff.rules.Rules`) is optional, for speed or stability; a function that has one
    must not branch on symbolic sizes. `traits` set attributes of `Composite` and `Op`.
    """

    def define(function: Callable[..., Any]) -> Composite:
        if unknown := [trait for trait in traits if not hasattr(Composite, trait)]:
            raise TypeError(f"{function.__name__}: unknown traits {unknown}")
        definition: Composite = Composite(function, vjp, name or function.__name__.lstrip("_"))
        vars(definition).update(traits)
        return definition

    return define
