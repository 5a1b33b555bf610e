"""A detached view shares its data for as long as it lives, and keeps no tape alive."""

import weakref

import pytest

import oarlock as paddle


def last_write(x):
    parent = x * 1
    view = parent[1:].detach()
    parent.add_(x)
    return [view]


def siblings(x):
    parent = x * 1
    whole, part = parent.detach(), parent.detach()[1:]
    del parent
    part.add_(x[1:].detach())
    return [whole, part]


def through_a_temporary(x):
    root = x * 1
    view = root.detach()[1:].detach()
    root.add_(x)
    view[0] = 0
    return [root, view]


def rearranged(x):
    parent = x * 1
    view = parent.detach()
    parent.unsqueeze_(0).add_(x)
    return [view]


def across_a_read(x):
    parent = x * 1
    first, second = parent.detach(), parent.detach()
    del parent
    second.add_(paddle.to_tensor(first.numpy()))
    return [first]


CONVERSIONS = pytest.mark.parametrize("convert", [lambda f: f, paddle.jit.to_static], ids=["eager", "to_static"])


@CONVERSIONS
@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (last_write, [[4, 6]]),
        (siblings, [[1, 4, 6], [4, 6]]),
        (through_a_temporary, [[2, 0, 6], [0, 6]]),
        (rearranged, [[2, 4, 6]]),
        (across_a_read, [[2, 4, 6]]),
    ],
)
def test_views_outlive_their_parent(program, expected, convert):
    function = convert(program)
    for _ in range(3):
        found = function(paddle.to_tensor([1.0, 2.0, 3.0], stop_gradient=False))
        assert [tensor.tolist() for tensor in found] == expected


@CONVERSIONS
def test_results_that_share_a_dead_parent_go_on_sharing(convert):
    function = convert(siblings)
    for _ in range(3):
        whole, part = function(paddle.ones([3]))
        part.zero_()
        assert whole.tolist() == [1, 0, 0]


def test_a_view_sees_a_compiled_write_to_a_parent_that_then_dies():
    parent = paddle.ones([2])
    view = parent.detach()
    paddle.jit.to_static(lambda x: x.scale_(3.0).sum())(parent)
    del parent
    assert view.tolist() == [3, 3]


def test_views_keep_no_tape_alive():
    parent = paddle.to_tensor([0.0], stop_gradient=False).exp()
    views, node = [parent.detach(), parent.detach()], weakref.ref(parent.grad_edge[0])
    del parent
    assert node() is None and [view.tolist() for view in views] == [[1], [1]]


@CONVERSIONS
def test_a_long_chain_of_dead_views_leads_back_to_the_first(convert):
    first = view = paddle.zeros([1])
    step = convert(lambda x: x.detach())
    for _ in range(1200):
        view = step(view)
    first.fill_(2)
    assert view.tolist() == [2]
