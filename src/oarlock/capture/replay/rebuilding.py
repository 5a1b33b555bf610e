"""Writes the lines of a replay that make anew what the recorded call made."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, cast

from oarlock.capture.guards import contents_of, refill
from oarlock.capture.purity import is_plain_mapping, is_plain_object
from oarlock.capture.replay.result import Result, is_constant, is_recorded
from oarlock.capture.replay.source import Source
from oarlock.capture.replay.tensor_guards import anchored_leaf
from oarlock.capture.restarts import Unreplayable
from oarlock.capture.segment import (
    Flow,
    Segment,
    SegmentOutput,
    as_sizes,
    with_sizes,
)
from oarlock.core import pytree
from oarlock.core.control import arrays
from oarlock.core.symbolic import is_placeholder
from oarlock.core.tensor import Tensor, wrap
from oarlock.core.views import View, arrangement_of, view_of
from oarlock.core.weak_link import WeakLink
from oarlock.ir import sizes

if TYPE_CHECKING:
    from oarlock.sparse.storage import SparseTensor


class Rebuilder:
    def __init__(self, source: Source, segment: Segment, result: Result, symbols: set[str]) -> None:
        """`symbols` are those that the guards define."""
        self.source, self.segment, self.result, self.symbols = source, segment, result, symbols
        self.capture, self.guards = result.capture, result.capture.guards
        self.built: dict[int, str] = {}
        self.taken: set[int] = set()
        """The graph's results whose cells are handed out as they are."""
        source.uses(wrap, pytree.rebuild, _instance, _view)

    @property
    def is_taped(self) -> bool:
        """Whether the graph's `results` are tensors. Otherwise arrays will do, which is quicker."""
        return True in self.segment.differentiable

    def data(self, output: SegmentOutput) -> str:
        return f"results[{output.number}].raw_value" if self.is_taped else f"results[{output.number}]"

    def edge(self, output: SegmentOutput) -> str:
        if output.flow is Flow.NOWHERE:
            return "None"
        on_tape = f"results[{output.number}].grad_edge" if self.is_taped else "None"
        return f"{self.source.constant(output)}.edge_for({on_tape}, None)"

    def build(self, item: Any) -> str:
        """An expression for a new copy of something that the first call made."""
        if is_constant(item):
            return self.source.constant(item)
        if id(item) not in self.built:
            self.built[id(item)] = ""
            expression = self._expression(item)
            self.built[id(item)] = name = f"r{len(self.source.after)}"
            self.source.after.append(f"{name} = {expression}")
            if is_recorded(item) and item.grad_presence is not None:
                self.source.after.append(f"{name}.grad_presence = {self.build(item.grad_presence)}")
            if is_recorded(item) and not self._is_outside(item):
                for key, value in item.user_attributes().items():
                    self.source.after.append(f"vars({name})[{key!r}] = {self.build(value)}")
        if not self.built[id(item)]:
            raise Unreplayable("returns something that contains itself")
        return self.built[id(item)]

    def listed(self, items: Iterable[Any]) -> str:
        return "".join(f"{self.build(item)}, " for item in items)

    def _is_outside(self, item: Any) -> bool:
        return id(item) in self.capture.frame.undo or self.capture.tracer.is_outside(item)

    def _expression(self, item: Any) -> str:
        if is_placeholder(item):
            return f"{self.build(self.result.numbers[id(item)])}.raw_value.item()"
        if id(item) in self.result.lists:
            elements, shapes = map(self.build, self.result.lists[id(item)][1])
            return f"{self.source.constant(arrays.unflattened)}({elements}, {shapes})"
        if isinstance(item, Tensor) and "_parts" in vars(item) and item not in self.guards:
            sparse = cast("SparseTensor", item)
            if sizes.symbols_of(as_sizes(sparse._layout)):
                raise Unreplayable("returns a sparse tensor whose size varies")
            shell = sparse._with_parts((None, None))  # type: ignore[arg-type]
            return f"{self.source.constant(shell)}._with_parts({self.build(sparse._parts)})"
        if self._is_outside(item):
            return self.source.outside(item)
        if isinstance(item, Tensor):
            return self._tensor(item)
        return self._object(item)

    def _object(self, item: Any) -> str:
        kind = type(item)
        if kind is dict:
            return "{" + "".join(f"{self.build(key)}: {self.build(value)}, " for key, value in item.items()) + "}"
        if kind in (list, tuple):
            return f"[{self.listed(item)}]" if kind is list else f"({self.listed(item)})"
        if is_plain_object(item) or is_plain_mapping(item):
            contents = self.listed(contents_of(item)) if isinstance(item, dict) else ""
            return f"_instance({self.source.constant(kind)}, {self.build(vars(item))}, [{contents}])"
        if (parts := pytree.children(item)) is not None:
            return f"rebuild({self.source.constant(pytree.outline(item))}, [{self.listed(parts)}])"
        raise Unreplayable(f"returns a {kind.__name__}")

    def _tensor(self, tensor: Tensor) -> str:
        view, output = tensor.view_link and tensor.view_link.up_to_date(), self.segment.outputs.get(id(tensor))
        if type(tensor) is not Tensor:
            raise Unreplayable(f"returns a new {type(tensor).__name__}")
        if tensor.grad_slot is not None or tensor.wants_grad:
            raise Unreplayable("returns a tensor that has a gradient of its own")
        own = "None"
        if output is not None:
            own = f"results[{output.number}]"
            if output.flow is Flow.KEPT:
                sources = [
                    found.tensor
                    for found in self.capture.frame.imports.values()
                    if found.edge == tensor.grad_edge and not anchored_leaf(found)
                ]
                if not sources:
                    raise Unreplayable("returns a tensor that it made a leaf")
                own = f"wrap({self.data(output)}, {self.source.outside(sources[0])}.grad_edge)"
            elif output.flow is Flow.GRAPH and output.number not in self.taken:
                self.taken.add(output.number)
                self.source.after.append(f"if {own}.grad_edge is None: {own}.grad_edge = {self.edge(output)}")
            else:
                own = f"wrap({self.data(output)}, {self.edge(output)})"
        if view is None or view.parent is None:
            return own
        steps = with_sizes(view.steps, {})
        symbols = sizes.symbols_of(tuple(tuple(attrs.values()) for _, attrs in steps))
        if not symbols <= self.symbols:
            raise Unreplayable("returns a view whose place depends on a tensor's value")
        known = ", ".join(f"{name!r}: {self.source.need(name)}" for name in sorted(symbols))
        return f"_view({self.build(view.parent)}, {self.source.constant(steps)}, {{{known}}}, {own})"


def _view(parent: Tensor, steps: Any, known: dict[str, int], own: Tensor | None) -> Tensor:
    steps = with_sizes(steps, known) if known else steps
    if own is None:
        return view_of(parent, *steps)
    own.view_link = View(WeakLink(parent), steps, parent.write_stamp, True, arrangement_of(parent))
    return own


def _instance(kind: Any, fields: dict[str, Any], contents: list[Any]) -> Any:
    made = (dict if issubclass(kind, dict) else object).__new__(kind)
    vars(made).update(fields)
    if contents:
        refill(made, contents)
    return made
