"""State that a function reads in a roundabout way is guarded, or else the function is recorded on every call.

Each scenario gives a function of a tensor, and a change after which eager code answers differently.
"""

import abc
import builtins
import collections
import dataclasses
import enum
import os
import sys
import types
import typing
from types import SimpleNamespace

import numpy as np
import pytest
from support.modes import as_hot_layer, backend

import oarlock as paddle
from oarlock import nn

SCENARIOS = {}


def scenario(*, replays):
    def register(make):
        SCENARIOS[make.__name__] = make, replays

    return register


guarded, retraced = scenario(replays=True), scenario(replays=False)


class Box:
    def __init__(self, gain=2):
        self.gain = gain

    def change(self):
        self.gain += 1


@guarded
def default_that_is_added(patch):
    def scaled(x, gain):
        return x * gain

    def function(x):
        try:
            return scaled(x)
        except TypeError:
            return x

    return function, lambda: setattr(scaled, "__defaults__", (3,))


@guarded
def builtin_that_is_shadowed(patch):
    return lambda x: x * round(2.4), lambda: patch.setitem(globals(), "round", lambda _: 7)


@guarded
def name_added_to_builtins(patch):
    patch.setattr(builtins, "GAIN", 2, raising=False)
    return lambda x: x * GAIN, lambda: patch.setattr(builtins, "GAIN", 3)  # noqa: F821


@guarded
def import_inside(patch):
    module = types.ModuleType("settings")
    module.activation, module.gain = paddle.sin, 2
    patch.setitem(sys.modules, "settings", module)

    def function(x):
        from settings import activation, gain

        return activation(x) * gain

    return function, lambda: setattr(module, "activation", paddle.cos)


@guarded
def environment_variable(patch):
    patch.delenv("GAIN", raising=False)
    return lambda x: x * int(os.getenv("GAIN", "2")), lambda: patch.setenv("GAIN", "3")


@guarded
def environment_mapping(patch):
    patch.setenv("GAIN", "2")
    return lambda x: x * int(os.environ.get("GAIN", default=1)), lambda: patch.delenv("GAIN")


@guarded
def fields_of_an_object(patch):
    box = Box()
    return lambda x: x * vars(box)["gain"], box.change


@guarded
def fields_of_a_built_in_layer(patch):
    layer = nn.Softmax(0)
    name = next(name for name in vars(layer) if name.endswith("axis"))
    return lambda x: layer(x[None]), lambda: vars(layer).update({name: 1})


@guarded
def tensor_method_that_is_replaced(patch):
    return lambda x: x.sin(), lambda: patch.setattr(paddle.Tensor, "sin", lambda x: x * 3)


@guarded
def tensor_method_of_the_users(patch):
    patch.setattr(paddle.Tensor, "scaled", lambda x: x * 2, raising=False)
    return lambda x: x.scaled(), lambda: patch.setattr(paddle.Tensor, "scaled", lambda x: x * 3)


@guarded
def tensor_property_of_the_users(patch):
    box = Box()
    patch.setattr(paddle.Tensor, "scaled", property(lambda x: x * box.gain), raising=False)
    return lambda x: (x + 1).scaled, box.change


@retraced
def tensor_operator_of_the_users(patch):
    box = Box()
    patch.setattr(paddle.Tensor, "__xor__", lambda x, _: x * box.gain)
    return lambda x: x ^ 1, box.change


@guarded
def name_of_a_tensor(patch):
    weight = paddle.create_parameter([1], "float32", name="a")
    return lambda x: x * len(weight.name), lambda: setattr(weight, "name", "abc")


@guarded
def whether_a_tensor_is_a_leaf(patch):
    box = Box(paddle.to_tensor(1.0, stop_gradient=False))
    return lambda x: x * box.gain.is_leaf, box.change


@retraced
def version_of_a_tensor(patch):
    weight = paddle.ones([1])
    return lambda x: x * weight.inplace_version, weight.zero_


@guarded
def forward_of_a_pylayer(patch):
    class Scale(paddle.autograd.PyLayer):
        forward = staticmethod(lambda ctx, x: x * 2)

    return lambda x: Scale.apply(x), lambda: setattr(Scale, "forward", staticmethod(lambda ctx, x: x * 3))


@retraced
def helper_of_a_built_in_layer(patch):
    box = Box()

    class Attention(nn.MultiHeadAttention):
        def compute_kv(self, key, value):
            return super().compute_kv(key, value * box.gain)

    layer = Attention(3, 1)
    return lambda x: layer(x[None, None]), box.change


@guarded
def abstract_class(patch):
    kind = abc.ABCMeta("Kind", (), {})
    return lambda x: x * isinstance(1, kind | str), lambda: kind.register(int)


@guarded
def protocol(patch):
    @typing.runtime_checkable
    class Biased(typing.Protocol):
        bias: int

    box = Box()
    return lambda x: x * isinstance(box, Biased), lambda: setattr(box, "bias", 1)


@guarded
def limit_of_a_deque(patch):
    box = Box(collections.deque([1], 2))
    return lambda x: x * box.gain.maxlen, lambda: setattr(box, "gain", collections.deque([1], 3))


@guarded
def object_as_a_key(patch):
    box = Box()
    table = {box: None}
    return lambda x: x * next(iter(table)).gain, box.change


@guarded
def object_in_a_set(patch):
    box = Box()
    boxes = {box}
    return lambda x: x * sum(item.gain for item in boxes), box.change


@guarded
def objects_that_become_one(patch):
    pair = [Box(), Box()]
    return lambda x: x * len({pair[0], pair[1]}), lambda: pair.__setitem__(1, pair[0])


@guarded
def tensor_keys_that_become_one(patch):
    pair = [paddle.ones([1]), paddle.ones([1])]
    return lambda x: x * len({key: 1 for key in pair}), lambda: pair.__setitem__(1, pair[0])


@guarded
def tensor_that_becomes_a_key(patch):
    key, box = paddle.ones([1]), Box(paddle.ones([1]))
    table = {key: 2}
    return lambda x: x * table.get(box.gain, 5), lambda: setattr(box, "gain", key)


@guarded
def tensor_that_stops_being_a_key(patch):
    box = Box(paddle.ones([1]))
    table = {box.gain: 2}
    return lambda x: x * (box.gain in table), box.change


class Listing(Box):
    def __iter__(self):
        return iter([self.gain])

    def __index__(self):
        return self.gain

    def __bool__(self):
        return self.gain == 2


@guarded
def nested_target(patch):
    box = Listing()

    def function(x):
        *_, (gain,) = 0, 1, box
        return x * gain

    return function, box.change


@guarded
def one_of_several_targets(patch):
    box = Listing()

    def function(x):
        same = (gain,) = box
        return x * gain + same.gain

    return function, box.change


@guarded
def target_of_a_comprehension(patch):
    box = Listing()
    return lambda x: x * sum([gain for (gain,) in [box]]), box.change


@guarded
def truth_in_filter(patch):
    box = Listing()
    return lambda x: x * len(list(filter(None, [box]))), box.change


@retraced
def index_of_a_list(patch):
    box = Listing()
    return lambda x: x * [0, 1, 2, 3][box], box.change


@retraced
def bound_of_a_slice(patch):
    box = Listing(1)
    return lambda x: x[box:].sum(), box.change


@retraced
def operator_of_an_enum(patch):
    class Level(enum.Enum):
        LOW = 1

        def __add__(self, other):
            return box.gain

    box = Box()
    return lambda x: x * (Level.LOW + 1), box.change


@retraced
def attribute_in_a_template(patch):
    outer = Box(Box())
    return lambda x: x * int("{.gain.gain}".format(outer)), outer.gain.change  # noqa: UP032


@retraced
def description_of_a_layer(patch):
    layers = nn.Sequential()
    return lambda x: x * len(f"{layers}"), lambda: layers.add_sublayer("last", nn.ReLU())


@guarded
def value_in_a_pattern(patch):
    box = Box()

    def function(x):
        match 2:
            case box.gain:
                return x * 2
        return x * 3

    return function, box.change


@guarded
def object_that_is_a_fields_default(patch):
    @dataclasses.dataclass
    class Settings:
        box: Box = Box()  # noqa: RUF009

    return lambda x: x * Settings().box.gain, Settings.box.change


@guarded
def dataclass_with_its_own_setattr(patch):
    @dataclasses.dataclass
    class Settings:
        gain: int

        def __setattr__(self, name, value):
            super().__setattr__(name, value * box.gain)

    box = Box()
    return lambda x: x * Settings(1).gain, box.change


@guarded
def constructor_of_an_exception(patch):
    class ScaleError(Exception):
        def __init__(self, message):
            super().__init__(message)
            self.gain = box.gain

    box = Box()
    return lambda x: x * ScaleError("too large").gain, box.change


@guarded
def special_method_that_is_replaced(patch):
    box = Listing()
    return lambda x: x * sum(list(box)), lambda: patch.setattr(Listing, "__iter__", lambda _: iter([3]))


@guarded
def items_of_a_generator_that_become_one(patch):
    pair = [Box(), Box()]
    return lambda x: x * len(frozenset(box for box in pair)), lambda: pair.__setitem__(1, pair[0])


@retraced
def items_of_a_generator_that_are_ordered(patch):
    kind = dataclasses.make_dataclass("Ranked", ["rank"], order=True)
    pair = [kind(1), kind(2)]
    return lambda x: x * (min(item for item in pair) is pair[0]), lambda: setattr(pair[0], "rank", 3)


@guarded
def call_of_a_layer_in_a_sequential(patch):
    class Scaled(nn.ReLU):
        def __call__(self, x):
            return super().__call__(x) * box.gain

    box, layers = Box(), nn.Sequential(Scaled())
    return lambda x: layers(x), box.change


@guarded
def function_with_a_precision_of_its_own(patch):
    box = Box()
    return paddle.amp.auto_cast(False)(lambda x: x * box.gain), box.change


def answers(make, convert):
    paddle.seed(0)
    with pytest.MonkeyPatch.context() as patch, backend("reference"):
        function, change = make(patch)
        function = convert(function)
        before = [function(paddle.to_tensor([1.0, 2.0, 3.0])).numpy() for _ in range(2)]
        change()
        return function, [*before, function(paddle.to_tensor([1.0, 2.0, 3.0])).numpy()]


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_change_is_noticed(name):
    make, replays = SCENARIOS[name]
    _, expected = answers(make, lambda function: function)
    assert not np.allclose(expected[1], expected[2])
    converted, found = answers(make, paddle.jit.to_static)
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    assert paddle.jit.stats(converted).replays == replays
    np.testing.assert_allclose(answers(make, as_hot_layer)[1], expected, rtol=1e-6)


def test_a_finalizer_runs_for_each_call():
    log = SimpleNamespace(count=0)

    class Timer:
        def __del__(self):
            log.count += 1

    @paddle.jit.to_static
    def function(x):
        Timer()
        return x * 2

    for _ in range(3):
        function(paddle.ones([1]))
    assert log.count == 3


def test_rows_taken_by_a_comprehension_replay():
    function = paddle.jit.to_static(lambda x: paddle.stack([a for a, _ in x]) + sum([row for row in x]))
    for _ in range(2):
        assert function(paddle.to_tensor([[1, 2], [3, 4]])).tolist() == [5, 9]
    assert paddle.jit.stats(function).replays == 1
