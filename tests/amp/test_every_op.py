"""Every row of the op table under `auto_cast`, with operands of mixed precision."""

import numpy as np
import pytest
from ops import harness

import oarlock as paddle
from oarlock.core import pytree


def single_floats(sample):
    return [number for number, array in enumerate(sample.arrays) if array.dtype == np.float32]


ROWS = [
    pytest.param(case, samples, id=f"{file}.{case}")
    for file, module in harness.case_modules().items()
    for case in module.CASES
    if (samples := [s for s in case.samples if single_floats(s) and sum(a.size for a in s.arrays) < 2000])
]


def forward(case, sample, halved=()):
    """The inputs and the results, when some operands were halved as a layer's outputs are."""
    paddle.seed(0)
    varied = [number for number in single_floats(sample) if number not in case.constant and case.gradients]
    inputs = [paddle.to_tensor(array, stop_gradient=n not in varied) for n, array in enumerate(sample.arrays)]
    result = sample.apply(case.op, [x.astype("float16") if n in halved else x for n, x in enumerate(inputs)])
    leaves = pytree.leaves(list(result) if isinstance(result, tuple) else result)
    return inputs, [leaf for leaf in leaves if isinstance(leaf, paddle.Tensor) and leaf.dtype.is_floating_point]


def gradients(sample, inputs, results):
    tracked = [result.astype("float32").square().sum() for result in results if not result.stop_gradient]
    if tracked and sample.differentiable:
        sum(tracked).backward()
    return [x.grad.numpy() for x in inputs if x.grad is not None]


@pytest.mark.parametrize(("case", "samples"), ROWS)
def test_any_mixture_of_precisions_is_accepted(case, samples):
    for sample in samples:
        floats = single_floats(sample)
        for halved in {tuple(floats), tuple(floats[:1]), tuple(floats[1:]), tuple(floats[-1:])}:
            with paddle.amp.auto_cast():
                gradients(sample, *forward(case, sample, halved))


@pytest.mark.parametrize(("case", "samples"), ROWS)
def test_gradient_rules_are_not_cast(case, samples):
    sample = samples[0]
    expected, taped = gradients(sample, *forward(case, sample)), forward(case, sample)
    with paddle.amp.auto_cast():
        found = gradients(sample, *taped)
    for first, second in zip(found, expected, strict=True):
        np.testing.assert_allclose(first, second, rtol=1e-6)
