"""Paddle's modules and private names. They exist only under the alias, so each test is a script."""

import textwrap

import pytest
from support.scripts import output_of


@pytest.fixture
def run(tmp_path):
    return lambda source: output_of("-c", textwrap.dedent(source), folder=tmp_path)


def test_every_row_of_the_table_imports_and_hides_no_function(run):
    script = """
        import importlib, inspect, paddle
        from oarlock.compat import layout

        for path, sources in layout._SOURCES.items():
            parent, _, name = path.rpartition(".")
            before = parent and getattr(importlib.import_module(parent), name)
            assert inspect.ismodule(importlib.import_module(path)), path
            assert not parent or getattr(importlib.import_module(parent), name) is before, path
            for source in sources:
                importlib.import_module(source)
        print(callable(paddle.amp.auto_cast), callable(paddle.batch), hasattr(paddle.nn.layer.conv, "nothing"))
    """
    assert run(script) == "True True False\n"


def test_names_come_from_where_paddle_defines_them(run):
    script = """
        import paddle
        assert paddle.nn.functional.pooling.adaptive_avg_pool2d is paddle.nn.functional.adaptive_avg_pool2d
        from paddle.amp.auto_cast import amp_state, auto_cast
        from paddle.optimizer.adamw import *
        assert AdamW is paddle.optimizer.AdamW and auto_cast is paddle.amp.auto_cast
        with auto_cast(dtype="bfloat16"):
            tracer = paddle.framework._dygraph_tracer()
            print(bool(amp_state()), tracer._amp_dtype, tracer._amp_level is paddle.core.AmpLevel.O1, tracer._has_grad)
    """
    assert run(script) == "True bfloat16 True True\n"


def test_private_functions_and_members(run):
    script = """
        import numpy as np, paddle
        from paddle.nn.functional.conv import _conv_nd

        ones = paddle.ones([1, 1, 2, 2])
        assert _conv_nd(ones, ones, padding=[0, 0], padding_algorithm="SAME").tolist() == [[[[4, 2], [2, 1]]]]
        values, order = paddle._legacy_C_ops.argsort(paddle.to_tensor([1, 3, 2]), "axis", 0, "descending", True)
        assert (values.tolist(), order.tolist()) == ([3, 2, 1], [1, 2, 0])
        assert ones.type is paddle.core.VarDesc.VarType.DENSE_TENSOR
        assert ones.dtype is paddle.core.VarDesc.VarType.FP32 is paddle.core.DataType.FLOAT32

        with paddle.LazyGuard():
            layer = paddle.nn.Linear(2, 1)
        weights = paddle.to_tensor([[2.0], [3.0]])._copy_to(paddle.framework._current_expected_place(), False)
        layer.weight.get_tensor()._share_data_with(weights.value().get_tensor())
        weights._clear_data()
        paddle.nn.initializer.Constant(1.0)(layer.bias, layer.bias.block)
        assert layer.weight._is_initialized() and not weights._is_initialized()
        print(layer(paddle.ones([2])).item(), layer._helper.get_default_dtype(), layer.weight._numel())
    """
    assert run(script) == "6.0 float32 2\n"


def test_the_modules_of_utils_are_ours(run):
    script = """
        from paddle.utils.download import get_weights_path_from_url
        from paddle.utils.unique_name import generate
        print(generate("layer"))
    """
    assert run(script) == "layer_0\n"
