"""Replay: a call that goes straight to the compiled graph, because the guards of an earlier one hold.

Both halves are generated as flat Python. The guards return the outside objects that the other half needs; that
one runs the graph, stores what the function wrote, and builds its result.
"""

from __future__ import annotations

import dataclasses
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard, cast

from oarlock.capture.guards import BY_VALUE, SINGLETONS, contents_of, refill
from oarlock.capture.purity import is_plain_mapping, is_plain_object
from oarlock.capture.recording import DIFFERS, Capture, NeedsEager
from oarlock.capture.segment import Flow, Segment, as_sizes, resolve_presence, shape_carrier_array, with_sizes
from oarlock.capture.sharing import Sharing, share
from oarlock.core import pytree
from oarlock.core.autodiff.tape import Leaf
from oarlock.core.control import arrays
from oarlock.core.control.joining import sequence_in
from oarlock.core.errors import warn
from oarlock.core.symbolic import is_placeholder
from oarlock.core.tensor import CLEARED, Tensor, wrap
from oarlock.core.tensor_shape import ElementCount
from oarlock.core.views import View, arrangement_of, root_of, view_of
from oarlock.core.weak_link import WeakLink
from oarlock.ir import Size, Value, sizes

if TYPE_CHECKING:
    from oarlock.sparse.storage import SparseTensor


_MAY_BE_A_COPY = "a tensor condition decides whether a result shares its data with another tensor"


class Unreplayable(Exception):
    """The call is right as it ran, but a later one could not be reproduced without Python."""


@dataclasses.dataclass(slots=True)
class Replay:
    guards: Callable[..., Any]
    run: Callable[..., Any]
    subjects: list[str]
    """What each line of the guards checks."""
    pinned: list[weakref.ref[Any]]
    writes: bool
    was_used: bool = False


class Result:
    """A call's result, taken apart into what the graph must compute and the Python that puts it together."""

    def __init__(self, capture: Capture, result: Any) -> None:
        self.capture = capture
        self.tensors: dict[int, Tensor] = {}
        self.lists: dict[int, tuple[list[Any], tuple[Tensor, Tensor]]] = {}
        self.numbers: dict[int, Tensor] = {}
        self.is_transparent = True
        """Nothing in it could hide a recorded tensor."""
        self._seen: set[int] = set()
        self._visit(result)
        for item in (*capture.written_cells(), *capture.tracer.writes.values()):
            self._visit(item)
        self._check_lists()
        self.shares, self.doubt = self._find_sharing()
        for flag in (*[found.applies for found in self.shares], self.doubt):
            self._visit(flag)
        self._cut_private_views()

    def _check_lists(self) -> None:
        """A list that holds a sequence leaves the graph as copies of its items."""
        capture = self.capture
        if self.lists:
            roots = {id(root_of(tensor)) for tensor in self.tensors.values()}
            is_seen = any(id(t) in roots or capture.tracer.is_outside(t) for t in capture.listed_tensors())
            is_beside_carry = any(id(result) in roots for result in capture.possible_sharing.results())
            if capture.lists_share_items or is_seen or is_beside_carry:
                capture.differs_from_eager("returns a list that a tensor condition extends, whose items may be shared")

    def _find_sharing(self) -> Sharing:
        capture, possible = self.capture, self.capture.possible_sharing
        is_all_known = capture.is_replayable and self.is_transparent
        tensors = [*self.tensors.values(), *(() if is_all_known else possible.results())]
        sharing = possible.among(
            tensors, lambda tensor: tensor in capture.guards or getattr(tensor, "persistable", False)
        )
        if sharing.doubt is not None and is_all_known and capture.assume(~sharing.doubt, _MAY_BE_A_COPY):
            return sharing._replace(doubt=None)
        return sharing

    def settle(self) -> None:
        """Finish what the graph left, once the tensors have their data."""
        for found in self.shares:
            share(*found)
        if self.doubt is not None:
            warn_of_copy(self.doubt)

    def _visit(self, item: Any) -> None:
        if id(item) in self._seen or _is_constant(item):
            return
        self._seen.add(id(item))
        parts: Any = ()
        if is_placeholder(item):
            parts = [self.numbers.setdefault(id(item), item.as_tensor())]
        elif sequence_in(item) is not None:
            parts = self.lists.setdefault(id(item), (item, arrays.flattened(item[0])))[1]
        elif isinstance(item, Tensor):
            parts = getattr(item, "_parts", None) or (item.grad_presence, item.grad_slot)
            if _is_recorded(item):
                self.tensors[id(item)] = item
                if item not in self.capture.guards:
                    parts = [*parts, *item.user_attributes().values()]
        elif not self.capture.tracer.is_outside(item):
            parts = _parts_of(item)
            self.is_transparent &= parts is not None
        for part in parts or ():
            self._visit(part)

    def _cut_private_views(self) -> None:
        """A view of something that nobody else can reach is as good as a tensor of its own, and is cheaper."""
        if not self.is_transparent or not self.capture.is_replayable:
            return
        views = [tensor for tensor in self.tensors.values() if tensor.view_link is not None]
        holders = Counter(id(root_of(tensor)) for tensor in self.tensors.values())
        for tensor in views:
            tensor.current_value()
            root = root_of(tensor)
            if type(root.raw_value) is Value and holders[id(root)] == 1 and id(root) not in self.capture.frame.undo:
                tensor.view_link = None
            while _is_recorded(parent := tensor.view_link and tensor.view_link.parent):
                tensor = self.tensors.setdefault(id(parent), parent)


class Writer:
    """Writes a replay, from a segment that is compiled and has not run yet."""

    def __init__(self, capture: Capture, segment: Segment, result: Result) -> None:
        self.capture, self.guards, self.segment, self.result = capture, capture.guards, segment, result
        self.needed: dict[str, None] = {}
        self.constants: dict[str, Any] = {}
        self.before: list[str] = []
        self.after: list[str] = []
        self.built: dict[int, str] = {}
        self.symbols: set[str] = set()
        self.taken: set[int] = set()
        """The graph's results whose cells are handed out as they are."""

    def replay(self, returned: Any) -> Replay:
        capture = self.capture
        self._guard_objects()
        self._guard_tensors()
        for action, is_late in capture.repeated:
            (self.after if is_late else self.before).append(f"{self._constant(action)}()")
        operands = [self._operand(found) for found in self.segment.imports]
        operands += [f"wrap(shape_carrier_array({self._need(name)}))" for name in self.segment.carried_sizes]
        operands += map(self._constant, self.segment.constants)
        self._write_cells()
        self._write_objects()
        final = self._build(returned)
        for found in self.result.shares:
            self.after.append(f"share({self._listed(found)})")
        if self.result.doubt is not None:
            self.after.append(f"warn_of_copy({self._build(self.result.doubt)})")
        call = self._call_graph(operands)
        needed = "".join(f"{name}, " for name in self.needed)
        body = "\n".join(f"    {line}" for line in (*self.before, *call, *self.after, f"return {final}"))
        namespace = self.constants | {
            f.__name__: f
            for f in (
                wrap,
                shape_carrier_array,
                resolve_presence,
                refill,
                _view,
                _bump,
                share,
                warn_of_copy,
                NeedsEager,
            )
        }
        exec(compile(f"def replay({needed}):\n{body}", __file__, "exec"), namespace)
        subjects = [what for _, what in self.guards.lines]
        return Replay(
            self.guards.compile(f"({needed})"),
            namespace.pop("replay"),
            subjects,
            self.guards.pinned,
            bool(capture.frame.undo or capture.tracer.writes.owners),
        )

    def _call_graph(self, operands: list[str]) -> list[str]:
        if not self.segment.graph:
            return []
        capture, call = self.capture, f"results = {self._constant(self.segment.graph)}([{', '.join(operands)}])"
        if capture.can_restart and (capture.tracer.has_put_off or capture.owner.is_optional):
            return [f"try: {call}", "except Exception as error: raise NeedsEager.after(error)"]
        return [call]

    def _constant(self, value: Any) -> str:
        self.constants[f"k{len(self.constants)}"] = value
        return f"k{len(self.constants) - 1}"

    def _need(self, name: str) -> str:
        self.needed[name] = None
        return name

    def _outside(self, item: Any) -> str:
        return self._need(self.guards.variable(item))

    # Outside objects that the function writes

    def _guard_objects(self) -> None:
        guards, writes = self.guards, self.capture.tracer.writes
        for container in guards.changed_containers():
            if id(container) not in writes.containers:
                raise Unreplayable(f"changes {guards.paths[id(container)]}")
        if writes.outdated_by_themselves():
            raise Unreplayable("counts or collects something in Python from call to call")
        for owner in writes.owners:
            guards.require_distinct(owner)

    def _write_objects(self) -> None:
        writes, stores = self.capture.tracer.writes, []
        for write in writes.attributes.values():
            owner, value = self._outside(write.owner), self._build(write.value)
            stores.append(f"{self._constant(write.setter)}({owner}, {write.name!r}, {value})")
        for container in writes.changed_containers():
            stores.append(f"refill({self._outside(container)}, [{self._listed(contents_of(container))}])")
        self.after += stores

    # Guards on tensors

    def _entry_state(self, tensor: Tensor) -> dict[str, Any]:
        return self.capture.frame.undo.get(id(tensor), (None, vars(tensor)))[1]

    def _guard_tensors(self) -> None:
        capture, guards = self.capture, self.guards
        imports = [found for found in capture.frame.imports.values() if not _is_anchor(found)]
        for found in {id(found.tensor): found for found in imports}.values():
            self._guard_tensor(found.tensor, found.argument.type)
        for (size, relation), outcome in capture.decisions.items():
            text = size.text
            for name, function in sizes.FUNCTIONS.items():
                text = text.replace(f"{name}(", f"{guards.constant(function)}(")
            guards.require(f"({text} {relation} 0) is {outcome}", "a size that decides what Python does")
        special = {id(cell): cell for cell in capture.written_cells()}
        if capture.walked:
            special |= {id(found.tensor): found.tensor for found in imports if found.edge}
        if any(self._entry_state(cell).get("view_link") for cell in capture.written_cells()):
            raise Unreplayable("writes to a tensor that shares its data with another from outside")
        others = {id(found.tensor): found.tensor for found in imports if id(found.tensor) not in special}
        if special and len(special) + len(others) > 1:
            lists = [f"({''.join(guards.variable(t) + ', ' for t in group.values())})" for group in (special, others)]
            if not _are_separate(list(special.values()), list(others.values())):
                raise Unreplayable("writes to a tensor that shares its data with another from outside")
            guards.require(f"{guards.constant(_are_separate)}({', '.join(lists)})", "which tensors share their data")
        elif special and capture.frame.undo:
            guards.require(f"{guards.variable(*special.values())}.view_link is None", "which tensors share their data")

    def _guard_tensor(self, tensor: Tensor, type_: Any) -> None:
        guards, state = self.guards, self._entry_state(tensor)
        name = guards.variable(tensor)
        path, edge = guards.paths[id(tensor)], state.get("grad_edge")
        guards.define("t", f"{name}.raw_value", path)
        guards.require(f"t.dtype == {guards.constant(type_.dtype.numpy)}", f"the dtype of {path}")
        if sizes.symbols_of(type_):
            guards.require(f"t.ndim == {type_.ndim}", f"the shape of {path}")
            for axis, size in enumerate(type_.shape):
                if isinstance(size, Size) and size.text not in self.symbols:
                    self.symbols.add(size.text)
                    guards.define(size.text, f"t.shape[{axis}]", path)
        guards.require(f"t.shape == {type_.shape}", f"the shape of {path}")
        if type_.dtype.is_inexact:
            guards.require(f"{name}.grad_edge is {'not None' if edge else 'None'}", f"stop_gradient of {path}")
        else:
            guards.require(f"{name}.wants_grad is {state.get('wants_grad', False)}", f"stop_gradient of {path}")
        is_leaf = edge is not None and isinstance(edge[0], Leaf) and edge[0].tensor() is tensor
        if edge is not None and self.capture.walked:
            if not is_leaf:
                raise Unreplayable(f"differentiates inside, and {path} is the result of operations outside")
            hooks = edge[0].hooks and {output: dict(found) for output, found in edge[0].hooks.items()}
            guards.require(
                f"(t := {name}.grad_edge[0]).hooks == {guards.constant(hooks)} and t.tensor() is {name}",
                f"the hooks of {path}",
            )
        elif edge is not None and id(tensor) in self.capture.frame.undo:
            guards.require(f"{name}.is_leaf is {is_leaf}", f"whether {path} is a leaf")

    # The graph's inputs and outputs

    def _operand(self, found: Any) -> str:
        if _is_anchor(found):
            if found.edge[0].tensor() is not None:
                raise Unreplayable("returns or keeps a tensor that it made a leaf")
            return self._constant(wrap(found.value))
        name, state = self._outside(found.tensor), self._entry_state(found.tensor)
        repeated = self.capture.repeated
        has_changed = found.stamp != state.get("write_stamp", 0) and all(is_late for _, is_late in repeated)
        if has_changed and (not repeated or sum(other.tensor is found.tensor for other in self.segment.imports) > 1):
            raise Unreplayable("reads a tensor before and after Python changes it")
        return name if found.edge is not None or state.get("grad_edge") is None else f"wrap({name}.current_value())"

    def _write_cells(self) -> None:
        """Add the lines that change outside tensors as the recorded call did.

        For `w.scale_(0.5)` and then `w.stop_gradient = True`, where the guards call `w` by the name `v3`:

            _bump(v3, 1)                           # before the graph, so that older backwards see the write
            v3.hold_value(results[0].raw_value, v3.grad_edge)  # after it
            v3.stop_gradient = True
        """
        stores = []
        for cell, fields in self.capture.frame.undo.values():
            name, output = self._outside(cell), self.segment.outputs.get(id(cell))
            if bumps := cell.version_counter()[0] - self.capture.versions.get(id(cell), 0):
                self.before.append(f"_bump({name}, {bumps})")
            if cell.view_link is not None and cell.view_link != fields.get("view_link"):
                raise Unreplayable("makes a tensor from outside a view of another")
            is_flag_change = output is None or output.flow is Flow.KEPT or cell.parked_edge != fields.get("parked_edge")
            was_stopped = fields.get("grad_edge") is None and not fields.get("wants_grad")
            is_stopped = cell.grad_edge is None and not cell.wants_grad
            if output is not None:
                is_kept = output.flow is Flow.KEPT or (output.flow is Flow.NOWHERE and is_flag_change)
                if output.flow is Flow.KEPT and cell.grad_edge != fields.get("grad_edge") and not was_stopped:
                    raise Unreplayable("gives a tensor from outside the gradient of another")
                edge = f"{name}.grad_edge" if is_kept else self._edge(output)
                stores.append(f"{name}.hold_value(results[{output.number}].raw_value, {edge})")
            if is_flag_change and was_stopped != is_stopped:
                (stores if is_stopped else self.before).append(f"{name}.stop_gradient = {is_stopped}")
            if cell.grad_slot is not fields.get("grad_slot"):
                stores.append(f"{name}.grad_slot = {self._build(cell.grad_slot)}")
            if cell.grad_presence is not fields.get("grad_presence"):
                raise Unreplayable("changes a gradient that may not exist")
            if isinstance(cell.grad_slot, Tensor) and cell.grad_slot.grad_presence is not None:
                stores.append(f"resolve_presence([{name}])")
        self.after += stores

    def _edge(self, output: Any) -> str:
        return (
            "None"
            if output.flow is Flow.NOWHERE
            else f"{self._constant(output)}.edge_for(results[{output.number}], None)"
        )

    # The result

    def _build(self, item: Any) -> str:
        """An expression for a new copy of something that the first call made."""
        if _is_constant(item):
            return self._constant(item)
        if id(item) not in self.built:
            self.built[id(item)] = ""
            expression = self._expression(item)
            self.built[id(item)] = name = f"r{len(self.after)}"
            self.after.append(f"{name} = {expression}")
            if _is_recorded(item) and item.grad_presence is not None:
                self.after.append(f"{name}.grad_presence = {self._build(item.grad_presence)}")
            if _is_recorded(item) and not self._is_outside(item):
                for key, value in item.user_attributes().items():
                    self.after.append(f"vars({name})[{key!r}] = {self._build(value)}")
        if not self.built[id(item)]:
            raise Unreplayable("returns something that contains itself")
        return self.built[id(item)]

    def _listed(self, items: Iterable[Any]) -> str:
        return "".join(f"{self._build(item)}, " for item in items)

    def _is_outside(self, item: Any) -> bool:
        return id(item) in self.capture.frame.undo or self.capture.tracer.is_outside(item)

    def _expression(self, item: Any) -> str:
        if is_placeholder(item):
            return f"{self._build(self.result.numbers[id(item)])}.raw_value.item()"
        if id(item) in self.result.lists:
            elements, shapes = map(self._build, self.result.lists[id(item)][1])
            return f"{self._constant(arrays.unflattened)}({elements}, {shapes})"
        if isinstance(item, Tensor) and "_parts" in vars(item) and item not in self.guards:
            sparse = cast("SparseTensor", item)
            if sizes.symbols_of(as_sizes(sparse._layout)):
                raise Unreplayable("returns a sparse tensor whose size varies")
            shell = sparse._with_parts((None, None))  # type: ignore[arg-type]
            return f"{self._constant(shell)}._with_parts({self._build(sparse._parts)})"
        if self._is_outside(item):
            return self._outside(item)
        if isinstance(item, Tensor):
            return self._tensor(item)
        return self._object(item)

    def _object(self, item: Any) -> str:
        kind = type(item)
        if kind is dict:
            return "{" + "".join(f"{self._build(key)}: {self._build(value)}, " for key, value in item.items()) + "}"
        if kind in (list, tuple):
            return f"[{self._listed(item)}]" if kind is list else f"({self._listed(item)})"
        if is_plain_object(item) or is_plain_mapping(item):
            contents = self._listed(contents_of(item)) if isinstance(item, dict) else ""
            return f"{self._constant(_instance)}({self._constant(kind)}, {self._build(vars(item))}, [{contents}])"
        if (parts := pytree.children(item)) is not None:
            return f"{self._constant(pytree.rebuild)}({self._constant(pytree.outline(item))}, [{self._listed(parts)}])"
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
                    if found.edge == tensor.grad_edge and not _is_anchor(found)
                ]
                if not sources:
                    raise Unreplayable("returns a tensor that it made a leaf")
                own = f"wrap({own}.raw_value, {self._outside(sources[0])}.grad_edge)"
            elif output.flow is Flow.GRAPH and output.number not in self.taken:
                self.taken.add(output.number)
                self.after.append(f"if {own}.grad_edge is None: {own}.grad_edge = {self._edge(output)}")
            else:
                own = f"wrap({own}.raw_value, {self._edge(output)})"
        if view is None or view.parent is None:
            return own
        steps = with_sizes(view.steps, {})
        symbols = sizes.symbols_of(tuple(tuple(attrs.values()) for _, attrs in steps))
        if not symbols <= self.symbols:
            raise Unreplayable("returns a view whose place depends on a tensor's value")
        known = ", ".join(f"{name!r}: {self._need(name)}" for name in sorted(symbols))
        return f"_view({self._build(view.parent)}, {self._constant(steps)}, {{{known}}}, {own})"


def warn_of_copy(applies: Tensor) -> None:
    if applies.raw_value:
        warn(f"{DIFFERS}: {_MAY_BE_A_COPY}, and the caller gets a copy", RuntimeWarning)


def _parts_of(item: Any) -> Sequence[Any] | None:
    """All that an object holds, or None if that cannot be known."""
    if is_plain_object(item) or is_plain_mapping(item):
        return [*vars(item).values(), *(contents_of(item) if isinstance(item, dict) else ())]
    return contents_of(item) if type(item) is dict else pytree.children(item)


def _is_constant(item: object) -> bool:
    return type(item) in (*BY_VALUE, *SINGLETONS, float, ElementCount) or item is CLEARED


def _is_recorded(item: Any) -> TypeGuard[Tensor]:
    """Whether it is a dense tensor that has no data yet."""
    return isinstance(item, Tensor) and "_parts" not in vars(item) and type(item.raw_value) is Value


def _is_anchor(found: Any) -> bool:
    return found.edge is not None and isinstance(found.edge[0], Leaf) and "_is_anchor" in vars(found.tensor)


def _are_separate(special: Any, others: Any) -> bool:
    """Whether no tensor of the first kind shares its data with another of either."""
    ids = set(map(id, special))
    if len(ids) < len(special) or any(
        [tensor.view_link is not None and root_of(tensor) is not tensor for tensor in special]
    ):
        return False
    return ids.isdisjoint([id(tensor if tensor.view_link is None else root_of(tensor)) for tensor in others])


def _bump(cell: Tensor, count: int) -> None:
    cell.version_counter()[0] += count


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
