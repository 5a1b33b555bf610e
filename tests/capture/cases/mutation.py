"""In-place writes, views and tensors that alias each other."""

from support.capture_kit import floats, snap, value_and_grads, wave

import oarlock as paddle


def case_inplace_statement_on_input(convert):
    """In-place methods whose results are discarded still change the caller's tensor."""

    def decay(state, update):
        state.scale_(0.5)
        state.add_(update)
        return state.sum()

    f = convert(decay)
    state = floats([4, 8])
    return [snap([f(state, wave(2, phase=p)), state]) for p in range(4)]


def case_view_sees_later_write(convert):
    """A reshape and a row taken before a write to their base both show the write."""

    def poke(x):
        grid = x * 1.0
        flat, row = grid.reshape([6]), grid[1]
        grid[1, 2] = 50.0
        return flat * 1.0, row * 1.0

    f = convert(poke)
    return [snap(f(wave(2, 3, phase=p))) for p in range(4)]


def case_write_through_view(convert):
    """Writing to a slice changes the tensor that the slice came from."""

    def blank(x):
        canvas = x + 1.0
        top = canvas[0]
        top[1:] = 0.0
        return canvas

    f = convert(blank)
    return [snap(f(wave(2, 3, phase=p))) for p in range(4)]


def case_setitem_gradient(convert):
    """Overwritten elements pass their gradient to the new value, not to the old one."""

    def patch(x, v):
        y = x * 3.0
        y[1] = v * x[0]
        y[:, 0] = 1.0
        return y * y

    f = convert(patch)
    return [value_and_grads(f, wave(2, 3, phase=p, grad=True), wave(3, phase=p + 1, grad=True)) for p in range(4)]


def case_arguments_alias_on_later_call(convert):
    """A graph made for two separate tensors is then given the same tensor twice."""

    def mark(target, source):
        target[0] = 9.0
        return source * 2.0

    f = convert(mark)
    log = []
    for shared in (False, False, True, False, True):
        a = floats([1, 2, 3])
        b = a if shared else floats([4, 5, 6])
        log.append(snap([f(a, b), a, b]))
    return log


def case_outputs_are_fresh_each_call(convert):
    """Changing one call's output must not reach the outputs of other calls."""

    def fresh(x):
        return paddle.ones([2]), x + 1.0

    f = convert(fresh)
    kept = []
    for p in range(4):
        constant, shifted = f(wave(2, phase=p))
        constant[0] = constant[0] + p + 1.0
        kept.append([constant, shifted])
    return snap(kept)


def case_augmented_assignment_and_alias(convert):
    """A second name sees an item assignment; a clone taken earlier does not."""

    def bump(x):
        y = x * 2.0
        other, copy = y, y.clone()
        y[0] += 5.0
        return other, copy

    f = convert(bump)
    return [snap(f(wave(3, phase=p))) for p in range(4)]
