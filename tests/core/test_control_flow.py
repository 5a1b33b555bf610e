import numpy as np
import pytest
from support.modes import MODES

import oarlock as ol
from oarlock.static.nn import case, cond, static_pylayer, switch_case, while_loop
from oarlock.tensor import array_length, array_read, array_write, create_array


@pytest.fixture(params=MODES[:3], ids=str)
def convert(request):
    with request.param as convert:
        yield convert


def test_an_untaken_branch_is_never_evaluated(convert):
    pick = convert(lambda x, i: cond(i < 3, lambda: x[i], lambda: x.sum()))
    x = ol.to_tensor([1.0, 2.0, 4.0])
    assert [pick(x, ol.to_tensor(i)).item() for i in (1, 99)] == [2.0, 7.0]


def test_branches_return_structures(convert):
    swap = convert(lambda a, b: cond(a < b, lambda: (a + 0, {"top": b + 0}), lambda: (b + 0, {"top": a + 0})))
    low, rest = swap(ol.to_tensor(5), ol.to_tensor(2))
    assert (low.item(), rest["top"].item()) == (2, 5)


def test_case_takes_the_first_that_holds_or_else_the_last(convert):
    pick = convert(lambda x: case([(x > 5, lambda: x * 1), (x > 2, lambda: x * 10), (x > 1, lambda: x * 100)]))
    assert [pick(ol.to_tensor(x)).item() for x in (6, 3, -1)] == [6, 30, -100]


def test_switch_case_falls_back_on_the_highest_index(convert):
    pick = convert(lambda i: switch_case(i, [(7, lambda: i + 100), (1, lambda: i * 2)]))
    assert [pick(ol.to_tensor(i)).item() for i in (1, 7, 4)] == [2, 107, 104]


def test_a_write_in_a_branch_happens_only_if_it_is_taken(convert):
    def bump(x, flag):
        y = x * 1
        cond(flag, lambda: y.add_(x) * 0, lambda: x * 0)
        return y

    assert [convert(bump)(ol.to_tensor(2.0), ol.to_tensor(flag)).item() for flag in (True, False)] == [4.0, 2.0]


def test_a_gradient_that_only_an_untaken_branch_gives_is_none(convert):
    a, b = (ol.to_tensor(value, stop_gradient=False) for value in (2.0, 3.0))
    convert(lambda a, b, flag: cond(flag, lambda: a * a, lambda: b * b))(a, b, ol.to_tensor(True)).backward()
    assert a.grad.item() == 4.0
    assert b.grad is None


def test_a_read_past_the_end_of_an_array(convert):
    read = convert(lambda x, i: array_read(create_array("float32", [x, x]), i))
    with pytest.raises(IndexError, match="tensor array of length 2"):
        read(ol.ones([2]), ol.to_tensor(2))


def test_an_array_keeps_the_value_that_was_written():
    x = ol.ones([2])
    items = array_write(x, 0)
    x.add_(x)
    assert array_length(items) == 1
    assert array_read(items, 0).tolist() == [1.0, 1.0]
    with pytest.raises(IndexError, match="beyond its end"):
        array_write(x, 5, items)


def test_static_pylayer_uses_the_given_backward(convert):
    x = ol.to_tensor([1.0, 2.0], stop_gradient=False)
    y = convert(lambda x: static_pylayer(ol.exp, [x], lambda dy: dy * 7))(x)
    y.sum().backward()
    np.testing.assert_allclose(y.numpy(), np.exp([1, 2]), rtol=1e-6)
    assert x.grad.tolist() == [7.0, 7.0]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: cond(t > 0, t, t), TypeError, "true_fn must be callable"),
        (lambda t: case([]), TypeError, "list of pairs"),
        (lambda t: switch_case(t * 0.5, [lambda: t]), TypeError, "integer tensor"),
        (lambda t: switch_case(t, [(1, abs), (1, abs)]), ValueError, "must differ"),
        (lambda t: while_loop(abs, abs, []), ValueError, "loop_vars is empty"),
        (lambda t: while_loop(lambda i: i < 3, lambda i: (i, i), [t]), ValueError, "2 values for 1 loop"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(ol.to_tensor(1))
