"""Second names for parameters, for those that mean something else in other functions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


def also_named(**meanings: str) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Under `@also_named(eps="epsilon")`, a function takes `eps=` for `epsilon=`."""

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        @functools.wraps(function)
        def call(*args: object, **kwargs: object) -> Result:
            for other in meanings.keys() & kwargs.keys() if kwargs else ():
                if (own := meanings[other]) in kwargs:
                    raise ValueError(f"{function.__qualname__}: {other} is another name for {own}; give only one")
                kwargs[own] = kwargs.pop(other)
            return function(*args, **kwargs)

        return call

    return decorate
