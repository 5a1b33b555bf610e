"""Models written by jit.save and read back must act like the eager original."""

import tempfile

from support.capture_kit import floats, pinned, snap, wave

import oarlock as paddle
from oarlock import nn
from oarlock.static import InputSpec


def reloaded(convert, layer, *specs):
    """Save and load a layer in eval mode; in eager mode return the layer itself."""
    layer.eval()
    if convert(_probe) is _probe:
        return layer
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/model"
        paddle.jit.save(convert(layer), path, input_spec=list(specs))
        return paddle.jit.load(path)


def _probe(x):
    return x


def case_saved_model_takes_other_sizes(convert):
    """No batch size or length is baked into the saved model."""

    class Pool(nn.Layer):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(2, 2)

        def forward(self, x):
            batch, length, _ = x.shape
            hidden = self.fc(x.reshape([batch * length, 2]))
            return hidden.reshape([batch, length, 2]).sum(axis=1) / length

    f = reloaded(convert, pinned(Pool()), InputSpec([None, None, 2], "float32"))
    return [snap(f(wave(b, n, 2))) for b, n in ((2, 3), (1, 1), (3, 2), (1, 5))]


def case_saved_model_keeps_control_flow(convert):
    """Both arms and the data-dependent iteration count survive saving."""

    class Halver(nn.Layer):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(2, 2)

        def forward(self, x):
            while x.abs().sum() > 1.0:
                x = x * 0.5
            if x.sum() > 0:
                return self.fc(x)
            return -x

    f = reloaded(convert, pinned(Halver()), InputSpec([1, 2], "float32"))
    return [snap(f(floats([v]))) for v in ([3, 4], [-0.1, -0.2], [0.3, 0.1], [-9, 2])]
