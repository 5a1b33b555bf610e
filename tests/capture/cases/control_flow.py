"""Branches that depend on tensor values."""

from support.capture_kit import floats, ints, pinned, snap, value_and_grads

import oarlock as paddle
from oarlock import nn

NEEDS_GRAPH_BREAK = {
    "case_branch_returns_other_structure",
}


def case_branch_untaken_arm_is_nan(convert):
    """An arm that would give NaN must not reach the value or the gradient when skipped."""

    def safe_log(x):
        if x.min() > 0:  # noqa: SIM108
            y = paddle.log(x) + paddle.sqrt(x)
        else:
            y = x * 2.0
        return y

    f = convert(safe_log)
    inputs = ([1.0, 4.0], [0.0, 4.0], [-1.0, 2.0], [0.5, 9.0])
    return [value_and_grads(f, floats(values, grad=True)) for values in inputs]


def case_branch_nested_early_return(convert):
    """Returns at different depths skip the statements that follow them."""

    def grade(x):
        if x[0] > 0:
            if x[1] > 0:
                return x * 10.0
            x = x + 1.0
        elif x[1] > 0:
            return x * x
        return x - 5.0

    f = convert(grade)
    inputs = ([1, 2], [1, -2], [-1, 2], [-1, -2], [3, 4])
    return [value_and_grads(f, floats(values, grad=True)) for values in inputs]


def case_branch_returns_other_structure(convert):
    """One arm returns None, one a tensor and one a pair."""

    def detect(x):
        if x.max() < 0:
            return None
        if x.max() < 1:
            return x + 1.0
        return x, x.max()

    f = convert(detect)
    return [snap(f(floats(v))) for v in ([0.5, 0.1], [-1, -2], [3, 1], [0.2, 0.3], [-4, -1])]


def case_branch_short_circuit(convert):
    """The right side of `and` would index out of range, so it must not be evaluated."""

    def lookup(table, i):
        if i < 3 and paddle.gather(table, i.reshape([1])).sum() > 0:
            return table * 2.0
        return table - 1.0

    f = convert(lookup)
    return [snap(f(floats([1, -1, 2]), ints(i))) for i in (0, 1, 7, 2, 3)]


def case_branch_skipped_weight_has_no_gradient(convert):
    """A weight used only in the skipped arm has no gradient, so momentum leaves it alone."""

    class Router(nn.Layer):
        def __init__(self):
            super().__init__()
            self.left = nn.Linear(2, 1)
            self.right = nn.Linear(2, 1)

        def forward(self, x):
            if x.sum() > 0:
                return self.left(x)
            return self.right(x)

    net = pinned(Router())
    optimizer = paddle.optimizer.Momentum(0.1, 0.9, parameters=net.parameters())
    f = convert(net)
    log = []
    for sign in (1, -1, -1, 1):
        f(floats([[sign, 2 * sign]])).sum().backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)
        log.append(snap(net.parameters()))
    return log
