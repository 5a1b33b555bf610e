"""Python effects that must happen once per call, in order."""

import contextlib
import io

from support.capture_kit import floats, snap, take_grads, wave

import oarlock as paddle
from oarlock import nn

NEEDS_GRAPH_BREAK = {
    "case_counter_attribute",
    "case_global_written",
    "case_tensors_appended_to_outer_list",
    "case_print_in_taken_arm",
}


def case_counter_attribute(convert):
    """A layer counts its calls in a Python attribute and uses the count."""

    class Warmup(nn.Layer):
        def __init__(self):
            super().__init__()
            self.calls = 0

        def forward(self, x):
            self.calls += 1
            return x * min(1.0, self.calls / 3)

    net = Warmup()
    f = convert(net)
    return [[snap(f(wave(2))), net.calls] for _ in range(5)]


CALLS = 0


def case_global_written(convert):
    """The function increments a module-level counter."""
    global CALLS
    CALLS = 0

    def counted(x):
        global CALLS
        CALLS += 1
        return x + 1.0

    f = convert(counted)
    return [[snap(f(wave(2, phase=p))), CALLS] for p in range(4)]


def case_tensors_appended_to_outer_list(convert):
    """Intermediates stored in an outer list are real tensors that carry gradients."""
    extra_losses = []

    def regularised(x):
        extra_losses.append((x * x).sum())
        return x * 3.0

    f = convert(regularised)
    xs = [wave(2, phase=p, grad=True) for p in range(4)]
    outs = [f(x) for x in xs]
    stored = snap(extra_losses)
    real = [loss for loss in extra_losses if isinstance(loss, paddle.Tensor)]
    sum(real, outs[0].sum()).backward()
    return [stored, take_grads(xs)]


def case_print_in_taken_arm(convert):
    """Only the arm that runs prints, and it prints on every call."""

    def report(x):
        if x.sum() > 0:
            print("up")
        else:
            print("down")
        return x * 2.0

    f = convert(report)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        outs = [snap(f(floats([value]))) for value in (1, 2, -1, 3)]
    return [outs, output.getvalue()]
