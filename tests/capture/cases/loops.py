"""Loops whose iteration count or exit depends on tensor values, and their gradients."""

from support.capture_kit import floats, ints, snap, value_and_grads, wave

import oarlock as paddle


def case_loop_carried_gradient(convert):
    """Backward needs each iteration's own value of a variable that the body reassigns."""

    def iterate(x, w, n):
        i = paddle.zeros([], dtype="int64")
        while i < n:
            x = x * w + paddle.sin(x)
            i = i + 1
        return x

    f = convert(iterate)
    return [value_and_grads(f, wave(3, phase=n, grad=True), wave(3, phase=7, grad=True), ints(n)) for n in (3, 1, 4, 2)]


def case_loop_overwritten_variable(convert):
    """Only the last write to a variable that the body never reads gets a gradient."""

    def last_product(x, n):
        result = x * 0.0
        i = paddle.zeros([], dtype="int64")
        while i < n:
            result = x * x
            x = x + 0.5
            i = i + 1
        return result

    f = convert(last_product)
    return [value_and_grads(f, wave(2, phase=n, grad=True), ints(n)) for n in (2, 4, 1, 3)]


def case_loop_zero_iterations(convert):
    """A loop that never runs passes its value and its gradient straight through."""

    def shrink(x):
        y = x * 3.0
        while y.abs().sum() > 1.0:
            y = y * 0.5
        return y

    f = convert(shrink)
    inputs = ([0.1, 0.1], [2.0, 1.0], [0.05, -0.2], [0.3, 0.2])
    return [value_and_grads(f, floats(values, grad=True)) for values in inputs]


def case_loop_break_and_continue(convert):
    """Tensor conditions skip some steps of a Python range and cut off the rest."""

    def capped_sum(x):
        total = paddle.zeros([])
        for i in range(5):
            if x[i] < 0:
                continue
            total = total + x[i] * x[i]
            if total > 5.0:
                break
        return total

    f = convert(capped_sum)
    inputs = ([1, -1, 1, 1, 1], [3, 1, 1, 1, 1], [-1, -2, -3, -4, -5], [1, -4, 2.5, 7, 1])
    return [value_and_grads(f, floats(values, grad=True)) for values in inputs]


def case_loop_history_in_dict(convert):
    """A loop over rows appends to a list kept in a dict and reads it from the end."""

    def smooth(rows):
        state = {"history": [rows[0] * 0.0]}
        for row in rows:
            state["history"].append(row + 0.5 * state["history"][-1])
        return state["history"][-1] - state["history"][-2]

    f = convert(smooth)
    return [value_and_grads(f, wave(n, 2, phase=n, grad=True)) for n in (3, 4, 1, 3)]


def case_while_loop_reads_outer_tensor(convert):
    """The body given to while_loop uses a tensor made outside the converted function."""
    drift = floats([0.25, -0.5])

    def advance(i, position):
        return [i + 1, position * 0.9 + drift]

    def walk(start, n):
        first = paddle.zeros([], dtype="int64")
        return paddle.static.nn.while_loop(lambda i, _: i < n, advance, [first, start])[1]

    f = convert(walk)
    return [snap(f(wave(2, phase=n), ints(n))) for n in (2, 0, 3, 1)]


def case_loop_rotating_variables(convert):
    """Carried variables that trade places must all be updated at the same moment."""

    def rotate(a, b, c, n):
        for _ in range(n):
            a, b, c = b, c, a * b
        return a + 2.0 * b + 3.0 * c

    f = convert(rotate)
    return [value_and_grads(f, *[wave(2, phase=p, grad=True) for p in range(3)], ints(n)) for n in (1, 3, 2, 4)]


def case_loop_appends_to_list(convert):
    """A list filled by a tensor-bounded loop is stacked, with gradients."""

    def powers(x, n):
        terms = []
        term = x
        for _ in range(n):
            terms.append(term)
            term = term * x
        return paddle.stack(terms)

    f = convert(powers)
    return [value_and_grads(f, wave(2, phase=n, grad=True), ints(n)) for n in (2, 4, 1, 3)]
