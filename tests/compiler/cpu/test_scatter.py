"""A scatter that threads share gives the bits of one that runs in order."""

from unittest import mock

import numpy as np
import pytest
from support import modes
from support.work import kernels_of

import oarlock as paddle
from oarlock.compiler.backends.cpu import runtime

NODES, EDGES, WIDTH = 300, 5001, 37


@pytest.mark.parametrize(("mode", "threads"), [(modes.native, 1), (modes.native, 7), (modes.symbolic, 3)], ids=str)
def test_messages_are_added_in_order_and_never_stored(mode, threads):
    chance = np.random.default_rng(0)
    x, strengths = chance.standard_normal((NODES, WIDTH), "float32"), chance.random((EDGES, 1), "float32")
    sources, targets = chance.integers(0, NODES, (2, EDGES))
    added, replaced, found = np.zeros_like(x), np.ones_like(x), []
    np.add.at(added, targets, x[sources] * strengths)
    replaced[targets] = x[sources] + strengths

    def passed(x, sources, targets, strengths):
        total = paddle.index_add(paddle.zeros_like(x), targets, 0, x[sources] * strengths)
        return total, paddle.scatter(paddle.ones_like(x), targets, x[sources] + strengths)

    runtime.pool_address()  # the pool keeps its real size
    with mode as convert, mock.patch.object(runtime, "threads", lambda: threads):
        tensors = map(paddle.to_tensor, (x, sources, targets, strengths))
        kernels = kernels_of(lambda: found.extend(convert(passed)(*tensors)))
    np.testing.assert_array_equal(found[0].numpy(), added)
    np.testing.assert_array_equal(found[1].numpy(), replaced)
    assert sum(getattr(kernel.step, "shares_targets", False) and kernel.nbytes > 0 for kernel in kernels) >= 2
    if mode is modes.native:
        assert max(buffer.size for kernel in kernels for buffer in kernel.step.writes()) == NODES * WIDTH
