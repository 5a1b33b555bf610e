"""The passes that rewrite blocks: text in, text out."""

import pytest
from support.blocks import assert_rewrites, block_of

import oarlock
from oarlock.compiler.passes.dead_code import remove_dead_code
from oarlock.compiler.passes.decompose import decompose
from oarlock.compiler.passes.fold import fold_constants, merge_duplicates
from oarlock.compiler.passes.simplify import simplify
from oarlock.core.recording import trace
from oarlock.ir import Kind, TensorType, dtypes

ARGUMENTS = "x: float32[2, 3], y: float32[2, 3], row: float32[3], half: float16[3], i: int64[2], c: bool[()]"


def function(body):
    return f"def main({ARGUMENTS}):\n" + "".join(f"    {line.removeprefix(' ' * 8)}\n" for line in body.splitlines())


def scalar(number, dtype="float32"):
    return f"{dtype}[()] = constant(value=array([{number}], {dtype}, ()))"


REWRITES = {
    "halves are computed in float32": (
        decompose,
        "a: float16[3] = exp(half); return a",
        """
        w: float32[3] = cast(half, dtype=float32)
        e: float32[3] = exp(w)
        a: float16[3] = cast(e, dtype=float16)
        return a""",
    ),
    "gradient markers go": (decompose, "a: float32[2, 3] = detach(x); return a", "return x"),
    "a primitive gives way to its lowering": (
        decompose,
        "a: float32[1]; b: float32[2]; a, b = split_by_lengths(row, axis=0, lengths=(1, 2)); return b",
        "b: float32[2] = strided_slice(row, starts=(1,), shape=(2,), steps=(1,)); return b",
    ),
    "constants fold": (
        fold_constants,
        f"a: {scalar(3.0)}; b: float32[()] = multiply(a, a); return b",
        f"a: {scalar(9.0)}; return a",
    ),
    "duplicates merge": (
        merge_duplicates,
        "a: float32[3] = exp(row); b: float32[3] = exp(row); s: float32[3] = add(a, b); return s",
        "a: float32[3] = exp(row); s: float32[3] = add(a, a); return s",
    ),
    "transposes cancel": (
        simplify,
        "a: float32[3, 2] = transpose(x, perm=(1, 0)); b: float32[2, 3] = transpose(a, perm=(1, 0)); return b",
        "return x",
    ),
    "reshapes merge": (
        simplify,
        "a: float32[6] = reshape(x, shape=(6,)); b: float32[3, 2] = reshape(a, shape=(3, 2)); return b",
        "b: float32[3, 2] = reshape(x, shape=(3, 2)); return b",
    ),
    "a factor of one goes": (simplify, f"a: {scalar(1.0)}; b: float32[2, 3] = multiply(a, x); return b", "return x"),
    "a known condition chooses": (
        simplify,
        f"a: {scalar(False, 'bool')}; b: float32[2, 3] = where(a, x, y); return b",
        "return y",
    ),
    "functions come before broadcasts": (
        simplify,
        "a: float32[2, 3] = broadcast(row, shape=(2, 3)); b: float32[2, 3] = exp(a); return b",
        "a: float32[3] = exp(row); b: float32[2, 3] = broadcast(a, shape=(2, 3)); return b",
    ),
    "a sparse gradient is added where it is not zero": (
        simplify,
        f"""
        zero: {scalar(0.0)}
        zeros: float32[2, 3] = broadcast(zero, shape=(2, 3))
        part: float32[2, 3] = scatter(zeros, i, y, axis=0, accumulate=True)
        total: float32[2, 3] = add(x, part)
        return total""",
        "total: float32[2, 3] = scatter(x, i, y, axis=0, accumulate=True); return total",
    ),
    "a branch loses unused results and captures": (
        remove_dead_code,
        """
        def arm(a: float32[2, 3], b: float32[3]):
            e: float32[2, 3] = exp(a)
            return e, b
        p: float32[2, 3]; q: float32[3]; p, q = if_else(c, x, row, regions=[arm, arm])
        return q""",
        """
        def arm(b: float32[3]): return b
        q: float32[3] = if_else(c, row, regions=[arm, arm])
        return q""",
    ),
    "a loop keeps the carries that others need": (
        remove_dead_code,
        """
        def body(a: float32[2, 3], unused: float32[3], b: float32[2, 3], go: bool[()]):
            e: float32[3] = exp(unused)
            return go, b, e, a
        p: float32[2, 3]; q: float32[3]; r: float32[2, 3]; p, q, r = while_loop(c, x, row, y, c, regions=[body])
        return p""",
        """
        def body(a: float32[2, 3], b: float32[2, 3], go: bool[()]): return go, b, a
        p: float32[2, 3]; r: float32[2, 3]; p, r = while_loop(c, x, y, c, regions=[body])
        return p""",
    ),
}

UNCHANGED = {
    "times zero may be NaN": f"a: {scalar(0.0)}; b: float32[2, 3] = multiply(x, a); return b",
    "minus itself may be NaN": "a: float32[3] = subtract(row, row); return a",
    "zeros of two signs differ": f"a: {scalar(0.0)}; b: {scalar(-0.0)}; return a, b",
    "a narrowing cast rounds": (
        "a: float16[3] = cast(row, dtype=float16); b: float32[3] = cast(a, dtype=float32); return b"
    ),
    "a long iota is not stored": "a: int64[1000] = iota(size=1000); return a",
    "an unused check stays": "a: int64[2] = require(i, c, error='IndexError', problem='no'); return x",
    "a failing check waits for the run": (
        f"a: {scalar(False, 'bool')}; b: bool[()] = require(a, a, error='IndexError', problem='no'); return b"
    ),
}


@pytest.mark.parametrize("name", REWRITES)
def test_rewrite(name):
    run_pass, before, after = REWRITES[name]
    assert_rewrites(lambda block: remove_dead_code(run_pass(block)), function(before), function(after))


@pytest.mark.parametrize("name", UNCHANGED)
@pytest.mark.parametrize("run_pass", [fold_constants, merge_duplicates, simplify, remove_dead_code])
def test_no_rewrite(run_pass, name):
    assert_rewrites(run_pass, function(UNCHANGED[name]), function(UNCHANGED[name]))


def test_composites_stay_whole_until_decomposed():
    block = trace(lambda x: [oarlock.nn.functional.softmax(x)], [TensorType(dtypes.float32, (2, 3))])
    assert [op.name for op in block_of(str(block)).ops] == ["softmax"]
    ops = decompose(block).ops
    assert {"exp", "reduce_max", "reduce_sum"} <= {op.name for op in ops}
    assert Kind.COMPOSITE not in {op.definition.kind for op in ops}
