"""Dtypes, constants and special values that a graph rewrite could change."""

import numpy as np
from support.capture_kit import floats, ints, snap, wave


def case_promotion_in_a_chain(convert):
    """Promoted dtypes carry through later operations just as in eager."""

    def mixed(single, double, count):
        return single + (single * double), count / 2, count * 0.5, count // 2

    f = convert(mixed)
    return [snap(f(wave(2, phase=p), wave(2).astype("float64"), ints([p + 1, -3]))) for p in range(4)]


def case_identities_keep_nan(convert):
    """x * 0, x - x, x / x and x == x are not constants when x is NaN, infinite or zero."""

    def identities(x):
        return x * 0.0, x - x, x / x, x == x

    f = convert(identities)
    return [snap(f(floats([value, 2.0]))) for value in (1.0, np.nan, np.inf, 0.0)]
