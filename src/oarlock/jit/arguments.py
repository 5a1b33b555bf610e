"""The arguments of a function, with an `InputSpec` in place of each tensor."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock.core import pytree
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.static.input_spec import InputSpec


class Arguments(NamedTuple):
    """Of one call. Whatever is no tensor and no `InputSpec` is a constant of the recorded function."""

    args: list[Any]
    kwargs: dict[str, Any]


def bound(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
    """A call's arguments in the order of the signature, and by position as far as that is possible."""
    try:
        call = inspect.signature(function).bind_partial(*args, **kwargs)
    except (TypeError, ValueError):  # the call itself will say what is wrong
        return Arguments(list(args), kwargs)
    return Arguments(list(call.args), call.kwargs)


def described(arguments: Arguments) -> Arguments:
    """The same arguments, with an unnamed spec for each tensor and each array of numbers."""

    def describe(item: Any) -> Any:
        if isinstance(item, Tensor):
            return InputSpec(item.shape, item.dtype, stop_gradient=item.stop_gradient)
        return InputSpec.from_numpy(item) if isinstance(item, np.ndarray) and item.dtype in dtypes.BY_NUMPY else item

    return pytree.map_leaves(describe, arguments)  # type: ignore[no-any-return]


def declared(input_spec: Any) -> list[Any]:
    """A user's `input_spec`, in which a tensor stands for its spec and keeps a name that it was given."""
    if not isinstance(input_spec, list | tuple):
        raise TypeError(f"input_spec must be a list or tuple, not {type(input_spec).__name__}")

    def describe(item: Any) -> Any:
        if not isinstance(item, Tensor):
            return item
        name = None if item.name.startswith("generated_tensor_") else item.name
        return InputSpec(item.shape, item.dtype, name, item.stop_gradient)

    return pytree.map_leaves(describe, list(input_spec))  # type: ignore[no-any-return]


def named(function: Callable[..., Any], arguments: Arguments) -> Arguments:
    """The same arguments, in which a spec without a name has its parameter's, numbered if it is one of several."""
    parameters = inspect.signature(function).parameters.values()
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    names += [f"input_{number}" for number in range(len(names), len(arguments.args))]
    return Arguments(
        [_with_names(argument, name) for name, argument in zip(names, arguments.args)],
        {name: _with_names(argument, name) for name, argument in arguments.kwargs.items()},
    )


def _with_names(argument: Any, parameter: str) -> Any:
    names = iter([parameter]) if isinstance(argument, InputSpec) else (f"{parameter}_{n}" for n in itertools.count())

    def with_name(item: Any) -> Any:
        if not isinstance(item, InputSpec) or item.name:
            return item
        return InputSpec(item.shape, item.dtype, next(names), item.stop_gradient)

    return pytree.map_leaves(with_name, argument)


def matched(spec: Any, given: Any) -> Iterator[tuple[InputSpec, Tensor]]:
    """Each spec of a nested description, with the tensor at the same place of the arguments."""
    if isinstance(spec, InputSpec) and isinstance(given, Tensor):
        yield spec, given
    elif isinstance(spec, dict) and isinstance(given, dict):
        yield from (pair for key in spec if key in given for pair in matched(spec[key], given[key]))
    elif isinstance(spec, list | tuple) and isinstance(given, list | tuple):
        yield from (pair for parts in zip(spec, given) for pair in matched(*parts))


def specs_in(arguments: Arguments) -> list[InputSpec]:
    return [leaf for leaf in pytree.leaves(arguments) if isinstance(leaf, InputSpec)]


def is_part_of(function: Callable[..., Any], part: Arguments, whole: Arguments) -> bool:
    """Whether named arguments only pick some of the `whole`, and are no call in their own right."""
    if not {spec.name for spec in specs_in(part)} < {spec.name for spec in specs_in(whole)}:
        return False
    try:
        inspect.signature(function).bind(*part.args, **part.kwargs)
    except TypeError:
        return True
    return any(
        isinstance(a, dict) and isinstance(b, dict) and a.keys() < b.keys() for a, b in zip(part.args, whole.args)
    )
