"""Python's control flow on tensors, mutation, gradients and varying sizes act as in eager."""

import math

import numpy as np
import pytest
from support.capture_kit import floats, ints, value_and_grads, wave
from support.modes import backend
from support.scenarios import error_of, may_break, one_graph, replays

import oarlock as paddle
from oarlock import nn
from oarlock.core.errors import CaptureError
from oarlock.static import InputSpec

INPUTS = [[0.5, 1.5, 2.5], [-1.0, -2.0, 0.25], [3.0, -0.5, 4.0], [0.1, 0.2, -0.1]]


def on_inputs(f):
    for values in INPUTS:
        yield value_and_grads(f, floats(values, grad=True))


def on_sizes(f, sizes=(2, 3, 1, 5, 5, 0)):
    for size in sizes:
        yield error_of(value_and_grads, f, wave(size, 2, grad=True))


@replays
def test_boolean_operators_and_chained_comparisons(convert):
    def f(x):
        if 0 < x.sum() < 5 and not x[0] > 1:
            return x * 2
        elif x[1] < -1 or x[2] > 3:
            x = x * x if x[0] > 0 else -x
        return x + 1

    yield from on_inputs(convert(f))


@replays
def test_any_all_min_max_and_abs_of_tensors(convert):
    def f(x):
        if any([t > 2 for t in x]) and not all([x[0] > 0, x[1] > 0]):
            x = x * 3
        return max(x[0], x[1]) + min(x[1], x[2]) * abs(x)

    yield from on_inputs(convert(f))


@replays
def test_loop_else_break_and_continue(convert):
    def f(x):
        total = paddle.zeros([])
        for i, (a, b) in enumerate(zip(x, reversed([1.0, 2.0, 3.0]))):
            if a < 0:
                continue
            if a > 2.7:
                break
            total += a * b * (i + 1)
        else:
            total = total * 2 + x.sum()
        return total

    yield from on_inputs(convert(f))


@replays
def test_return_from_nested_endless_loops(convert):
    def f(x):
        while True:
            for _ in range(2):
                x = x * 1.5
                if x.abs().sum() > 9:
                    return x

    yield from on_inputs(convert(f))


@replays
def test_lists_and_dicts_grow_in_a_loop(convert):
    def f(x):
        outputs, state = [], {"h": x, "steps": 0}
        while (size := state["h"].abs().sum()) < 20:
            state["h"] = state["h"] * 3
            state["steps"] += 1
            outputs.append(state["h"] / size)
        return paddle.concat(outputs) * state["steps"] + outputs[-1].sum() / len(outputs)

    yield from on_inputs(convert(f))


@one_graph
def test_a_grown_list_is_extended_summed_and_returned(convert):
    def f(x):
        outputs = [x]
        while x.abs().sum() < 9:
            x = x * 3
            outputs += [x]
            outputs.extend([x + 1, x - 1])
            outputs = outputs + [x * x]  # noqa: RUF005
        return outputs, sum(outputs), len(outputs)

    f = convert(f)
    yield [f(floats(values)) for values in INPUTS]


@replays
def test_callees_closures_and_local_objects(convert):
    class Meter:
        def __init__(self):
            self.total = 0.0

        def add(self, value):
            if value > 0:
                self.total = self.total + value

    def f(x):
        meter, scale = Meter(), x[0]

        def grow():
            nonlocal scale
            while scale.abs() < 2:
                scale = scale * 2

        meter.total = x.sum() * 0
        grow()
        for value in x:
            meter.add(value)
        return (lambda t: t * scale if t > 1 else t)(meter.total)

    yield from on_inputs(convert(f))


@one_graph
def test_numbers_read_from_tensors(convert):
    def f(x):
        for _ in range(int((x > 0).sum().item())):
            x = x * 2
        return x / float(x.abs().max()) if x[0].item() > 0 else x * x.sum().item()

    yield from on_inputs(convert(f))


@replays
def test_a_number_becomes_a_tensor_in_a_loop(convert):
    def f(x):
        total, i = 0, paddle.zeros([], "int64")
        while i < (x > 0).sum():
            total += x[i] * x
            i += 1
        return total

    yield from on_inputs(convert(f))


@replays
def test_assert_on_a_tensor(convert):
    def f(x):
        assert x.sum() > 0, "negative"
        return x * 2

    f = convert(f)
    yield [error_of(f, floats(values)) for values in INPUTS]


@may_break
def test_branches_that_disagree_in_kind(convert):
    def f(x):
        label, extra = ("up", x.astype("int64")) if x.sum() > 0 else ("down", None)
        return label, extra

    f = convert(f)
    yield [f(floats(values)) for values in INPUTS]


@may_break
def test_recursion_that_a_tensor_ends(convert):
    def halved(x):
        return x if x.abs().sum() < 1 else halved(x / 2)

    yield from on_inputs(convert(halved))


@replays
def test_rows_are_written_in_a_loop(convert):
    def f(x):
        y, out = x * 2, paddle.zeros_like(x)
        for row in y:
            row[0] = row[1] + 1
        for i in range(x.shape[0]):
            out[i] = y[i] + out[i - 1]
        return out

    yield from on_sizes(convert(f), (2, 3, 4, 5))


@replays
def test_a_view_made_in_one_branch_is_written_in_an_inner_one(convert):
    def f(x):
        y = x * 2
        if x[0] < 0:
            return x
        view = y.reshape([-1])
        if x[1] > 0:
            view[2] = view[0] + y[1]
        return view + y

    yield from on_inputs(convert(f))


@one_graph
def test_arguments_that_alias(convert):
    def f(a, b):
        a.scale_(2.0)
        return a.sum() + b.sum()

    f = convert(f)
    for pick in (lambda x: (x, x + 0), lambda x: (x, x), lambda x: (x[0], x), lambda x: (x, x.detach()[1])) * 2:
        x = wave(2, 2)
        yield f(*pick(x)), x


@replays
def test_returned_views_share_their_data(convert):
    f = convert(lambda x: (x, x[0], (y := x * 2), y.t(), x.clone()))
    for _ in range(3):
        results = f(x := wave(2, 2))
        for number, result in enumerate(results):
            result[0] = number
        yield results, x


@may_break
def test_a_write_to_what_a_condition_may_have_aliased(convert):
    log = []

    def f(x):
        log.append(len(log))
        y = x * 2 if x.sum() > 0 else x
        y[0] = 7
        return x + y

    f = convert(f)
    yield [f(floats(values)) for values in INPUTS], log


@may_break
def test_a_write_after_a_branch_that_may_keep_its_input(convert):
    def f(x):
        hidden = x * 2
        y = hidden
        if x.sum() > 0:
            y = hidden * 3
        y[0] = 7
        return y

    yield from on_inputs(convert(f))


@may_break
def test_a_write_to_what_nested_conditions_may_have_aliased(convert):
    def in_a_branch(x):
        a, b = x * 2, x * 3
        if x[0] > 0:
            b = a if x[1] > 0 else b + 1
        a[0] = 7
        return b

    def over_two_iterations(x):
        a, b, c = x * 2, x * 3, x * 4
        for _ in range((x > 0).sum()):
            c, b = b, a
        a[0] = 7
        return c

    def between_iterations(x):
        a, b, total = x * 2, x * 3, x * 0
        for _ in range((x > 0).sum()):
            a[0] += 1
            total, b = total + b, a
        return total

    def after_an_early_return(x):
        if x[0] < 0:
            return x
        a = x * 2
        b = a if x[1] > 0 else a + 1
        b[0] = 7
        return a

    for f in (after_an_early_return, in_a_branch, over_two_iterations, between_iterations):
        yield from on_inputs(convert(f))


@may_break
def test_a_tensor_in_a_grown_list_is_written(convert):
    def written_then_appended(x):
        y, history = x * 2, [x]
        for _ in range((x > 0).sum()):
            y[0] += 1
            history.append(y)
        return paddle.stack(history)

    def written_through_the_list(x):
        history = [x * 2]
        for _ in range((x > 0).sum()):
            history.append(history[-1] * 2)
        history[-1][0] = 7
        return paddle.stack(history)

    for f in (written_then_appended, written_through_the_list):
        yield from on_inputs(convert(f))


def listed_on_the_other_path(x):
    u, rows = x * 2, [x * 3]
    if x.sum() > 0:
        u = u + 1
    else:
        rows.append(u)
    u[0] = 7
    return paddle.stack(rows)


def made_and_listed_on_one_path(x):
    rows = [x * 3]
    if x.sum() > 0:
        u = x + 1
        rows.append(u)
    else:
        u = x + 2
    u[0] = 7
    return paddle.stack(rows)


def read_from_the_list_on_one_path(x):
    rows = [x * 3]
    if x[0] > 0:
        rows.append(x * 2)
    u = rows[-1][:1] if x.sum() > 0 else x[:1] + 1
    u[0] = 7
    return paddle.stack(rows)


def listed_before_a_loop(x):
    u, rows = x * 2, [x * 3]
    if x.sum() < 100:
        rows.append(u)
    for _ in range((x > 0).sum()):
        u = u + 1
    u[0] = 7
    return paddle.stack(rows)


def listed_by_the_last_iteration(x):
    u, rows = x * 2, [x * 3]
    for _ in range((x > 0).sum()):
        u = u + 1
        rows.append(u)
    u[0] = 7
    return paddle.stack(rows)


def listed_by_the_next_iteration(x):
    u, v, rows = x * 2, x * 4, [x * 3]
    for _ in range((x > 0).sum() + 1):
        rows.append(v)
        v = u
    v = None
    u[0] = 7
    return paddle.stack(rows)


@pytest.mark.parametrize(
    "function",
    [
        listed_on_the_other_path,
        made_and_listed_on_one_path,
        read_from_the_list_on_one_path,
        listed_before_a_loop,
        listed_by_the_last_iteration,
        listed_by_the_next_iteration,
    ],
)
@pytest.mark.parametrize("full_graph", [False, True], ids=["default", "full_graph"])
def test_a_write_to_an_item_that_a_region_passed_on(function, full_graph):
    converted = paddle.jit.to_static(function, full_graph=full_graph)
    with backend("reference"):
        if full_graph:
            with pytest.raises(CaptureError, match="changed in place"):
                converted(floats([1, 2]))
        else:
            for values in ([1, 2], [-1, -2], [3, -1]):
                assert converted(floats(values)).tolist() == function(floats(values)).tolist()


@replays
def test_a_write_beside_a_grown_list_stays_in_the_graph(convert):
    def f(x):
        u, rows = x * 2, [x * 3]
        if x.sum() > 0:
            u = u + 1
        else:
            rows.append(u.clone())
        for _ in range((x > 0).sum()):
            u = u * 2
            rows.append(u.clone())
        u[0] = 7
        return u + paddle.stack(rows)

    yield from on_inputs(convert(f))


@replays
def test_a_saved_value_changed_before_backward(convert):
    f = convert(lambda x, w: (x * w).exp())
    for changed in (None, "input", "output", None):
        x, w = wave(2), wave(2, grad=True)
        y = f(x, w)
        if changed:
            (x if changed == "input" else y).scale_(2.0)
        yield error_of(y.backward)


@replays
def test_a_changed_value_spoils_only_the_gradients_that_read_it(convert):
    f = convert(lambda x, w: (x * w, w * 2))
    for output in (0, 1, 0, 1):
        x, w = wave(2), wave(2, grad=True)
        y = f(x, w)[output]
        x.scale_(2.0)
        yield error_of(y.backward), w.grad


@replays
def test_an_unused_result_of_a_loop_gives_no_gradient(convert):
    def f(a, b):
        while a.abs().sum() < 5:
            a, b = a * 2, b * 3
        return a, b

    f = convert(f)
    for phase in range(2):
        a, b = wave(2, phase=phase, grad=True), wave(2, grad=True)
        f(a, b)[0].sum().backward()
        yield a.grad, b.grad


@replays
def test_gradients_inside_and_of_any_order_outside(convert):
    def f(x):
        y = x
        while y.abs().sum() < 5:
            y = y * 2 + paddle.sin(x) * 0.1
        return paddle.grad((y**3).sum(), x, create_graph=True)[0]

    f = convert(f)
    for values in INPUTS:
        x = floats(values, grad=True)
        (second,) = paddle.grad(f(x).sum(), x, create_graph=True)
        yield second, paddle.grad(second.sum(), x)


@replays
def test_second_gradients_through_sizes_that_data_decides(convert):
    f = convert(lambda x: x[x > 0] ** 3)
    for values in INPUTS:
        x = floats(values, grad=True)
        (first,) = paddle.grad(f(x).sum(), x, create_graph=True)
        yield first, paddle.grad(first.sum(), x)


@replays
def test_detach_and_no_grad_inside_regions(convert):
    def f(x):
        y = x * 2
        while y.abs().sum() < 9:
            y = y * 2 + y.detach() * x.abs()
        if x.sum() > 0:
            with paddle.no_grad():
                gain = y * 2
            return y.detach() + x * gain
        return y

    yield from on_inputs(convert(f))


@replays
def test_stable_gradients_inside_regions(convert):
    def f(x):
        if x.sum() > 0:
            x = nn.functional.softplus(x * 400) + nn.functional.sigmoid(-x * 400) + paddle.linalg.norm(x * 0)
        return nn.functional.log_softmax(x)

    yield from on_inputs(convert(f))


@replays
def test_overwriting_everything_gives_a_gradient_of_zeros(convert):
    def f(x):
        y = x * 2
        y[0] = 1
        return y

    f = convert(f)
    for rows in (1, 2, 3, 1):
        x = wave(rows, 2, grad=True)
        f(x).sum().backward()
        yield x.grad


@replays
def test_py_layers_and_pure_hooks(convert):
    class Reverse(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x, gain):
            ctx.gain = gain
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return -ctx.gain * grad * ctx.saved_tensor()[0]

    def f(x):
        y = x * 2
        y.register_hook(lambda grad: grad.clip(-1, 1))
        return Reverse.apply(y, 0.5) if x.sum() > 0 else y

    yield from on_inputs(convert(f))


@one_graph
def test_hooks_with_effects_run_once_per_backward(convert):
    seen = []

    def f(x):
        y = x * 2
        y.register_hook(lambda grad: seen.append(grad.tolist()))
        return y * y

    yield from on_inputs(convert(f))
    yield seen


@replays
def test_a_skipped_parameter_gets_no_update(convert):
    first, second = nn.Linear(3, 1), nn.Linear(3, 1)
    optimizer = paddle.optimizer.Momentum(0.1, parameters=first.parameters() + second.parameters())

    def step(x):
        (first(x) if x.sum() > 0 else second(x)).sum().backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)

    step = convert(step)
    for values in INPUTS * 2:
        yield step(floats(values)), first.weight, second.weight


@replays
def test_training_steps_in_a_tensor_loop(convert):
    def f(x):
        w = paddle.zeros([3])
        while (w - x).abs().max() > 0.1:
            w = w.detach()
            w.stop_gradient = False
            (grad,) = paddle.grad(((w - x) ** 2).sum(), w)
            w = (w - 0.25 * grad).detach()
        return w

    f = convert(f)
    yield [f(floats(values)) for values in INPUTS]


@replays
def test_arithmetic_on_sizes(convert):
    def f(x):
        n = len(x)
        half = x[: n // 2].sum() + x[max(n - 2, 0) :].sum()
        mask = paddle.tril(paddle.ones([n, n])) / math.sqrt(n + 1)
        return (mask @ x).reshape([-1]) * half + paddle.arange(2 * n).astype("float32") + (n % 2 == 1)

    yield from on_sizes(convert(f))


@replays
def test_sizes_come_back_as_python_numbers(convert):
    f = convert(lambda x: (x.shape, x.shape[0] * 2, x.shape[0] / 4, f"{x.shape}", [0] * x.shape[0]))
    yield [f(wave(n, 2)) for n in (2, 3, 4, 4, 1)]


@replays
def test_a_size_of_one_broadcasts(convert):
    f = convert(lambda a, b: a + b, input_spec=[InputSpec([None]), InputSpec([None])])
    yield [error_of(f, wave(a), wave(b)) for a, b in [(3, 3), (4, 4), (1, 4), (4, 1), (2, 3), (0, 0), (0, 1)]]


@replays
def test_sizes_that_data_decides(convert):
    def f(x):
        kept = paddle.masked_select(x, x > 0.3)
        if kept.shape[0] == 0:
            return x.sum()
        return kept.mean() * paddle.nonzero(x < 0).shape[0] + paddle.unique(ints([1, 1, 2])).sum().astype("float32")

    yield from on_inputs(convert(f))


@replays
def test_a_loop_over_a_tensors_range_can_be_left_early(convert):
    def f(x):
        for i in range((x > 0).sum() + 2):
            if x.abs().max() > 6:
                break
            x = x * 2 + i
        for _ in range((x > 0).sum()):
            x = x - 3
            if x.min() < -4:
                return x * x
        return x

    yield from on_inputs(convert(f))


@one_graph
def test_a_loop_over_rows_of_unknown_count_can_be_left_early(convert):
    def f(x):
        total = x.sum(0) * 0
        for row in x:
            total = total + row * row
            if total.max() > 0.9:
                break
        return total

    yield from on_sizes(convert(f, input_spec=[InputSpec([None, 2])]))


def grown(x):
    items = [x, x + 1]
    while x.abs().sum() < 20:
        x = x * 3
        items.append(x)
    return items


def weighed(items):
    total = paddle.zeros([3])
    for position, item in enumerate(items):
        total = total * 0.5 + item * item * (position + 1)
    return total


@one_graph
def test_a_grown_list_is_edited(convert):
    def f(x):
        items = grown(x)
        kept = items.copy()
        items.reverse()
        items.insert(1, items.pop() * 2)
        items.insert(-50, items.pop((x > 0).sum() % 2))
        items.insert(50, x)
        del items[-2]
        total = weighed(items)
        items.clear()
        items.append(x)
        return total + weighed(kept) + weighed(items)

    yield from on_inputs(convert(f))


@one_graph
def test_a_grown_list_is_sliced(convert):
    def f(x):
        items = grown(x)
        parts = [items[1:], items[:-1], items[::-1], items[::2], items[-2:0:-2], items[40:], items[-40:2], items[2:1]]
        return paddle.stack([weighed(part) for part in parts])

    yield from on_inputs(convert(f))


@replays
def test_a_list_is_a_stack_in_a_loop(convert):
    def f(x):
        stack = grown(x)
        while len(stack) > 1 and stack[-1].abs().sum() > 3:
            x = x * 0.5 + stack.pop()
        return x + weighed(stack)

    yield from on_inputs(convert(f))


@one_graph
def test_numpys_product_of_a_shape_stays_symbolic(convert):
    yield from on_sizes(convert(lambda x: x.reshape([np.prod(x.shape)]) * np.prod(x.shape[:1])))


@one_graph
def test_a_reparametrized_layer_runs_in_a_loop(convert):
    layer = nn.utils.weight_norm(nn.Linear(3, 3))

    def f(x):
        for _ in range((x > 0).sum()):
            x = paddle.tanh(layer(x))
        return x

    for seen in on_inputs(convert(f)):
        yield seen, layer.weight_g.grad, layer.weight


@replays
def test_a_beam_search_replays_until_its_decoder_changes(convert):
    decoder = nn.BeamSearchDecoder(nn.GRUCell(4, 4), 0, 1, 2, nn.Embedding(7, 4), nn.Linear(4, 7))
    decode = convert(lambda x: nn.dynamic_decode(decoder, x, max_step_num=3)[0])
    for decoder.beam_size in (2, 2, 3):
        yield decode(wave(3, 4))
