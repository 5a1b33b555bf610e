import numpy as np
import pytest

from oarlock import static
from oarlock.nn.initializer import Constant
from oarlock.static import nn

X = np.random.default_rng(0).normal(size=(2, 4, 3, 3)).astype("float32")
ONES = Constant(1.0)


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def spread(values, shape):
    return np.broadcast_to(values, shape)


SUMS, PIXELS = X.sum((1, 2, 3)), X.sum(1, keepdims=True)
CASES = {
    "fc": (lambda x: nn.fc([x, x], 5, 1, ONES, ONES, "relu"), spread(np.maximum(2 * SUMS[:, None] + 1, 0), (2, 5))),
    "fc_last": (lambda x: nn.fc(x, 1, -1, ONES, False), X.sum(-1, keepdims=True)),
    "conv2d": (lambda x: nn.conv2d(x, 2, 3, param_attr=ONES), spread(SUMS[:, None, None, None], (2, 2, 1, 1))),
    "conv3d": (lambda x: nn.conv3d(x.unsqueeze(2), 1, 1, param_attr=ONES), PIXELS[:, :, None]),
    "conv2d_transpose": (
        lambda x: nn.conv2d_transpose(x, 1, output_size=6, stride=2, param_attr=ONES),
        PIXELS.repeat(2, 2).repeat(2, 3),
    ),
    "batch_norm": (nn.batch_norm, standardized(X, (0, 2, 3))),
    "batch_norm_test": (lambda x: nn.batch_norm(x, is_test=True, epsilon=3.0), X / 2),
    "instance_norm": (nn.instance_norm, standardized(X, (2, 3))),
    "group_norm": (lambda x: nn.group_norm(x, 2), standardized(X.reshape(2, 2, -1), 2).reshape(X.shape)),
    "layer_norm": (lambda x: nn.layer_norm(x, shift=False), standardized(X, (1, 2, 3))),
    "prelu_channel": (lambda x: nn.prelu(x, "channel"), np.maximum(X, X / 4)),
    "prelu_element": (lambda x: nn.prelu(x, "element"), np.maximum(X, X / 4)),
    "embedding": (
        lambda x: nn.embedding((x > 0).astype("int64"), [2, 1], padding_idx=0, param_attr=ONES),
        (X > 0)[..., None],
    ),
    "bilinear": (
        lambda x: nn.bilinear_tensor_product(x.flatten(1), x.flatten(1), 1, param_attr=ONES),
        SUMS[:, None] ** 2,
    ),
}


@pytest.mark.parametrize(("layer", "expected"), CASES.values(), ids=CASES)
def test_layer_function(run, layer, expected):
    (found,) = run([layer(static.data("x", [-1, 4, 3, 3]))], x=X)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def test_parameters_are_named_after_the_call(main):
    nn.fc(static.data("x", [-1, 2]), 3, name="named_head")
    assert [(p.name, p.shape) for p in main.all_parameters()] == [("named_head.w_0", [2, 3]), ("named_head.b_0", [3])]


def test_an_unknown_width_is_refused(main):
    with pytest.raises(ValueError, match=r"fc needs known sizes.*\[-1\]"):
        nn.fc(static.data("x", [2, -1]), 3)
