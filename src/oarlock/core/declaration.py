"""Declares that a function of the API is one of Paddle's operations.

    @declared(num_classes="depth")
    def one_hot(x, depth, name=None): ...

A static program or a saved model then records a call as the single operation `pd_op.one_hot`, a composite that has
Paddle's attributes, and the function is also what that operation means in a file that is read and in `_C_ops`.
The decorator returns the function as it is, so eager code pays nothing.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from oarlock.core import primitives as P
from oarlock.core.autodiff.rules import Rules
from oarlock.core.builder import unwrap_size
from oarlock.core.composite import Composite, Expansion
from oarlock.core.locks import cached_property
from oarlock.core.primitives.known_values import known_contents
from oarlock.core.settings import settings
from oarlock.core.signatures import OpParameter, Signature, signature_of
from oarlock.core.state import local
from oarlock.core.tensor import Tensor
from oarlock.core.views import view_of
from oarlock.ir import Operation, Size, TensorType, Type, as_dtype

Function = TypeVar("Function", bound=Callable[..., Any])

DECLARATIONS: dict[str, Declaration] = {}
"""By the name of the operation."""
_BY_FUNCTION: dict[Callable[..., Any], Declaration] = {}


class _NotOneOperation(Exception):
    """Paddle's operation cannot express this call."""


class Declaration(Composite[Any]):
    """The class attributes are the options of `declared`."""

    absent: Mapping[str, object] = {}
    """What an attribute is when its argument is None, unless that is an empty list or an undefined dtype."""
    ignored: Mapping[str, object] = {}
    """The attributes that have no bearing on the result, each with the value to store."""
    implied: Mapping[str, Callable[..., object]] = {}
    """The attributes that follow from the operands, each as a function of their types."""
    when: Callable[..., bool] | None = None
    """Given the operands and attributes, whether the function does what Paddle's operation does."""
    gives: tuple[str, ...] = ()
    """Which of the operation's results the function returns, if not just the first."""
    packs: Callable[..., object] | None = None
    """Makes the function's result from several tensors."""
    reshapes = False
    """The result is a view of the operand, with the elements in the same order."""
    defines_sizes = False
    """A size of the result depends on data. If the result has a gradient, that needs a `vjp`."""
    then = None

    def __init__(self, function: Callable[..., Any], name: str, renamed: Mapping[str, str], vjp: Rules | None) -> None:
        @functools.wraps(function)  # a VJP names its parameters
        def operation(*operands: Tensor, **attrs: Any) -> Any:
            return self.apply(self._by_name(operands) | attrs)

        super().__init__(operation, vjp, f"pd_op.{name}")
        self.paddle_name: str = name
        self.api_function, self._renamed = function, renamed

    @property
    def paddle_signature(self) -> Signature:
        return signature_of(self.paddle_name)

    @cached_property
    def _api_signature(self) -> inspect.Signature:
        return inspect.signature(self.api_function)

    @cached_property
    def _argument_names(self) -> dict[str, str]:
        """The function's parameter for each of the operation's that it has. A tensor may also go by its position."""
        own, found = list(self._api_signature.parameters), {}
        for position, parameter in enumerate(self.paddle_signature.parameters):
            name = self._renamed.get(parameter.name, parameter.name)
            if name in own and parameter.name not in self.ignored:
                found[parameter.name] = name
            elif parameter.is_tensor:
                found[parameter.name] = own[position]
        return found

    def _by_name(self, operands: Sequence[Tensor]) -> dict[str, object]:
        tensors = self.paddle_signature.tensors
        if tensors[0].is_list:
            return {tensors[0].name: list(operands)}
        return {parameter.name: operand for parameter, operand in zip(tensors, operands)}

    def apply(self, values: Mapping[str, object]) -> Any:
        """The function's result, given the operation's parameters by name."""
        arguments = {}
        for parameter in self.paddle_signature.parameters:
            value, name = values.get(parameter.name, parameter.default), self._argument_names.get(parameter.name)
            if name is not None and value is not ...:
                arguments[name] = self._argument(value, self._api_signature.parameters[name].default)
            elif name is None and parameter.name not in (*self.ignored, *self.implied) and value != parameter.default:
                raise NotImplementedError(f"{self.paddle_name}: {parameter.name}={value!r} is not supported")
        return self.api_function(**arguments)

    def paddle_attributes(self, op: Operation) -> dict[str, Any]:
        types = [operand.type for operand in op.operands]
        return {**self.ignored, **{name: rule(*types) for name, rule in self.implied.items()}, **op.attrs}

    @staticmethod
    def _argument(value: object, default: object) -> object:
        if not isinstance(value, list | tuple):
            return value
        return None if not value and default is None else list(value)

    def _expand(self, types: Sequence[Type], tracked: Sequence[bool], attrs: Mapping[str, Any]) -> Expansion:
        if self.defines_sizes:  # each call has sizes of its own
            return self._expansion(types, tracked, tuple(attrs.items()), settings.version)
        return super()._expand(types, tracked, attrs)

    def write_back(self, whole: Tensor, part: Tensor, **attrs: object) -> Tensor:
        return P.reshape(part, shape=whole.ir_type.shape)

    def recorded(self, otherwise: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """A call as one operation, if the recording keeps those and the arguments allow it. Else `otherwise` runs."""
        state = local.state
        assert state.recording is not None
        if not state.recording.outlives_python or state.autocast is not None:
            return otherwise(*args, **kwargs)
        try:
            operands, attrs = self._operation_for(args, kwargs)
        except _NotOneOperation:
            operands = []
        if not operands:  # outside the handler, so that an error here stands alone
            return otherwise(*args, **kwargs)
        if self.reshapes:
            return view_of(operands[0], (self, attrs))  # type: ignore[arg-type]
        results = self(*operands, **attrs)
        return results if self.packs is None else self.packs(*results)

    def _operation_for(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[list[Tensor], dict[str, Any]]:
        try:
            given = self._api_signature.bind(*args, **kwargs).arguments
        except TypeError:
            raise _NotOneOperation from None
        defaults = {name: parameter.default for name, parameter in self._api_signature.parameters.items()}
        for name in given.keys() - self._argument_names.values():
            if not _means_nothing(name, given[name], defaults[name]):
                raise _NotOneOperation
        values = {own: given.get(name, defaults[name]) for own, name in self._argument_names.items()}
        operands = _operands(self.paddle_signature.tensors, values)
        attrs = {}
        for parameter in self.paddle_signature.attributes:
            if parameter.name in values:
                attrs[parameter.name] = self._attribute(parameter, values[parameter.name], operands[0])
        if self.when is not None and not self.when(*operands, **attrs):
            raise _NotOneOperation
        return operands, attrs

    def _attribute(self, parameter: OpParameter, value: Any, first: Tensor) -> object:
        if value is None and parameter.name in self.absent:
            return self.absent[parameter.name]
        if not parameter.is_list:
            return _single(parameter.type, value, parameter, first)
        if value is None and self._api_signature.parameters[self._argument_names[parameter.name]].default is None:
            return ()
        items = value if isinstance(value, list | tuple) else [value]
        if not items:
            raise _NotOneOperation
        return tuple(_single("int", item, parameter, first) for item in items)


def _means_nothing(name: str, value: object, default: object) -> bool:
    """Whether an argument that the operation lacks may be left out."""
    if name == "name" and isinstance(value, str):
        return True
    return type(value) is type(default) and value == default


def _operands(parameters: Sequence[OpParameter], given: Mapping[str, Any]) -> list[Tensor]:
    values = [given[parameter.name] for parameter in parameters]
    if parameters[0].is_list:
        values = list(values[0]) if type(values[0]) in (list, tuple) else []
    while values and values[-1] is None:
        values.pop()
    if not all(isinstance(x, Tensor) and not x.is_sparse() and type(x.ir_type) is TensorType for x in values):
        raise _NotOneOperation
    recording = local.state.recording
    assert recording is not None
    known = [x for x in values if known_contents(recording, x) is not None]
    if len(known) == len(values) or any(x.dtype.is_integer for x in known):  # sizes must stay in sight
        raise _NotOneOperation
    return values


def _single(type_: str, value: Any, parameter: OpParameter, first: Tensor) -> object:
    if type_ == "dtype" and (value is None or not isinstance(value, bool)):
        return None if value is None else as_dtype(value)
    if (type_, type(value)) in (("bool", bool), ("str", str)):
        return value
    number = unwrap_size(value)
    if type_ in ("int", "int64") and (type(number) is int or (type(number) is Size and parameter.is_operand)):
        return number
    # An integer tensor's result may depend on whether the number is an integer too.
    if type_ in ("float", "double", "scalar") and type(number) in (int, float) and first.dtype.is_inexact:
        return float(number)
    raise _NotOneOperation


def declared(name: str | None = None, /, vjp: Rules | None = None, **options: Any) -> Callable[[Function], Function]:
    """Declare a function to be the operation `name`, by default its own, with the signature in `signatures.txt`.

    `options` set attributes of `Declaration`. Any other names a parameter of the operation, and gives the function's
    name for it. A call that the operation cannot express is recorded as what the function does. It takes effect where
    users call the function, in `tensor.keywords.with_extra_keywords`. The rules of `composite` apply to the function.
    """

    def declare(function: Function) -> Function:
        traits = {key: value for key, value in options.items() if key in vars(Declaration)}
        renamed = {key: value for key, value in options.items() if key not in traits}
        declaration = Declaration(function, name or function.__name__, renamed, vjp)
        vars(declaration).update(traits, result_count=None if "packs" in traits else 1)
        DECLARATIONS[declaration.paddle_name] = _BY_FUNCTION[function] = declaration
        return function

    return declare


def declaration_of(function: Callable[..., Any]) -> Declaration | None:
    return _BY_FUNCTION.get(function)
