import numpy as np
import pytest
from numpy.testing import assert_allclose

import oarlock as paddle
from oarlock import nn

POINTS = np.random.default_rng(0).normal(size=(16, 2)).astype("float32")


def data():
    return paddle.io.TensorDataset([paddle.to_tensor(POINTS), paddle.to_tensor(POINTS[:, :1] > 0, "int64")])


def prepared(width=2, **options):
    with paddle.utils.unique_name.guard():
        model = paddle.Model(nn.Linear(2, width))
    optimizer = paddle.optimizer.Momentum(0.3, parameters=model.parameters())
    model.prepare(optimizer, nn.CrossEntropyLoss(), paddle.metric.Accuracy(), **options)
    return model


def test_a_checkpoint_resumes_training(tmp_path):
    model, resumed = prepared(), prepared()
    model.fit(data(), batch_size=8, save_dir=str(tmp_path), verbose=0)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "0.pdopt",
        "0.pdparams",
        "final.pdopt",
        "final.pdparams",
    ]
    resumed.load(str(tmp_path / "final"))
    for each in (model, resumed):
        each.fit(data(), batch_size=8, shuffle=False, verbose=0)
    assert resumed.network.weight.tolist() == model.network.weight.tolist()
    with pytest.raises(ValueError, match=r"weight has shape \[2, 3\]"):
        prepared(3).load(str(tmp_path / "final"))


def test_progress_as_lines_and_as_a_bar(capsys):
    prepared().fit(data(), batch_size=4, num_iters=6, log_freq=3)
    titles = [line.split(" - ")[0] for line in capsys.readouterr().out.splitlines()]
    assert titles[:4] == ["Epoch 1/2", "step 3/4", "step 4/4", "Epoch 2/2"]
    prepared().fit(data(), data(), batch_size=4, verbose=1)
    assert "acc: " in capsys.readouterr().err


def test_mixed_precision_learns():
    paddle.seed(0)
    model = prepared(amp_configs={"level": "O1", "init_loss_scaling": 64.0})
    model.fit(data(), batch_size=8, epochs=10, shuffle=False, verbose=0)
    assert model.evaluate(data(), 16, verbose=0)["acc"] > 0.9


def test_forwards_required_arguments_are_the_inputs():
    class Difference(nn.Layer):
        def forward(self, a, b, scale=2):
            return scale * (a - b)

    columns = paddle.io.TensorDataset([paddle.to_tensor(POINTS[:, n]) for n in (0, 1, 0)])
    (result,) = paddle.Model(Difference()).predict(columns, 5, stack_outputs=True, verbose=0)
    assert_allclose(result, 2 * (POINTS[:, 0] - POINTS[:, 1]))


def test_fit_needs_prepare():
    with pytest.raises(RuntimeError, match="prepare"):
        paddle.Model(nn.Linear(2, 2)).fit(data(), verbose=0)


def test_summary_leaves_the_network_as_it_was(capsys):
    net = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1D(3))
    paddle.summary(net, (None, 2))
    assert "Linear-1       [1, 2]       [1, 3]" in capsys.readouterr().out
    assert net[1].training
    assert net[1]._variance.tolist() == [1, 1, 1]


def doubling():
    model = paddle.Model(nn.Linear(1, 1, weight_attr=nn.initializer.Constant(2.0)))
    model.prepare(paddle.optimizer.SGD(0.1, parameters=model.parameters()), nn.MSELoss())
    return model


def test_a_dicts_fields_go_by_their_sorted_keys():
    batches = [{"label": np.float32([[1]]), "image": np.float32([[3]])}]
    assert doubling().evaluate(batches, verbose=0) == {"loss": [25]}


def test_a_batch_may_be_nested_lists():
    assert doubling().eval_batch([[[3.0]]], [[[1.0]]]) == [25]


def test_named_inputs_are_put_in_forwards_order(tmp_path):
    class Product(nn.Layer):
        def forward(self, a, b):
            return a @ b

    a, b = paddle.static.InputSpec([1, 2], name="a"), paddle.static.InputSpec([2, 3], name="b")
    paddle.Model(Product(), {"b": b, "a": a}).save(tmp_path / "product", training=False)
    assert paddle.jit.load(str(tmp_path / "product"))(paddle.ones([1, 2]), paddle.ones([2, 3])).tolist() == [[2, 2, 2]]
    with pytest.raises(ValueError, match="first parameters of forward"):
        paddle.Model(Product(), {"a": a, "c": b})


@pytest.mark.parametrize("option", [{"save_freq": 0}, {"eval_freq": 0}, {"num_iters": 0}, {"batch_size": [1, 2, 3]}])
def test_a_bad_option_is_refused_before_any_training(option, tmp_path):
    model = prepared()
    before = model.network.weight.tolist()
    with pytest.raises(ValueError, match=next(iter(option))):
        model.fit(data(), data(), save_dir=tmp_path, verbose=0, **option)
    assert model.network.weight.tolist() == before


def test_data_that_is_used_up_is_reported():
    with pytest.warns(UserWarning, match="epoch 2 had no batches"):
        prepared().fit(iter(paddle.io.DataLoader(data(), batch_size=8)), epochs=2, verbose=0)


@pytest.mark.parametrize(("data_format", "size"), [("NCHW", [1, 4, 8, 8]), ("NHWC", [1, 8, 8, 4])])
@pytest.mark.parametrize(("kind", "side"), [(nn.Conv2D, 6), (nn.Conv2DTranspose, 10)])
def test_flops_of_a_convolution_do_not_depend_on_its_layout(kind, side, data_format, size):
    assert paddle.flops(kind(4, 6, 3, groups=2, data_format=data_format), size) == side * side * 6 * (2 * 9 + 1)
