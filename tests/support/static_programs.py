"""Fixtures and helpers for the tests of static programs."""

import pytest

from oarlock import static


@pytest.fixture
def main():
    """Static mode, with fresh default programs and a fresh scope."""
    program = static.Program()
    with static.program_guard(program, static.Program()), static.scope_guard(static.Scope()):
        yield program


@pytest.fixture
def run(main):
    """Runs the startup program when first called, and then a program on keyword feeds."""
    executor, pending = static.Executor(), [static.default_startup_program()]

    def run(fetches, program=main, **feed):
        while pending:
            executor.run(pending.pop())
        return executor.run(program, feed, fetches)

    return run


def names_in(block):
    """The operations of a block or a program, without their dialects, and without inputs and constants."""
    ops = (block.global_block() if isinstance(block, static.Program) else block).ops
    return [op.name().partition(".")[2] for op in ops if op.type not in ("data", "parameter", "full")]


def data(name="x", shape=(2,), dtype="float32"):
    """An input that gets a gradient."""
    tensor = static.data(name, shape, dtype)
    tensor.stop_gradient = not tensor.dtype.is_floating_point
    return tensor
