"""Random draws. The cases return properties, never Paddle's random values."""

import random

from support.capture_kit import snap, wave

import oarlock as paddle

NEEDS_GRAPH_BREAK = {
    "case_python_random_advances",
}


def case_equal_draws_stay_separate(convert):
    """Two identical random calls differ from each other and from those of other calls."""

    def noisy(x):
        return x + paddle.rand([8]), x + paddle.rand([8])

    f = convert(noisy)
    draws = [tuple(t.numpy().tolist()) for _ in range(4) for t in f(wave(8))]
    return len(set(draws))


def case_seed_gives_the_eager_stream(convert):
    """After the same seed the draws match eager, even when one of them is unused."""

    def sample(x):
        paddle.rand([4])
        return x + paddle.rand([4])

    f = convert(sample)
    log = []
    for seed in (1, 2, 1, 3):
        streams = []
        for function in (sample, f):
            paddle.seed(seed)
            streams.append(snap([function(wave(4)), paddle.rand([2])]))
        log.append(streams[0] == streams[1])
    return log


def case_python_random_advances(convert):
    """Python's generator is consulted on each call, not once."""

    def jitter(x):
        return x * random.random()

    f = convert(jitter)
    random.seed(11)
    return [[snap(f(wave(2))) for _ in range(4)], random.random()]
