"""The second spellings of arguments that Paddle takes over from PyTorch: `input=`, `other=`, `dim=` and `out=`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from oarlock.core.mutation import rebind

_SYNONYMS = (
    ("x", "input", "A"),
    ("y", "other", "mat2", "exponent", "vec2", "end"),
    ("axis", "dim"),
    ("axes", "dim"),
    ("keepdim", "keepdims"),
    ("shape", "size"),
    ("p", "ord"),
)


def torch_keywords(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function take the synonyms of its parameters' names, and `out=`, which receives the result."""
    own = inspect.signature(function).parameters
    renames = {
        other: name for group in _SYNONYMS for name in group if name in own for other in group if other not in own
    }

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not kwargs:
            return function(*args)
        out = kwargs.pop("out", None)
        renamed = {renames.get(key, key): item for key, item in kwargs.items()}
        if len(renamed) < len(kwargs):
            raise ValueError(f"{function.__name__}: one argument is given under two names, among {sorted(kwargs)}")
        result = function(*args, **renamed)
        if out is None:
            return result
        return tuple(map(rebind, out, result)) if isinstance(out, list | tuple) else rebind(out, result._alias())

    return call
