"""Static programs: build a graph first, then run it with an Executor."""

from oarlock.static.input_spec import InputSpec

__all__ = ["InputSpec"]
