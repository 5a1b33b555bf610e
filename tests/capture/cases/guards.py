"""Things that change between calls and make an earlier capture stale."""

from support.capture_kit import floats, ints, pinned, snap, value_and_grads, wave

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import nn

TEMPERATURE = 1.0


def case_global_number_changes(convert):
    """A module-level number is rebound between calls."""
    global TEMPERATURE

    def soften(x):
        return F.softmax(x / TEMPERATURE)

    f = convert(soften)
    log = []
    for value in (1.0, 1.0, 4.0, 0.5, 1.0):
        TEMPERATURE = value
        log.append(snap(f(wave(3))))
    return log


def activation(x):
    return paddle.tanh(x)


def case_global_function_replaced(convert):
    """A module-level function called two levels down is replaced between calls."""
    global activation

    def block(x):
        return activation(x) + 1.0

    def model(x):
        return block(x) * 2.0

    f = convert(model)
    original = activation
    log = []
    for choice in (original, paddle.exp, F.relu, original):
        activation = choice
        log.append(snap(f(wave(3))))
    return log


def case_sublayer_flag_toggled(convert):
    """A plain attribute of a nested layer switches part of the model off and on."""

    class Adapter(nn.Layer):
        def __init__(self):
            super().__init__()
            self.enabled = True

        def forward(self, x):
            return x + paddle.sin(x) if self.enabled else x * 1.0

    net = pinned(nn.Sequential(nn.Linear(2, 2), Adapter()))
    f = convert(net)
    log = []
    for enabled in (True, False, False, True):
        net[1].enabled = enabled
        log.append(snap(f(wave(1, 2))))
    return log


def case_class_attribute_changes(convert):
    """A setting is changed on the class, then hidden by one on the instance."""

    class Settings:
        margin = 1.0

    settings = Settings()

    def shift(x):
        return x + settings.margin

    f = convert(shift)
    log = [snap(f(wave(2)))]
    Settings.margin = 2.0
    log.append(snap(f(wave(2))))
    settings.margin = 5.0
    log.append(snap(f(wave(2))))
    del settings.margin
    return [*log, snap(f(wave(2)))]


def case_equal_scalars_of_other_types(convert):
    """1, 1.0 and True hash alike, as do -1 and -2, yet they are different arguments."""

    def apply(x, k):
        if isinstance(k, bool):
            return x * 0
        if isinstance(k, float):
            return x + 100
        return x * k

    f = convert(apply)
    return [snap(f(ints([3, 4]), k)) for k in (1, 1.0, True, -1, -2, 1)]


def case_tensor_attribute_rebound(convert):
    """A tensor attribute is pointed at another tensor of the same shape."""

    class Masked(nn.Layer):
        def __init__(self):
            super().__init__()
            self.mask = floats([1, 1, 1])

        def forward(self, x):
            return x * self.mask

    net = Masked()
    f = convert(net)
    log = []
    for mask in ([1, 0, 1], [0, 1, 0], [2, 2, 0], [1, 0, 1]):
        net.mask = floats(mask)
        log.append(snap(f(wave(3))))
    return log


def case_stop_gradient_changes(convert):
    """The first calls need no gradient or run under no_grad; later ones need it."""

    def product(a, b):
        return paddle.sin(a) * b

    f = convert(product)
    with paddle.no_grad():
        log = [f(wave(2, grad=True), wave(2, phase=1, grad=True)).stop_gradient]
    for need_a, need_b in ((False, False), (True, False), (False, True), (True, True)):
        log.append(value_and_grads(f, wave(2, grad=need_a), wave(2, phase=1, grad=need_b)))
    return log


def case_closures_share_code(convert):
    """Functions made by one factory share code but not the values they close over."""

    def make(power):
        def raise_to(x):
            return x**power

        return raise_to

    square, cube = convert(make(2.0)), convert(make(3.0))
    return [snap(f(floats([2, 3]))) for f in (square, cube, square, cube)]
