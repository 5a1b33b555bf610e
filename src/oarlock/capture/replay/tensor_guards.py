"""The guards on the outside tensors that a graph reads and writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.capture.recording import Capture
from oarlock.capture.restarts import Unreplayable
from oarlock.core.autodiff.tape import Leaf
from oarlock.core.builder import Import
from oarlock.core.tensor import Tensor
from oarlock.core.views import root_of
from oarlock.ir import Size, sizes


def guard_tensors(capture: Capture) -> dict[str, str]:
    """Gives the symbols that the guards define, each as the user would name it."""
    guards, symbols = capture.guards, dict[str, str]()
    imports = [found for found in capture.frame.imports.values() if not anchored_leaf(found)]
    for found in {id(found.tensor): found for found in imports}.values():
        _guard_tensor(capture, found.tensor, found.argument.type, symbols)
    for (size, relation), outcome in capture.decisions.items():
        text = size.text
        for name, function in sizes.FUNCTIONS.items():
            text = text.replace(f"{name}(", f"{guards.constant(function)}(")
        named = " and ".join(name for symbol, name in symbols.items() if symbol in size.symbols)
        guards.require(f"({text} {relation} 0) is {outcome}", f"a decision on {named}")
    _guard_sharing(capture, imports)
    return symbols


def _guard_sharing(capture: Capture, imports: Sequence[Import]) -> None:
    """The graph takes each tensor for one of its own, which matters for those that it writes or differentiates."""
    guards = capture.guards
    special = {id(cell): cell for cell in capture.written_cells()}
    if capture.walked:
        special |= {id(found.tensor): found.tensor for found in imports if found.edge}
    if any(entry_state(capture, cell).get("view_link") for cell in capture.written_cells()):
        raise Unreplayable("writes to a tensor that shares its data with another from outside")
    others = {id(found.tensor): found.tensor for found in imports if id(found.tensor) not in special}
    if special and len(special) + len(others) > 1:
        lists = [f"({''.join(guards.variable(t) + ', ' for t in group.values())})" for group in (special, others)]
        if not _are_separate(list(special.values()), list(others.values())):
            raise Unreplayable("writes to a tensor that shares its data with another from outside")
        guards.require(f"{guards.constant(_are_separate)}({', '.join(lists)})", "which tensors share their data")
    elif special and capture.frame.undo:
        guards.require(f"{guards.variable(*special.values())}.view_link is None", "which tensors share their data")


def _guard_tensor(capture: Capture, tensor: Tensor, type_: Any, symbols: dict[str, str]) -> None:
    guards, state = capture.guards, entry_state(capture, tensor)
    name = guards.variable(tensor)
    path, edge = guards.paths[id(tensor)], state.get("grad_edge")
    guards.define("t", f"{name}.raw_value", path)
    dtype = guards.constant(type_.dtype.numpy)
    guards.require(f"t.dtype is {dtype} or t.dtype == {dtype}", f"the dtype of {path}")
    if sizes.symbols_of(type_):
        guards.require(f"t.ndim == {type_.ndim}", f"the shape of {path}")
        for axis, size in enumerate(type_.shape):
            if isinstance(size, Size) and size.text not in symbols:
                symbols[size.text] = f"{path}.shape[{axis}]"
                guards.define(size.text, f"t.shape[{axis}]", path)
    guards.require(f"t.shape == {type_.shape}", f"the shape of {path}")
    guards.require(f"{name}.grad_edge is {'not None' if edge else 'None'}", f"stop_gradient of {path}")
    if not type_.dtype.is_inexact:
        guards.require(f"{name}.wants_grad is {state.get('wants_grad', False)}", f"stop_gradient of {path}")
    is_leaf = edge is not None and isinstance(edge[0], Leaf) and edge[0].tensor() is tensor
    if edge is not None and capture.walked:
        if not is_leaf:
            raise Unreplayable(f"differentiates inside, and {path} is the result of operations outside")
        hooks = edge[0].hooks and {output: dict(found) for output, found in edge[0].hooks.items()}
        guards.require(
            f"(t := {name}.grad_edge[0]).hooks == {guards.constant(hooks)} and t.tensor() is {name}",
            f"the hooks of {path}",
        )
    elif edge is not None and id(tensor) in capture.frame.undo:
        guards.require(f"{name}.is_leaf is {is_leaf}", f"whether {path} is a leaf")


def entry_state(capture: Capture, tensor: Tensor) -> dict[str, Any]:
    """Its fields as they were before the call."""
    return capture.frame.undo.get(id(tensor), (None, vars(tensor)))[1]


def anchored_leaf(found: Import) -> Leaf | None:
    """The leaf that the call made, if this input only stands for it."""
    node = found.edge and found.edge[0]
    return node if isinstance(node, Leaf) and "_is_anchor" in vars(found.tensor) else None


def _are_separate(special: Sequence[Tensor], others: Sequence[Tensor]) -> bool:
    """Whether no tensor of the first kind shares its data with another of either."""
    roots = set()
    for tensor in others:
        roots.add(id(tensor if tensor.view_link is None else root_of(tensor)))
    expected = len(roots) + len(special)
    for tensor in special:
        if tensor.view_link is not None and root_of(tensor) is not tensor:
            return False
        roots.add(id(tensor))
    return len(roots) == expected
