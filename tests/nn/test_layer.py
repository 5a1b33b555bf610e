"""Layer, its containers, and what it tells a capture."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn
from oarlock.core.recording import Recording
from oarlock.utils import unique_name


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(2, 3)
        self.norm = nn.BatchNorm1D(3)
        self.gain = self.create_parameter([1])
        self.register_buffer("steps", paddle.zeros([1], "int64"))
        self.scratch = paddle.ones([1])

    def forward(self, x, shift=0):
        return self.norm(self.fc(x)) * self.gain + shift


def test_names_and_keys_are_paddles():
    with unique_name.guard():
        layers = [
            nn.Conv2DTranspose(1, 1, 1),
            nn.BatchNorm2D(1),
            nn.PReLU(),
            nn.InstanceNorm1D(1),
            nn.Linear(1, 1, "own"),
            nn.Linear(1, 1, bias_attr=False),
        ]
        names = {key: tensor.name for key, tensor in nn.Sequential(*layers).state_dict().items()}
    assert list(names.items()) == [
        ("0.weight", "conv2d_transpose_0.w_0"), ("0.bias", "conv2d_transpose_0.b_0"),
        ("1.weight", "batch_norm2d_0.w_0"), ("1.bias", "batch_norm2d_0.b_0"),
        ("1._mean", "batch_norm2d_0.w_1"), ("1._variance", "batch_norm2d_0.w_2"),
        ("2._weight", "p_re_lu_0.w_0"),
        ("3.scale", "instance_norm1d_0.w_0"), ("3.bias", "instance_norm1d_0.b_0"),
        ("4.weight", "own"), ("4.bias", "linear_0.b_0"),
        ("5.weight", "linear_1.w_0"),
    ]  # fmt: skip


def test_members_are_found_by_kind():
    net = Net()
    assert list(net.state_dict())[:4] == ["gain", "steps", "fc.weight", "fc.bias"]
    assert [name for name, _ in net.named_buffers()] == ["steps", "scratch"]
    assert "scratch" in net.to_static_state_dict() and "scratch" not in net.state_dict()
    assert net.get_parameter("fc.bias") is net.fc.bias
    net.steps = paddle.ones([2])
    assert net.state_dict()["steps"] is net.steps


def test_shared_members_are_listed_once_but_saved_under_each_name():
    fc = nn.Linear(1, 1)
    twice = nn.Sequential(fc, fc)
    assert (len(twice.parameters()), len(twice.sublayers()), len(twice.state_dict())) == (2, 1, 4)
    assert len(list(twice.named_parameters(remove_duplicate=False))) == 4


def test_attributes_follow_the_dicts():
    net, relu = Net(), nn.ReLU()
    net._sub_layers["fc"] = relu
    assert net.fc is relu
    net._parameters.pop("gain")
    del net.norm
    assert not hasattr(net, "gain") and not hasattr(net, "norm") and net.parameters() == []


def test_bad_members_are_refused():
    net = Net()
    with pytest.raises(TypeError, match="must be given a Parameter"):
        net.gain = paddle.ones([1])
    with pytest.raises(TypeError, match="must be given a Layer"):
        net.fc = abs
    with pytest.raises(KeyError, match="dot"):
        net.register_buffer("a.b", None)
    with pytest.raises(ValueError, match=r"super\(\).__init__"):
        Net.__new__(Net).fc = nn.ReLU()


def test_set_state_dict_copies_what_fits_and_reports_the_rest():
    fc, source = nn.Linear(2, 3), np.ones(3, "float32")
    with pytest.warns(UserWarning, match=r"weight receives a shape \[3, 3\], but the expected shape is \[2, 3\]"):
        assert fc.set_state_dict({"weight": np.ones((3, 3)), "bias": source, "z": 1}) == (["weight"], ["weight", "z"])
    source[:] = 5
    assert fc.bias.tolist() == [1, 1, 1] and fc.bias.is_leaf and not fc.bias.stop_gradient
    with pytest.raises(RuntimeError, match="weight"):
        fc.load_state_dict({"bias": source})
    with Recording().active(), pytest.raises(RuntimeError, match="inside a to_static function"):
        fc.set_state_dict({})


def test_hooks_run_in_order_until_removed():
    layer = nn.Identity()
    handles = [
        layer.register_forward_pre_hook(lambda layer, inputs: inputs[0] + "a"),
        layer.register_forward_pre_hook(
            lambda layer, inputs, kwargs: ((inputs[0] + "b",), {}), prepend=True, with_kwargs=True
        ),
        layer.register_forward_post_hook(lambda layer, inputs, output: output + "c"),
        layer.register_forward_post_hook(lambda layer, inputs, output: None),
    ]
    assert layer("x") == "xbac"
    for handle in handles:
        handle.remove()
    assert layer("x") == "x"


def test_an_always_call_hook_runs_when_forward_raises():
    layer, seen = nn.Layer(), []
    layer.register_forward_post_hook(lambda *_: seen.append("always"), always_call=True)
    layer.register_forward_post_hook(lambda *_: seen.append("plain"))
    with pytest.raises(NotImplementedError):
        layer()
    assert seen == ["always"]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_is_independent(duplicate):
    net = Net()
    net.tied, net.gain.need_clip = net.gain, False
    twin, x = duplicate(net), paddle.randn([4, 2])
    np.testing.assert_array_equal(twin(x).numpy(), net(x).numpy())
    twin(x).sum().backward()
    assert twin.tied is twin.gain and not twin.gain.need_clip and twin.norm._mean.stop_gradient
    assert twin.gain.grad is not None and net.gain.grad is None
    twin._sub_layers["fc"] = nn.ReLU()
    assert isinstance(twin.fc, nn.ReLU) and isinstance(net.fc, nn.Linear)


def test_a_layer_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        reference = weakref.ref(Net())
        assert reference() is None
    finally:
        gc.enable()


def test_to_converts_floats_in_place():
    net = Net()
    weight = net.fc.weight
    net(paddle.randn([4, 2])).sum().backward()
    net.to(dtype="float64")
    assert net.fc.weight is weight and weight.dtype is weight.grad.dtype is paddle.float64
    assert net.steps.dtype is paddle.int64
    net(paddle.randn([4, 2], "float64")).sum().backward()


@pytest.mark.parametrize(
    "change",
    [
        lambda fc: setattr(fc, "bias", None),
        lambda fc: setattr(fc, "name", "other"),
        lambda fc: delattr(fc, "name"),
        lambda fc: fc._parameters.clear(),
        lambda fc: fc._sub_layers.update(extra=nn.ReLU()),
        lambda fc: fc._buffers.setdefault("extra"),
        lambda fc: fc.register_forward_post_hook(print),
        lambda fc: fc.handle.remove(),
        lambda fc: fc.eval(),
    ],
)
def test_the_fingerprint_notices(change):
    fc = nn.Linear(1, 1)
    fc.handle = fc.register_forward_pre_hook(print)
    before = fc._fingerprint
    change(fc)
    assert fc._fingerprint != before


def test_the_fingerprint_ignores_what_changes_nothing():
    dropout, net = nn.Dropout(0.25), Net()
    before = dropout._fingerprint, net._fingerprint
    dropout.eval().train()
    dropout.p = 1 / 4
    net.fc, net.counter = net.fc, 3
    assert (dropout._fingerprint, net._fingerprint) == before


def test_a_recording_sees_each_layer_and_no_effect():
    class Listener(Recording):
        def observe(self, owner):
            observed.add(owner)

        def effect(self, reason):
            raise AssertionError(reason)

    net, observed, x = nn.Sequential(Net(), nn.Dropout()), set(), paddle.ones([4, 2])
    recording = Listener()
    try:
        with recording.active():
            net.train()(x)
    finally:
        recording.frame.roll_back()
    assert observed == set(net.sublayers(include_self=True))


def test_lists():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.ELU()
    layers = nn.LayerList([a, c])
    layers.insert(1, b)
    assert list(layers) == [a, b, c] and list(layers[1:]) == [b, c] and layers[-1] is c
    del layers[0]
    assert dict(layers.named_children()) == {"0": b, "1": c}
    with pytest.raises(IndexError):
        layers[2]
    with pytest.raises(TypeError, match="holds Layers"):
        layers.append(abs)
    with pytest.raises(TypeError, match="unpack a list"):
        nn.Sequential([a, b])
    named = nn.Sequential(("first", a), ("second", b))
    assert named["second"] is named[1] is named.second is b
    assert repr(named) == "Sequential(\n  (first): ReLU()\n  (second): Tanh()\n)"
    assert list(nn.ParameterList([paddle.create_parameter([1], "float32")]).state_dict()) == ["0"]


def test_a_dict_key_hides_nothing():
    layers = nn.LayerDict({"keys": nn.ReLU(), "training": nn.Tanh()})
    assert list(layers.keys()) == ["keys", "training"] and layers.training is True
    assert isinstance(layers.pop("training"), nn.Tanh) and layers.training is True and len(layers) == 1


def test_a_parameter_that_replaces_a_plain_tensor_is_saved():
    net = Net()
    net.scratch = net.create_parameter([1])
    assert net.state_dict()["scratch"] is net.scratch
