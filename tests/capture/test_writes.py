"""A replay repeats the writes that real models make to Python objects, and the numbers that they only report."""

import abc
import collections
import contextlib
import dataclasses
import json
import types
import typing

import numpy as np
import pytest
from support.capture_kit import floats, ints, wave
from support.scenarios import error_of, may_break, one_graph, replays

import oarlock as paddle
from oarlock import jit, nn


def batches(count=4):
    return (wave(2, 3, phase=phase) for phase in range(count))


@replays
def test_a_layer_keeps_its_inputs_and_results(convert):
    class Detector(nn.Layer):
        def __init__(self):
            super().__init__()
            self.fc, self.inputs, self.features = nn.Linear(3, 3), {}, paddle.zeros([])

        def forward(self, inputs):
            self.inputs = inputs
            inputs["image"] = inputs["image"] * 2
            self.features, self.rows = self.fc(self.inputs["image"]), inputs["image"].shape[0]
            return self.features.square().sum()

    net = convert(Detector())
    for phase, rows in enumerate([2, 2, 3, 4, 5]):
        inputs = {"image": wave(rows, 3, phase=phase)}
        loss = net(inputs)
        yield loss, inputs, net.inputs is inputs, json.dumps(net.rows), net.buffers(), paddle.grad(loss, net.features)


@replays
def test_state_is_carried_in_an_attribute(convert):
    state = types.SimpleNamespace(hidden=paddle.zeros([2, 3]))

    def step(x):
        state.hidden = paddle.tanh(state.hidden + x)
        return state.hidden

    step = convert(step)
    for x in batches():
        yield step(x) is state.hidden, state.hidden


@replays
def test_a_cache_whose_bases_have_empty_slots_is_updated_and_made(convert):
    class Cache(abc.ABC, typing.Generic[typing.AnyStr]):
        def __init__(self, keys):
            self.keys = keys

        @abc.abstractmethod
        def update(self, x): ...

    class Window(Cache):
        def update(self, x):
            self.keys = paddle.concat([self.keys[1:], x[:1]])
            return self.keys

    step, cache = convert(lambda x, cache: Window(cache.update(x) * 2)), Window(paddle.zeros([3, 3]))
    for x in batches():
        made = step(x, cache)
        yield cache.keys, made.keys, type(made) is Window


@replays
def test_a_derivative_memo_is_filled_and_emptied(convert):
    memo, net = types.SimpleNamespace(known={}), nn.Sequential(nn.Linear(3, 3), nn.Tanh())

    def derivative(y, x):
        if (y, x) not in memo.known:
            memo.known[y, x] = paddle.grad(y, x, create_graph=True)[0]
        return memo.known[y, x]

    def residual(x):
        y = net(x)
        loss = (derivative(derivative(y, x), x) + derivative(y, x)).square().mean()
        memo.known = {}
        return loss, {"loss": 0.0 + loss.item(), "positive": (y > 0).sum().item()}

    residual = convert(residual)
    for x in batches():
        earlier = memo.known
        loss, log = residual(x.requires_grad_())
        loss.backward()
        yield log, net[0].weight.grad, len(memo.known), list(earlier.values()), [key[1] is x for key in earlier]


@replays
def test_a_dataclass_that_mirrors_its_fields_as_items(convert):
    settings = types.SimpleNamespace(gain=2)

    @dataclasses.dataclass
    class Output(collections.OrderedDict):
        logits: object
        shift: dataclasses.InitVar[int] = 0
        loss: object = None
        notes: list = dataclasses.field(default_factory=list)

        def __post_init__(self, shift):
            self.logits = self.logits * settings.gain + shift
            for field in dataclasses.fields(self):
                if getattr(self, field.name) is not None:
                    self[field.name] = getattr(self, field.name)

        def __setitem__(self, key, value):
            super().__setitem__(key, value)
            super().__setattr__(key, value)

    f = convert(lambda x: Output(x, shift=1))
    for settings.gain, x in zip([2, 2, 3, 3], batches()):
        output = f(x)
        output.notes.append(1)
        yield dict(output), output.logits, output.loss


@one_graph
def test_the_effects_of_making_a_dataclass_happen_each_time(convert):
    log = []

    @dataclasses.dataclass
    class Logged:
        x: object

        def __post_init__(self):
            log.append("made")

    @dataclasses.dataclass
    class Numbered:
        x: object
        number: int = dataclasses.field(default_factory=lambda: len(log))

    def f(x):
        numbered = Numbered(Logged(x).x)
        return numbered.x * numbered.number

    f = convert(f)
    for x in batches():
        yield f(x), len(log)


@replays
def test_a_class_with_its_own_setattr_and_a_dict_subclass_as_the_result(convert):
    class Config:
        def __setattr__(self, name, value):
            super().__setattr__(name.lower(), value)

    class Output(collections.OrderedDict):
        def __init__(self, logits):
            self.logits = self["logits"] = logits

    def f(x):
        config.GAIN = 3.0
        return Output(x * config.gain)

    config, f = Config(), convert(f)
    for x in batches():
        config.gain = 0.0
        out = f(x)
        yield out, type(out).__name__, out.logits is out["logits"], config.gain


@replays
def test_not_to_static_code_is_guarded(convert):
    settings = types.SimpleNamespace(gain=2.0)
    scaled = jit.not_to_static(lambda x: x * settings.gain)
    f = convert(lambda x: scaled(x) + 1)
    for x, settings.gain in zip(batches(), (2.0, 2.0, 3.0, 3.0)):
        yield f(x)


@replays
def test_a_training_step_reports_its_loss(convert):
    net, schedule = nn.Linear(3, 1), paddle.optimizer.lr.ExponentialDecay(0.1, 0.5)
    optimizer, log = paddle.optimizer.SGD(schedule, parameters=net.parameters()), types.SimpleNamespace()

    def step(x):
        loss = net(x).square().mean()
        log.loss = float(loss)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()

    step = convert(step)
    for x in batches(5):
        yield step(x), log.loss


@one_graph
def test_objects_that_become_the_same(convert):
    def f(x, written, read, table, other):
        written.gain, table["shift"] = 2.0, 5
        return x * read.gain + other["shift"]

    f = convert(f)
    for same_object, same_table in [(False, False), (False, False), (True, False), (False, True)]:
        a, b, table, other = types.SimpleNamespace(gain=1.0), types.SimpleNamespace(gain=1.0), {}, {"shift": 0}
        table["shift"] = 0
        yield f(wave(2), a, a if same_object else b, table, table if same_table else other)


@one_graph
def test_a_value_is_read_back_another_way(convert):
    net, space = nn.Layer(), types.SimpleNamespace(value=wave(2, 3))
    net.kept = wave(2, 3)

    def through_buffers(x):
        net.kept = x * 2
        return net.buffers()[0] + 1

    def through_fields(x):
        space.value = x * 2
        return space.__dict__["value"] + 1

    for f in map(convert, (through_buffers, through_fields)):
        yield [f(x) for x in batches()]


@replays
def test_a_buffer_that_is_replaced_between_calls(convert):
    net, kept = nn.Layer(), list(batches())
    net.kept = wave(2, 3)
    f = convert(lambda: sum(net.buffers()) + net.state_dict().get("kept", 0) + net.get_buffer("kept"))
    for net.kept in kept:
        yield f()


@one_graph
def test_a_stored_list_grows_under_a_tensor_condition(convert):
    state = types.SimpleNamespace()

    def f(x):
        state.items = [x * 1]
        if x.sum() > 0:
            state.items.append(x * 2)

    f = convert(f)
    for sign in (1, -1, 1, -1):
        yield f(floats([sign])), state.items


def test_only_the_writes_before_a_failure_happen():
    @jit.to_static
    def f(x, index):
        state.before = x * 2
        picked = paddle.gather(x, index)
        state.after = picked
        return picked

    for index in (7, 1, 2, 7, 0):
        state = types.SimpleNamespace()
        with pytest.raises(IndexError) if index == 7 else contextlib.nullcontext():
            f(wave(3), ints([index]))
        assert list(vars(state)) == (["before"] if index == 7 else ["before", "after"])
    assert jit.stats(f).replays == 2


@may_break
def test_writes_before_a_break_happen_once(convert):
    log, counts = [], np.zeros(1)

    @contextlib.contextmanager
    def logged():
        log.append("in")
        try:
            yield
        finally:
            log.append("out")

    def f(x):
        np.add(counts, 1, counts)
        with logged():
            return (x * 2).numpy().tolist()

    f = convert(f)
    for x in batches():
        yield f(x), list(log), counts.tolist()


@pytest.mark.parametrize(
    "expression",
    [lambda n: 1 / (n - 3.0), lambda n: 1.5 % (n - 3), lambda n: (2.0 - n) ** 0.5, lambda n: n**50, lambda n: n << 62],
)
def test_a_reported_number_computes_as_python_does(expression):
    def reported(x):
        return expression((x + 1).item())

    converted = jit.to_static(reported)
    for value in (0, 0, 2):
        assert error_of(converted, ints([value])) == error_of(reported, ints([value]))
    assert jit.stats(converted).replays


def test_an_int_that_a_tensor_decides_does_not_wrap_around():
    @jit.to_static
    def factorial(count):
        product = 1
        for n in range(count):
            product *= n + 1
        return product

    assert factorial(ints(20)) == 2432902008176640000
    with pytest.raises(OverflowError, match="64 bits"):
        factorial(ints(21))


@pytest.mark.parametrize("is_inside", [False, True])
def test_a_try_replays_until_an_operation_fails(is_inside):
    table, total = paddle.to_tensor([1.0, 2.0]), paddle.zeros([1])

    @paddle.jit.to_static
    def look_up(index):
        total.add_(paddle.ones([1]))
        row = None if is_inside else paddle.gather(table, index)
        try:
            return paddle.gather(table, index) if is_inside else row * 1
        except IndexError:
            return -paddle.ones([1])

    assert [look_up(paddle.to_tensor([index])).item() for index in (0, 1, 0)] == [1, 2, 1]
    assert paddle.jit.stats(look_up).replays == 2
    with contextlib.nullcontext() if is_inside else pytest.raises(IndexError):
        assert look_up(paddle.to_tensor([5])).item() == -1
    assert total.item() == 4
