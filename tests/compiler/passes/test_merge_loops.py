"""A loop that a later one repeats runs once: text in, text out."""

import pytest
from support.blocks import assert_rewrites

from oarlock.compiler.passes.merge_loops import merge_loops

HEAD = "def main(x: float32[()], y: float32[()], limit: float32[()], c: bool[()]):"
FIRST = """
    def once(a: float32[()], top: float32[()]):
        e: float32[()] = exp(a)
        go: bool[()] = less(e, top)
        return go, e
    p: float32[()] = while_loop(c, x, limit, regions=[once])"""
LATER = """
    zero: float32[()] = constant(value=array([0.0], float32, ()))
    def again(total: float32[()], b: float32[()], bound: float32[()]):
        f: float32[()] = exp(b)
        more: float32[()] = add(total, f)
        on: bool[()] = less(f, bound)
        return on, more, f
    q: float32[()]; r: float32[()]; q, r = while_loop(c, zero, x, limit, regions=[again])"""
BETWEEN = "\n    s: float32[()] = sin({})"
END = "\n    return s, q"

CHANGES = {
    "another start": ("zero, x, limit", "zero, y, limit"),
    "another bound": ("zero, x, limit", "zero, x, y"),
    "another step": ("exp(b)", "expm1(b)"),
    "another condition": ("less(f, bound)", "less(more, bound)"),
    "a step that starts alike": ("return on, more, f", "return on, f, more"),
    "a start that needs the first loop": ("c, zero, x", "c, s, x"),
    "a check of its own": (
        "        return on",
        "        ok: bool[()] = require(on, on, error='ValueError', problem='no')\n        return on",
    ),
}


def test_the_later_loop_takes_the_first_ones_place():
    before = HEAD + FIRST + BETWEEN.format("p") + LATER + END
    assert_rewrites(merge_loops, before, HEAD + LATER + BETWEEN.format("r") + END)


@pytest.mark.parametrize("name", CHANGES)
def test_loops_that_differ_both_stay(name):
    text = HEAD + FIRST + BETWEEN.format("p") + LATER.replace(*CHANGES[name]) + END
    assert_rewrites(merge_loops, text, text)
