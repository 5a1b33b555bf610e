"""Overriding or patching the library, or changing a class, never leaves a stale replay."""

import inspect
import pickle
import sys
from types import ModuleType, SimpleNamespace
from unittest import mock

import pytest
from support.modes import as_hot_layer, backend

import oarlock as paddle
from oarlock import nn


@pytest.fixture(autouse=True)
def interpreted():
    with backend("reference"):
        yield


@pytest.fixture(params=[paddle.jit.to_static, as_hot_layer], ids=["to_static", "hot"])
def convert(request):
    return request.param


def settled(function):
    """What it gives for -4, once it has had the chance to replay."""
    (answer,) = {function(paddle.to_tensor([-4.0])).item() for _ in range(3)}
    return answer


def leaky_with(members):
    layer = nn.LeakyReLU(0.125)
    (name,) = (name for name, value in vars(layer).items() if isinstance(value, float))
    del vars(layer)[name]
    layer.__class__ = type("Leaky", (nn.LeakyReLU,), members(name))
    return layer


def as_property(name, state):
    return {name: property(lambda self: state.slope)}


def as_descriptor(name, state):
    class Descriptor:
        def __get__(self, owner, kind):
            return state.slope

    return {name: Descriptor()}


def as_fallback(name, state):
    return {"__getattr__": lambda self, asked: state.slope if asked == name else nn.Layer.__getattr__(self, asked)}


@pytest.mark.parametrize("members", [as_property, as_descriptor, as_fallback])
def test_an_attribute_that_a_subclass_computes(members, convert):
    state = SimpleNamespace(slope=0.5)
    layer = leaky_with(lambda name: members(name, state))
    function = convert(lambda x: layer(x) * 2 + 1)
    assert settled(function) == -3
    state.slope = 0.25
    assert settled(function) == -1
    assert sys.getprofile() is None


def test_a_layer_that_is_given_another_class(convert):
    layer = nn.LeakyReLU(0.5)
    function = convert(lambda x: layer(x) * 2 + 1)
    assert settled(function) == -3
    layer.__class__ = type("Leaky", (nn.LeakyReLU,), {"_negative_slope": property(lambda self: 0.25)})
    assert settled(function) == -1


def test_unrelated_members_and_class_data_still_replay():
    class Leaky(nn.LeakyReLU):
        epoch = 0
        gain = property(lambda self: 2)
        unused = property(lambda self: self.epoch)

        def forward(self, x):
            return super().forward(x) * self.gain

    layer = Leaky(0.5)
    function = paddle.jit.to_static(lambda x: layer(x))
    assert settled(function) == -4
    Leaky.epoch += 1
    assert settled(function) == -4
    assert paddle.jit.stats(function).replays == 5


def test_a_patched_function_of_a_module(convert):
    layer, state = nn.Linear(1, 1), SimpleNamespace(result=paddle.to_tensor([5.0]))
    layer.weight.set_value(paddle.to_tensor([[0.5]]))
    function = convert(lambda x: layer(x) * 2 + 1)
    assert settled(function) == -3
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nn.functional.common, "linear", lambda *args, **kwargs: state.result)
        assert settled(function) == 11
        state.result = paddle.to_tensor([6.0])
        assert settled(function) == 13
    assert settled(function) == -3
    assert pickle.loads(pickle.dumps(nn.functional)) is nn.functional


@pytest.mark.parametrize(
    ("kind", "name", "member"),
    [(nn.LeakyReLU, "__call__", lambda self, x: x), (paddle.Tensor, "__mul__", lambda a, b: a - b)],
)
def test_a_patched_class_of_the_library(kind, name, member, monkeypatch):
    layer = nn.LeakyReLU(0.5)
    function = paddle.jit.to_static(lambda x: layer(x) * 2 + 1 + x * 0)
    assert settled(function) == -3
    monkeypatch.setattr(kind, name, member)
    assert settled(function) == -7


@pytest.mark.parametrize("name", ["__bool__", "__eq__"])
@pytest.mark.parametrize("is_made_inside", [False, True])
def test_a_base_class_that_gains_an_operator(name, is_made_inside, convert):
    class Base:
        pass

    class Option(Base):
        pass

    outside, state = Option(), SimpleNamespace(answer=name == "__eq__")

    def choose(x):
        option = Option() if is_made_inside else outside
        return x * 2 + 1 - x if option and not option == 1 else x  # noqa: SIM201

    function = convert(choose)
    assert settled(function) == -3
    setattr(Base, name, lambda *_: state.answer)
    assert settled(function) == -4
    state.answer = not state.answer
    assert settled(function) == -3


def test_a_write_into_the_dictionary_of_an_api_module(convert):
    layer = nn.Linear(1, 1)
    layer.weight.set_value(paddle.to_tensor([[0.5]]))
    function = convert(lambda x: layer(x) * 2 + 1)
    assert settled(function) == -3
    names = vars(nn.functional.common)
    original = names["linear"]
    assert settled(function) == -3
    try:
        names["linear"] = lambda x, *args, **kwargs: x
        assert settled(function) == -7
    finally:
        names["linear"] = original
    assert settled(function) == -3
    del names
    assert settled(function) == -3
    with mock.patch.dict(nn.functional.common.__dict__, linear=lambda x, *args, **kwargs: -x):
        assert settled(function) == 9
    assert settled(function) == -3


def test_other_defaults_and_code_for_an_api_function(convert, monkeypatch):
    function = convert(lambda x: nn.functional.leaky_relu(x) * 100 + 1)
    assert settled(function) == pytest.approx(-3)
    leaky_relu = inspect.unwrap(nn.functional.leaky_relu)
    monkeypatch.setattr(leaky_relu, "__defaults__", (0.5, *leaky_relu.__defaults__[1:]))
    assert settled(function) == -199
    monkeypatch.setattr(leaky_relu, "__code__", (lambda x, negative_slope, name: x).__code__)
    assert settled(function) == -399


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda module: setattr(module.scaled, "__code__", (lambda x, by, *, shift: x - by).__code__), -11),
        (lambda module: setattr(module.scaled, "__defaults__", (3,)), -21),
        (lambda module: module.scaled.__kwdefaults__.update(shift=2), -11),
        (lambda module: vars(module).update(scaled=abs), 9),
    ],
)
def test_edits_of_the_users_own_function_and_module(edit, expected, convert):
    def scaled(x, by=2, *, shift=1):
        return x * by + shift

    module = ModuleType("helpers")
    module.scaled = scaled
    function = convert(lambda x: module.scaled(x) * 2 + 1)
    assert settled(function) == -13
    edit(module)
    assert settled(function) == expected
