"""Every operation that a saved model may hold, and the in-place form of each that has a tensor to overwrite."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from oarlock.core.signatures import signature_of
from oarlock.interop.calls import call_operation, is_callable
from oarlock.interop.translation.table import operation_names
from oarlock.support.missing import missing_name

__all__ = sorted(filter(is_callable, operation_names()))


@functools.cache
def __getattr__(name: str) -> Callable[..., Any]:
    if not is_callable(name) or (name.endswith("_") and not signature_of(name[:-1]).tensors):
        raise missing_name(__name__, name)

    def operation(*args: object, **kwargs: object) -> Any:
        return call_operation(name, *args, **kwargs)

    parameters = ", ".join(parameter.name for parameter in signature_of(name.removesuffix("_")).parameters)
    operation.__name__ = operation.__qualname__ = name
    operation.__doc__ = f"Paddle's operation `{name}({parameters})`."
    return operation
