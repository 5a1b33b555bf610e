"""Records a function once and for all, from descriptions of its inputs: to be saved, or looked at."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Iterator, Sequence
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
from oarlock.jit.arguments import Arguments, declared, named
from oarlock.jit.static_function import StaticFunction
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

    def unless_testing(self, result: Tensor, alternative: Callable[[], Tensor]) -> Tensor:
        return alternative()  # eval mode misses `F.dropout(x)`, and layers that are not sublayers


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
    owner = target if isinstance(target, Layer) else getattr(_source_of(target), "__self__", None)
    layers = owner.sublayers(include_self=True) if isinstance(owner, Layer) else []
    modes = [(layer, layer.training) for layer in layers]
    try:
        for layer in layers:
            layer.training = False
        yield
    finally:
        for layer, training in modes:
            layer.training = training


def record_for_export(target: Any, input_spec: Sequence[Any] | None) -> Recorded:
    """Record a layer, with its hooks and in evaluation mode, or a function. Unknown sizes become symbols."""
    function = _source_of(target)
    arguments = named(function, arguments_for(target, input_spec))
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
            args, kwargs = pytree.map_leaves(placeholder, arguments)
            result = capture.call(target, *args, **kwargs)
            block = pruned(frame.block, [capture.operand(tensor) for tensor in _outputs(result)])
        used = block.uses()
        imports = [found for found in frame.imports.values() if used[found.argument]]
        shared = {id(stand_in): cell for cell, stand_in in capture.stand_ins.values()}
        weights = [shared.get(id(found.tensor), found.tensor) for found in imports]
    finally:
        capture.abandon()
        capture.close()
    taken = block.arguments[: len(specs)] + [found.argument for found in imports]
    return Recorded(Block(taken, block.ops, block.results), specs, weights)


def concrete_program(converted: StaticFunction, arguments: Arguments) -> Any:
    """The function recorded as a static program."""
    from oarlock import static

    def fed(item: Any) -> Any:
        return static.data(str(item.name), list(item.shape), item.dtype) if isinstance(item, InputSpec) else item

    function = converted.dygraph_function
    main, startup, owner = static.Program(), static.Program(), getattr(function, "__self__", None)
    with static.program_guard(main, startup):
        args, kwargs = pytree.map_leaves(fed, named(function, arguments))
        outputs = list(_outputs(converted._converted(args, kwargs)))
    parameters = owner.parameters() if isinstance(owner, Layer) else []
    return types.SimpleNamespace(
        inputs=[*args, *kwargs.values()],
        outputs=outputs,
        parameters=parameters,
        function=function,
        main_program=main,
        startup_program=startup,
    )
