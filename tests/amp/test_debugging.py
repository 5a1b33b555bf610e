import csv
import math

import pytest

import oarlock as paddle
from oarlock.amp import debugging
from oarlock.amp.debugging import DebugMode, TensorCheckerConfig


@pytest.fixture(autouse=True)
def checker_off_afterwards():
    yield
    debugging.disable_tensor_checker()


def hidden_nan(x):
    return paddle.nan_to_num(paddle.log(x))


MODES = pytest.mark.parametrize("convert", [lambda function: function, paddle.jit.to_static], ids=["eager", "compiled"])


@MODES
def test_the_checker_names_the_operation_and_the_line(convert):
    function, x = convert(hidden_nan), paddle.to_tensor([-1.0, 1.0])
    function(x)
    debugging.enable_tensor_checker(TensorCheckerConfig(True))
    line = hidden_nan.__code__.co_firstlineno + 1
    with pytest.raises(RuntimeError, match=rf"(?s)log gave NaN in 1 of the 2.*line {line}"):
        function(x)
    debugging.disable_tensor_checker()
    assert function(x).tolist() == [0, 0]


def test_lists_and_steps_choose_what_is_checked(capsys):
    config, x = (
        TensorCheckerConfig(True, DebugMode.CHECK_NAN_INF, None, ["elementwise_div"], None, [1, 3]),
        paddle.ones([1]),
    )
    logged = []
    for _ in range(4):
        debugging.enable_tensor_checker(config)
        x / 0 + 1
        logged.append(capsys.readouterr().out.count("[ERROR]"))
    assert logged == [0, 1, 1, 0]
    debugging.enable_tensor_checker(TensorCheckerConfig(True, skipped_op_list=["divide"]))
    assert (x / 0).item() == math.inf
    with pytest.warns(UserWarning, match="no primitive is named dvide"):
        TensorCheckerConfig(True, checked_op_list=["dvide"])


def test_two_runs_are_compared(tmp_path):
    for dtype in ("float32", "float16"):
        x = paddle.full([2], 300, dtype)
        debugging.enable_tensor_checker(TensorCheckerConfig(True, DebugMode.CHECK_ALL_FOR_OVERFLOW, tmp_path / dtype))
        (x + x) * x
        debugging.disable_tensor_checker()
    debugging.compare_accuracy(tmp_path / "float32", tmp_path / "float16", tmp_path / "both.csv")
    (row,) = csv.DictReader((tmp_path / "both.csv").read_text().splitlines())
    assert [row[key] for key in ("op", "max_1", "num_inf_1", "num_inf_2")] == ["multiply", "180000.0", "0", "2"]


def test_one_tensor_or_layer_is_checked(capsys):
    counts, values = debugging.check_numerics(paddle.to_tensor([1.0, 0, -4]), "op", "x", DebugMode.CHECK_ALL)
    assert (counts.tolist(), values.tolist()) == ([0, 0, 1], [1, -4, -1])
    assert "op=op, tensor=x" in capsys.readouterr().out

    class Root(paddle.nn.Layer):
        @debugging.check_layer_numerics
        def forward(self, x):
            return x.sqrt()

    assert Root()(paddle.ones([1])).item() == 1
    with pytest.raises(RuntimeError, match=r"op=Root, tensor=output.*num_nan=1"):
        Root()(-paddle.ones([1]))


@MODES
@pytest.mark.parametrize("side", [2, 256])
def test_operations_are_counted_once_by_precision(convert, side, capsys):
    x = paddle.ones([side, side])
    with paddle.amp.auto_cast(), debugging.collect_operator_stats():
        convert(lambda x: paddle.exp(x @ x))(x)
    counts = {name: counts for name, *counts in map(str.split, capsys.readouterr().out.splitlines())}
    assert (counts["matmul"], counts["exp"]) == (["1", "0", "0", "0"], ["0", "0", "1", "0"])
