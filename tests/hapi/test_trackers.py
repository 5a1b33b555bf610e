import sys
from unittest import mock

import pytest

import oarlock as paddle
from oarlock import nn
from oarlock.hapi import counting_hooks, trackers


@pytest.fixture
def package(monkeypatch):
    """A stand-in for both dashboards' packages."""
    fake = mock.Mock(run=None)
    monkeypatch.setitem(sys.modules, "visualdl", fake)
    monkeypatch.setitem(sys.modules, "wandb", fake)
    return fake


def fit_and_evaluate(callback):
    """With a loss that stays 4."""
    model = paddle.Model(nn.Linear(1, 1, nn.initializer.Constant(2.0)))
    model.prepare(paddle.optimizer.SGD(0.0, model.parameters()), nn.MSELoss())
    data = paddle.io.TensorDataset([paddle.ones([2, 1]), paddle.zeros([2, 1])])
    model.fit(data, data, epochs=2, verbose=0, callbacks=[callback])
    model.evaluate(data, verbose=0, callbacks=[callback])


STEPS = [("train", 1), ("train", 2), ("eval", 0), ("train", 3), ("train", 4), ("eval", 1), ("eval", 1)]


def test_visualdl_gets_each_batch_and_evaluation(package):
    fit_and_evaluate(paddle.callbacks.VisualDL("logs"))
    writer = package.LogWriter.return_value
    assert writer.add_scalar.mock_calls == [mock.call(tag=f"{mode}/loss", step=n, value=4) for mode, n in STEPS]
    assert package.LogWriter.call_args_list == [mock.call("logs")] * writer.close.call_count == [mock.call("logs")] * 2


def test_wandb_gets_each_batch_and_evaluation(package):
    fit_and_evaluate(paddle.callbacks.WandbCallback("demo", tags=["a"]))
    run, axes = package.init.return_value, {"train": "train/step", "eval": "epoch"}
    assert run.log.mock_calls == [mock.call({axes[mode]: n, f"{mode}/loss": 4}) for mode, n in STEPS]
    assert (package.init.call_args.kwargs["project"], package.init.call_args.kwargs["tags"]) == ("demo", ["a"])
    assert run.finish.call_count == package.init.call_count == 2


def test_other_ranks_write_nothing(package, monkeypatch):
    monkeypatch.setattr(trackers, "get_rank", lambda: 1)
    fit_and_evaluate(paddle.callbacks.VisualDL("logs"))
    fit_and_evaluate(paddle.callbacks.WandbCallback())
    assert package.mock_calls == []


def test_counting_hooks_fill_a_layers_buffers(capsys):
    layer = nn.Linear(3, 2)
    for name in ("total_ops", "total_params"):
        layer.register_buffer(name, paddle.zeros([1], "int64"))
    for hook in (
        counting_hooks.register_hooks[nn.Linear],
        counting_hooks.count_parameters,
        counting_hooks.count_io_info,
    ):
        layer.register_forward_post_hook(hook)
    layer(paddle.ones([5, 3]))
    table = counting_hooks.Table(["Shape", "Parameters", "Flops"])
    table.add_row([layer.output_shape.tolist(), int(layer.total_params), int(layer.total_ops)])
    table.print_table()
    assert capsys.readouterr().out.split()[-4:] == ["[5,", "2]", "8", "30"]
