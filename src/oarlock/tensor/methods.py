"""Derives the in-place form of each tensor function, and makes the functions methods of Tensor."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from oarlock.amp.policy import follows_autocast
from oarlock.core import mutation
from oarlock.core.conversion import astype
from oarlock.core.tensor import Tensor
from oarlock.tensor.arguments import expect_same_shape
from oarlock.tensor.keywords import parameter_names, with_extra_keywords
from oarlock.tensor.members import own_members

Function = Callable[..., Any]

_WRITING = """
    abs acos acosh add addmm asin asinh atan atanh baddbmm bitwise_and bitwise_invert bitwise_left_shift bitwise_not
    bitwise_or bitwise_right_shift bitwise_xor ceil clamp clip copysign cos cosh cumprod cumsum digamma div divide equal
    erf erfinv exp expm1 fill_diagonal_tensor floor floor_divide floor_mod frac gammainc gammaincc gammaln gcd
    greater_equal greater_than hypot i0 index_add index_fill index_put lcm ldexp lerp less less_equal less_than lgamma
    log log10 log1p log2 logical_and logical_not logical_or logical_xor logit masked_fill masked_scatter mod mul
    multigammaln multiply nan_to_num neg not_equal polygamma pow put_along_axis reciprocal remainder renorm round rsqrt
    scale scatter scatter_add sigmoid sign sin sinc sinh sqrt square sub subtract tan tanh tril triu trunc
""".split()  # noqa: SIM905
"""Their in-place forms keep the tensor's shape."""
_SCATTERING = ("index_add", "index_fill", "index_put", "scatter", "scatter_add")
"""They read the tensor only by writing a part of it, so their in-place forms need not copy the rest."""
REBINDING = ("cast", "flatten", "reshape", "squeeze", "t", "transpose", "unsqueeze")
"""Their in-place forms give the tensor the result's shape and dtype."""
_RECEIVERS = {"x", "y", "input", "inputs", "arr", "condition", "abs", "sorted_sequence", "index"}
"""A function whose first parameter has one of these names is also a method."""
_FROM_OTHER_PACKAGES = {
    "softmax": "nn.functional",
    "stft": "signal",
    "istft": "signal",
    "to_sparse_coo": "sparse.storage",
}
"""Methods whose packages are imported at their first call."""


def _written(x: Tensor, result: Tensor) -> Tensor:
    if result.dtype.category is x.dtype.category:
        return mutation.write(x, astype(result, x.dtype))
    expect_same_shape(x.shape, result.shape, f"a {result.ir_type} cannot be written in place to a {x.ir_type}")
    return mutation.rebind(x, result.new_cell())  # as in Paddle, `equal_` makes the tensor bool


def _in_place(name: str, function: Function) -> Function:
    first = parameter_names(function)[0]

    @functools.wraps(function)
    def in_place(*args: Any, **kwargs: Any) -> Tensor:
        x, *rest = args or (kwargs.pop(first),)
        if name in REBINDING:
            result = function(x, *rest, **kwargs)
            return x if result is x else mutation.rebind(x, result)
        # Through aliases, so that the gradient reads the old value rather than objecting to the write.
        others = [a.new_cell() if a is x else a for a in rest]
        if (
            name in _SCATTERING
            and "reduce" not in kwargs
            and isinstance(x, Tensor)
            and not any(a is x for a in kwargs.values())
        ):
            mutation.modify(x, (), lambda whole: astype(function(whole, *others, **kwargs), whole.dtype))
            return x
        return _written(x, function(x.new_cell() if isinstance(x, Tensor) else x, *others, **kwargs))

    in_place.__name__ = in_place.__qualname__ = f"{name}_"
    in_place.__doc__ = f"`{name}`, with the result stored in `{first}`."
    return in_place


def _deferred(name: str, package: str) -> Function:
    def method(x: Tensor, *args: object, **kwargs: object) -> object:
        return _imported(name, package)(x, *args, **kwargs)

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"`{package}.{name}` of this tensor."
    return method


@functools.cache
def _imported(name: str, package: str) -> Function:
    return with_extra_keywords(getattr(importlib.import_module(f"oarlock.{package}"), name))


def public_functions(defined: Mapping[str, Any]) -> dict[str, Any]:
    """The functions as users call them, and their in-place forms."""
    names = [name for name in (*_WRITING, *REBINDING) if name in defined]
    functions = {f"{name}_": _in_place(name, follows_autocast(defined[name])) for name in names} | dict(defined)
    return {name: with_extra_keywords(f) if inspect.isfunction(f) else f for name, f in functions.items()}


def attach(functions: Mapping[str, Any]) -> None:
    """Give Tensor its own members, and as methods the functions that take a tensor first."""
    for name, member in own_members().items():
        takes_keywords = inspect.isfunction(member) and name.startswith("new_")
        setattr(Tensor, name, with_extra_keywords(member) if takes_keywords else member)
    for name, package in _FROM_OTHER_PACKAGES.items():
        setattr(Tensor, name, _deferred(name, package))
    for name, function in functions.items():
        first = next(iter(parameter_names(function)), None) if inspect.isfunction(function) else None
        if first in _RECEIVERS and not hasattr(Tensor, name):
            setattr(Tensor, name, function)
