"""Comparing nested plain data with stored figures."""

import math


def differences(got, want, rtol, atol, where="result"):
    """A line for each place where `got` is not `want`."""
    if isinstance(got, dict) and isinstance(want, dict) and got.keys() == want.keys():
        return [line for key in want for line in differences(got[key], want[key], rtol, atol, f"{where}.{key}")]
    if isinstance(got, list) and isinstance(want, list) and len(got) == len(want):
        pairs = enumerate(zip(got, want))
        return [line for index, pair in pairs for line in differences(*pair, rtol, atol, f"{where}[{index}]")]
    if isinstance(got, int | float) and isinstance(want, int | float):
        agrees = math.fabs(got - want) <= atol + rtol * abs(want)
    else:
        agrees = got == want
    return [] if agrees else [f"{where} is {got!r:.200}, expected {want!r:.200}"]
