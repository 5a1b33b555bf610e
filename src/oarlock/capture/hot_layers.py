"""Converts the layers that eager code calls again and again.

That happens under `oarlock run --compile`, and inside a converted function that runs eagerly. The outermost layer is
tried first. If it cannot replay, it runs eagerly, and the layers that it calls are tried in turn.
"""

from __future__ import annotations

import types
import weakref
from collections.abc import Sequence
from typing import Any

from oarlock.capture import purity
from oarlock.capture.function import Converted
from oarlock.core.state import ThreadState, local, thread_setting

_converted: dict[int, Converted] = {}
"""By the id of each living layer that has been called. The layer is an argument, so this does not keep it alive."""


def convert_in_every_thread() -> None:
    ThreadState.default_forward_runner = local.state.forward_runner = run_forward


def converted_for(layer: object) -> Converted | None:
    return _converted.get(id(layer))


def run_forward(layer: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """`layer.forward(*args, **kwargs)`."""
    forward, converted = layer.forward, _converted.get(id(layer))
    if type(forward) is not types.MethodType or forward.__self__ is not layer:
        return forward(*args, **kwargs)
    if converted is not None and converted.function is forward.__func__:
        return converted((layer, *args), kwargs)
    if purity.is_library(forward.__func__) and not vars(layer)["_sub_layers"]:  # it is only a kernel or two
        return forward(*args, **kwargs)
    return _first_call(layer, forward, args, kwargs)


def _first_call(layer: object, forward: types.MethodType, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """It is eager: many layers are never called again, and others set themselves up on their first call."""
    if id(layer) not in _converted:
        weakref.finalize(layer, _converted.pop, id(layer), None).atexit = False
    name = f"{type(layer).__name__}.forward"
    converted = _converted[id(layer)] = Converted(forward.__func__, name, run_forward, is_optional=True)
    converted.note_sizes((None, *args), kwargs)
    with thread_setting("forward_runner", None):
        return forward(*args, **kwargs)
