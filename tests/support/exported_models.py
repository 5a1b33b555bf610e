"""Models to save, each with the inputs that it declares and calls of several sizes and paths."""

from typing import Any, NamedTuple

import numpy as np

import oarlock as paddle
from oarlock import nn
from oarlock.nn import functional as F
from oarlock.static import InputSpec


class Example(NamedTuple):
    build: Any
    specs: list
    calls: list


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype("float32")


def convolutional():
    return nn.Sequential(
        nn.Conv2D(3, 4, 3, padding=1),
        nn.BatchNorm2D(4),
        nn.ReLU(),
        nn.MaxPool2D(2, ceil_mode=True),
        nn.Conv2D(4, 4, 3, stride=2, padding="SAME", groups=4),
        nn.Hardswish(),
        nn.Conv2DTranspose(4, 2, 2, stride=2),
        nn.Upsample(scale_factor=2),
        nn.AvgPool2D(3, 2, "SAME"),
        nn.AdaptiveAvgPool2D(1),
        nn.Flatten(),
        nn.Linear(2, 3),
        nn.Softmax(),
    )


class Attending(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(9, 8, padding_idx=0)
        self.encoder = nn.TransformerEncoderLayer(8, 2, 8, activation="gelu")

    def forward(self, tokens, mask):
        states = self.encoder(self.embedding(tokens), mask)
        return {"last": states[:, -1], "all": states}


class Looping(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, x):
        iterations = paddle.zeros([], "int64")
        while x.abs().max() > 0.5:
            x = 0.1 * paddle.tanh(self.linear(x)) + 0.4 * x if x.sum() > 0 else -0.5 * x
            iterations += 1
        return x, iterations


def growing(x, count):
    rows = x
    while rows.shape[0] < count:
        rows = paddle.concat([rows, rows[-1:] * 2])
    return rows[rows.sum(1) > 0], rows.mean(0)


def collecting(x, count):
    parts = [x]
    for _ in range(count):
        parts.append(parts[-1] + 1)
    before = paddle.stack(parts)
    parts[count // 2] = -x
    return before, paddle.concat(parts, 1)


def swapping(x, y, count):
    for _ in range(count):
        x, y = y, x
    return x, y, x if count > 2 else F.relu(y)


def checked_root(x):
    assert x.sum() > 0  # here, because pytest rewrites the assertions of test files
    return x.sqrt()


def _counts(*numbers):
    return [np.array(number, "int64") for number in numbers]


_ROWS, _COUNT = InputSpec([None, 3], name="rows"), InputSpec([], "int64", "count")
EXAMPLES = {
    "convolutional": Example(
        convolutional, [InputSpec([None, 3, None, None], name="image")], [[floats(2, 3, 9, 12)], [floats(1, 3, 14, 7)]]
    ),
    "attending": Example(
        Attending,
        [InputSpec([None, None], "int64", "tokens"), InputSpec([None, 1, 1, None], name="mask")],
        [[np.arange(6).reshape(2, 3), floats(2, 1, 1, 3)], [np.arange(8).reshape(4, 2), floats(1, 1, 1, 2)]],
    ),
    "recurrent": Example(
        lambda: nn.LSTM(3, 4, direction="bidirect"),
        [InputSpec([None, None, 3])],
        [[floats(2, 4, 3)], [floats(1, 1, 3)]],
    ),
    "looping": Example(Looping, [_ROWS], [[9 * floats(2, 3)], [floats(1, 3) / 99], [-abs(floats(4, 3))]]),
    "growing": Example(lambda: growing, [_ROWS, _COUNT], [[floats(2, 3), count] for count in _counts(5, 0)]),
    "collecting": Example(lambda: collecting, [_ROWS, _COUNT], [[floats(2, 3), count] for count in _counts(3, 0)]),
    "swapping": Example(
        lambda: swapping,
        [InputSpec([3]), InputSpec([3]), _COUNT],
        [[floats(3), -2 * floats(3), count] for count in _counts(3, 0, 2)],
    ),
}


def built(example):
    """The model in eval mode, with running statistics that differ from each other."""
    paddle.seed(0)
    model = example.build()
    if isinstance(model, nn.Layer):
        model.eval()
        for key, tensor in model.state_dict().items():
            if key.endswith(("_mean", "_variance", "bias")):
                tensor.set_value(paddle.rand(tensor.shape) + 0.5)
    return model


def flat_arrays(result):
    if isinstance(result, dict):
        result = [result[key] for key in sorted(result)]
    if isinstance(result, list | tuple):
        return [array for item in result for array in flat_arrays(item)]
    return [np.asarray(result)]


def assert_agrees(model, example, run):
    """`run` takes a call's arrays, and must give what the model gives eagerly."""
    for arrays in example.calls:
        expected = flat_arrays(model(*map(paddle.to_tensor, arrays)))
        for actual, wanted in zip(flat_arrays(run(*arrays)), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5, strict=True)
