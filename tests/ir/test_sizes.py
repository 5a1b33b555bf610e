import operator
import random

import pytest

from oarlock.ir import sizes

a, b = sizes.symbol("a"), sizes.symbol("b")


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((a + b) * (a - b), a * a - b * b),
        (a - a, 0),
        (a * 0 + 3, 3),
        ((6 * a * b + 4 * b) // (2 * b), 3 * a + 2),
        ((4 * a + 7) // 4, a + 1),
        ((2 * a + 1) % 2, 1),
        (sizes.minimum(a, a + b), a),
        (sizes.maximum(a * b, 0), a * b),
        (sizes.broadcast(1, a), a),
        (sizes.broadcast(sizes.broadcast(b, a), sizes.broadcast(a, b)), sizes.broadcast(a, b)),
        (sizes.broadcast(sizes.broadcast(a, b), a), sizes.broadcast(a, b)),
    ],
    ids=str,
)
def test_equal_sizes_have_one_form(left, right):
    assert left == right
    assert type(left) is type(right)
    assert hash(left) == hash(right)


def test_only_what_always_holds_is_known():
    assert sizes.is_nonnegative(a * b + a // 2)
    assert sizes.is_nonnegative(sizes.maximum(a - 5, 0))
    assert not sizes.is_nonnegative(a - 1)
    assert not sizes.is_nonnegative(sizes.minimum(a - 5, b))
    assert sizes.exact_quotient(a * b + 1, a) is None
    assert sizes.exact_quotient(a, 0) is None
    assert a // 2 * 2 != a


def _expression(chance, depth, values):
    """A size, and what Python's own integers make of it."""
    if depth == 0:
        name = chance.choice([*values, None])
        return (sizes.symbol(name), values[name]) if name else (chance.randrange(-3, 6),) * 2
    (x, m), (y, n) = (_expression(chance, chance.randrange(depth), values) for _ in range(2))
    pairs = [(f, f) for f in (operator.add, operator.sub, operator.mul)] + [(sizes.minimum, min), (sizes.maximum, max)]
    pairs += [(operator.floordiv,) * 2, (operator.mod,) * 2] * (n != 0)
    symbolic, plain = chance.choice(pairs)
    return symbolic(x, y), plain(m, n)


def test_arithmetic_agrees_with_integers():
    chance = random.Random(0)
    for _ in range(3000):
        values = {name: chance.randrange(8) for name in "abc"}
        size, expected = _expression(chance, 4, values)
        assert sizes.substitute(size, values) == expected, (size, values)
        assert expected >= 0 or not sizes.is_nonnegative(size), (size, values)


def test_substitution_reaches_into_tuples_and_leaves_other_symbols():
    assert sizes.substitute(((a * b, 2), "a", a // 2), {"a": 5}) == ((5 * b, 2), "a", 2)
    assert sizes.symbols_of(((a // 2,), sizes.maximum(b - 1, 3))) == {"a", "b"}


def test_an_estimate_goes_by_the_value_that_a_symbol_was_seen_to_have():
    unseen, seen = sizes.fresh_symbol(), sizes.fresh_symbol(1000)
    assert sizes.estimate(3 * seen) == 3 * 1024
    assert sizes.is_guessed(seen + unseen) and not sizes.is_guessed(seen + 1)
    assert sizes.is_newer(seen.text, unseen)


def test_repeated_division_is_one_division():
    n = sizes.symbol("n")
    halved_thrice = (((n + 1) // 2 + 1) // 2 + 5) // 2
    assert halved_thrice.text.count("floordiv") == 1
    for value in range(40):
        assert sizes.substitute(halved_thrice, {"n": value}) == (((value + 1) // 2 + 1) // 2 + 5) // 2
