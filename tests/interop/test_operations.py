"""Calls are recorded as Paddle's operations, which can also be called by name, saved and read."""

import numpy as np
import pytest
from support.modes import backend
from support.paddle_files import FOLDER

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import nn, static
from oarlock.compat.names.kernels import operations, training
from oarlock.core.declaration import DECLARATIONS
from oarlock.core.recording import trace
from oarlock.core.signatures import has_signature, oldest_signature_of, signature_of
from oarlock.formats.models import read_model
from oarlock.interop.calls import call_operation
from oarlock.interop.identity import identity
from oarlock.interop.translation.table import operation_names

RNG = np.random.default_rng(0)
ARRAYS = {
    "x": RNG.uniform(0.1, 0.9, (4, 4)).astype("float32"),
    "y": RNG.uniform(0.1, 0.9, (4, 4)).astype("float32"),
    "batch": RNG.standard_normal((2, 4, 4)).astype("float32"),
    "image": RNG.standard_normal((1, 4, 6, 6)).astype("float32"),
    "kernel": RNG.standard_normal((4, 4, 3, 3)).astype("float32"),
    "mask": RNG.random((4, 4)) < 0.5,
    "row": RNG.standard_normal(4).astype("float32"),
    "ids": np.int64([3, 0, 2, 2]),
}
X, Y = ARRAYS["x"], ARRAYS["y"]
NAMES = {  # as Paddle 3.3.1 records them
    "x - y": "subtract",
    "x @ y": "matmul",
    "batch @ y": "matmul",
    "paddle.matmul(x, y, transpose_y=True)": "matmul",
    "x < y": "less_than",
    "x >= y": "greater_equal",
    "x**3": "pow",
    "mask & mask": "bitwise_and logical_and",
    "paddle.where(mask, x, y)": "where",
    "paddle.clip(x, 0.3, 0.6)": "clip",
    "x.astype('float64')": "cast",
    "paddle.add_n([x, y])": "add_n",
    "x.sum(dim=1, keepdim=True)": "sum",
    "x.mean()": "mean",
    "x.prod(1)": "prod",
    "x.cumsum(1)": "cumsum",
    "x.argmax(1)": "argmax",
    "x.topk(2)": "topk",
    "x.reshape([-1])": "reshape",
    "x.transpose([1, 0])": "transpose",
    "x.unsqueeze(0)": "unsqueeze",
    "image.squeeze(0)": "squeeze",
    "image.flatten(1)": "flatten",
    "paddle.concat([x, y], 1)": "concat",
    "paddle.stack([x, y])": "stack",
    "paddle.split(x, [1, 3], 1)": "split",
    "x[1:3]": "slice",
    "x[:, ::-2]": "strided_slice",
    "paddle.gather(x, ids)": "gather",
    "paddle.masked_select(x, mask)": "masked_select",
    "paddle.linalg.inv(x)": "inverse",
    "paddle.linalg.solve(x, y)": "solve",
    "paddle.linalg.triangular_solve(x, y, False)": "triangular_solve",
    "paddle.linalg.slogdet(x)": "slogdet",
    "paddle.linalg.svd(x)": "svd",
    "paddle.linalg.qr(x)": "qr",
    "paddle.linalg.eigh(x, 'U')": "eigh",
    "paddle.linalg.multi_dot([x, y, x])": "multi_dot",
    "paddle.cummax(x, 1)": "cummax",
    "paddle.dist(x, y, 1)": "dist",
    "paddle.index_add(x, ids, 0, y)": "index_add",
    "paddle.take_along_axis(row, ids, 0)": "take_along_axis",
    "paddle.put_along_axis(row, ids, row, 0, 'add')": "put_along_axis",
    "x.repeat_interleave(2, 1)": "repeat_interleave",
    "F.mish(x)": "mish",
    "F.swiglu(x, y)": "swiglu",
    "F.prelu(image, row)": "prelu",
    "F.hardtanh(x, 0.2, 0.5)": "hardtanh",
    "F.log_sigmoid(x)": "logsigmoid",
    "F.softmax(x, 0)": "softmax",
    "F.one_hot(ids, 4)": "one_hot",
    "F.embedding(ids, x)": "embedding",
    "F.layer_norm(batch, [4])": "layer_norm",
    "F.group_norm(image, 2)": "group_norm",
    "F.conv2d(image, kernel, stride=2, padding=[1, 0, 2, 1])": "conv2d",
    "F.conv2d_transpose(image, kernel, stride=2, output_padding=1)": "conv2d_transpose",
    "F.avg_pool2d(image, 3, 2, 1, exclusive=False)": "pool2d",
    "F.adaptive_avg_pool2d(image, 4)": "pool2d",
    "F.interpolate(image, scale_factor=2, mode='bilinear')": "bilinear_interp",
    "F.interpolate(image, [4, 9])": "nearest_interp",
    "F.interpolate(image, [2, 3], mode='bicubic', antialias=True)": "interp_antialias",
    "F.pixel_shuffle(image, 2)": "pixel_shuffle",
    "F.unfold(image, 2, paddings=1)": "unfold",
    "F.binary_cross_entropy(x, y, reduction='none')": "bce_loss",
    "F.nll_loss(x, ids)": "nll_loss",
}


@pytest.fixture(autouse=True)
def interpreted():
    with backend("reference"):
        yield


def tensors(*arrays):
    return [paddle.to_tensor(array) for array in arrays]


def evaluated(call, values):
    results = eval(call, {"paddle": paddle, "F": F}, dict(zip(ARRAYS, values)))
    return list(results) if isinstance(results, list | tuple) else [results]


def recorded(call):
    types = [tensor.ir_type for tensor in tensors(*ARRAYS.values())]
    return trace(lambda *values: evaluated(call, values), types, [False] * len(types), outlives_python=True)


@pytest.mark.parametrize("call", NAMES)
def test_a_call_is_one_operation_that_its_name_and_attributes_repeat(call):
    block, values = recorded(call), tensors(*ARRAYS.values())
    (op,) = block.ops
    name, operand_names, attributes, _ = identity(op)
    assert name.removeprefix("pd_op.") in NAMES[call].split()
    operands = {}
    for key, operand in zip(operand_names, op.operands):
        operands.setdefault(key, []).append(values[block.arguments.index(operand)])
    given = {key: items if len(items) > 1 else items[0] for key, items in operands.items()}
    results = call_operation(name, **given, **attributes)
    for found, expected in zip(results if isinstance(results, list | tuple) else [results], evaluated(call, values)):
        np.testing.assert_array_equal(found.numpy(), expected.numpy(), strict=True)


def test_operands_attributes_and_results_have_paddles_names():
    (product,), (order,) = recorded("paddle.matmul(x, y, transpose_y=True)").ops, recorded("x.argsort(0)").ops
    assert identity(product) == ("pd_op.matmul", ("x", "y"), {"transpose_x": False, "transpose_y": True}, ("out",))
    assert identity(order)[2:] == ({"axis": 0, "descending": False, "stable": False}, ("indices",))


@pytest.mark.parametrize("call", ["x.cumsum()", "x.mean(1, dtype='float64')", "paddle.clip(x, y)", "F.one_hot(ids)"])
def test_a_call_that_paddles_operation_cannot_express_is_recorded_as_its_parts(call):
    assert f"pd_op.{call.partition('(')[0].partition('.')[2]}" not in [op.name for op in recorded(call).ops]


def test_every_signature_parses_and_every_declaration_fits_its_own():
    for name in filter(has_signature, operation_names()):
        assert signature_of(name).results and (oldest_signature_of(name) or signature_of(name)).name == name
    for name, declaration in DECLARATIONS.items():
        unmatched = {each.name for each in signature_of(name).attributes} - declaration._argument_names.keys()
        assert unmatched <= signature_of(name).defaults.keys() | {*declaration.ignored, *declaration.implied}, name


def test_a_declared_view_and_a_selection_work_in_a_program():
    with static.program_guard(program := static.Program(), static.Program()):
        x = static.data("x", [None, 4])
        x.stop_gradient = False
        whole = x * 1
        whole.unsqueeze(0)[0, 0] = 2.0
        chosen, others = paddle.masked_select(whole, x[:1] > 0.5), paddle.masked_select(x, x < 0.3)
        (slope,) = static.gradients([(chosen * chosen).sum() + others.sum()], [x])
    found = static.Executor().run(program, {"x": X}, [chosen, slope])
    written, mask = np.concatenate([np.full((1, 4), 2), X[1:]]), np.broadcast_to(X[:1] > 0.5, X.shape)
    np.testing.assert_allclose(found[0], written[mask])
    np.testing.assert_allclose(found[1], 2 * X * mask * (np.arange(4) > 0)[:, None] + (X < 0.3), rtol=1e-6)


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)


def test_operations_take_their_arguments_in_paddles_order():
    x, y = tensors(X, Y)
    np.testing.assert_allclose(operations.matmul(x, y, True, False), X.T @ Y, rtol=1e-6)
    np.testing.assert_allclose(operations.sum(x, [1], paddle.float64, True), X.sum(1, keepdims=True), rtol=1e-6)
    np.testing.assert_allclose(operations.scale(x, 2.0, 1.0, False), (X + 1) * 2)
    np.testing.assert_allclose(operations.slice(x, [1], [1], [2], [1], [1]), X[:, 1])
    np.testing.assert_allclose(operations.tril(x), np.tril(X))
    values, order = operations.argsort(x, 0, True)
    np.testing.assert_array_equal(values, -np.sort(-X, 0))
    np.testing.assert_array_equal(order, np.argsort(-X, 0))
    y, inverse = operations.rms_norm(x, None, [4], 0.5)
    np.testing.assert_allclose(inverse, ((X * X).mean(1) + 0.5) ** -0.5, rtol=1e-6)
    np.testing.assert_allclose(y, X * inverse.numpy()[:, None], rtol=1e-6)


def test_causal_flash_attention_lines_the_last_query_up_with_the_last_key():
    query, key, value = tensors(*[rows[None, :, None] for rows in (X[:2], X, Y)])
    scores = np.where(np.arange(4) <= np.arange(2)[:, None] + 2, X[:2] @ X.T / 2, -np.inf)
    out, *_ = operations.flash_attn(query, key, value, None, None, 0.5, True, False, True, "")
    np.testing.assert_allclose(out[0, :, 0], softmax(scores) @ Y, rtol=1e-5)


def test_in_place_operations_store_their_result_and_keep_the_gradient():
    leaf = paddle.to_tensor(X, stop_gradient=False)
    x = leaf * 1
    assert operations.sin_(x) is x and operations.reshape_(x, [16]) is x
    x.sum().backward()
    np.testing.assert_allclose(x.numpy(), np.sin(X).ravel(), rtol=1e-6)
    np.testing.assert_allclose(leaf.grad, np.cos(X), rtol=1e-6)


def test_operations_refuse_what_they_cannot_do():
    (x,) = tensors(X)
    with pytest.raises(TypeError, match="matmul needs a tensor as its y"):
        operations.matmul(x)
    with pytest.raises(TypeError, match="relu takes x"):
        operations.relu(x, 1)
    with pytest.raises(NotImplementedError, match="reverse=True"):
        operations.cumprod(x, 0, False, True)
    assert not hasattr(operations, "no_such_operation") and not hasattr(operations, "full_int_array_")


def test_optimizer_operations_update_their_state():
    weight, grad, velocity, rate = tensors(*np.float32([[1], [2], [1], [0.1]]))
    training.momentum_(weight, grad, velocity, rate, None, 0.5, False, "l2_decay", 0.5, False, 2.0)
    np.testing.assert_allclose([weight.item(), velocity.item()], [0.5, 5], rtol=1e-6)
    first, second, power1, power2 = tensors(*np.float32([[0], [0], [0.9], [0.99]]))
    state = weight, grad, rate, first, second, None, power1, power2, None
    for skip in (True, False):
        training.adamw_(*state, paddle.to_tensor([skip]), 0.9, 0.99, 1e-8, 1.0, 0.5, True)
    found = [tensor.item() for tensor in (weight, first, second, power1)]
    np.testing.assert_allclose(found, [0.5 * 0.95 - 0.1, 0.2, 0.04, 0.81], rtol=1e-5)


SQUARES = np.arange(8, dtype="float32").reshape(2, 4) ** 2


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("std_from_a_cuda_build", SQUARES.std(1, ddof=1)),
        ("var_from_a_cuda_build", SQUARES.var(1, ddof=1)),
        ("nansum_from_a_cuda_build", SQUARES.sum(1)),
        ("with_antialias", [11.857143, 22.857143]),
    ],
)
def test_single_operations_load(file, expected):
    model = paddle.jit.load(FOLDER / "single_operations" / file)
    np.testing.assert_allclose(model(SQUARES).numpy().ravel(), expected, rtol=1e-5)


def saved(function, shape, folder):
    """The loaded model, and the names of its operations without those that only carry numbers and lists."""
    paddle.jit.save(function, folder / "model", [static.InputSpec(shape)])
    names = [op.name for op in read_model(folder / "model").program.body.walk()]
    return paddle.jit.load(folder / "model"), [name for name in names if not name.startswith(("full", "builtin"))]


def test_a_model_is_saved_as_whole_operations(tmp_path):
    def model(image):
        rows = F.interpolate(image, scale_factor=2).mean([2, 3])
        return rows.argmax(1), *rows.topk(2)

    loaded, names = saved(model, [None, 4, None, None], tmp_path)
    assert names == ["nearest_interp", "mean", "argmax", "topk"]
    means = ARRAYS["image"].mean((2, 3))
    best, values, _ = loaded(ARRAYS["image"])
    assert best.item() == means.argmax()
    np.testing.assert_allclose(values[0], np.sort(means[0])[:1:-1], rtol=1e-5)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.SimpleRNN])
def test_a_stack_of_recurrent_layers_is_saved_as_one_operation(kind, tmp_path):
    layers = kind(4, 3, num_layers=2, direction="bidirect", dropout=0.5)
    loaded, names = saved(layers, [None, None, 4], tmp_path)
    assert names.count("rnn") == 1 and "while" not in names
    layers.eval()[0].register_forward_pre_hook(lambda layer, inputs: None)  # which makes each cell run by itself
    np.testing.assert_allclose(loaded(ARRAYS["batch"])[0], layers(*tensors(ARRAYS["batch"]))[0].numpy(), atol=1e-6)


def test_a_saved_print_prints_when_the_model_runs(tmp_path, capsys):
    loaded, names = saved(lambda x: static.Print(x.sum(0), 1, "totals") * 2, [None, 4], tmp_path)
    assert "print" in names
    for _ in range(2):
        np.testing.assert_allclose(loaded(SQUARES), SQUARES.sum(0) * 2)
    assert capsys.readouterr().out.count("totals\n  - shape: [4]\n  - dtype: float32\n  - data: [16. 26. 40. 58.]") == 1


def test_padding_and_nan_are_saved_in_the_forms_that_paddle_can_run(tmp_path):
    loaded, names = saved(lambda x: F.pad(x, [0, 0, 1, 0], value=7.0) * paddle.full([], np.nan), [None, 4], tmp_path)
    assert "pad" not in names and '"VD":"NAN"' in (tmp_path / "model.json").read_text(encoding="utf-8")
    np.testing.assert_array_equal(loaded(X), np.full((4, 5), np.nan))
