"""The one owner of "when to compile": it takes a function of tensors to the compiled graphs that serve its calls.

- A function's first few shapes get exact code. After that a size that has varied is symbolic, and a float that has
  varied is an input, so that a new shape waits for no compiler. A weight's sizes are never symbolic.
- A size that is declared unknown is symbolic from the first call. If that call's shape is the only one to come for
  several calls, it earns exact code.
- A shape on which general code has done much work earns exact code.
- Every choice follows from the sequence of calls alone, so a run repeats bit for bit.

Capture finds its graphs by guards on Python's state instead, and shares `SizeHistory` for the first rule.
"""

from __future__ import annotations

import functools
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock.core.autodiff.walk import watched_by_backward
from oarlock.core.errors import GraphBreak
from oarlock.core.graph import Graph
from oarlock.core.locks import Lock
from oarlock.core.mutation import store
from oarlock.core.recording import Recording
from oarlock.core.settings import settings
from oarlock.core.size_history import Declared, SizeHistory, Symbols, without_ones
from oarlock.core.state import grad_mode, local, unrecorded
from oarlock.core.symbolic import Number
from oarlock.core.tensor import Tensor, next_stamp, wrap
from oarlock.ir import Size, TensorType, dtypes, sizes
from oarlock.ir.liveness import pruned

EVERY_OPERAND = range(1 << 62)
SHAPES_OF_AN_OPERATION = 8
"""How many get exact code. The layers of one network give an operation about so many, without any of them varying."""
_HOT_CALLS, _HOT_ELEMENTS = 16, 1 << 27
"""The calls, and the elements that they read, after which compiling for one shape takes less time than it saves."""
STEADY_CALLS = 3
"""A model whose first calls all have one shape is taken to be one whose sizes do not vary. A warm-up has few."""
_MOST_SIGNATURES = 4096
_MOST_EXACT_GRAPHS = _MOST_FAMILIES = 256
_MOST_GENERAL_GRAPHS = 16

AttributeItems = tuple[tuple[str, Any], ...]


class CallSignature(NamedTuple):
    """All that a call's graph depends on."""

    types: tuple[TensorType, ...]
    tracked: tuple[bool, ...]
    attrs: AttributeItems
    mode: Hashable


class Specialization(NamedTuple):
    graph: Graph
    types: Sequence[TensorType]
    decisions: Mapping[tuple[Size, str], bool]
    """What the recording assumed about the symbols in those types."""
    numbers: Mapping[str, float | None]
    """The float attributes. Those that are None are the inputs after the operands."""
    imported: Sequence[Tensor]
    """Outside cells that it reads, such as the random state. They are the last inputs."""
    written: Sequence[Tensor | int]
    """The outside cells and the operands that its last results replace."""

    def serves(self, signature: CallSignature) -> bool:
        known: dict[str, Any] = {}
        for pattern, actual in zip(self.types, signature.types):
            for expected, size in zip(pattern.shape, actual.shape):
                if (known.setdefault(expected.text, size) if isinstance(expected, Size) else expected) != size:
                    return False
        if any(self.numbers.get(name) not in (None, value) for name, value in signature.attrs):
            return False
        decisions = self.decisions.items()
        return all(sizes.holds(sizes.substitute(size, known), relation) == held for (size, relation), held in decisions)


AroundRecording = Callable[[CallSignature, Sequence[TensorType], Callable[[], Specialization]], Specialization]
"""Takes a call's signature, the types to specialize for, and what records that."""


class Serving:
    """One signature's graph, which is general until the signature has earned its own."""

    __slots__ = ("calls_left", "current", "numbers", "signature")

    def __init__(self, signature: CallSignature, first: Specialization) -> None:
        self.signature, self.current = signature, first
        self.numbers = [wrap(np.array(value)) for name, value in _floats(signature) if first.numbers[name] is None]
        """The inputs that a general graph takes after the operands."""
        is_general = self.numbers or sizes.symbols_of(tuple(first.types))
        elements = max(1, sum(sizes.estimate(type_.numel) for type_ in signature.types))
        self.calls_left = max(_HOT_CALLS, _HOT_ELEMENTS // elements) if is_general else -1


class _Family:
    """Signatures that differ only in sizes that may be symbolic, and in floats."""

    def __init__(self, first: CallSignature, weight: Tensor | None) -> None:
        self.first, self.history, self.exact_count = first, SizeHistory(), 0
        self.weight = None if weight is None else weakref.ref(weight)
        self.general: list[Specialization] = []
        self.varied_floats: set[str] = set()
        self.takes_float_inputs = True


class Specializer:
    """Calls `function(*tensors, **attrs)`, which gives a sequence of tensors, through compiled graphs.

    Threads may share it. What the function stores in its operands is stored in the caller's.
    """

    inputs_vary = False
    """Some layer has been given a second shape, so operations expect the same, and wait for no more of them."""

    def __init__(
        self,
        function: Callable[..., Sequence[Tensor]],
        title: str,
        *,
        is_operation: bool = False,
        weights: Container[int] = (),
        takes_float_inputs: bool = False,
        unknown_axes: Sequence[Collection[int]] = (),
        around_recording: AroundRecording = lambda signature, types, record: record(),
    ) -> None:
        """
        `weights` are the positions of operands that count as weights although they are not persistable.
        If the function `is_operation` of eager code, it meets the shapes of many layers, and its node on the tape acts
        like any operation's.
        `unknown_axes` has, for each of the first operands, the axes whose sizes are declared unknown.
        `around_recording` may change what is recorded, or find it elsewhere.
        """
        self.function, self.title, self.is_operation, self.weights = function, title, is_operation, weights
        self.takes_float_inputs = takes_float_inputs
        self.unknown_axes, self.around_recording = unknown_axes, around_recording
        self.graph_count = 0
        self._steady_calls_left = STEADY_CALLS if any(unknown_axes) else 0
        self._uses: dict[Hashable, Serving] = {}
        self._exact_keys, self._general_keys = deque[Hashable](), deque[Hashable]()
        self._families: OrderedDict[Hashable, _Family] = OrderedDict()
        self._lock = Lock()

    def __call__(self, tensors: Sequence[Tensor], attrs: AttributeItems = ()) -> list[Tensor]:
        entry, tensors = self._entry_and_inputs(tensors, attrs)
        results = entry.graph(tensors)
        if not entry.written:
            return results
        count = len(results) - len(entry.written)
        for target, value in zip(entry.written, results[count:]):
            cell = tensors[target] if isinstance(target, int) else target
            if cell.view_link is None:
                cell.hold_value(value.raw_value, cell.grad_edge)
            else:
                store(cell, value)
        return results[:count]

    def update(self, tensors: Sequence[Tensor], attrs: AttributeItems) -> None:
        """A call outside any recording, of a function that gives nothing and stores only in cells that are no views."""
        entry, tensors = self._entry_and_inputs(tensors, attrs)
        for target, array in zip(entry.written, entry.graph.untaped(tensors)):
            cell = tensors[target] if isinstance(target, int) else target
            cell.raw_value, cell.write_stamp = array, next_stamp()

    def _entry_and_inputs(
        self, tensors: Sequence[Tensor], attrs: AttributeItems
    ) -> tuple[Specialization, Sequence[Tensor]]:
        key = _key_of(tensors, attrs)
        use = self._uses.get(key) or self._new_use(key, tensors, attrs)
        entry = self.serving(use)
        if entry.imported or use.numbers:
            tensors = [*tensors, *(use.numbers if None in entry.numbers.values() else ()), *entry.imported]
        return entry, tensors

    def serving(self, use: Serving) -> Specialization:
        """What to run for one more call."""
        if self._steady_calls_left > 0:
            self._steady_calls_left -= 1
            if self._steady_calls_left == 0 and len(self._uses) == 1 and use.calls_left > 0:
                use.calls_left = 1
        use.calls_left -= 1
        if use.calls_left == 0:
            use.current = self._exact(use.signature)
        return use.current

    def _new_use(self, key: Hashable, tensors: Sequence[Tensor], attrs: AttributeItems) -> Serving:
        state = local.state
        tracked = tuple([state.grad_enabled and tensor.grad_edge is not None for tensor in tensors])
        signature = CallSignature(
            tuple([t.ir_type for t in tensors]), tracked, attrs, (settings.version, state.autocast)
        )
        persistent = {number: t for number, t in enumerate(tensors) if getattr(t, "persistable", False)}
        return self._kept(key, lambda: self._use_for(signature, persistent))

    def use_for_arrays(self, types: Sequence[TensorType], attrs: AttributeItems) -> Serving:
        """For the dispatcher, which keeps the tape itself, and runs the graph on arrays."""
        signature = CallSignature(tuple(types), (False,) * len(types), attrs, (settings.version, None))
        return self._kept(signature, lambda: self._use_for(signature, {}))

    def _kept(self, key: Hashable, make: Callable[[], Serving]) -> Serving:
        with self._lock:
            if key not in self._uses:
                use = self._uses[key] = make()
                is_exact = use.calls_left < 0
                keys = self._exact_keys if is_exact else self._general_keys
                keys.append(key)
                if len(keys) > (_MOST_EXACT_GRAPHS if is_exact else _MOST_SIGNATURES):
                    del self._uses[keys.popleft()]
            return self._uses[key]

    def _use_for(self, signature: CallSignature, persistent: Mapping[int, Tensor]) -> Serving:
        """The graph for a signature that has none yet. `persistent` has the operands that are parameters or buffers."""
        family = self._family_of(signature, persistent)
        varying: list[dict[int, Hashable]] = [
            {**family.history.note(number, type_)} for number, type_ in enumerate(signature.types)
        ]
        for axes, unknown, type_ in zip(varying, self.unknown_axes, signature.types):
            axes.update({axis: Declared(axis) for axis in unknown if axis < type_.ndim})
        family.varied_floats.update(name for name, _ in set(_floats(signature)) - set(_floats(family.first)))
        is_fixed = not any(varying) and not family.varied_floats
        has_float_inputs = family.varied_floats and family.takes_float_inputs and not any(varying)
        if is_fixed or (family.exact_count < self._exact_shapes() and not has_float_inputs):
            family.exact_count += 1
            return Serving(signature, self._exact(signature))
        found = next((entry for entry in family.general if entry.serves(signature)), None)
        if found is None:
            found = self._general(signature, family, varying)
            family.general = [*family.general[1 - _MOST_GENERAL_GRAPHS :], found]
        return Serving(signature, found)

    def _exact_shapes(self) -> int:
        """How many of a family's first shapes get exact code."""
        if any(self.unknown_axes):
            return 0
        return SHAPES_OF_AN_OPERATION if self.is_operation and not Specializer.inputs_vary else 1

    def _family_of(self, signature: CallSignature, persistent: Mapping[int, Tensor]) -> _Family:
        types = [
            type_
            if number in persistent or number in self.weights or settings.uses_devices
            else (type_.dtype, type_.ndim)
            for number, type_ in enumerate(signature.types)
        ]
        attrs = [
            name if self.takes_float_inputs and type(value) is float else (name, value)
            for name, value in signature.attrs
        ]
        key, weight = (*types, signature.tracked, *attrs, signature.mode), next(iter(persistent.values()), None)
        family = self._families.get(key) or self._families.setdefault(key, _Family(signature, weight))
        self._families.move_to_end(key)
        if len(self._families) > _MOST_FAMILIES:
            self._families.popitem(last=False)
        is_same_layer = weight is not None and family.weight is not None and family.weight() is weight
        if is_same_layer and self.is_operation and signature.types != family.first.types:
            Specializer.inputs_vary = True
        return family

    def _exact(self, signature: CallSignature) -> Specialization:
        return self._specialized(signature, Recording(), signature.types, ())

    def _general(
        self, signature: CallSignature, family: _Family, varying: Sequence[Mapping[int, Hashable]]
    ) -> Specialization:
        def record(float_inputs: Iterable[str]) -> Specialization:
            recording = Recording()
            symbols = Symbols(recording.hints)
            types = [symbols.general(t, without_ones(t, axes)) for t, axes in zip(signature.types, varying)]
            recording.is_trying = bool(float_inputs)
            return self._specialized(signature, recording, types, set(float_inputs))

        if family.takes_float_inputs and family.varied_floats:
            try:
                return record(family.varied_floats)
            except GraphBreak:  # Python needs the number
                family.takes_float_inputs = False
        return record(())

    def _specialized(
        self, signature: CallSignature, recording: Recording, types: Sequence[TensorType], float_inputs: Container[str]
    ) -> Specialization:
        record = functools.partial(self._record, signature, recording, types, float_inputs)
        found = self.around_recording(signature, types, record)
        self.graph_count += 1
        return found

    def _record(
        self, signature: CallSignature, recording: Recording, types: Sequence[TensorType], float_inputs: Container[str]
    ) -> Specialization:
        recording.checks_writes, frame = False, recording.frame
        try:
            with unrecorded(), recording.active(), grad_mode(True in signature.tracked):
                operands = [frame.argument(type_, tracked=flag) for type_, flag in zip(types, signature.tracked)]
                attrs = {
                    name: Number(frame.argument(TensorType(dtypes.float64, ()))) if name in float_inputs else value
                    for name, value in signature.attrs
                }
                outputs = list(self.function(*operands, **attrs))
                watched = watched_by_backward(outputs, [*operands, *outputs]) if self.is_operation else []
                changed = [n for n, cell in enumerate(operands) if cell.raw_value is not frame.block.arguments[n]]
                outside = [cell for cell, _ in frame.undo.values()]
                updates = [*[operands[number] for number in changed], *outside]
                results = [recording.operand(tensor) for tensor in outputs + updates]
        finally:
            frame.roll_back()
        differentiable = [output.grad_edge is not None for output in outputs] + [False] * len(updates)
        donations = {} if True in differentiable else dict(enumerate(changed, len(outputs)))
        further_inputs = [False] * (len(frame.block.arguments) - len(operands)) if watched else []
        watched[len(operands) : len(operands)] = further_inputs
        graph = Graph(
            pruned(frame.block, results),
            self.title,
            donations=donations,
            differentiable=differentiable,
            watched=watched,
            is_operation=self.is_operation,
        )
        numbers = {name: None if name in float_inputs else value for name, value in _floats(signature)}
        imported = [entry.tensor for entry in frame.imports.values()]
        return Specialization(graph, types, recording.decisions, numbers, imported, [*changed, *outside])


def _key_of(tensors: Sequence[Tensor], attrs: AttributeItems) -> Hashable:
    """Stands for a call's signature, and is quicker to make. A value that stayed in a variable could not be donated."""
    state = local.state
    is_taping = state.grad_enabled
    key: list[Hashable] = [attrs, settings.version, state.autocast]
    for tensor in tensors:
        value = tensor.raw_value
        if type(value) is not np.ndarray or tensor.view_link is not None or state.recording is not None:
            value = tensor.current_value()
        key += value.shape, value.dtype, is_taping and tensor.grad_edge is not None
    return tuple(key)


def _floats(signature: CallSignature) -> list[tuple[str, float]]:
    return [(name, value) for name, value in signature.attrs if type(value) is float]
