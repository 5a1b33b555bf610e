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
