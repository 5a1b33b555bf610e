"""The `__init__` that `dataclasses` generates, which has no source to convert."""

from __future__ import annotations

import dataclasses
import inspect
import types
from collections.abc import Callable, Mapping, Sequence

from oarlock.capture.hooks.classes import is_users

_PURE_FACTORIES = {dataclasses.MISSING, list, dict, set}


def _is_generated(init: object, kind: type) -> bool:
    """Whether it is the dataclass's generated one, and its defaults run none of the user's code."""
    is_generated = isinstance(init, types.FunctionType) and init.__code__.co_qualname.startswith("__create_fn__.")
    if not is_generated or not dataclasses.is_dataclass(kind):
        return False
    return {field.default_factory for field in dataclasses.fields(kind)} <= _PURE_FACTORIES


def _is_frozen(kind: type) -> bool:
    return bool(inspect.getattr_static(kind, "__dataclass_params__").frozen)


def is_plain_dataclass(kind: type) -> bool:
    """Whether making one does no more than store the arguments."""
    if not _is_generated(inspect.getattr_static(kind, "__init__"), kind) or hasattr(kind, "__post_init__"):
        return False
    return _is_frozen(kind) or not is_users(kind.__setattr__)


def can_relay(init: types.FunctionType, made: object) -> bool:
    """Whether all it does is assign attributes of `made`, and call its `__post_init__`."""
    owners = [kind for kind in type(made).__mro__ if vars(kind).get("__init__") is init]
    return bool(owners) and _is_generated(init, owners[-1]) and not _is_frozen(owners[-1])


def run_relayed(
    init: types.FunctionType,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    assign: Callable[[str, object], None],
    post_init: Callable[..., object],
) -> None:
    """Run it on a stand-in for `self`, which hands those two steps to the caller."""
    steps = {"__setattr__": staticmethod(assign), "__post_init__": staticmethod(post_init)}
    init(type("Relay", (), steps)(), *args, **kwargs)
