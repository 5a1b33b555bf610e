"""Ordinary Python that a converter has to leave unchanged."""

import collections

import numpy as np
from support.capture_kit import floats, pinned, snap, value_and_grads, wave

import oarlock as paddle
from oarlock import nn

NEEDS_GRAPH_BREAK = {
    "case_values_leave_through_numpy",
}


def case_generators_and_comprehensions(convert):
    """Generators, zip, a walrus and late-binding lambdas keep their Python meaning."""

    def doubles(x, n):
        for _ in range(n):
            x = x * 2.0
            yield x

    def combine(x, n):
        late = [lambda t: t + k for k in range(n)]  # noqa: B023
        terms = [g(value) for g, value in zip(late, doubles(x, n), strict=True)]
        return (total := sum(terms)) * total

    f = convert(combine)
    return [value_and_grads(f, wave(2, grad=True), n) for n in (2, 3, 1, 2)]


def case_structured_arguments_and_results(convert):
    """Star arguments and keywords go in; a named tuple with None and a string comes out."""
    Result = collections.namedtuple("Result", "total label extra")

    def summarise(first, *rest, scale=1.0, **named):
        total = sum([*rest, *named.values()], first) * scale
        return Result(total, "+".join(named), None if rest else {"alone": first * 2.0})

    f = convert(summarise)
    a, b = wave(2), wave(2, phase=1)
    results = [f(a), f(a, b, scale=2.0), f(a, bias=b), f(first=b, skip=a, bias=a)]
    return [[type(result).__name__, snap(result)] for result in results]


def case_values_leave_through_numpy(convert):
    """Values read with numpy(), item() and float() are fresh on every call."""

    def rescale(x):
        peak = float(np.abs(x.numpy()).max())
        return x / peak + x[0].item() + float(x[1])

    f = convert(rescale)
    return [value_and_grads(f, wave(3, phase=p, grad=True)) for p in range(4)]


def case_super_and_isinstance(convert):
    """super() works, and a traced value still counts as a Tensor."""

    class Shifted(nn.Linear):
        def forward(self, x, shift):
            out = super().forward(x)
            if isinstance(shift, paddle.Tensor):
                return out * shift
            return out + shift

    f = convert(pinned(Shifted(2, 2)))
    return [snap(f(wave(1, 2), shift)) for shift in (2.0, floats(2), 3.0, floats(3))]
