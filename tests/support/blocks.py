"""Blocks written as text, for tests of the IR, the passes and the back end."""

import textwrap

import oarlock  # noqa: F401  (defines the operations)
from oarlock.compiler import driver
from oarlock.compiler.backends.cpu import machine_code
from oarlock.ir import parse, to_text, verify


def block_of(text):
    block = parse(text)
    verify(block)
    return block


def assert_rewrites(run_pass, before, after):
    """The pass turns one text into the other, whatever their values are called."""
    result = run_pass(block_of(before))
    verify(result)
    assert to_text(result) == to_text(block_of(after))


def dedented(text):
    return textwrap.dedent(text).strip()


def compiled(text, donations=None):
    return driver.compile_block(block_of(text), donations or {}, "test")


def schedule_of(text, donations=None):
    block = block_of(text)
    orders = [tuple(range(value.type.ndim)) for value in block.arguments]
    return driver.compile_block(block, donations or {}, "test").schedule(orders)


def object_code(module, target):
    return machine_code.compiled(str(module), (target.triple, target.cpu, target.features))
