"""The dispatcher: every operation passes through `Op.__call__`, which either runs it or records it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from oarlock.core.autodiff.rules import NodeTemplate, Rules, Vjp
from oarlock.core.autodiff.tape import Node
from oarlock.core.devices import DeviceArray
from oarlock.core.instruments import Runner, instrumented
from oarlock.core.settings import settings
from oarlock.core.state import ThreadState, local
from oarlock.core.tensor import Array, Tensor, committed, wrap
from oarlock.ir import Attributes, Block, Dim, Kind, OpDef, Operation, TensorType, Type, dtypes
from oarlock.ir.sizes import substitute

Tensors: TypeAlias = tuple[Tensor, ...]
TensorFunction: TypeAlias = Callable[..., Tensor | Sequence[Tensor]]
"""Takes tensors and keyword attributes, and calls operations on them."""
Result = TypeVar("Result", bound=Tensor | Tensors, covariant=True)

_MOST_CALLS = 20_000
_MOST_ELEMENTS = 1 << 56
"""No machine holds more, and their size in bytes could overflow."""
_ARRAYS = (np.ndarray, DeviceArray)
_new: Any = object.__new__


class EagerCall:
    """How to run an operation on operands of given types, worked out once."""

    __slots__ = ("operand_types", "result_types", "run", "templates")

    def __init__(self, operand_types: Sequence[Type], result_types: Sequence[Type], run: Runner) -> None:
        self.operand_types, self.result_types, self.run = operand_types, result_types, run
        self.templates: dict[int, NodeTemplate | None] = {}
        """By which operands are tracked, with a bit for each."""


class Op(OpDef, Generic[Result]):
    """An operation that can be called on tensors: positional operands, then hashable keyword attributes.

    A call gives a Tensor if `result_count` is 1, and a tuple of them otherwise.
    """

    _reports_its_effects = True  # it has none, so converted code that calls one directly can be replayed
    broadcasts = False
    """Operands broadcast against each other, and their gradients are summed back."""
    unbroadcast_axes = 0
    """How many trailing axes take no part in broadcasting."""
    differentiable_results: int | None = None
    """How many leading results carry gradients. By default, all inexact ones."""
    weights: tuple[int, ...] = ()
    """The positions of operands for whose exact sizes eager code's kernels are compiled, even where others vary."""
    paddle_name: str | None = None
    """The operation of Paddle's that has these operands and attributes. See `interop.identity`."""
    overwrite: Callable[..., None] | None = None
    """The reference, done in place on the first operand."""
    add_vjp_to: Callable[..., None] | None = None
    """For a read of a part: adds its gradient into the whole's. Takes both arrays, what is saved and the attributes."""

    def __init__(self, function: Callable[..., object], kind: Kind, vjp: Rules | None, name: str | None = None) -> None:
        super().__init__(name or function.__name__)
        self.kind, self.__doc__ = kind, function.__doc__
        # An update's gradient is read before its base's is written, which can then happen in place.
        self.rules = Vjp(function, vjp or {}, last_first=kind is Kind.MOVEMENT)
        self._calls: dict[Hashable, EagerCall] = {}

    def __call__(self, *operands: Tensor, **attrs: object) -> Result:
        state = local.state
        if state.recording is not None:
            return state.recording.apply(self, operands, attrs)  # type: ignore[no-any-return]
        return self.run(state, operands, attrs)

    def run(self, state: ThreadState, operands: Sequence[Tensor], attrs: Attributes) -> Result:
        """The eager path, where each microsecond counts."""
        arrays, tracked = [], 0
        key: tuple[object, ...] = (settings.version, *attrs.items()) if attrs else (settings.version,)
        try:
            for tensor in operands:
                if tensor.view_link is not None:
                    tensor.view_link.refresh(tensor)
                array = tensor.raw_value
                arrays.append(array)
                key += array.shape, array.dtype
                tracked = tracked << 1 | (tensor.grad_edge is not None)
        except AttributeError:
            return self.run(state, self._with_data(operands), attrs)
        call = self._calls.get(key) or self._new_call(key, arrays, attrs)
        output = state.quiet.run(call.run, *arrays, **attrs) if attrs else state.quiet.run(call.run, *arrays)
        if self.result_count == 1:
            result = _new(Tensor)  # `wrap`, without the call
            result.raw_value = output if type(output) in _ARRAYS else np.asarray(output)
            result.grad_edge = None
        else:
            result = tuple([wrap(array if type(array) in _ARRAYS else np.asarray(array)) for array in output or ()])
        if tracked and state.grad_enabled:
            if tracked not in call.templates:
                call.templates[tracked] = self.node_template(
                    _have_edges(operands), call.operand_types, call.result_types
                )
            if (template := call.templates[tracked]) is not None:
                template.attach(operands, arrays, attrs, (result,) if self.result_count == 1 else result)
        return result  # type: ignore[no-any-return]

    def _with_data(self, operands: Sequence[Tensor]) -> list[Tensor]:
        """The operands, some of which another thread's recording may be holding."""
        found = [committed(tensor) for tensor in operands]
        for tensor in found:
            if isinstance(tensor, Tensor) and tensor.view_link is not None:
                tensor.view_link.refresh(tensor)  # if the error was this one's, it is raised here
        if not all(
            isinstance(tensor, Tensor) and type(getattr(tensor, "raw_value", None)) in _ARRAYS for tensor in found
        ):
            raise self.bad_operands(operands) from None
        return found

    def _new_call(self, key: Hashable, arrays: list[Array], attrs: Attributes) -> EagerCall:
        if len(self._calls) >= _MOST_CALLS:
            self._calls.clear()
        types = tuple(TensorType(dtypes.BY_NUMPY[array.dtype], array.shape) for array in arrays)
        results = self.checked_types(types, attrs)
        call = self._calls[key] = EagerCall(types, results, instrumented(self, self.runner(types, attrs, results)))
        return call

    def forget_eager_calls(self) -> None:
        self._calls.clear()

    def runner(self, types: Sequence[Type], attrs: Attributes, results: list[Type]) -> Runner:
        """What computes the results from arrays of these types."""
        raise NotImplementedError

    def checked_types(self, types: Sequence[Type], attrs: Attributes) -> list[Type]:
        try:
            results = self.result_types(types, attrs, ())
        except (TypeError, ValueError, IndexError) as error:
            operands = f" (given {', '.join(map(str, types))})" if types else ""
            raise type(error)(f"{self.name}: {error}{operands}") from None
        for type_ in results:
            if type(type_) is TensorType and type(count := type_.numel) is int and count > _MOST_ELEMENTS:
                raise MemoryError(f"{self.name}: cannot allocate a {type_}")
        return results

    def bad_operands(self, operands: Sequence[object]) -> Exception:
        for operand in operands:
            if not isinstance(operand, Tensor):
                return TypeError(f"{self.name}: expected a Tensor, not {type(operand).__name__}")
        return RuntimeError(f"{self.name}: an operand belongs to a graph, and has no data outside it")

    def before_recording(self, operands: Sequence[Tensor], attrs: Attributes) -> Tensor | Tensors | None:
        """The results, if they can be had without recording this operation."""
        return None

    def signature(
        self, operands: Sequence[Tensor], types: Sequence[Type], attrs: Attributes
    ) -> tuple[list[Type], Sequence[Block]]:
        """The result types and regions with which to record it."""
        return self.checked_types(types, attrs), ()

    def replay(self, op: Operation, operands: Sequence[Tensor], sizes: Mapping[str, Dim]) -> Sequence[Tensor]:
        """Do a recorded operation again on other tensors, whose sizes `sizes` relates to the recorded ones."""
        attrs = {key: substitute(item, sizes) for key, item in op.attrs.items()} if sizes else op.attrs
        results = self(*operands, **attrs)
        return (results,) if self.result_count == 1 else results  # type: ignore[return-value]

    def attach_recorded(self, op: Operation, operands: Sequence[Tensor], results: Sequence[Tensor]) -> Node | None:
        """Put a recorded operation on the tape, saving what the rules of its tracked operands read."""
        types, result_types = ([value.type for value in values] for values in (op.operands, op.results))
        template = self.node_template(_have_edges(operands), types, result_types)
        return None if template is None else template.attach(operands, op.operands, op.attrs, results)

    def node_template(
        self, tracked: tuple[bool, ...], types: Sequence[Type], result_types: Sequence[Type]
    ) -> NodeTemplate | None:
        """None if no gradient would reach any of the tracked operands."""
        if not (self.rules.exist and result_types and (selection := self.rules.select(tracked)).rules):
            return None
        template = NodeTemplate(self, selection, types, result_types)
        return template if True in template.result_has_gradient else None


def _have_edges(operands: Sequence[Tensor]) -> tuple[bool, ...]:
    return tuple([tensor.grad_edge is not None for tensor in operands])
