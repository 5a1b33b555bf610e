"""Records a function once and for all, from descriptions of its inputs: to be saved, or looked at."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable, Hashable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from oarlock.capture.function import Converted
from oarlock.capture.recording import Capture
from oarlock.core import primitives as P
from oarlock.core import pytree
from oarlock.core.builder import attribute_key
from oarlock.core.control import arrays
from oarlock.core.control.joining import sequence_in
from oarlock.core.errors import CaptureError, GraphBreak
from oarlock.core.recording import Recording
from oarlock.core.state import grad_mode
from oarlock.core.symbolic import is_placeholder
from oarlock.core.tensor import Tensor
from oarlock.ir import Block, Location, Operation, TensorType, Type, Value, sizes
from oarlock.ir.liveness import pruned
from oarlock.ir.numbering import Numbering
from oarlock.jit.arguments import Arguments, declared, is_part_of, named, specs_in
from oarlock.jit.python_state import PythonState
from oarlock.jit.static_function import StaticFunction
from oarlock.nn.layer.layers import Layer
from oarlock.static.extraction import without_dependents
from oarlock.static.input_spec import InputSpec


class _Call(NamedTuple):
    inputs: list[Value]
    outputs: list[Value]


class Recorded(NamedTuple):
    block: Block
    """Takes the inputs, then the weights. Returns the flattened outputs, a dict's in the order of its keys."""
    inputs: list[InputSpec]
    weights: list[Tensor]


_LONG_RUN = 1_000_000
"""How many calls ahead a model's counters are set, to see whether its results would change by then."""


class _Export(Capture):
    outlives_python = True

    def __init__(self, target: Any) -> None:
        super().__init__(Converted(_source_of(target), "export", full_graph=True))
        self.guards.watch(self.owner.function, "", "self")
        self.target, self.state = target, PythonState(_layer_of(target))
        self.effects: dict[str, Location | None] = {}
        """What the model did in Python that might make its next call differ."""

    def effect(self, reason: str) -> None:
        if self._muted:
            return
        if self.is_speculative or self.is_trying:
            super().effect(reason)
        self.effects.setdefault(reason, self.where())

    def changes(self, owner: object, reason: str) -> None:
        if self.tracer.is_outside(owner):
            self.state.remember(owner)
        super().changes(owner, reason)

    def call_model(self, arguments: Arguments, types: Sequence[TensorType]) -> _Call:
        """Record one call, on new arguments of the block. What it writes to buffers is not kept."""
        inputs = [self.frame.argument(type_) for type_ in types]
        values, given = [tensor.raw_value for tensor in inputs], iter(inputs)
        args, kwargs = pytree.map_leaves(lambda leaf: next(given) if isinstance(leaf, InputSpec) else leaf, arguments)
        outputs = [self.operand(tensor) for tensor in _outputs(self.call(self.target, *args, **kwargs))]
        self.frame.roll_back()
        return _Call(values, outputs)

    def check_repeats(self, first: _Call, call_again: Callable[[], _Call]) -> None:
        """Refuse a model whose next call, or a call much later, would compute something else."""
        effects, before = dict(self.effects), {(id(c.fields), c.name): c.value for c in self.state.numbers()}
        with contextlib.redirect_stdout(io.StringIO()):
            repeats = self._agree(first, call_again())
            steps = [(c, c.value - before.get((id(c.fields), c.name), c.value)) for c in self.state.numbers()]
            if repeats and any(step for _, step in steps):
                for counter, step in steps:
                    dict.__setitem__(counter.fields, counter.name, counter.value + step * _LONG_RUN)
                repeats = self._agree(first, call_again())
        if not repeats:
            raise CaptureError(
                "a saved model cannot do Python's work, but this one computes something else from call to call:"
                f" it {' and '.join(list(effects)[:3])}",
                next(iter(effects.values())),
                "pass what varies as an input, and draw random numbers with paddle's functions",
            )

    def _agree(self, first: _Call, later: _Call) -> bool:
        """Whether the later call does to its inputs what the first did to its own, and reads nothing of those."""
        block = self.frame.block

        def outputs_of(call: _Call) -> list[Hashable]:
            positions = {value: position for position, value in enumerate(call.inputs)}
            numbers = numbering.of_block(block, [positions.get(value, value) for value in block.arguments])
            return [numbers[value] for value in call.outputs]

        numbering = Numbering(_attributes_of)
        return outputs_of(first) == outputs_of(later)

    def interrupt_softly(self, cause: GraphBreak) -> None:
        Recording.interrupt(self, cause)

    def input_type(self, tensor: Tensor) -> Type:
        return Recording.input_type(self, tensor)

    def unless_testing(self, training: Callable[..., Any], testing: Callable[..., Any], operands: Sequence[Any]) -> Any:
        return testing(*operands)  # eval mode misses `F.dropout(x)`, and layers that are not sublayers


def _attributes_of(op: Operation) -> Hashable:
    if op.definition is P.constant:
        return op.result.type, op.attrs["value"].tobytes()
    return attribute_key(op.attrs)


def _layer_of(target: Any) -> Layer | None:
    owner = target if isinstance(target, Layer) else getattr(_source_of(target), "__self__", None)
    return owner if isinstance(owner, Layer) else None


def _forward_of(target: Any) -> Any:
    return target.forward if isinstance(target, Layer) else target


def _source_of(target: Any) -> Any:
    """The function, as it was written, that a call of `target` runs."""
    function = _forward_of(target)
    return getattr(function, "dygraph_function", function)


def arguments_for(target: Any, input_spec: Sequence[Any] | None) -> Arguments:
    """Those of `input_spec`, or else those that `to_static` was told or last recorded a call with."""
    if input_spec is not None:
        return Arguments(declared(input_spec), {})
    function = _forward_of(target)
    if isinstance(function, StaticFunction) and function._input_spec:
        return Arguments(function._input_spec, {})
    if isinstance(function, StaticFunction) and function._last_recorded is not None:
        return function._last_recorded
    raise ValueError("the inputs are not known: pass input_spec, or call the converted function first")


def _outputs(result: Any) -> Iterator[Tensor]:
    if (sequence := sequence_in(result)) is not None:
        yield arrays.joined(sequence, 0, stack=True)
    elif isinstance(result, Tensor):
        yield result
    elif is_placeholder(result):
        yield result.as_tensor()
    else:
        parts = [result[key] for key in sorted(result)] if isinstance(result, dict) else pytree.children(result)
        yield from (tensor for part in parts or () for tensor in _outputs(part))


@contextlib.contextmanager
def _evaluating(target: Any) -> Iterator[None]:
    owner = _layer_of(target)
    layers = [] if owner is None else owner.sublayers(include_self=True)
    modes = [(layer, layer.training) for layer in layers]
    try:
        for layer in layers:
            layer.training = False
        yield
    finally:
        for layer, training in modes:
            layer.training = training


def _arguments_to_save(target: Any, input_spec: Sequence[Any] | None) -> tuple[Arguments, set[str | None]]:
    """The arguments to record with, and the names of the inputs that stay even if the model does not read them.

    An `input_spec` may give only part of the inputs that `to_static` knows, to choose among them.
    """
    function = _source_of(target)
    arguments = named(function, arguments_for(target, input_spec))
    wanted = {spec.name for spec in specs_in(arguments)}
    if input_spec is not None and has_known_inputs(converted := _forward_of(target)):
        whole = named(function, arguments_for(converted, None))
        if is_part_of(function, arguments, whole):
            return whole, wanted
    return arguments, wanted


def has_known_inputs(function: object) -> bool:
    return isinstance(function, StaticFunction) and bool(function._input_spec or function._last_recorded)


def _chosen(outputs: list[Value], positions: Sequence[int] | None) -> list[Value]:
    if positions is None:
        return outputs
    if not isinstance(positions, list | tuple) or not all(isinstance(position, int) for position in positions):
        raise TypeError("output_spec must be a list of the positions of the outputs to keep")
    if beyond := [position for position in positions if not 0 <= position < len(outputs)]:
        raise ValueError(f"output_spec asks for output {beyond[0]}, but the model has {len(outputs)}")
    return [outputs[position] for position in positions]


def record_for_export(
    target: Any,
    input_spec: Sequence[Any] | None,
    output_spec: Sequence[int] | None = None,
    input_names: Sequence[str] | None = None,
) -> Recorded:
    """Record a layer, with its hooks and in evaluation mode, or a function. Unknown sizes become symbols.

    `output_spec` and `input_names` choose the outputs and inputs to keep. Python's state is left as it was.
    """
    arguments, wanted = _arguments_to_save(target, input_spec)
    specs = specs_in(arguments)
    types = [TensorType(s.dtype, tuple(sizes.fresh_symbol() if n == -1 else n for n in s.shape)) for s in specs]
    capture = _Export(target)
    frame, state = capture.frame, capture.state
    try:
        with _evaluating(target), capture.active(), grad_mode(True):
            call = capture.call_model(arguments, types)
            block = Block(frame.block.arguments, frame.block.ops, _chosen(call.outputs, output_spec))
            if capture.effects:
                capture.check_repeats(call, lambda: capture.call_model(arguments, types))
        imports = list(frame.imports.values())
        shared = {id(stand_in): cell for cell, stand_in in capture.stand_ins.values()}
    finally:
        capture.abandon()
        capture.close()
        state.restore()
    block, inputs = _with_inputs(block, dict(zip(call.inputs, specs)), wanted, input_names)
    used = block.uses()
    imports = [found for found in imports if used.get(found.argument)]
    weights = [shared.get(id(found.tensor), found.tensor) for found in imports]
    taken = [*inputs, *[found.argument for found in imports]]
    return Recorded(Block(taken, block.ops, block.results), list(inputs.values()), weights)


def _with_inputs(
    block: Block, inputs: dict[Value, InputSpec], wanted: set[str | None], only: Sequence[str] | None
) -> tuple[Block, dict[Value, InputSpec]]:
    """The block without what its results do not need, and the inputs that it keeps."""
    if only is not None:
        if unknown := set(only) - {spec.name for spec in inputs.values()}:
            names = [spec.name for spec in inputs.values()]
            raise ValueError(f"input_names_after_prune has {min(unknown)!r}, but the model's inputs are {names}")
        wanted = set(only)
    core = pruned(block, keep_failures=False)
    uses, symbols = core.uses(), frozenset().union(*[op.symbols() for op in core.ops])
    dropped = [value for value, spec in inputs.items() if spec.name not in wanted]
    needed = [value for value in dropped if uses[value] or sizes.symbols_of(value.type) & symbols]
    if only is not None and needed:
        raise ValueError(f"the saved outputs need {inputs[needed[0]].name!r}, which input_names_after_prune lacks")
    kept = {value: spec for value, spec in inputs.items() if value not in dropped or value in needed}
    lacking = {need: None for value in inputs.keys() - kept.keys() for need in (value, *sizes.symbols_of(value.type))}
    return pruned(Block(block.arguments, without_dependents(block.ops, lacking, kept), block.results)), kept


def concrete_program(converted: StaticFunction, arguments: Arguments) -> Any:
    """The function recorded as a static program."""
    from oarlock import static

    def fed(item: Any) -> Any:
        return static.data(str(item.name), list(item.shape), item.dtype) if isinstance(item, InputSpec) else item

    function, owner = converted.dygraph_function, _layer_of(converted)
    main, startup, state = static.Program(), static.Program(), PythonState(owner)
    try:
        with static.program_guard(main, startup):
            args, kwargs = pytree.map_leaves(fed, named(function, arguments))
            outputs = list(_outputs(converted._converted(args, kwargs)))
    finally:
        state.restore()
    return SimpleNamespace(
        inputs=[*args, *kwargs.values()],
        outputs=outputs,
        parameters=[] if owner is None else owner.parameters(),
        function=function,
        main_program=main,
        startup_program=startup,
    )
