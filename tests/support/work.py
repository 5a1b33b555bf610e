"""Counts what native programs do, where a benchmark would time it."""

from oarlock.compiler.backends.cpu import profile
from oarlock.compiler.schedule import steps as S


def kernels_of(action):
    """What the native calls of an action ran, each with its `runs`, `flops`, `nbytes` and `step`."""
    calls = []
    with profile.collecting(calls):
        action()
    return [kernel for call in calls for kernel in call.kernels]


def products_in(kernels):
    return [kernel for kernel in kernels if isinstance(kernel.step, S.Contraction)]


def returns_to_python(kernels):
    return [kernel.step.op.name for kernel in kernels if isinstance(kernel.step, S.HostCall)]
