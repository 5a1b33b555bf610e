"""Programs that fail in eager must fail after conversion too, and leave nothing broken."""

from support.capture_kit import floats, ints, raises, snap, wave

import oarlock as paddle

NEEDS_GRAPH_BREAK = {
    "case_raise_under_tensor_condition",
}


def case_illegal_inplace_on_leaf(convert):
    """An in-place update is fine on plain data but an error on a leaf that needs a gradient."""

    def grow(x):
        return x.add_(paddle.ones([2])) * 2.0

    f = convert(grow)
    return [
        snap(f(wave(2))),
        raises(f, wave(2, grad=True)),
        snap(f(wave(2, phase=1))),
        raises(f, wave(2, phase=1, grad=True)),
    ]


def case_raise_under_tensor_condition(convert):
    """The user's own exception is raised for bad data only, and later calls work."""

    def checked(x):
        if x.min() < 0:
            raise ValueError("negative input")
        return paddle.sqrt(x)

    f = convert(checked)
    log = [snap(f(floats([1, 4]))), raises(f, floats([1, -4]))]
    return [*log, snap(f(floats([9, 16]))), raises(f, floats([-1, 0]))]


def case_unused_result_still_fails(convert):
    """An out-of-range lookup is an error even though nothing uses its result."""

    def validated(table, index):
        paddle.gather(table, index)
        return table * 2.0

    f = convert(validated)
    log = [snap(f(wave(3), ints([1]))), raises(f, wave(3), ints([8]))]
    return [*log, snap(f(wave(3), ints([2]))), raises(f, wave(3), ints([3]))]
