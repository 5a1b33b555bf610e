import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn, static

X = np.arange(6, dtype="float32").reshape(2, 3)


@pytest.mark.parametrize("name", ["main.json", "main.pdmodel"])
def test_a_saved_program_takes_its_weights_from_the_scope(main, run, tmp_path, name):
    layer, offset = nn.Linear(3, 2), np.arange(8, dtype="float32").reshape(4, 1, 2)
    layer(static.data("x", [None, 3])) + paddle.assign(offset)
    paddle.save(main, tmp_path / name)
    weight, bias = run([layer.weight, layer.bias], x=X)
    loaded = paddle.load(tmp_path / name)
    np.testing.assert_allclose(run("fetch_name_0", loaded, x=X)[0], X @ weight + bias + offset, atol=1e-3)
    with static.scope_guard(static.Scope()):
        with pytest.raises(RuntimeError, match="has no value yet"):
            run("fetch_name_0", loaded, x=X)
        loaded.set_state_dict({layer.weight.name: 0 * weight, layer.bias.name: bias + 1})
        np.testing.assert_array_equal(run("fetch_name_0", loaded, x=X[:1])[0], offset + 1)


def test_a_saved_program_keeps_dropping_out(main, run, tmp_path):
    nn.functional.dropout(static.data("x", [None]))
    paddle.save(main, tmp_path / "main.json")
    (result,) = run("fetch_name_0", paddle.load(tmp_path / "main.json"), x=np.ones(200, "float32"))
    assert set(result) == {0, 2}


def test_what_a_program_file_cannot_hold_is_refused(main, tmp_path):
    loss = nn.Linear(3, 1)(static.data("x", [None, 3])).mean()
    with pytest.raises(NotImplementedError, match="ends in"):
        paddle.save(main, tmp_path / "main.bin")
    paddle.optimizer.SGD(0.1).minimize(loss)
    paddle.save(main.clone(for_test=True), tmp_path / "main.json")
    assert paddle.load(tmp_path / "main.json").parameters_num() == 2


def test_a_saved_startup_program_initializes_and_a_saved_step_trains(main, tmp_path):
    weight = static.create_parameter([3], "float32", name="w", default_initializer=nn.initializer.Constant(2.0))
    paddle.optimizer.Momentum(0.5, momentum=0.5).minimize((static.data("x", [None, 3]) * weight).sum())
    paddle.save(static.default_startup_program(), tmp_path / "startup.json")
    paddle.save(main, tmp_path / "main.json")
    executor, step = static.Executor(), paddle.load(tmp_path / "main.json")
    executor.run(paddle.load(tmp_path / "startup.json"))
    for _ in range(2):
        executor.run(step, {"x": X})
    np.testing.assert_allclose(static.global_scope().find_var("w").get_tensor(), 2 - 0.5 * (1 + 1.5) * X.sum(0))


def test_a_large_constant_is_not_lost(main, tmp_path):
    static.data("x", [None]) + paddle.assign(np.arange(4000, dtype="float32").reshape(-1, 1))
    with pytest.raises(NotImplementedError, match="only a weights file"):
        paddle.save(main, tmp_path / "main.json")
