"""Gradient flags, stored gradients and layers' own state cross a converted call as they do in eager."""

from support.capture_kit import floats, ints, value_and_grads, wave
from support.scenarios import error_of, may_break, one_graph, replays

import oarlock as paddle
from oarlock import nn


@one_graph
def test_flags_and_modes_are_set_inside(convert):
    net = nn.Sequential(nn.Linear(2, 2), nn.Dropout(0.5))

    def f(x):
        net.eval()
        y = net(x)
        y.stop_gradient = True
        net.train()
        return y * x + net(x)

    f = convert(f)
    for phase in range(3):
        yield value_and_grads(f, wave(2, phase=phase, grad=True), also=net.parameters()), net.training


@replays
def test_gradients_accumulate_and_are_read_inside(convert):
    w = wave(2, grad=True)

    def f(x):
        (w * x).sum().backward()
        with paddle.no_grad():
            w.subtract_(0.1 * w.grad)
        return w.grad.sum()

    f = convert(f)
    for phase in range(5):
        yield f(wave(2, phase=phase)), w, w.grad
        if phase == 2:
            w.clear_gradient()


@replays
def test_several_forwards_before_one_backward(convert):
    net = convert(nn.GRUCell(2, 2))
    state = paddle.zeros([1, 2])
    for phase in range(4):
        state = net(wave(1, 2, phase=phase), state)[1]
    state.sum().backward(retain_graph=True)
    state.sum().backward()
    yield net.weight_hh.grad, error_of(state.sum().backward)


@replays
def test_batch_norm_in_a_tensor_loop(convert):
    norm = nn.BatchNorm1D(2)

    def f(x, iterations):
        for _ in range(iterations):
            x = norm(x * x + x)
        return x

    f = convert(f)
    for iterations in (2, 0, 1, 3):
        yield (
            value_and_grads(f, wave(3, 2, grad=True), ints(iterations), also=[norm.weight]),
            norm._mean,
            norm._variance,
        )


@replays
def test_an_input_is_written_under_a_tensor_condition(convert):
    def f(x, w):
        if x.sum() > 0:
            x[0] = w.sum()
        return x * 2

    f = convert(f)
    for sign in (1, -1, 1):
        leaf, w = floats([sign, sign], grad=True), wave(2, grad=True)
        x = leaf * 3
        (f(x, w) + x * x).sum().backward()
        yield x, leaf.grad, w.grad


@may_break
def test_an_unused_item_of_a_list_that_leaves_a_graph_gives_no_gradient(convert):
    def f(x, w, count):
        items = [x * x]
        if count > 0:
            items.append(w * w)
        items.append(x * w)
        items.pop()  # a break
        return items

    f = convert(f)
    for count, used, scale in ((1, 0, 1.0), (1, -1, 1.0), (0, 0, 1.0), (1, 1, 0.0)):
        x, w = wave(2, grad=True), wave(2, phase=1, grad=True)
        loss = (f(x, w, ints(count))[used] ** 2).sum() * scale
        slopes = paddle.grad(loss, [x, w], create_graph=True, allow_unused=True)
        loss.backward(retain_graph=True)
        yield slopes, x.grad, w.grad
        sum(slope.sum() for slope in slopes if slope is not None).backward()
        yield x.grad, w.grad


@one_graph
def test_a_second_gradient_is_absent_where_a_condition_cut_off_the_first(convert):
    def f(x, w, count):
        both, y = x * w, x * x
        if count > 0:
            y = y + both
        return y

    f = convert(f)
    for count in (0, 1):
        x, w = wave(2, grad=True), wave(2, phase=1, grad=True)
        (slope,) = paddle.grad((f(x, w, ints(count)) ** 2).sum(), [x], create_graph=True)
        slope.sum().backward()
        yield slope, x.grad, w.grad


@replays
def test_a_list_of_new_tensors_that_a_loop_extends_is_returned(convert):
    def f(x, w, count):
        items = []
        for step in range(count):
            items.append(x * x if step == 0 else w * w)
        return items

    f = convert(f)
    for count, used in ((2, 0), (2, 1), (1, 0)):
        x, w = wave(2, grad=True), wave(2, phase=1, grad=True)
        items = f(x, w, ints(count))
        items[used].sum().backward()
        yield items, x.grad, w.grad


@one_graph
def test_an_input_is_reshaped_in_place(convert):
    f = convert(lambda x: x.unsqueeze_(0) * 2)
    for _ in range(3):
        yield f(x := wave(2)), x


@replays
def test_a_view_from_outside_sees_its_parents_update(convert):
    table = wave(2, 2)
    row = table[1]
    f = convert(lambda x: x + row)
    for _ in range(3):
        yield f(wave(2))
        table.scale_(2.0)


@replays
def test_a_list_of_layers_is_chosen_from_in_a_loop_with_a_break(convert):
    layers = nn.LayerList([nn.Linear(2, 2) for _ in range(3)])

    def f(x):
        for layer in layers:
            x = layer(x)
            if x.abs().sum() > 1.5:
                break
        return x

    f = convert(f)
    for scale in (0.1, 9.0, 1.0):
        yield value_and_grads(f, floats([scale, scale], grad=True), also=layers.parameters())


@replays
def test_decoding_grows_a_tensor_until_a_stop(convert):
    def f(tokens):
        while tokens[-1] != 1 and tokens.shape[0] < 12:
            last = tokens[-1:]
            tokens = paddle.concat([tokens, last // 2 if last % 2 == 0 else 3 * last + 1])
        return tokens

    f = convert(f)
    yield [f(ints([start])) for start in (6, 1, 27, 4)]


@may_break
def test_an_inner_gradient_is_retained(convert):
    def f(x):
        hidden = x * 2
        hidden.retain_grads()
        return hidden, hidden * hidden

    f = convert(f)
    for _ in range(2):
        hidden, out = f(wave(2, grad=True))
        out.sum().backward()
        yield hidden.grad
