"""Records a function once and for all, from descriptions of its inputs: to be saved, or looked at."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import types
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from oarlock.compiler.capture.function import Converted
from oarlock.compiler.capture.recording import Capture
from oarlock.core import pytree
from oarlock.core.control import arrays
from oarlock.core.control.joining import sequence_in
from oarlock.core.errors import CaptureError, GraphBreak
from oarlock.core.recording import Recording
from oarlock.core.state import grad_mode
from oarlock.core.symbolic import is_placeholder
from oarlock.core.tensor import Tensor
from oarlock.ir import Block, TensorType, Type, sizes
from oarlock.ir.liveness import pruned
from oarlock.jit.static_function import StaticFunction, _as_spec
from oarlock.nn.layer.layers import Layer
from oarlock.static.input_spec import InputSpec


class Recorded(NamedTuple):
    block: Block
    """Takes the inputs, then the weights. Returns the flattened outputs, a dict's in the order of its keys."""
    inputs: list[InputSpec]
    weights: list[Tensor]


class _Export(Capture):
    def effect(self, reason: str, *, is_harmless: bool = False) -> None:
        if self.is_speculative or self.is_trying:
            super().effect(reason)
        if not is_harmless and not self._muted:
            raise CaptureError(
                f"a saved model cannot do Python's work, but this one {reason}",
                self.where(),
                "move that out of the model, or keep the state in a buffer",
            )

    def interrupt_softly(self, cause: GraphBreak) -> None:
        Recording.interrupt(self, cause)

    def input_type(self, tensor: Tensor) -> Type:
        return Recording.input_type(self, tensor)


def _specs_for(target: Any, input_spec: Sequence[Any] | None) -> tuple[Any, list[Any]]:
    """The function that names the arguments, and the arguments with an `InputSpec` for each tensor."""
    function = target.forward if isinstance(target, Layer) else target
    if input_spec is None and isinstance(function, StaticFunction):
        input_spec = function._input_spec or function._last_inputs
    if input_spec is None:
        raise ValueError("the inputs are not known: pass input_spec, or call the converted function first")
    if not isinstance(input_spec, list | tuple):
        raise TypeError(f"input_spec must be a list or tuple, not {type(input_spec).__name__}")
    function = getattr(function, "dygraph_function", function)
    parameters = [
        p
        for p in inspect.signature(function).parameters.values()
        if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    ]
    arguments = []
    for number, argument in enumerate(pytree.map_leaves(_as_spec, list(input_spec))):
        name = parameters[number].name if number < len(parameters) else f"input_{number}"
        names = iter([name]) if isinstance(argument, InputSpec) else (f"{name}_{n}" for n in itertools.count())

        def named(spec: Any, names: Iterator[str] = names) -> Any:
            return (
                InputSpec(spec.shape, spec.dtype, spec.name or next(names), spec.stop_gradient)
                if isinstance(spec, InputSpec)
                else spec
            )

        arguments.append(pytree.map_leaves(named, argument))
    return function, arguments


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
    owner = (
        target if isinstance(target, Layer) else getattr(getattr(target, "dygraph_function", target), "__self__", None)
    )
    modes = (
        [(layer, layer.training) for layer in owner.sublayers(include_self=True)] if isinstance(owner, Layer) else []
    )
    try:
        for layer, _ in modes:
            layer.training = False
        yield
    finally:
        for layer, training in modes:
            layer.training = training


def record_for_export(target: Any, input_spec: Sequence[Any] | None) -> Recorded:
    """Record a layer, with its hooks and in evaluation mode, or a function. Unknown sizes become symbols."""
    function, arguments = _specs_for(target, input_spec)
    specs = [leaf for leaf in pytree.leaves(arguments) if isinstance(leaf, InputSpec)]
    capture = _Export(Converted(function, "export", full_graph=True))
    capture.guards.watch(function, "", "self")
    frame = capture.frame

    def placeholder(spec: Any) -> Any:
        if not isinstance(spec, InputSpec):
            return spec
        return frame.argument(TensorType(spec.dtype, tuple(sizes.fresh_symbol() if n == -1 else n for n in spec.shape)))

    try:
        with _evaluating(target), capture.active(), grad_mode(True):
            result = capture.call(target, *pytree.map_leaves(placeholder, arguments))
            block = pruned(frame.block, [capture.operand(tensor) for tensor in _outputs(result)])
        used = block.uses()
        imports = [found for found in frame.imports.values() if used[found.argument]]
        shared = {id(stand_in): cell for cell, stand_in in capture.stand_ins.values()}
        weights = [shared.get(id(found.tensor), found.tensor) for found in imports]
    finally:
        capture.abandon()
        capture.close()
    return Recorded(
        Block(block.arguments[: len(specs)] + [found.argument for found in imports], block.ops, block.results),
        specs,
        weights,
    )


def concrete_program(converted: StaticFunction, input_spec: Sequence[Any] | None) -> Any:
    """The function recorded as a static program."""
    from oarlock import static

    function, arguments = _specs_for(converted, input_spec)
    main, startup, owner = static.Program(), static.Program(), getattr(function, "__self__", None)
    with static.program_guard(main, startup):
        inputs = pytree.map_leaves(
            lambda s: static.data(str(s.name), list(s.shape), s.dtype) if isinstance(s, InputSpec) else s, arguments
        )
        outputs = list(_outputs(converted._converted(inputs, {})))
    parameters = owner.parameters() if isinstance(owner, Layer) else []
    return types.SimpleNamespace(
        inputs=inputs,
        outputs=outputs,
        parameters=parameters,
        function=function,
        main_program=main,
        startup_program=startup,
    )
