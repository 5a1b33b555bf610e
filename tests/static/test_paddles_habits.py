"""What scripts that were written for Paddle's static mode rely on."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oarlock as paddle
from oarlock import nn, pir_utils, static
from oarlock.compat.names.base.data_feeder import DataFeeder
from oarlock.compat.names.dataset import uci_housing
from oarlock.text.datasets import UCIHousing


@pytest.mark.parametrize("guard", [pir_utils.IrGuard, pir_utils.OldIrGuard])
def test_a_guard_enters_static_mode_and_restores_the_mode(guard):
    with guard():
        with guard():
            assert not paddle.in_dynamic_mode()
        assert not paddle.in_dynamic_mode()
    assert paddle.in_dynamic_mode()


def test_a_loop_body_updates_its_containers(run):
    def body(count, totals, history):
        totals["sum"] += count
        history[0] = history[0] * 2
        return count + 1, totals, history

    start = [paddle.zeros([1]), {"sum": paddle.zeros([1])}, [paddle.ones([1])]]
    _, totals, history = static.nn.while_loop(lambda count, *_: count < 4, body, start)
    assert_allclose(run([totals["sum"], history[0]]), [[6], [16]])


def test_housing_samples_are_fed_by_a_feeder(run, tmp_path, monkeypatch):
    np.savetxt(tmp_path / "housing", np.arange(70).reshape(5, 14))
    monkeypatch.setattr(uci_housing, "UCIHousing", lambda mode: UCIHousing(str(tmp_path / "housing"), mode))
    features, price = static.data("features", [None, 13]), static.data("price", [None, 1])
    feeder = DataFeeder([features, "price"], paddle.CPUPlace())
    assert_allclose(run([price], **feeder.feed(uci_housing.train()()))[0], [[13], [27], [41], [55]])
    assert_allclose(run([features], **feeder.feed(uci_housing.test()()))[0], [[0.5] * 13])
    with pytest.raises(ValueError, match="there are 2 inputs"):
        feeder.feed([(1,)])


def test_one_sample_is_fed_without_the_batch_axis(run):
    assert run([static.data("x", [None, 3]) * 2], x=np.float32([1, 2, 3]))[0].tolist() == [[2, 4, 6]]


def test_found_inf_skips_a_step(run):
    weight = static.create_parameter([1], "float32", default_initializer=nn.initializer.Constant(1.0))
    optimizer = paddle.optimizer.Momentum(0.25)
    optimizer._set_auxiliary_var("found_inf", static.data("overflowed", [1], "bool"))
    optimizer.minimize(weight.sum())
    for overflowed, expected in ((True, 1), (False, 0.75)):
        run([], overflowed=np.array([overflowed]))
        assert weight.numpy() == expected


@pytest.mark.parametrize("convert", [bool, int, float])
def test_a_value_is_no_number(main, convert):
    with pytest.raises(TypeError, match="no data while it is built"):
        convert(static.data("x", [1]).sin())


def test_the_parameters_to_differentiate_are_a_list(main):
    weight = static.create_parameter([2], "float32")
    with pytest.raises(TypeError, match="must be a list"):
        static.append_backward(weight.sum(), weight)
