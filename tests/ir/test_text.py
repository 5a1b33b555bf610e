import numpy as np
import pytest
from support.blocks import block_of, dedented
from support.random_blocks import sample

from oarlock.compiler.backends import reference
from oarlock.core import primitives as P
from oarlock.ir import Rewriter, RuleSet, parse, to_text
from oarlock.ir.parser import ParseError

HALVING = """
def main(v0: float32[n0, 2], v1: bool[()]):
    def region0(v2: float32[n0, 2]):
        v3: float32[()] = constant(value=array([0.5], float32, ()))
        v4: float32[n0, 2] = multiply(v2, v3)
        v5: float32[1, 1] = reduce_max(v4, axes=(0, 1))
        v6: float32[()] = reshape(v5, shape=())
        v7: bool[()] = less(v3, v6)
        return v7, v4
    v8: float32[n0, 2] = while_loop(v1, v0, regions=[region0])
    v9: float32[n0, 1]; v10: float32[n0, 1]
    v9, v10 = split_by_lengths(v8, axis=1, lengths=(1, 1))
    require_size(size=n0 - 1, relation='>=', error='ValueError', problem='no rows')
    return v9, v10
"""


def test_text_with_regions_reads_back_and_runs():
    block = block_of(HALVING)
    assert to_text(block) == dedented(HALVING)
    first, second = reference.compile_block(block)([np.array([[4, 2]], "float32"), np.array(True)])
    assert (first.item(), second.item()) == (0.5, 0.25)


def test_random_blocks_read_back():
    for seed in range(60):
        text = to_text(sample(seed).block)
        assert to_text(block_of(text)) == text


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "complex64"])
def test_constants_keep_their_values(dtype):
    array = np.array([0.1, -0.0, np.inf, -np.inf, np.nan, 1e-7]).astype(dtype)
    if array.dtype.kind == "c":
        array.imag = array.real[::-1]
    builder = Rewriter(RuleSet())
    builder.block.results = [builder.emit(P.constant, value=array)]
    assert parse(to_text(builder.block)).ops[0].attrs["value"].tobytes() == array.tobytes()


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("y: float32[2] = nonsense(x)", "line 2: unknown operation"),
        ("y: float32[2] = exp(z)", "not a value of this block"),
        ("y, z = exp(x)", "no declared type"),
        ("y: float33[2] = exp(x)", "not a type"),
        ("y: float32[2] = exp(x, regions=[missing])", "not a region"),
        ("pass", "not an operation"),
        ("y: = (", "line 2"),
    ],
)
def test_bad_text_is_refused(body, problem):
    with pytest.raises(ParseError, match=problem):
        parse(f"def main(x: float32[2]):\n    {body}\n    return x")
