"""Quantized products and convolutions as integer kernels."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.paddle_files import assert_agree, example, operator_model

import oarlock as paddle
from oarlock import inference, nn
from oarlock.compiler.backends.cpu.codegen import dot_products
from oarlock.compiler.backends.cpu.codegen.target import host_target
from oarlock.core import primitives as P
from oarlock.inference import integer_products
from oarlock.nn.quant.format import LinearDequanter, LinearQuanter
from oarlock.static import InputSpec

rng = np.random.default_rng(0)


@pytest.fixture(params=[("cpu", None), ("reference", 2), ("reference", 4)], ids=str)
def integer_counts(request, change_settings, monkeypatch, tmp_path):
    """How many integer products each compiled call has had."""
    (name, packing), counts = request.param, []
    if packing:
        monkeypatch.setattr(dot_products, "packing_for", lambda target: packing)
    elif dot_products.packing_for(host_target()) is None:
        pytest.skip("this CPU has no dot-product instructions")

    def note(block, *rest):
        counts.append(sum(op.definition is P.packed_contract for op in block.walk()))

    monkeypatch.setenv("OARLOCK_CACHE_DIR", str(tmp_path / "cache"))
    change_settings(backend=name, on_compiled_call=note)
    return counts


class Quantized(nn.Layer):
    """`function` of an input whose step is 1, and of random levels with these scales along an axis."""

    def __init__(self, function, shape, axis, zero_point=0.0, bits=8):
        super().__init__()
        self.function, self.scales = function, rng.uniform(1, 2, shape[axis]).astype("float32")
        self.levels = self.create_parameter(shape)
        self.levels.set_value(rng.integers(-128, 128, shape).astype("float32"))
        self.steps = np.expand_dims(self.scales.astype("float64") / 127, [a for a in range(len(shape)) if a != axis])
        highest = 2.0 ** (bits - 1) - 1
        self.rounding = nn.Sequential(
            *[c(highest, zero_point, bit_length=bits) for c in (LinearQuanter, LinearDequanter)]
        )
        self.of_weight = LinearDequanter(self.scales.tolist(), quant_axis=axis)

    def forward(self, x):
        return self.function(self.rounding(x), self.of_weight(self.levels))

    def saved(self, folder, *shape):
        paddle.jit.save(self.eval(), str(folder / "model"), [InputSpec(shape)])
        return folder / "model"


def predicted(path, x):
    return inference.create_predictor(inference.Config(path)).run([x])[0].numpy()


def drawn(*shape):
    return rng.uniform(-200, 200, shape).astype("float32")


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6 * abs(expected).max())


def test_a_convolution_with_a_shift_and_unknown_sizes(integer_counts, tmp_path):
    model = Quantized(lambda x, w: nn.functional.conv2d(x, w, stride=2, padding=1) * 3 + 5, (19, 20, 3, 3), axis=0)
    path, weight = model.saved(tmp_path, None, 20, None, None), model.levels.numpy() * model.steps
    for x in (drawn(2, 20, 7, 10), drawn(1, 20, 1, 3)):
        padded = np.pad(np.rint(x).clip(-128, 127), [(0, 0), (0, 0), (1, 1), (1, 1)])
        windows = sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]
        assert_close(predicted(path, x), np.einsum("nchwuv,ocuv->nohw", windows, weight) * 3 + 5)
    assert integer_counts[-2:] == [1, 1]


@pytest.mark.parametrize(
    ("depth", "options", "count"),
    [
        (1200, {"axis": 1}, 1),
        (17, {"axis": 1}, 0),
        (32, {"axis": 0}, 0),
        (32, {"axis": 1, "zero_point": 9.0}, 0),
        (32, {"axis": 1, "bits": 12}, 0),
    ],
)
def test_a_product_is_in_integers_only_where_that_is_the_same(depth, options, count, integer_counts, tmp_path):
    model, x = Quantized(paddle.matmul, (depth, 21), **options), drawn(2, 5, depth)
    point, limit = options.get("zero_point", 0), 2 ** (options.get("bits", 8) - 1)
    rounded = (np.rint(x) + point).clip(-limit, limit - 1) - point
    assert_close(predicted(model.saved(tmp_path, None, 5, depth), x), rounded @ (model.levels.numpy() * model.steps))
    assert integer_counts[-1] == count


def test_a_weight_that_stops_holding_levels_is_multiplied_as_it_is(integer_counts, tmp_path):
    model, x = Quantized(paddle.matmul, (16, 4), axis=1), drawn(3, 16)
    layer = paddle.jit.load(model.saved(tmp_path, None, 16))
    (weight,) = [parameter for parameter in layer.parameters() if parameter.ndim == 2]
    for factor, count in [(1, 1), (0.3, 0), (-1000, 0), (0, 1)]:
        levels = model.levels.numpy() * np.float32(factor)
        weight.set_value(levels)
        with paddle.no_grad():
            assert_close(layer(x).numpy(), np.rint(x).clip(-128, 127) @ (levels * model.steps))
        assert integer_counts[-1] == count


def test_a_cache_does_not_give_integer_products_to_a_cpu_without_them(integer_counts, tmp_path, monkeypatch):
    path, x = Quantized(paddle.matmul, (16, 4), axis=1).saved(tmp_path, 3, 16), drawn(3, 16)
    in_integers = predicted(path, x)
    assert integer_counts[-1] == 1
    monkeypatch.setattr(dot_products, "packing_for", lambda target: None)
    assert_close(predicted(path, x), in_integers)
    assert integer_counts[-1] == 0


@pytest.mark.parametrize(
    ("kind", "name"),
    [("pir", "calibrated"), *[("legacy", n) for n in ("trained", "trained_linear", "frozen_by_channel")]],
)
def test_each_form_that_paddle_saves_is_recognized(kind, name, integer_counts, tmp_path, monkeypatch):
    monkeypatch.setattr(integer_products, "_FEWEST_CHANNELS", 2)
    path = operator_model(kind, name, tmp_path, "quantized")
    (x,), expected = example(path)
    assert_agree([predicted(path, x)], expected)
    assert integer_counts[-1] == {2: 2, 4: 1}[dot_products.packing_for(host_target())]  # the image has 2 channels
