"""Where one graph could differ from eager code in more than its values, the call is still exact."""

import warnings

import pytest
from support.capture_kit import floats, ints
from support.modes import backend
from support.scenarios import one_graph, replays

import oarlock as paddle
from oarlock import jit


def after_a_write(f, *values):
    """Each call's argument and results, once the first result has been written."""
    for value in values:
        x = floats(value)
        results = f(x)
        results[0].add_(paddle.ones([]))
        yield x, results


@replays
def test_a_branch_gives_back_its_input(convert):
    def f(x):
        y = x * 2 if x.sum() > 0 else x
        return [y * 3 if x.max() > 4 else y]

    yield from after_a_write(convert(f), [1, 2], [-1, 0], [-9, 5], [-2, 1])


@replays
def test_a_loop_makes_no_iteration(convert):
    def f(x):
        while x.sum() < 10:
            x = x * 2
        return [x]

    yield from after_a_write(convert(f), [1, 2], [9, 9], [3, 1], [20, 1])


@replays
def test_one_result_may_be_another(convert):
    def f(x):
        y = x + 1
        return y * 2 if x.sum() > 0 else y, y

    yield from after_a_write(convert(f), [1, 2], [-1, 0], [-2, 0])


@replays
def test_a_result_may_be_a_view_of_the_input(convert):
    def f(x):
        for _ in range((x > 0).sum()):
            x = x * 3 if x.min() > 0 else x[::-1]
        return [x]

    yield from after_a_write(convert(f), [1, 2], [2, 5], [-1, 4], [-1, -2], [3, 1])


@one_graph
def test_after_an_effect_a_branch_gives_back_its_input(convert):
    calls = []

    def f(x):
        calls.append(0)
        return [x * 2 if x.sum() > 0 else x]

    yield from after_a_write(convert(f), [1, 2], [-1, 0])


def test_what_can_be_neither_known_nor_taken_back_is_a_warning(capsys):
    @jit.to_static
    def f(x):
        print("called")
        return x * 3 if x.sum() > 0 else x[::-1]

    with warnings.catch_warnings(action="error"):
        f(floats([1, 2]))
    with pytest.warns(RuntimeWarning, match="gets a copy"):
        f(floats([-1, -2]))


def part_before_its_whole(x):
    part, whole = x[0] * 1, x * 1
    for _ in range((x > 0).sum()):
        whole = whole * 2
        part = whole[1]
    return whole, part


def part_and_whole_from_two_branches(x):
    y = x + 1
    part = y[1] if x.sum() > 0 else x.sum()
    return y if x.max() > 0 else x * 2, part


def crossing_parts(x):
    if x.sum() > 0:
        table = x[:, None] * 10 + x
        return table[1], table[:, 1]
    return x * 2, x * 3


def parts_of_what_an_inner_branch_made(x):
    first, second = x[:2] * 2, x[:2] * 3
    if x.max() > 0:
        y = x * 4
        first, second = (y[:2], y[1:]) if x.sum() > 0 else (first * 2, second * 2)
    return first, second


def whole_detached_afterwards(x):
    y = x + 1
    part = y[1] if x.sum() > 0 else x.sum()
    return y.detach(), part


def whole_detached_before(x):
    y = x + 1
    return y.detach(), y[1] if x.sum() > 0 else x.sum()


@pytest.mark.parametrize(
    "f",
    [
        whole_detached_afterwards,
        whole_detached_before,
        part_before_its_whole,
        part_and_whole_from_two_branches,
        crossing_parts,
        parts_of_what_an_inner_branch_made,
    ],
)
def test_results_that_overlap_see_a_write(f):
    def observed(function):
        calls = after_a_write(function, [1, 2, 4], [-1, -2, -4], [3, 1, 2], [1, -5, -2])
        return [[result.tolist() for result in results] for _, results in calls]

    assert observed(jit.to_static(f)) == observed(f)


def test_two_names_stay_related_once_their_source_is_gone():
    @jit.to_static
    def f(x):
        y = x + 1
        first = y if x.sum() > 0 else x * 2
        second = y if x.max() > 0 else x * 3
        del y
        first[0] = 7
        return second * 1

    assert f(floats([1, 2])).tolist() == [7, 3]


def test_a_view_of_a_result_from_before_a_break_is_a_warning():
    @jit.to_static
    def f(x):
        whole = x * 2
        part = whole[1] if x.sum() > 0 else x.sum()
        part.numpy()
        return whole, part

    with warnings.catch_warnings(action="error"):
        f(floats([-1, -2]))
    with pytest.warns(RuntimeWarning, match="gets a copy"):
        f(floats([1, 2]))


def test_a_copy_of_what_only_another_result_s_view_reaches_is_a_warning():
    total = paddle.zeros([2, 3])[0]

    @jit.to_static
    def f(x):
        total.add_(x[0])  # a write to a view from outside, so the call is not replayed
        whole = x * 2
        last = whole[-1]
        return whole + 1 if x.sum() < 0 else whole, last

    with pytest.warns(RuntimeWarning, match="gets a copy"):
        f(paddle.ones([2, 3]))


def test_a_view_of_what_the_caller_cannot_reach_is_no_warning():
    @jit.to_static
    def f(x):
        whole = x * 2
        whole.numpy()
        return whole[1] if x.sum() > 0 else x.sum()

    with warnings.catch_warnings(action="error"):
        assert f(floats([1, 2])).item() == 4


@replays
def test_a_loop_returns_its_last_two_states(convert):
    def f(x):
        last, state = x * 0, x * 1
        while state.sum() < 10:
            last, state = state, (state * 2).reshape([-1])
        return last, state

    yield from after_a_write(convert(f), [1, 2], [2, 1], [3, 1])


@one_graph
def test_a_returned_list_holds_the_input(convert):
    def f(x):
        items = [x * 1]
        for _ in range((x > 0).sum()):
            items.append(x)
        return items

    f = convert(f)
    for value in ([1, 2], [1, -2]):
        items = f(x := floats(value))
        items[-1].add_(paddle.ones([]))
        yield x, items


@one_graph
def test_a_returned_list_ends_with_another_result(convert):
    def f(x):
        items = []
        while x.sum() < 10:
            x = x * 2
            items.append(x)
        return x, items

    yield from after_a_write(convert(f), [1, 2], [4, 2])


def replaces_the_first(items, x, count):
    for _ in range(count):
        items.append(x * 2)
    items[0] = x * 3
    return [paddle.stack(items).sum()]


def reads_the_first_for_an_unused_result(items, x, count):
    used, unused = x * 1, x * 1
    for _ in range(count):
        items.append(x * 2)
        used = used + items[-1]
        unused = unused + items[0]
    return used * 2 if count > 1 else unused * 1, unused


@pytest.mark.parametrize("name", ["reference", "cpu"])
@pytest.mark.parametrize(("body", "expected"), [(replaces_the_first, 7), (reads_the_first_for_an_unused_result, 10)])
def test_an_item_that_no_gradient_reaches_passes_none_on(name, body, expected):
    x, weight = floats([2], grad=True), floats([3], grad=True)
    f = jit.to_static(lambda count: body([x * weight], x, count), full_graph=True)
    with backend(name):
        f(ints(2))[0].backward()
    assert x.grad.item() == expected and weight.grad is None and jit.stats(f).compilations


def test_a_number_stays_one_if_the_loop_makes_no_iteration():
    @jit.to_static
    def f(x, count):
        total = 0
        for _ in range(count):
            total = total + x
        return total

    totals = [f(floats(2), ints(count)) for count in (1, 3, 0, 2)]
    assert [type(total) for total in totals] == [paddle.Tensor, paddle.Tensor, int, paddle.Tensor]
    assert totals == [2, 6, 0, 4] and jit.stats(f).replays == 2 and "how often a loop runs" in jit.explain(f)


@one_graph
def test_a_custom_backward_under_a_tensor_condition_reads_state_when_it_runs(convert):
    class Reverse(paddle.autograd.PyLayer):
        strength = 1.0

        @staticmethod
        def forward(ctx, x):
            return x * 1.0

        @staticmethod
        def backward(ctx, grad):
            return -Reverse.strength * grad

    f = convert(lambda x: Reverse.apply(x * 2) if x.sum() > 0 else x * 3)
    for strength in (2.0, 3.0):
        loss = f(x := floats([1], grad=True)).sum()
        Reverse.strength = strength
        loss.backward()
        yield x.grad


@one_graph
def test_a_result_of_one_path_keeps_its_attributes(convert):
    def f(x):
        if x.sum() > 0:
            return x * 2
        result = x * 3
        result.level = 2
        return result

    f = convert(f)
    yield [getattr(f(floats([value])), "level", None) for value in (1, -1)]


@pytest.mark.parametrize("view", [lambda x: x.reshape([2, 1]), lambda x: x[::-1], lambda x: x.detach()[:1]])
def test_a_view_of_a_sliced_argument_is_of_that_call_s_slice(view):
    f, rows = jit.to_static(lambda x: (view(x), x * 2)), paddle.arange(6.0).reshape([3, 2])
    for number in range(3):
        expected = view(paddle.to_tensor([2.0 * number, 2.0 * number + 1])).tolist()
        found = f(rows[number])[0]
        assert found.tolist() == expected
        found.fill_(-1)
        assert -1 in rows[number].tolist()
    assert jit.stats(f).replays == 2


def test_a_tensor_of_a_closed_branch_is_not_compared_with_the_results():
    steps, holder = paddle.nn.LayerList([paddle.nn.ReLU(), paddle.nn.Tanh()]), paddle.nn.Layer()

    def f(x, y):
        a, u = x * 1.5, y + 0.25
        for row in x:
            u = u + row
            if y.sum() < 0:
                a[-1].subtract_(steps[1:][0](u))
                return y, u
        holder.hidden = u.detach() * 0.5
        return -y, u * 2

    converted, holder.hidden = jit.to_static(f, full_graph=True), paddle.zeros([3])
    for rows, sign in [(2, 1.0), (2, -1.0), (3, 1.0), (3, -1.0)]:
        x, y = paddle.ones([rows, 3]), paddle.full([3], sign)
        assert [t.tolist() for t in converted(x, y)] == [t.tolist() for t in f(x, y)]


@pytest.mark.parametrize("detaches", [False, True])
@pytest.mark.parametrize("convert", [lambda f: f, jit.to_static], ids=["eager", "to_static"])
def test_a_view_that_is_reshaped_in_place_stays_one(convert, detaches):
    f = convert(lambda x: (x.flatten_(), x * 2))
    for _ in range(2):
        whole = paddle.ones([2, 2, 2])
        f(whole[1].detach() if detaches else whole[1])[0].scale_(3.0)
        assert whole.flatten().tolist() == [1] * 4 + [3] * 4


def test_a_sparse_result_may_have_any_number_of_elements():
    f = jit.to_static(lambda x: (x * 2).to_sparse_coo(2))
    for rows in ([[0.0, 1], [2, 0]], [[0.0, 0], [3, 0]]):
        assert f(paddle.to_tensor(rows)).to_dense().tolist() == [[2 * number for number in row] for row in rows]


def written_on_one_path_and_returned_on_another(x, z):
    y = x * 3
    if x.sum() > 0:
        z.add_(x)
        return x * 2
    if x.max() > 0:
        return y
    return z


def written_through_one_view_and_returned_as_another(x, z):
    part = z[:2]
    z[::-1][0] = 7
    return part


def written_beside_a_number_that_a_condition_decides(x, z):
    count = 1
    if x.sum() > 0:
        count += 1
    else:
        z.add_(x)
    y = x * 1
    y.count = count
    return y


@pytest.mark.filterwarnings("ignore:.*the caller gets a copy")
@pytest.mark.parametrize("detaches", [False, True])
@pytest.mark.parametrize(
    "f",
    [
        written_on_one_path_and_returned_on_another,
        written_through_one_view_and_returned_as_another,
        written_beside_a_number_that_a_condition_decides,
    ],
)
def test_a_sliced_argument_may_be_written(f, detaches):
    def observed(function):
        for sign in (-1.0, 1.0, -1.0):
            whole = paddle.arange(6.0).reshape([2, 3]) * 1
            part = whole[1].detach() if detaches else whole[1]
            result = function(paddle.full([3], sign), part)
            yield result.tolist(), getattr(result, "count", None), part.tolist(), whole.tolist()

    assert list(observed(jit.to_static(f, full_graph=True))) == list(observed(f))


@pytest.mark.parametrize("convert", [lambda f: f, jit.to_static], ids=["eager", "to_static"])
def test_a_product_of_float8_is_float8(convert):
    x = floats([[1, 2], [0, 1]]).astype("float8_e4m3fn")
    product = convert(lambda x: x @ x)(x)
    assert product.dtype == x.dtype and product.astype("float32").tolist() == [[1, 4], [0, 1]]
