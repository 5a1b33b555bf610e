"""The tape: nodes that know how to send a gradient back to their inputs."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from oarlock.ir import Location

if TYPE_CHECKING:
    from oarlock.core.autodiff.saving import SavingHooks
    from oarlock.core.tensor import Array, Tensor

Edge: TypeAlias = "tuple[Node, int]"
"""A node, and which of its outputs."""
Gradients: TypeAlias = "Sequence[Tensor | None]"
"""None stands for a gradient that was never reached, which is not the same as zero."""

next_number = itertools.count().__next__


class Node:
    edges: Sequence[Edge | None] = ()
    number: float = -1
    """Greater than that of every node that it leads to."""
    born = 0
    """For a leaf, which has no number: when it was made."""
    output_count = 1
    location: Location | None = None
    released = False
    runs_user_code = False
    touches_a_part = False
    """It reads or replaces a part of a large first operand. See `in_place`."""
    handles_presence = False
    """Its `backward` works out for itself which gradients exist."""
    versions: Sequence[tuple[list[int], int]] = ()
    """The version counter of each tensor that `backward` reads, and what it said when that was saved."""
    hooks: dict[int, dict[int, Callable[[Tensor], Tensor | None]]] | None = None
    retainers: dict[int, weakref.ref[Tensor]] | None = None
    """Tensors that keep their gradient although they are not leaves, by output."""
    saved_values: Sequence[Any] = ()
    """All that it keeps for `backward`, as one list that can be replaced."""
    saving_hooks: SavingHooks | None = None
    """If set, `saved_values` are what these hooks made of them."""

    def backward(self, grads: Gradients, wanted: Sequence[bool]) -> Gradients:
        """The gradient for each wanted edge, given those of the outputs."""
        raise NotImplementedError

    def release(self) -> None:
        """Drop what was saved."""
        self.released = True

    def form(self) -> Hashable | None:
        """Equal for nodes whose `backward` is the same function of their `operands`. None if it cannot be recorded."""
        return None

    def operands(self, *, create_graph: bool) -> Sequence[tuple[Array, Edge | None]]:
        """What `backward` reads, and with `create_graph` where the gradient of each goes."""
        raise NotImplementedError

    def stand_in(self, operands: Sequence[Tensor]) -> Node:
        """A node without edges, whose `backward` reads these recorded tensors instead."""
        raise NotImplementedError

    def discard(self) -> None:
        """`release`, after a stand-in has done the node's work."""
        self.release()

    def exposed(self, output: int) -> Edge:
        """An edge through which the output's whole gradient passes, its uses inside this node included."""
        return self, output

    @property
    def is_stale(self) -> bool:
        for counter, version in self.versions:  # noqa: SIM110 (a generator would slow every node)
            if counter[0] != version:
                return True
        return False

    def is_stale_for(self, grads: Gradients) -> bool:
        """Whether backward would read a changed tensor, given which outputs have a gradient."""
        return self.is_stale


class Leaf(Node):
    """Where gradients end: in a tensor's `grad`."""

    def __init__(self, tensor: Tensor | None = None) -> None:
        self.tensor: Callable[[], Tensor | None] = (lambda: None) if tensor is None else weakref.ref(tensor)
        self.born = next_number()


class Carried(Leaf):
    """What a loop's body gets from the iteration before. The tape cannot see behind it while the body is recorded."""

    def __init__(self, loop_started: int) -> None:
        super().__init__()
        self.loop_started = loop_started


class Relay(Node):
    """Passes each output's gradient to the edge of the same number."""

    handles_presence = True

    def __init__(self, edges: Sequence[Edge | None]) -> None:
        self.edges, self.output_count, self.number = edges, len(edges), next_number()

    def backward(self, grads: Gradients, wanted: Sequence[bool]) -> Gradients:
        return grads

    def release(self) -> None:
        """It saves nothing, so it may be walked again."""


class Refusal(Node):
    """Stands for a part of the tape that cannot be walked, and says why."""

    def __init__(self, problem: str) -> None:
        self.problem, self.number = problem, next_number()


def versions_of(tensors: Sequence[Tensor]) -> list[tuple[list[int], int]]:
    """A node's `versions`, if its backward reads these tensors as they are now."""
    return [(counter := tensor.version_counter(), counter[0]) for tensor in tensors]


def reachable(roots: Sequence[Edge | None], stop: Callable[[Node], bool] = lambda node: False) -> list[Node]:
    """The nodes that `roots` lead to, inputs first, without looking behind those for which `stop` holds."""
    seen = {edge[0] for edge in roots if edge}
    pending = list(seen)
    while pending:
        node = pending.pop()
        if not stop(node):
            for edge in node.edges:
                if edge and edge[0] not in seen:
                    seen.add(edge[0])
                    pending.append(edge[0])
    return sorted(seen, key=lambda node: node.number)
