"""Paddle's `recompute`."""

from collections.abc import Callable

from oarlock.core.autodiff.recomputation import Result, recomputed

__all__ = ["recompute"]


def recompute(
    function: Callable[..., Result],
    *args: object,
    preserve_rng_state: bool = True,
    use_reentrant: bool = True,
    **kwargs: object,
) -> Result:
    """`function(*args, **kwargs)`, which backward calls again, with the same random numbers, instead of saving values.

    `use_reentrant` picks between two implementations in Paddle; the one here has the abilities of both.
    """
    return recomputed(function, args, kwargs, preserve_rng_state)
