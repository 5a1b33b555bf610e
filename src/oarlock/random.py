"""The default generator's seed."""

from oarlock.core.random import generator

__all__ = ["initial_seed"]


def initial_seed() -> int:
    """The seed that was last set, or else the one that the process drew."""
    return generator.initial_seed()
