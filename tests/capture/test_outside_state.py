"""Whatever a function reads or changes outside itself, it acts as in eager."""

import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import itertools
import operator
import os
import random
import types

import numpy as np
from support.capture_kit import floats, wave
from support.scenarios import error_of, may_break, one_graph, replays

import oarlock as paddle
from oarlock import nn


def around(f, *changes):
    """Call twice at first, and twice after each change."""
    for change in (lambda: None, *changes):
        change()
        yield from (f(wave(3)), f(wave(3, phase=1)))


def setting(owner, name, value):
    return lambda: setattr(owner, name, value)


@replays
def test_closures_and_defaults(convert):
    gain = 1.0

    def shifted(x, by=1.0, *, times=2.0):
        return (x + by) * times * gain

    f = convert(lambda x: shifted(x))
    yield from around(f, setting(shifted, "__defaults__", (3.0,)), lambda: shifted.__kwdefaults__.update(times=5.0))
    gain = 4.0
    yield f(wave(3))


@replays
def test_class_attributes_properties_and_methods(convert):
    class Base:
        gain = 2.0

        @property
        def doubled(self):
            return self.gain * 2

        @classmethod
        def offset(cls):
            return cls.gain + 1

    class Config(Base):
        def apply(self, x):
            return x * self.doubled + super().offset() + super().gain

    config = Config()
    yield from around(
        convert(lambda x: config.apply(x) + Config().gain),
        setting(Base, "gain", 3.0),
        setting(Config, "gain", 5.0),
        setting(config, "gain", 7.0),
        setting(Base, "gain", 4.0),
        setting(Base, "offset", classmethod(lambda cls: 9.0)),
        setting(Config, "doubled", property(lambda self: -1.0)),
        setting(Config, "apply", lambda self, x: -x),
    )


@replays
def test_dataclasses_enums_and_dict_configs(convert):
    Mode = enum.Enum("Mode", "ADD MULTIPLY")

    @dataclasses.dataclass
    class Config:
        mode: Mode
        table: dict

    config = Config(Mode.ADD, {"layers": [{"gain": 2.0}]})

    def f(x):
        for layer in config.table["layers"]:
            x = x + layer["gain"] if config.mode is Mode.ADD else x * layer.get("gain", 0.5)
        return Config(config.mode, {"out": x}).table

    layers = config.table["layers"]
    changes = setting(config, "mode", Mode.MULTIPLY), lambda: layers.append({}), lambda: layers[0].update(gain=3)
    yield from around(convert(f), *changes)


@one_graph
def test_attributes_read_by_the_standard_library(convert):
    @dataclasses.dataclass
    class Config:
        gain: float = 2.0

        def twice(self):
            return self.gain * 2

    config, space = Config(), types.SimpleNamespace(gain=2.0)
    readers = [
        lambda: operator.attrgetter("gain")(config),
        lambda: operator.methodcaller("twice")(config),
        lambda: copy.copy(config).gain,
        lambda: copy.copy(space).gain,
        lambda: dataclasses.replace(config).gain,
        lambda: dataclasses.asdict(config)["gain"],
        lambda: vars(space)["gain"] + space.__dict__["gain"],
        lambda: float("{0.gain}".format(space)),  # noqa: UP030, UP032
        lambda: len(str(space)),
        lambda: float(config == Config()),
        lambda: float(space == types.SimpleNamespace(gain=2.0)),
        lambda: max([space], key=operator.attrgetter("gain")).gain,
        lambda: sum(map(getattr, [space], ["gain"])),
        lambda: float(os.environ.get("OARLOCK_TEST_GAIN", 1)),
    ]
    for reader in readers:
        f = convert(lambda x, reader=reader: x * reader())
        for gain in (2.0, 2.0, 3.25):
            config.gain = space.gain = gain
            os.environ["OARLOCK_TEST_GAIN"] = str(gain)
            yield f(wave(2))
    del os.environ["OARLOCK_TEST_GAIN"]


@replays
def test_attributes_that_come_and_go(convert):
    class Lenient(dict):
        __getattr__ = dict.get

    class Slotted:
        __slots__ = ("gain",)

    lenient, slotted = Lenient(), Slotted()
    f = convert(lambda x: x * getattr(slotted, "gain", 1.0) + (lenient.shift or 0.0))
    yield from around(
        f, setting(slotted, "gain", 2.0), lambda: lenient.update(shift=3.0), lambda: delattr(slotted, "gain")
    )


@replays
def test_arrays_changed_in_place(convert):
    table = np.arange(3, dtype="float32")
    yield from around(convert(lambda x: x * paddle.to_tensor(table) + float(table.sum())), lambda: table.fill(2))


@replays
def test_numbers_that_compare_equal(convert):
    f = convert(lambda x, k: (x * k, 1 / (x.astype("float32") * k)))
    for k in (1, 1, 1.0, True, 0.0, -0.0):
        yield f(paddle.to_tensor([2]), k)


@replays
def test_layers_are_edited(convert):
    net = nn.Sequential(nn.Linear(3, 3), nn.LeakyReLU(), nn.Dropout(0.5))
    f, hooks = convert(lambda x: net(x)), []
    yield from around(
        f,
        net.eval,
        net[2].train,
        setting(net[2], "p", 0.0),
        setting(net[0], "weight", paddle.create_parameter([3, 3], "float32")),
        setting(net[0], "bias", None),
        lambda: hooks.append(net[0].register_forward_post_hook(lambda layer, inputs, out: out * 2)),
        lambda: hooks.pop().remove(),
        lambda: net.add_sublayer("3", nn.Tanh()),
        setting(net[1], "forward", lambda x: x * 3),
        lambda: net.__setitem__(1, nn.Sigmoid()),
    )


@replays
def test_containers_of_layers_and_parameters(convert):
    class Net(nn.Layer):
        def __init__(self):
            super().__init__()
            self.blocks, self.heads = nn.LayerList([nn.Linear(3, 3)]), nn.LayerDict({"a": nn.Linear(3, 1)})

        def forward(self, x):
            for number, block in enumerate(self.blocks):
                x = block(x) * (number + len(self.blocks))
            penalty = sum(p.square().sum() for p in self.parameters())
            return {name: head(x) + penalty for name, head in self.heads.items()}

    net = Net()
    yield from around(
        convert(net),
        lambda: net.blocks.append(nn.Tanh()),
        lambda: net.heads.update({"b": nn.Linear(3, 2)}),
        lambda: net.blocks[0].add_parameter("extra", paddle.create_parameter([2], "float32")),
    )


@replays
def test_a_layers_class_is_patched(convert):
    class Inner(nn.Layer):
        def forward(self, x):
            return x + 1

    net = nn.Sequential(Inner())
    yield from around(convert(net), setting(Inner, "forward", lambda self, x: x * 5))


@one_graph
def test_counters_of_every_kind(convert):
    class Tally:
        calls = 0

    ticks, seen, counts, total, array = itertools.count(), set(), collections.Counter(), 0, np.zeros(2)

    def bump():
        nonlocal total
        total += 1

    effects = [
        lambda memo=[]: memo.append(0) or len(memo),
        lambda: next(ticks),
        lambda: seen.add(len(seen)) or len(seen),
        lambda: counts.update("a") or counts["a"],
        lambda: bump() or total,
        lambda: setattr(Tally, "calls", Tally.calls + 1) or Tally.calls,
        lambda: np.add(array, 1, array)[0].item(),
        lambda: array[1:].fill(array[1] + 1) or array[1].item(),
        random.Random(0).random,
        np.random.default_rng(0).random,
        np.random.RandomState(0).rand,
    ]
    for effect in effects:
        f = convert(lambda x, effect=effect: x + effect())
        yield [f(wave(2)) for _ in range(3)]


@one_graph
def test_state_kept_in_attributes(convert):
    class Smoother(nn.Layer):
        def __init__(self):
            super().__init__()
            self.fc, self.state, self.history = nn.Linear(3, 3), None, []

        def forward(self, x):
            self.state = self.fc(x) if self.state is None else self.fc(x) + 0.5 * self.state
            self.history.append({"mean": self.state.mean(), "rows": x.shape[0]})
            return self.state

    net = convert(Smoother())
    yield [net(wave(2, 3, phase=phase)) for phase in range(3)], net.history
    net.history[-1]["mean"].backward()
    yield net.fc.weight.grad


@replays
def test_a_buffer_is_assigned(convert):
    class Average(nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", paddle.zeros([3]))

        def forward(self, x):
            if x.sum() > 0:
                paddle.assign(0.5 * self.mean + x, self.mean)
            return x - self.mean

    net = convert(Average())
    for sign in (1, -1, 1, 1):
        yield net(floats([sign, 2 * sign, 0])), net.mean


@one_graph
def test_a_tensor_attribute_is_rebound_under_a_tensor_condition(convert):
    class Best(nn.Layer):
        def __init__(self):
            super().__init__()
            self.best = paddle.zeros([])

        def forward(self, x):
            if x.max() > self.best:
                self.best = x.max()
            return x - self.best

    net = convert(Best())
    for top in (1, 0.5, 3, 2):
        yield net(floats([top, 0])), net.best


@replays
def test_generators_decorators_and_partials(convert):
    gains = [1.0, 2.0]

    def doubled(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return 2 * function(*args, **kwargs)

        return wrapper

    def terms(x):
        yield from (x * gain for gain in gains)

    @doubled
    def f(x):
        return functools.reduce(functools.partial(paddle.add), terms(x)) + sum(map(lambda t: t.sum(), terms(x)))

    yield from around(convert(f), lambda: gains.append(4.0))


@one_graph
def test_context_managers_enter_and_leave_on_every_call(convert):
    log = []

    @contextlib.contextmanager
    def logged():
        log.append("in")
        try:
            yield 3.0
        finally:
            log.append("out")

    def f(x):
        with logged() as gain, paddle.no_grad():
            return x * gain

    yield from around(convert(f))
    yield log


@may_break
def test_exceptions_are_caught(convert):
    def f(x, index):
        try:
            picked = paddle.gather(x, index)
        except (IndexError, ValueError):
            picked = -x[:1]
        with contextlib.suppress(KeyError):
            picked = picked + {}["absent"]
        return picked

    f = convert(f)
    yield [f(wave(3), paddle.to_tensor([index])) for index in (1, 7, 2, 7)]


@one_graph
def test_a_write_before_an_exception_stays(convert):
    def f(x, fails):
        x.add_(paddle.ones([2]))
        if fails:
            raise KeyError
        return x * 2

    f, x = convert(f), wave(2)
    for fails in (False, True, True, False):
        yield error_of(f, x, fails), x


@one_graph
def test_functions_without_source(convert):
    scope = {"gain": 2.0}
    exec("def f(x):\n    return x * gain", scope)
    yield from around(convert(scope["f"]), lambda: scope.update(gain=3.0))


@may_break
def test_values_leave_for_numpy_and_come_back(convert):
    def f(x):
        hidden = paddle.tanh(x)
        return hidden * float(np.median(hidden.numpy())) + len(f"{hidden.sum().item():.3f}")

    f = convert(f)
    for phase in range(3):
        x = wave(3, phase=phase, grad=True)
        f(x).sum().backward()
        yield f(x), x.grad


@replays
def test_converted_functions_call_each_other(convert):
    space = types.SimpleNamespace(gain=2.0)
    inner = convert(lambda x: x * space.gain if x.sum() > 0 else -x)
    yield from around(convert(lambda x: inner(inner(x) + 1)), setting(space, "gain", 3.0))


@replays
def test_results_are_new_on_every_call(convert):
    Pair = collections.namedtuple("Pair", "zeros items")
    f = convert(lambda x: Pair(paddle.zeros([2]), [x + 1, {"n": 1}]))
    for _ in range(3):
        yield (pair := f(wave(2)))
        pair.zeros.add_(paddle.ones([2]))
        pair.items[1]["n"] += 1


@replays
def test_random_draws_follow_the_seed(convert):
    def f(x):
        if x.sum() > 0:
            x = x + paddle.randn([2])
        return nn.functional.dropout(x, 0.3) + paddle.rand([2])

    f = convert(f)
    for sign in (1, -1, 1):
        yield f(floats([sign, sign])), paddle.rand([1])
    paddle.seed(5)
    yield f(floats([1, 1]))


@one_graph
def test_seeding_inside(convert):
    def f(x):
        before = paddle.rand([3])
        paddle.seed(7)
        return x + before + paddle.rand([3])

    yield from around(convert(f))
    yield paddle.rand([1])
