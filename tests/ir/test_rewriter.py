import pytest
from support.blocks import assert_rewrites, block_of

from oarlock.core import primitives as P
from oarlock.ir import RuleSet, dtypes, to_text
from oarlock.ir.verifier import VerificationError

rules = RuleSet()
DIFFERENCE = """
def main(x: float32[2], y: float32[2]):
    n: float32[2] = negative(y)
    d: float32[2] = subtract(x, n)
    return d
"""


@rules.rewrite(P.subtract)
def add_the_negative(op, rewriter):
    return rewriter.emit(P.add, op.operands[0], rewriter.emit(P.negative, op.operands[1]))


@rules.rewrite(P.negative)
def cancel_signs(op, rewriter):
    inner = op.operands[0].produced_by(P.negative)
    return inner and inner.operands[0]


def test_what_a_rule_emits_is_rewritten_in_turn():
    assert_rewrites(rules, DIFFERENCE, DIFFERENCE.replace("subtract(x, n)", "add(x, y)"))


def test_a_rule_for_a_trait_comes_before_those_for_every_operation():
    seen, by_trait = [], RuleSet()
    by_trait.rewrite()(lambda op, rewriter: seen.append(("every", op.name)))
    by_trait(block_of(DIFFERENCE))
    by_trait.rewrite(having=lambda root: root.is_involution)(lambda op, rewriter: seen.append(("trait", op.name)))
    by_trait(block_of(DIFFERENCE))
    assert seen[2:] == [("trait", "negative"), ("every", "negative"), ("every", "subtract")]


def test_the_source_is_untouched_and_locations_carry_over():
    block = block_of(DIFFERENCE)
    before = to_text(block)
    assert rules(block).ops[-1].location == block.ops[-1].location
    assert to_text(block) == before


def test_regions_are_rewritten():
    text = """
    def main(c: bool[()], x: float32[2]):
        def arm(a: float32[2]):
            n: float32[2] = negative(a)
            d: float32[2] = subtract(a, n)
            return d
        y: float32[2] = if_else(c, x, regions=[arm, arm])
        return y
    """
    assert_rewrites(rules, text, text.replace("subtract(a, n)", "add(a, a)"))


def test_a_rule_may_not_change_a_type():
    wrong = RuleSet()

    @wrong.rewrite(P.negative)
    def widen(op, rewriter):
        return rewriter.emit(P.cast, op.operands[0], dtype=dtypes.float64)

    with pytest.raises(VerificationError, match="widen replaced negative"):
        wrong(block_of(DIFFERENCE))
