import zlib

import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn, quantization
from oarlock.nn import quant
from oarlock.nn.quant import quant_layers
from oarlock.quantization import PTQ, QAT, BaseQuanter, QuantConfig, quanter
from oarlock.quantization.observers import AbsmaxObserver, GroupWiseWeightObserver
from oarlock.quantization.quanters import FakeQuanterWithAbsMaxObserver


def numbers(*shape, dtype="float32"):
    return np.random.RandomState(sum(shape)).standard_normal(shape).astype(dtype)


def tensor(*shape, dtype="float32"):
    return paddle.to_tensor(numbers(*shape, dtype=dtype))


def close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), rtol=tolerance, atol=tolerance)


def rounded(x, axis=None, levels=127):
    step = np.abs(x).max(axis, keepdims=True) / levels
    return np.rint(x / step) * step


def filled(layer):
    for parameter in layer.parameters():
        parameter.set_value(numbers(*parameter.shape) * 0.3)
    return layer


def network():
    convolution = nn.Conv2D(2, 3, 3, padding=1, padding_mode="reflect")
    return filled(nn.Sequential(convolution, nn.ReLU(), nn.Flatten(), quant.Stub(), nn.Linear(48, 2)))


@pytest.mark.parametrize(
    ("algo", "checksum"), [("weight_only_int8", 1711743014), ("weight_only_int4", 3042126812), ("llm.int8", 1063313495)]
)
def test_weights_are_packed_into_the_bytes_that_paddle_gives(algo, checksum):
    packed, _ = quant.weight_quantize(tensor(128, 32, dtype="float16"), algo, 80)
    assert zlib.crc32(packed.numpy().tobytes()) == checksum


@pytest.mark.parametrize(("dtype", "levels", "group"), [("int8", 127, -1), ("int4", 7, 64)])
def test_weight_only_linear(dtype, levels, group):
    expected = rounded(numbers(128, 8).reshape(-1, 128 if group == -1 else group, 8), 1, levels).reshape(128, 8)
    packed, scale = quant.weight_quantize(tensor(128, 8), f"weight_only_{dtype}", group_size=group)
    close(quant.weight_dequantize(packed, scale, f"weight_only_{dtype}", "float32", group), expected)

    def linear(x):
        return quant.weight_only_linear(x, packed, tensor(8), scale, dtype, group_size=group)

    for function in (linear, paddle.jit.to_static(linear, full_graph=True)):
        close(function(tensor(3, 128)), numbers(3, 128) @ expected + numbers(8), 1e-4)


@pytest.mark.parametrize(
    ("dtype", "group", "rows"), [("int8", -1, 2), ("int4", -1, 2), ("int8", 64, 2), ("int4", 64, 65)]
)
def test_weight_only_linear_gives_its_input_a_gradient(dtype, group, rows):
    packed, scale = quant.weight_quantize(tensor(128, 8), f"weight_only_{dtype}", group_size=group)
    weight = rounded(numbers(128, 8).reshape(-1, max(group, 0) or 128, 8), 1, 127 if dtype == "int8" else 7)
    x = paddle.to_tensor(numbers(rows, 1, 128), stop_gradient=False)
    out = quant.weight_only_linear(x, packed, None, scale, dtype, group_size=group)
    out.backward(tensor(rows, 1, 8))
    close(out, numbers(rows, 1, 128) @ weight.reshape(128, 8), 1e-4)
    close(x.grad, numbers(rows, 1, 8) @ weight.reshape(128, 8).T, 1e-4)


def test_functions_as_layers():
    close(quant.multiply()(quant.flatten()(tensor(2, 3)), tensor(6)), numbers(2, 3).ravel() * numbers(6))
    close(quant.apply_per_channel_scale(tensor(2, 3), tensor(3)), numbers(2, 3) * numbers(3))


def test_llm_int8_spares_outlying_features():
    x = numbers(3, 5)
    x[0, 4] = 50
    packed, scale = quant.weight_quantize(tensor(5, 2), "llm.int8")
    expected = np.hstack([rounded(x[:, :4], 1), x[:, 4:]]) @ rounded(numbers(5, 2), 0)
    close(quant.llm_int8_linear(paddle.to_tensor(x), packed, weight_scale=scale), expected)


@pytest.mark.parametrize("convert", [lambda model: model, paddle.jit.to_static(full_graph=True)])
def test_training_gives_paddles_losses(convert):
    fake = FakeQuanterWithAbsMaxObserver()
    model = convert(QAT(QuantConfig(fake, fake)).quantize(network()))
    optimizer, losses = paddle.optimizer.SGD(0.01, model.parameters()), []
    for _ in range(3):
        loss = model(tensor(2, 2, 4, 4)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(loss.item())
    close(losses, [0.584952, 0.503126, 0.41193], 1e-4)


@pytest.mark.parametrize("remain_weight", [False, True])
def test_calibration_gives_paddles_predictions_and_they_survive_saving(remain_weight, tmp_path):
    scheme, x = PTQ(QuantConfig(AbsmaxObserver(), AbsmaxObserver())), tensor(2, 2, 4, 4)
    model = scheme.quantize(network().eval())
    close(model(x), network()(x))
    converted = scheme.convert(model, remain_weight=remain_weight)
    assert (converted[4].weight.abs().max().item() == 127) != remain_weight
    paddle.jit.save(converted, str(tmp_path / "model"), [paddle.static.InputSpec([None, 2, 4, 4])])
    for function in (converted, paddle.jit.load(str(tmp_path / "model"))):
        close(function(x * 1.5), [[-0.840561, -0.300181], [1.426614, 0.501952]])


def test_a_trained_model_predicts_the_same_when_converted_or_saved(tmp_path):
    fake, x = FakeQuanterWithAbsMaxObserver(moving_rate=0.0), tensor(2, 2, 4, 4)
    scheme = QAT(QuantConfig(fake, fake))
    model = scheme.quantize(network())
    expected = model(x)
    for name, each in {"trained": model.eval(), "converted": scheme.convert(model)}.items():
        paddle.jit.save(each, str(tmp_path / name), [paddle.static.InputSpec([None, 2, 4, 4])])
        close(paddle.jit.load(str(tmp_path / name))(x), expected)


def test_layers_that_share_a_weight_convert_it_once_each():
    model = filled(nn.Sequential(nn.Linear(128, 128, bias_attr=False), nn.Linear(128, 128, bias_attr=False))).eval()
    model[1].weight = model[0].weight
    scheme = PTQ(QuantConfig(None, GroupWiseWeightObserver(4, 64)))
    observed = scheme.quantize(model)
    observed(tensor(1, 128))
    weight = rounded(model[0].weight.numpy().reshape(2, 64, 128), 1, 7).reshape(128, 128)
    close(scheme.convert(observed)(tensor(1, 128)), numbers(1, 128) @ weight @ weight, 1e-4)


@quanter("Scaling")
class ScalingLayer(BaseQuanter):
    def __init__(self, layer, factor):
        super().__init__()
        self.factor = factor

    def forward(self, input):
        return input * self.factor

    scales = zero_points = quant_axis = bit_length = None


def test_a_name_beats_a_type_which_beats_the_parent():
    scaling = globals()["Scaling"]
    model = nn.Sequential(nn.ReLU(), nn.Sequential(nn.Identity(), nn.ReLU()), nn.Identity(), quant.Stub(scaling(11)))
    config = QuantConfig(scaling(2), None)
    config.add_type_config(nn.ReLU, scaling(3))
    config.add_layer_config(model[0], scaling(5))
    config.add_name_config([model[1].full_name()], scaling(factor=7))
    assert QAT(config).quantize(model)(paddle.ones([])).item() == 5 * 7 * 3 * 2 * 11
    assert model(paddle.ones([])).item() == 1
    config.add_customized_leaf(nn.Sequential)
    assert QAT(config).quantize(model)(paddle.ones([])).item() == 5 * 7 * 2 * 11


@pytest.mark.parametrize(
    ("wrapper", "make", "shape", "others"),
    [
        (quant_layers.QuantizedLinear, lambda: nn.Linear(4, 3), (2, 4), 0),
        (quant_layers.QuantizedConv2D, lambda: nn.Conv2D(2, 3, 2, stride=2), (1, 2, 4, 4), (1, 2, 3)),
        (quant_layers.QuantizedConv2DTranspose, lambda: nn.Conv2DTranspose(2, 3, 2, 2), (1, 2, 3, 3), (0, 2, 3)),
    ],
)
def test_the_older_layers_round_input_and_weight(wrapper, make, shape, others):
    layer = filled(make())
    out = wrapper(layer, weight_bits=4, weight_quantize_type="channel_wise_abs_max")(tensor(*shape))
    layer.weight.set_value(rounded(layer.weight.numpy(), others, 7))
    close(out, layer(paddle.to_tensor(rounded(numbers(*shape)))))


def test_moving_scales_and_the_gradient_beyond_them():
    x = paddle.to_tensor([0.5, 1.5, -20, 20], stop_gradient=False)
    out = quant_layers.FakeQuantMAOutputScaleLayer(nn.Identity())(x)
    out.backward()
    close(out, [0.5197, 1.4724, -11, 11], 1e-4)
    assert x.grad.tolist() == [1, 1, 1, 1]
    watched = quant_layers.MAOutputScaleLayer(nn.Identity(), 0.5)
    assert (watched(x).tolist(), watched(x / 4).tolist()) == (x.tolist(), (x / 4).tolist())
    close(watched._ma_output_scale._scale, [(20 * 0.5 + 5) / 1.5])
    close(quant_layers.QuantizedMatmul()(tensor(2, 3), tensor(3, 4)), rounded(numbers(2, 3)) @ rounded(numbers(3, 4)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: quant.weight_quantize(tensor(10, 4)), ValueError, "multiple of 64 inputs"),
        (lambda: quant.weight_quantize(tensor(64, 4), "w4a8"), NotImplementedError, "w4a8"),
        (lambda: PTQ(QuantConfig(None, None)).quantize(network()), ValueError, "model.eval"),
        (lambda: quant_layers.FakeQuantAbsMax(quant_bits=(4, 3))(tensor(2)), NotImplementedError, "only integers"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_quantized_model_changes_dtype_like_any_other():
    fake = FakeQuanterWithAbsMaxObserver()
    model = QAT(QuantConfig(fake, fake)).quantize(network())
    assert (model[4].astype("float64")(tensor(1, 48, dtype="float64")).dtype, model[4].converted) == (
        paddle.float64,
        False,
    )


@pytest.mark.parametrize(
    ("quantizer", "threshold"),
    [
        (quantization.AbsmaxQuantizer(), 92.667702),
        (quantization.KLQuantizer(), 56.886155),
        (quantization.KLQuantizer(4, 256), 47.412756),
        (quantization.HistQuantizer(hist_percent=0.9875), 26.314995),
    ],
)
def test_thresholds_are_paddles(quantizer, threshold):
    for x in (tensor(3000) ** 3, tensor(2000) ** 3 * 2.5, tensor(500)):
        quantizer.sample_data(None, (x, x * 0))
    quantizer.cal_thresholds()
    close(quantizer.thresholds, [threshold, 0])


def normalized_network():
    convolution = nn.Conv2D(2, 3, 3, bias_attr=False)
    model = filled(nn.Sequential(convolution, nn.BatchNorm2D(3), nn.ReLU(), nn.Flatten(), nn.Linear(12, 2)))
    model[1]._variance.set_value(abs(numbers(3)))
    return model


@pytest.mark.parametrize(("onnx_format", "keys"), [(False, 1022616769), (True, 1961797622)])
def test_the_older_training_has_paddles_results_and_keys(onnx_format, keys, tmp_path):
    scheme = quantization.ImperativeQuantAware(weight_quantize_type="channel_wise_abs_max", onnx_format=onnx_format)
    model, x = scheme.quantize(normalized_network()), tensor(4, 2, 4, 4)
    close(model(x)[0], [0.398031, 0.029179])
    assert zlib.crc32(" ".join(model.state_dict()).encode()) == keys
    scheme.save_quantized_model(model, tmp_path / "model", [paddle.static.InputSpec([None, 2, 4, 4])])
    close(paddle.jit.load(tmp_path / "model")(x), model.eval()(x))


def test_the_older_calibration_fuses_and_has_paddles_results(tmp_path):
    config = quantization.PTQConfig(quantization.AbsmaxQuantizer(), quantization.PerChannelAbsmaxQuantizer())
    scheme, x = quantization.ImperativePTQ(config), tensor(4, 2, 4, 4)
    model = scheme.quantize(normalized_network(), fuse=True, fuse_list=[["0", "1"]])
    close(model(x)[0], [0.387098, 0.061345])
    scheme.save_quantized_model(model, tmp_path / "model", [paddle.static.InputSpec([None, 2, 4, 4])])
    close(paddle.jit.load(tmp_path / "model")(x * 1.2)[0], [0.466915, 0.065628])
