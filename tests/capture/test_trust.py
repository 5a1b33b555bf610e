"""A replay happens only where everything that the function read is known to be checked."""

import array
import collections
import decimal
import json
import logging
import runpy
import types
import warnings

import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn
from oarlock.distributed.fleet.utils import recompute
from oarlock.jit import stats, to_static


class Level(int):
    pass


class Factor:
    def __init__(self, value):
        self.value = value

    def __float__(self):
        return self.value


def set_first(box):
    box.source[0] = 7


def viewing(view):
    source = {0: 1}
    return types.SimpleNamespace(source=source, held=view(source))


def holding(source):
    return types.SimpleNamespace(source=source, held=source)


def replacing(make):
    return lambda box: setattr(box, "held", make(7))


OBJECTS = {
    "dict values": (lambda: viewing(dict.values), sum, set_first),
    "dict items": (lambda: viewing(dict.items), lambda held: sum(v for _, v in held), set_first),
    "mapping proxy": (lambda: viewing(types.MappingProxyType), lambda held: held.get(0), set_first),
    "chain map": (lambda: viewing(collections.ChainMap), lambda held: held[0], set_first),
    "bytearray": (lambda: holding(bytearray([1])), sum, set_first),
    "array.array": (lambda: holding(array.array("i", [1])), max, set_first),
    "memoryview": (lambda: holding(memoryview(bytearray([1]))), lambda held: held.tolist()[0], set_first),
    "masked array": (lambda: holding(np.ma.array([1])), lambda held: float(np.sum(held)), set_first),
    "int subclass": (lambda: holding(Level(1)), lambda held: held + 0, replacing(Level)),
    "decimal": (lambda: holding(decimal.Decimal(1)), lambda held: float(held * 1), replacing(decimal.Decimal)),
    "numpy function": (lambda: holding(np.min), lambda held: int(held([1, 7])), replacing(lambda _: np.max)),
    "vectorize": (lambda: viewing(lambda d: np.vectorize(lambda k: d[k])), lambda held: int(held(0)), set_first),
    "frompyfunc": (lambda: viewing(lambda d: np.frompyfunc(d.get, 1, 1)), lambda held: held(0), set_first),
    "initializer": (
        lambda: holding(nn.initializer.Constant(1.0)),
        lambda held: held.sample((1,), paddle.float32),
        lambda box: setattr(box.held, "_value", 7.0),
    ),
}


@pytest.mark.parametrize("name", OBJECTS)
def test_a_change_inside_an_object_is_noticed(name):
    make, read, change = OBJECTS[name]
    box, x = make(), paddle.ones([1])
    converted = to_static(lambda x: x * read(box.held))
    assert [converted(x).item() for _ in range(2)] == [1, 1]
    change(box)
    assert converted(x).item() == 7


def test_an_object_that_the_library_reads_as_a_number():
    factor = Factor(2.0)
    converted = to_static(lambda x: nn.functional.leaky_relu(x, float(factor)))
    converted(-paddle.ones([1]))
    factor.value = 3.0
    assert converted(-paddle.ones([1])).item() == -3


def test_a_built_in_layers_list_is_guarded_and_still_replays():
    resize = nn.Upsample(size=[3, 3])
    converted, image = to_static(lambda x: resize(x)), paddle.ones([1, 1, 2, 2])
    assert [converted(image).shape[2] for _ in range(2)] == [3, 3] and stats(converted).replays == 1
    resize.size[0] = 7
    assert converted(image).shape[2] == 7


def test_layers_and_settings_that_live_only_in_the_call_replay():
    class Settings:
        gain = 2.0

        def __getattribute__(self, key):
            return super().__getattribute__("gain" if key == "scale" else key)

    steps, settings = nn.LayerList([nn.Tanh(), nn.ReLU()]), Settings()
    converted = to_static(lambda x: nn.Identity()(steps[1:][0](x)) * settings.scale)
    assert [converted(paddle.ones([1])).item() for _ in range(3)] == [2] * 3 and stats(converted).replays == 2
    settings.gain = 5.0
    assert converted(paddle.ones([1])).item() == 5


def test_a_results_attributes_come_back():
    @to_static
    def tagged(x):
        result = x * 2
        result.level, result.source = 3, x + 1
        return result

    results = [tagged(paddle.full([1], n)) for n in (1.0, 2.0, 3.0)]
    assert [(result.level, result.source.item()) for result in results] == [(3, 2), (3, 3), (3, 4)]
    assert stats(tagged).replays == 2


def test_an_attribute_set_under_a_tensor_condition():
    @to_static
    def tagged(x):
        result = x * 2
        if x.sum() > 0:
            result.is_positive = True
        return result

    assert [hasattr(tagged(paddle.full([1], n)), "is_positive") for n in (1.0, -1.0)] == [True, False]


def test_and_gives_the_flag_or_the_value():
    bonus = to_static(lambda earned, points: earned and points * 2)
    assert [bonus(paddle.to_tensor(flag), paddle.to_tensor(4)).item() for flag in (True, False)] == [8, False]


class Reverse(paddle.autograd.PyLayer):
    strength = 1.0

    @staticmethod
    def forward(ctx, x):
        return x * 1.0

    @staticmethod
    def backward(ctx, grad):
        return -Reverse.strength * grad


def hooked(x):
    y = x * 1.0
    y.register_hook(lambda grad: -Reverse.strength * grad)
    return y


@pytest.mark.parametrize("reverse", [Reverse.apply, hooked])
@pytest.mark.parametrize("full_graph", [False, True])
def test_a_custom_backward_reads_state_when_it_runs(monkeypatch, reverse, full_graph):
    converted = to_static(lambda x: reverse(x * 2), full_graph=full_graph)
    for strength in (1.0, 2.0, 3.0):
        x = paddle.ones([1]).requires_grad_()
        loss = converted(x).sum()
        monkeypatch.setattr(Reverse, "strength", strength)
        loss.backward()
        assert x.grad.item() == -2 * strength


def test_one_that_runs_inside_the_call_replays():
    x = paddle.ones([1]).requires_grad_()
    step = to_static(lambda: Reverse.apply(x * 2).sum().backward())
    for _ in range(3):
        step()
    assert x.grad.item() == -6 and stats(step).retraces == 0


def test_warnings_and_log_records_name_the_users_lines(caplog):
    def inner(x):
        if x.ndim:
            warnings.warn("here", stacklevel=1)
            warnings.warn("there", stacklevel=2)
            logging.getLogger("test").warning("logged")
        return x

    def outer(x):
        return inner(x) * 2

    def places(function):
        caplog.clear()
        with pytest.warns(UserWarning) as caught:
            function(paddle.ones([1]))
        return [(w.filename, w.lineno) for w in caught], [(r.pathname, r.lineno, r.funcName) for r in caplog.records]

    assert places(to_static(outer)) == places(outer)


SIZE_EXPRESSIONS = [
    *("n >> 1", "n << 2", "1 << n", "64 >> n", "~n", "n & 6", "n ^ 3", "divmod(17, n)[1]", "pow(n, 2, 5)"),
    *("2 ** (n * 20) % 11", "n.bit_length()", "round(n / 4)", "len(json.dumps([n] * n))", "int(callable(n))"),
    *("abs(complex(n))", "len(bin(n))", "len('%d' % (n * 30))", "{2: 9}.get(n, 1)"),
]


@pytest.mark.parametrize("has_source", [True, False])
@pytest.mark.parametrize("expression", SIZE_EXPRESSIONS)
def test_a_size_does_what_an_int_does(tmp_path, expression, has_source):
    (tmp_path / "sizes.py").write_text(f"import json\ndef from_size(n):\n    return {expression}\n")
    from_size = runpy.run_path(tmp_path / "sizes.py")["from_size"]
    if not has_source:
        (tmp_path / "sizes.py").unlink()
    converted = to_static(lambda x: x.sum() * from_size(x.shape[0]))
    for n in (2, 3, 4, 5):
        assert converted(paddle.ones([n])).item() == n * from_size(n)


def test_unconverted_code_sees_plain_sizes():
    shown = []
    log = paddle.jit.not_to_static(lambda x: shown.append(json.dumps(x.shape)))
    converted = to_static(lambda x: log(x * 2))
    for n in (2, 3, 4):
        converted(paddle.ones([n]))
    assert shown == ["[2]", "[3]", "[4]"]


def test_dividing_by_a_size_of_zero_raises():
    converted = to_static(lambda x: x.sum() * (1 / x.shape[0]))
    assert [converted(paddle.ones([n])).item() for n in (2, 4)] == [1, 1]
    with pytest.raises(ZeroDivisionError):
        converted(paddle.ones([0]))


class Slotted:
    __slots__ = ("rows",)


last_rows = None


def test_sizes_that_outlive_the_call_are_ints():
    kept, count = [], None

    @to_static
    def keeping(x):
        global last_rows
        nonlocal count
        rows, record = x.shape[0], Slotted()
        kept[:] = [record, types.SimpleNamespace(shape=x.shape), {rows: (rows,)}, lambda: rows, slice(rows)]
        record.rows = last_rows = count = rows
        return x * 2

    for n in (2, 3, 4):
        keeping(paddle.ones([n]))
        record, fields, table, closure, part = kept
        assert json.dumps(
            [record.rows, *fields.shape, *table, *table[n], closure(), part.stop, last_rows, count]
        ) == str([n] * 8)


def test_results_with_nothing_in_common_each_have_a_backward():
    @to_static
    def losses(a, b):
        square = b * b
        return (a * a).sum(), square.sum(), (square * 2).sum()

    for _ in range(2):
        a, b = (paddle.to_tensor([value], stop_gradient=False) for value in (1.0, 2.0))
        first, second, third = losses(a, b)
        second.backward()
        with pytest.raises(RuntimeError, match="already gone through"):
            third.backward()
        first.backward()
        assert (a.grad.item(), b.grad.item()) == (2, 4)


@pytest.mark.parametrize("is_step", [False, True])
def test_recompute_saves_only_its_inputs_and_repeats_its_draws(is_step):
    block = nn.Sequential(nn.Linear(4, 32), nn.BatchNorm1D(32), nn.Tanh(), nn.Dropout(), nn.Linear(32, 4), nn.Tanh())
    start, widths = {key: value.clone() for key, value in block.state_dict().items()}, []

    def outcome(run):
        block.set_state_dict(start)
        block.clear_gradients(False)
        paddle.seed(0)
        x = paddle.randn([6, 4]).requires_grad_()
        with paddle.autograd.saved_tensors_hooks(lambda t: widths.append(t.shape) or t, lambda t: t):
            loss = run(x)
        if not is_step:
            loss.backward()
        return np.concatenate([t.numpy().ravel() for t in (loss, x.grad, block[0].weight.grad, block[1]._mean)])

    def loss_of(forward):
        def run(x):
            loss = forward(x).sum()
            if is_step:
                loss.backward()
            return loss

        return run

    expected = outcome(loss_of(block))
    widths.clear()
    converted = to_static(loss_of(lambda x: recompute(block, x)), full_graph=True)
    for _ in range(2):
        np.testing.assert_allclose(outcome(converted), expected, rtol=1e-4, atol=1e-5)
    assert [6, 32] not in widths and stats(converted).replays == 1


def test_a_size_that_a_result_carries_is_an_int():
    @to_static
    def tagged(x):
        result = x * 2
        result.rows = x.shape[0]
        return result

    assert [json.dumps(tagged(paddle.ones([n])).rows) for n in (2, 3, 4)] == ["2", "3", "4"]
