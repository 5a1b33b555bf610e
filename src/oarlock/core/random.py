"""A counter-based generator. Its state is a tensor cell, so every mode draws the same numbers."""

from __future__ import annotations

import math
import secrets
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.composite import FUSE_FROM, composite
from oarlock.core.mutation import store
from oarlock.core.state import local, thread_setting
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import DType, dtypes

_GOLDEN_GAMMA = 0x9E3779B97F4A7C15 - 2**64
"""SplitMix64's odd increment, as an int64."""


class Generator:
    def __init__(self) -> None:
        self.state = wrap(np.array(secrets.randbits(63), np.int64))
        self.lock = threading.RLock()

    @property
    def cell(self) -> Tensor:
        """The state, or the private stand-in that a recording advances so that other threads never see its values."""
        recording = local.state.recording
        return self.state if recording is None else recording.stand_in(self.state)

    def manual_seed(self, seed: int) -> Generator:
        recording = local.state.recording
        with thread_setting("recording", recording if recording and recording.ends else None):  # not on each static run
            store(self.cell, P.scramble(P.scalar(seed if -(2**63) <= seed < 2**63 else seed % 2**63, dtypes.int64)))
        return self

    def next_key(self) -> Tensor:
        """An int64 scalar from which one draw, of any shape, follows."""
        with self.lock:
            cell = self.cell
            store(cell, cell + _GOLDEN_GAMMA)
            return P.scramble(cell)  # type: ignore[no-any-return]


generator = Generator()


def key_for(seed: int = 0) -> Tensor:
    """The generator's next key, or for Paddle's non-zero `seed` arguments a fixed one."""
    return P.scramble(P.scalar(seed, dtypes.int64)) if seed else generator.next_key()  # type: ignore[no-any-return]


def bits(key: Tensor, shape: Sequence[Any]) -> Tensor:
    """Uniform int64s."""
    counters = P.iota(size=math.prod(shape))
    return P.reshape(P.scramble(key + counters * _GOLDEN_GAMMA), shape=tuple(shape))  # type: ignore[no-any-return]


def _unit(random: Tensor, dtype: DType) -> Tensor:
    digits = {dtypes.float64: 53, dtypes.float32: 24, dtypes.float16: 11, dtypes.bfloat16: 8}[dtype]
    mantissa = random & (2**digits - 1)
    if digits < 32:
        mantissa = P.cast(mantissa, dtype=dtypes.int32)  # more CPUs convert this in vectors
    return P.cast(P.cast(mantissa, dtype=dtypes.float32 if dtype.is_half else dtype) * 2.0**-digits, dtype=dtype)  # type: ignore[no-any-return]


def _is_large(key: Tensor, *, shape: Sequence[int], dtype: DType) -> bool:
    return math.prod(shape) >= 16 * FUSE_FROM


@composite(name="random_uniform", fuses=_is_large)
def uniform(key: Tensor, *, shape: tuple[Any, ...], dtype: DType) -> Tensor:
    """Uniform in [0, 1)."""
    return _unit(bits(key, shape), dtype)


@composite(name="random_normal", fuses=_is_large)
def normal(key: Tensor, *, shape: tuple[Any, ...], dtype: DType) -> Tensor:
    """Standard normal, by the Box-Muller transform."""
    wide, random = dtypes.float32 if dtype.is_half else dtype, bits(key, shape)
    radius = P.sqrt(-2 * P.log(1 - _unit(random, wide)))
    return P.cast(radius * P.cos(2 * math.pi * _unit(P.scramble(random), wide)), dtype=dtype)  # type: ignore[no-any-return]
