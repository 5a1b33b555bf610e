"""Parameter: a tensor that a layer owns and an optimizer updates."""

from __future__ import annotations

import copy
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex

import numpy as np

from oarlock.core.argument_types import TensorLike
from oarlock.core.autodiff.tape import Leaf
from oarlock.core.conversion import as_tensor, astype
from oarlock.core.notices import create_once, effect, initialize
from oarlock.core.settings import settings
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Array, Tensor
from oarlock.device.placement import device_name, move_in_place
from oarlock.framework.initializers import (
    Assign,
    Constant,
    Initializer,
    XavierUniform,
    global_initializers,
    only_samples,
)
from oarlock.framework.param_attr import InitializerLike, ParamAttr, ParamAttrLike
from oarlock.ir import DType, DTypeLike, as_dtype, dtypes
from oarlock.regularizer import WeightDecayRegularizer
from oarlock.support import unique_name

__all__ = ["EagerParamBase", "LazyGuard", "Parameter", "create_parameter"]


class _Laziness(threading.local):
    depth = 0


_laziness = _Laziness()


class LazyGuard:
    """Parameters created inside this `with` hold zeros, and no memory, until their `initialize()` is called."""

    def __enter__(self) -> None:
        _laziness.depth += 1

    def __exit__(self, *error: object) -> None:
        _laziness.depth -= 1


class Parameter(Tensor):
    """A persistent leaf tensor. Make one from data, `Parameter(tensor)`, or with `create_parameter`."""

    persistable = True
    name: str
    optimize_attr: dict[str, float]
    regularizer: WeightDecayRegularizer | None = None
    do_model_average: bool | None = True
    need_clip = True
    is_distributed = False
    _pending_initializer: InitializerLike | None = None

    def __new__(cls, *args: object, **kwargs: object) -> Parameter:
        return object.__new__(cls)

    def __init__(self, data: TensorLike | None = None, requires_grad: bool = True) -> None:
        effect("creates a parameter")
        source = as_tensor([] if data is None else data)
        self._set_up(source.host_array("makes a parameter from a tensor"), None, requires_grad)
        move_in_place(self, device_name(source))

    def _set_up(self, array: Array, name: str | None, trainable: bool) -> Parameter:
        self.raw_value = array
        self.name = name or unique_name.generate("_eager_param_base")
        self.optimize_attr = {"learning_rate": 1.0}
        if trainable and dtypes.BY_NUMPY[array.dtype].is_inexact:
            self.grad_edge = Leaf(self), 0
        else:
            self.wants_grad = bool(trainable)
        return self

    @classmethod
    def from_tensor(cls, tensor: Tensor, name: str | None = None, trainable: bool = True) -> Parameter:
        """A parameter with a tensor's value."""
        parameter = cls.__new__(cls)._set_up(tensor.host_array("makes a parameter from a tensor"), name, trainable)
        move_in_place(parameter, device_name(tensor))
        return parameter

    @property
    def trainable(self) -> bool:
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        if not isinstance(trainable, bool):
            raise ValueError(f"trainable must be a bool, not {type(trainable).__name__}")
        self.stop_gradient = not trainable

    def set_init_func(self, obj: Callable[[Tensor, None], object]) -> None:
        """Choose the initializer that `initialize` runs."""
        self._pending_initializer = obj

    def initialize(self) -> None:
        """Run the initializer that a `LazyGuard` held back."""
        if self._pending_initializer is None:
            raise RuntimeError(f"{self.name} has no initializer waiting; it was not created under a LazyGuard")
        initializer, self._pending_initializer = self._pending_initializer, None
        self._take_first_value(initializer)

    def _is_initialized(self) -> bool:
        is_waiting = self._pending_initializer is not None and not self.write_stamp
        return not is_waiting and super()._is_initialized()

    def _take_first_value(self, initializer: InitializerLike) -> None:
        shape, dtype = self.raw_value.shape, dtypes.BY_NUMPY[self.raw_value.dtype]

        def make() -> Tensor:
            if only_samples(initializer):
                return astype(initializer.sample(shape, dtype), dtype)
            scratch = as_tensor(np.zeros(shape, dtype.numpy))
            with grad_mode(False):
                initializer(scratch, None)
            return scratch

        initialize(self, make, draws=True)
        if type(self.raw_value) is np.ndarray and not (
            self.raw_value.flags.c_contiguous and self.raw_value.flags.writeable
        ):
            self.raw_value = self.raw_value.copy()  # a fill has no memory of its own, which updates in place need
        move_in_place(self, None)

    def __deepcopy__(self, memo: dict[int, object]) -> Parameter:
        twin = memo[id(self)] = type(self).from_tensor(self, self.name, self.trainable)
        vars(twin).update(copy.deepcopy(self.user_attributes(), memo))
        twin.name = self.name + unique_name.generate("_deepcopy")
        return twin

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        return _rebuild, (type(self), self.host_array(), self.name, self.trainable, self.user_attributes())

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"

    __str__ = __repr__


EagerParamBase = Parameter


def _rebuild(cls: type[Parameter], array: Array, name: str, trainable: bool, fields: dict[str, object]) -> Parameter:
    parameter = cls.__new__(cls)._set_up(array, name, trainable)
    vars(parameter).update(fields)
    move_in_place(parameter, None)
    return parameter


def _default_initializer(dtype: DType, is_bias: bool, own: InitializerLike | None) -> InitializerLike:
    if not dtype.is_floating_point:
        return own or Constant()
    return global_initializers["bias" if is_bias else "weight"] or own or (Constant() if is_bias else XavierUniform())


def parameter_in_scope(
    scope: str,
    shape: Sequence[int],
    attr: ParamAttrLike,
    dtype: DTypeLike | None,
    is_bias: bool,
    default_initializer: InitializerLike | None,
) -> Any:
    """A parameter named like `scope.w_0` unless `attr` names it. None if `attr` is False."""
    attr = ParamAttr._to_attr(attr)
    if attr is False:
        return None
    return create_once(lambda: _new_parameter(scope, shape, attr, dtype, is_bias, default_initializer))


def _new_parameter(
    scope: str,
    shape: Sequence[int],
    attr: ParamAttr,
    dtype: DTypeLike | None,
    is_bias: bool,
    default_initializer: InitializerLike | None,
) -> Parameter:
    effect("creates a parameter")
    sizes = tuple(map(operator.index, shape))
    if any(size < 0 for size in sizes):
        raise ValueError(f"a parameter's sizes must not be negative, but its shape is {list(sizes)}")
    element = settings.default_dtype if dtype is None else as_dtype(dtype)
    initializer = attr.initializer or _default_initializer(element, is_bias, default_initializer)
    if isinstance(initializer, Assign):
        sizes = initializer._value.shape  # as in Paddle, the value's shape wins
    name = attr.name or unique_name.generate(f"{scope}.{'b' if is_bias else 'w'}")
    parameter = Parameter.__new__(Parameter)._set_up(np.zeros(sizes, element.numpy), name, attr.trainable)
    parameter.optimize_attr["learning_rate"] = attr.learning_rate
    parameter.regularizer, parameter.need_clip = attr.regularizer, attr.need_clip
    parameter.do_model_average = attr.do_model_average
    if _laziness.depth:
        parameter._pending_initializer = initializer
    else:
        parameter._take_first_value(initializer)
    return parameter


def create_parameter(
    shape: Sequence[int],
    dtype: DTypeLike,
    name: str | None = None,
    attr: ParamAttrLike = None,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Parameter:
    """A new parameter outside any layer: Xavier-uniform by default, or zeros for a bias."""
    scope = name or unique_name.generate("create_parameter")
    attr = ParamAttr(name=name) if attr is None else attr
    parameter: Parameter = parameter_in_scope(scope, shape, attr, dtype, is_bias, default_initializer)
    return parameter
