import pytest
from support.blocks import block_of

from oarlock.ir import Block, Pass, PassManager
from oarlock.ir.verifier import VerificationError, verify

TWO_STEPS = """
def main(x: float32[2]):
    y: float32[2] = exp(x)
    z: float32[2] = exp(y)
    return z
"""


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("y: float32[3] = exp(x)", "exp declares .* but its type rule gives"),
        ("y: float64[2] = exp(x)", "exp declares"),
        ("y: float32[2] = add(x, i)", "add breaks its type rule"),
        ("y: int64[m] = iota(size=m)", "which nothing has defined"),
        ("def arm(a: int64[2]): return a\n    y: float32[2] = if_else(c, x, regions=[arm, arm])", "if_else breaks"),
        ("def body(a: float32[2]): return a, a\n    y: float32[2] = while_loop(c, x, regions=[body])", "while_loop br"),
    ],
)
def test_ill_typed_operations_are_rejected(body, problem):
    with pytest.raises(VerificationError, match=problem):
        block_of(f"def main(x: float32[2], i: int64[2], c: bool[()]):\n    {body}\n    return y")


def test_arguments_must_determine_their_symbols():
    with pytest.raises(VerificationError, match="do not determine"):
        block_of("def main(x: float32[2*n]): return x")


@pytest.mark.parametrize(
    ("order", "problem"), [((1, 0), "not defined before"), ((0, 0, 1), "appears twice"), ((0,), "does not define")]
)
def test_each_value_is_defined_once_before_its_uses(order, problem):
    block = block_of(TWO_STEPS)
    with pytest.raises(VerificationError, match=problem):
        verify(Block(block.arguments, [block.ops[number] for number in order], block.results))


def test_the_pass_that_breaks_a_block_is_named():
    passes = [Pass("copy", lambda block: block), Pass("forget", lambda b: Block(b.arguments, [], b.results))]
    with pytest.raises(VerificationError, match="after forget"):
        PassManager(passes, verify_each=True).run(block_of(TWO_STEPS))


def test_a_block_cannot_be_edited():
    block = Block()
    with pytest.raises(AttributeError, match="make a new block"):
        block.results = []
    assert not hasattr(block.ops, "append")
