import numpy as np
import pytest
from numpy.testing import assert_allclose

import oarlock as paddle
from oarlock import amp, nn
from oarlock.nn import functional as F


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_contractions_are_half_and_losses_and_gradients_are_full(dtype):
    line, x = nn.Linear(3, 2), paddle.ones([4, 3])
    with amp.auto_cast(dtype=dtype):
        scores = line(x)
        loss = F.cross_entropy(scores, paddle.zeros([4], "int64"))
        assert paddle.matmul(x, line.weight).dtype is scores.dtype is getattr(paddle, dtype)
        with amp.auto_cast(False):
            assert line(x).dtype is paddle.float32
    loss.backward()
    assert loss.dtype is line.weight.grad.dtype is line(x).dtype is paddle.float32
    assert_allclose(scores.astype("float32").numpy(), line(x).numpy(), atol=0.03)


def test_the_black_list_takes_kernel_names():
    with amp.auto_cast(custom_black_list={"matmul_v2"}):
        assert nn.Linear(1, 1)(paddle.ones([1, 1])).dtype is paddle.float32
    with pytest.raises(ValueError, match="both"):
        amp.auto_cast(custom_white_list=["exp"], custom_black_list=["exp"])


def test_level_o2_trains_half_parameters_with_full_norms():
    paddle.seed(0)
    net = nn.Sequential(
        nn.Conv2D(1, 2, 1), nn.BatchNorm2D(2), nn.ReLU(), nn.Flatten(), nn.LayerNorm(8), nn.Linear(8, 2)
    )
    net, optimizer = amp.decorate(net, paddle.optimizer.SGD(0.1, net.parameters()), "O2", save_dtype="float32")
    assert [net[n].weight.dtype for n in (0, 1, 4)] == [paddle.float16, paddle.float32, paddle.float32]
    assert {value.dtype for value in net.state_dict().values()} == {paddle.float32}
    x, labels, scaler, losses = paddle.randn([6, 1, 2, 2]), paddle.arange(6) % 2, amp.GradScaler(True, 128), []
    for _ in range(10):
        with amp.auto_cast(level="O2"):
            loss = F.cross_entropy(net(x), labels)
        scaler.scale(loss).backward()
        scaler.minimize(optimizer, loss)
        optimizer.clear_grad()
        losses.append(float(loss))
    assert losses[-1] < 0.8 * losses[0]
    assert len(optimizer.state_dict()["master_weights"]) == 4


def test_an_overflow_skips_the_step_and_the_scale_follows():
    param = paddle.create_parameter([1], "float32", is_bias=True)
    optimizer, scaler = paddle.optimizer.Momentum(1.0, 0.5, [param]), amp.GradScaler(True, 8, incr_every_n_steps=2)
    seen = []
    for slope in (1.0, np.inf, 1.0, 1.0, np.nan):
        scaler.scale((param * slope).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()
        seen.append((param.item(), scaler.state_dict()["scale"].item()))
    assert seen == [(-1, 8), (-1, 4), (-2.5, 4), (-4.25, 8), (-4.25, 4)]
    restored = amp.GradScaler()
    restored.load_state_dict(scaler.state_dict())
    assert (restored.scale(paddle.ones([])).item(), restored.get_incr_every_n_steps()) == (4, 2)


def test_gradients_are_unscaled_once():
    param = paddle.create_parameter([1], "float32", is_bias=True)
    optimizer, scaler = paddle.optimizer.SGD(1.0, [param]), amp.GradScaler()
    scaler.scale(3 * param.sum()).backward()
    scaler.unscale_(optimizer)
    assert param.grad.item() == 3
    with pytest.raises(RuntimeError, match="already"):
        scaler.unscale_(optimizer)
    scaler.step(optimizer)
    assert param.item() == -3


def test_a_layer_stays_full_by_its_kind_or_its_flag_but_not_its_name():
    class LayerNormProjection(nn.Linear):
        pass

    net = nn.Sequential(nn.InstanceNorm1D(1), nn.Linear(1, 1), LayerNormProjection(1, 1))
    net[1]._cast_to_low_precision = False
    amp.decorate(net, level="O2")
    assert [layer.bias.dtype for layer in net] == [paddle.float32, paddle.float32, paddle.float16]


def test_autocast_takes_pytorchs_parameters():
    line, x = nn.Linear(3, 2), paddle.ones([4, 3])
    with amp.autocast("cpu", dtype=paddle.bfloat16):
        assert line(x).dtype is paddle.bfloat16
        assert amp.get_autocast_cpu_dtype() == amp.get_autocast_gpu_dtype() == "bfloat16"
        with amp.autocast(device_type="cpu", enabled=False):
            assert line(x).dtype is paddle.float32


@pytest.mark.parametrize(
    ("option", "value"),
    [("incr_ratio", 3.0), ("decr_ratio", 0.25), ("incr_every_n_steps", 7), ("decr_every_n_nan_or_inf", 2)],
)
def test_scaler_setters_take_paddles_keywords(option, value):
    scaler = amp.GradScaler()
    getattr(scaler, f"set_{option}")(**{f"new_{option}": value})
    assert scaler.state_dict()[option] == value


def test_the_matmul_operator_is_cast_like_the_function():
    x, w = paddle.rand([2, 3]), paddle.rand([3, 3])
    with amp.auto_cast():
        assert (x @ w).dtype is paddle.float16
        assert (x @ w).tolist() == paddle.matmul(x, w).tolist() == paddle.jit.to_static(lambda: x @ w)().tolist()
    with amp.auto_cast(custom_black_list=["matmul_v2"]):
        assert (x @ w).dtype is paddle.float32


def assigned(scores, hidden):
    scores[hidden] = -1e9
    return scores


@pytest.mark.parametrize(
    "masked",
    [
        lambda scores, hidden: scores + hidden.astype(scores.dtype) * -1e9,
        lambda scores, hidden: scores + (hidden.astype("float32") * -1e9).astype(scores.dtype),
        lambda scores, hidden: scores.masked_fill(hidden, -1e9),
        lambda scores, hidden: paddle.where(hidden, paddle.full_like(scores, -1e9), scores),
        assigned,
    ],
)
def test_a_row_of_padding_stays_finite(masked):
    x, hidden = paddle.ones([2, 2]), paddle.to_tensor([[False, True], [True, True]])
    with amp.auto_cast():
        assert F.softmax(masked(x @ x, hidden)).tolist() == [[1, 0], [0.5, 0.5]]


def test_attention_to_a_padded_sample_is_that_of_float32():
    attention, tokens = nn.MultiHeadAttention(4, 2), paddle.rand([2, 3, 4])
    mask = paddle.to_tensor([[0, 0, -1e9], [-1e9, -1e9, -1e9]]).reshape([2, 1, 1, 3])
    heads = tokens.reshape([2, 3, 2, 2])
    for attend in (
        lambda: attention(tokens, attn_mask=mask),
        lambda: F.scaled_dot_product_attention(heads, heads, heads, mask),
    ):
        with amp.auto_cast():
            found = attend()
        assert_allclose(found.astype("float32").numpy(), attend().numpy(), atol=0.01)


def test_what_would_overflow_is_computed_in_float32():
    with amp.auto_cast():
        y = paddle.full([300, 1], 30.0) @ paddle.full([1, 1], 10.0)
        found = [y.sum(), y.square().mean(), (y / 20).exp().max(), F.normalize(y, axis=0).max()]
    assert_allclose([float(x) for x in found], [9e4, 9e4, np.exp(15), 300**-0.5], rtol=1e-5)


def test_half_results_mix_with_float32_after_the_block():
    with amp.auto_cast():
        y = paddle.ones([2, 2]) @ paddle.ones([2, 2])
    ones, index = paddle.ones([2, 2]), paddle.to_tensor([0, 0])
    assert F.linear(y, ones).tolist() == [[4, 4], [4, 4]]
    assert F.conv1d(y[None], ones[..., None]).tolist() == [[[4, 4], [4, 4]]]
    assert ones.index_add_(index, 0, y) is ones
    assert ones.tolist() == [[5, 5], [1, 1]]


@pytest.mark.parametrize("kind", [nn.SimpleRNN, nn.GRU, nn.LSTM])
@pytest.mark.parametrize("convert", [lambda net: net, paddle.jit.to_static])
def test_recurrent_layers_take_half_inputs(kind, convert):
    net, x = nn.Sequential(nn.Linear(2, 2), kind(2, 3)), paddle.rand([2, 4, 2])
    expected = net(x)[0].numpy()
    with amp.auto_cast():
        found = convert(net)(x)[0]
    found.sum().backward()
    assert_allclose(found.astype("float32").numpy(), expected, atol=0.01)


def halved_on_one_path(x, weight):
    return x @ weight if x.sum() > 0 else x


def halved_by_the_loop(x, weight):
    while x.sum() > 0 and x.sum() < 4:
        x = x @ weight
    return x


def widened_by_the_loop(x, weight):
    y = x @ paddle.eye(2)
    while y.sum() > 0 and y.sum() < 4:
        y = y.astype("float32") * weight[0, 0]
    return y


@pytest.mark.parametrize("function", [halved_on_one_path, halved_by_the_loop, widened_by_the_loop])
def test_paths_of_two_precisions_join_in_float32(function):
    converted = paddle.jit.to_static(function, full_graph=True)
    for value, factor in ((1.0, 2), (-1.0, 1)):
        x = paddle.to_tensor([[value, value]], stop_gradient=False)
        with amp.auto_cast(dtype="bfloat16"):
            result = converted(x, paddle.eye(2) * 2)
        result.sum().backward()
        assert result.dtype is paddle.float32
        assert (result.tolist(), x.grad.tolist()) == ([[value * factor] * 2], [[factor] * 2])
