"""Sizes that vary, depend on data or are zero."""

from support.capture_kit import floats, snap, value_and_grads, wave

import oarlock as paddle
from oarlock.static import InputSpec


def case_unknown_sizes_in_reshape(convert):
    """Two sizes declared unknown are unpacked, multiplied and used in reshapes."""

    def fold(x):
        batch, length, width = x.shape
        rows = x.reshape([batch * length, width]) * 2.0
        return rows.reshape([batch, -1]) / length

    f = convert(fold, input_spec=[InputSpec([None, None, 2], "float32")])
    shapes = ((2, 3), (1, 1), (3, 2), (2, 1))
    return [value_and_grads(f, wave(b, n, 2, grad=True)) for b, n in shapes]


def case_size_used_as_number(convert):
    """Sizes feed Python arithmetic, a slice and a branch, over many lengths."""

    def centre(x):
        n = x.shape[0]
        middle = x[n // 3 : n - n // 3]
        if n % 2 == 0:
            middle = -middle
        return middle * n**-0.5

    f = convert(centre)
    return [value_and_grads(f, wave(n, grad=True)) for n in (4, 5, 6, 7, 1, 9, 2)]


def case_empty_batch(convert):
    """A batch of zero rows arrives between ordinary ones."""

    def pool(x):
        both = paddle.concat([x * 2.0, paddle.ones([1, 2])])
        return both.sum(axis=0), x + 1.0

    f = convert(pool)
    return [snap(f(wave(n, 2))) for n in (3, 2, 0, 1, 0)]


def case_length_depends_on_data(convert):
    """A mask keeps some, all or none of the elements, and the count is then used."""

    def keep_positive(x):
        kept = paddle.masked_select(x, x > 0)
        return kept, kept.sum() / (kept.shape[0] + 1)

    f = convert(keep_positive)
    inputs = ([1, -2, 3], [1, 2, 3], [-1, -2, -3], [-1, 5, -3])
    return [snap(f(floats(values))) for values in inputs]


def case_broadcast_decided_at_run_time(convert):
    """An unknown size is sometimes 1, so its gradient is sometimes summed."""

    def blend(a, b):
        return a * b + a

    f = convert(blend, input_spec=[InputSpec([None, 2], "float32"), InputSpec([None, 2], "float32")])
    return [
        value_and_grads(f, wave(m, 2, grad=True), wave(n, 2, phase=1, grad=True))
        for m, n in ((3, 3), (1, 3), (3, 1), (1, 1))
    ]
