"""What `jit.save` makes of the Python in a model: it refuses only what makes one call differ from the next."""

import random

import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn
from oarlock.static import InputSpec

SPECS = [InputSpec([None, 2])]
X = np.float32([[1, -2]])


class Settings:
    gain = 2.0

    def __getattribute__(self, key):
        return super().__getattribute__("gain" if key == "scale" else key)


class Model(nn.Layer):
    def __init__(self, body):
        super().__init__()
        self.body, self.settings, self.steps = body, Settings(), nn.LayerList([nn.ReLU(), nn.Identity()])
        self.calls, self.longest, self.memo, self.log = 0, 0, None, []

    def forward(self, x):
        return self.body(self, x)


@paddle.jit.not_to_static
def unconverted(self, x):
    return x * 2


def sliced(self, x):
    for step in self.steps[1:]:
        x = step(x)
    return nn.Identity()(x) * self.settings.scale


def counted_and_logged(self, x):
    self.calls += 1
    self.last, self.shape = x, x.shape
    self.log.append(x)
    if self.calls % 100 == 1:
        print("call", self.calls, x.shape, f"{x}")
    return x * 2


def memoized(self, x):
    if self.longest < 2:
        self.longest, self.memo = 2, paddle.full([2], 2.0)
    return x * self.memo


def numpy_condition(self, x):
    if x.sum().numpy() < 0:
        print("negative")
        return nn.Identity()(x * 2)
    return x


def scaled_by_count(self, x):
    self.calls += 1
    return x * self.calls


def warming_up(self, x):
    self.calls += 1
    return x if self.calls < 500 else x * 2


def python_noise(self, x):
    return x + random.random()


def recurrent(self, x):
    self.memo = x if self.memo is None else self.memo + x
    return self.memo


def first_input(self, x):
    if self.memo is None:
        self.memo = x
    return x - self.memo


def fresh_weights(self, x):
    return nn.Linear(2, 2)(x)


def saved(model, folder, input_spec=SPECS, **options):
    paddle.jit.save(model, folder / "model", input_spec, **options)
    return paddle.jit.load(folder / "model")


def assert_untouched(model):
    assert (model.calls, model.longest, model.memo, model.log, model.buffers()) == (0, 0, None, [], [])


@pytest.mark.parametrize("body", [unconverted, sliced, counted_and_logged, memoized, numpy_condition])
def test_harmless_python_is_saved(tmp_path, body):
    model = Model(body)
    loaded = saved(model, tmp_path)
    assert_untouched(model)
    assert loaded(X).tolist() == model(paddle.to_tensor(X)).tolist() == [[2, -4]]


@pytest.mark.parametrize("body", [scaled_by_count, warming_up, python_noise, recurrent, first_input, fresh_weights])
def test_a_result_that_changes_from_call_to_call_is_refused(tmp_path, body):
    model = Model(body)
    with pytest.raises(paddle.jit.CaptureError, match=r"(?s)from call to call.*test_python_in_models"):
        saved(model, tmp_path)
    assert_untouched(model)
    assert not list(tmp_path.iterdir())


def test_a_layer_keeps_the_weights_that_it_made_on_first_use(tmp_path):
    def lazy(self, x):
        if self.memo is None:
            self.memo = nn.Linear(2, 1)
        return self.memo(x)

    model = Model(lazy)
    np.testing.assert_allclose(saved(model, tmp_path)(X).numpy(), X @ model.memo.weight.numpy(), rtol=1e-6)


def test_outputs_and_inputs_can_be_chosen(tmp_path):
    specs = [InputSpec([None, 2], name="x"), InputSpec([None, 2], name="label")]

    def regress(x, label):
        return x * 2, (x - label).sum()

    assert saved(regress, tmp_path, specs, output_spec=[0], input_names_after_prune=["x"])(X).tolist() == [[2, -4]]
    assert saved(paddle.jit.to_static(regress, specs), tmp_path, specs[:1], output_spec=[0])(X).tolist() == [[2, -4]]
    with pytest.raises(ValueError, match="need 'label'"):
        saved(regress, tmp_path, specs, input_names_after_prune=["x"])


@pytest.mark.parametrize("kept", [["image"], []])
def test_part_of_a_dict_of_inputs(tmp_path, kept):
    specs = {name: InputSpec([None, 2], name=name) for name in ("unused", "image")}
    model = paddle.jit.to_static(Model(lambda self, inputs: inputs["image"] * 2), [specs])
    assert saved(model, tmp_path, [{name: specs[name] for name in kept}])(image=X).tolist() == [[2, -4]]


def test_a_pruned_program_keeps_the_inputs_that_its_targets_need():
    converted = paddle.jit.to_static(lambda x, y: (x * 2, y + 1), [InputSpec([None, 2]), InputSpec([None])])
    program = converted.main_program._prune(converted.outputs[:1])
    assert [value.name for value in program.list_vars() if value.has_name] == ["x"]
    assert paddle.static.Executor().run(program, {"x": X}, converted.outputs[:1])[0].tolist() == [[2, -4]]


class Codec(nn.Layer):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(2, 1, weight_attr=nn.initializer.Constant(2.0))

    def forward(self, x):
        return self.inner(x)

    @paddle.jit.to_static(input_spec=[InputSpec([None, 2])])
    def encode(self, x):
        return self.inner(x) + 1


def test_other_converted_methods_share_the_weights(tmp_path):
    loaded = saved(Codec(), tmp_path)
    assert (loaded(X).item(), loaded.encode(X).item(), len(loaded.parameters())) == (-2, -1, 2)
    alone = saved(Codec(), tmp_path / "alone", skip_forward=True)
    assert alone.encode(X).item() == -1
    with pytest.raises(ValueError, match=r"only the methods \['encode'\]"):
        alone(X)
