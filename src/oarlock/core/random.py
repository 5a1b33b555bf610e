"""A counter-based generator. Its state is a tensor cell, so every mode draws the same numbers."""

from __future__ import annotations

import math
import secrets
from collections.abc import Sequence

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.composite import FUSE_FROM, composite
from oarlock.core.conversion import as_tensor
from oarlock.core.locks import Lock
from oarlock.core.mutation import store
from oarlock.core.notices import effect
from oarlock.core.state import local, thread_setting
from oarlock.core.tensor import Array, Tensor, wrap
from oarlock.core.views import without_gradient
from oarlock.ir import Dim, DType, Shape, dtypes

_GOLDEN_GAMMA = 0x9E3779B97F4A7C15 - 2**64
"""SplitMix64's odd increment, as an int64."""


class Generator:
    """A stream of random numbers. Its state is one int64, which advances by a constant at each draw."""

    def __init__(self) -> None:
        self._seed = secrets.randbits(63)
        with np.errstate(over="ignore"):
            self.state = wrap(np.asarray(P.scramble.reference(np.array(self._seed, np.int64))))
        self.lock = Lock()
        self._shelved: list[Tensor] = [self.state]
        """The registered states. The entry of the one in use is only brought up to date when another takes over."""
        self._index = 0

    @property
    def cell(self) -> Tensor:
        """The state, or the private stand-in that a recording advances so that other threads never see its values."""
        recording = local.state.recording
        return self.state if recording is None else recording.stand_in(self.state)

    def manual_seed(self, seed: int) -> Generator:
        """Restart from a seed."""
        self._seed, recording = seed, local.state.recording
        with thread_setting("recording", recording if recording and recording.ends else None):  # not on each static run
            store(self.cell, P.scramble(P.scalar(seed if -(2**63) <= seed < 2**63 else seed % 2**63, dtypes.int64)))
        return self

    def seed(self) -> int:
        """Restart from a seed that the operating system picks, and return it."""
        effect("picks a random seed")
        return self.manual_seed(secrets.randbits(63)).initial_seed()

    def initial_seed(self) -> int:
        """The seed from which it last restarted."""
        effect("reads the random seed")
        return self._seed

    def random(self) -> int:
        """Draw an integer in [0, 2**64)."""
        return int(self.next_key().item()) % 2**64

    def get_state(self) -> Tensor:
        """A copy of the state, for `set_state`."""
        return without_gradient(self.cell)

    def set_state(self, state: Tensor | Array) -> None:
        """Go back to a state that `get_state` gave, so that the same draws follow."""
        store(self.cell, _checked_state(state))

    def register_state_index(self, state: Tensor | Array) -> int:
        """Keep one more state beside the one in use, switch to it, and return its index."""
        self._shelved.append(_checked_state(state))
        self.set_state_index(len(self._shelved) - 1)
        return self._index

    def get_state_index(self) -> int:
        """Which registered state is in use. The first is 0."""
        effect("reads which random state is in use")
        return self._index

    def set_state_index(self, index: int) -> None:
        """Switch to a registered state, which goes on from where it was left."""
        if index not in range(len(self._shelved)):
            raise ValueError(f"there is no random state {index}; the last one is {len(self._shelved) - 1}")
        effect("switches the random state")
        with self.lock:
            self._shelved[self._index] = self.get_state()
            self.set_state(self._shelved[index])
            self._index = index

    def next_key(self) -> Tensor:
        """An int64 scalar from which one draw, of any shape, follows."""
        with self.lock:
            cell = self.cell
            store(cell, cell + _GOLDEN_GAMMA)
            return P.scramble(cell)


def _checked_state(state: Tensor | Array) -> Tensor:
    tensor = as_tensor(state)
    if tensor.dtype is not dtypes.int64 or tensor.ndim:
        raise ValueError(f"a random state is the int64 scalar that get_state gives, not a {tensor.ir_type}")
    return without_gradient(tensor)


generator = Generator()


def key_for(seed: int = 0) -> Tensor:
    """The generator's next key, or for Paddle's non-zero `seed` arguments a fixed one."""
    return P.scramble(P.scalar(seed, dtypes.int64)) if seed else generator.next_key()


def bits(key: Tensor, shape: Sequence[Dim]) -> Tensor:
    """Uniform int64s."""
    counters = P.iota(size=math.prod(shape))
    return P.reshape(P.scramble(key + counters * _GOLDEN_GAMMA), shape=tuple(shape))


def _unit(random: Tensor, dtype: DType) -> Tensor:
    digits = {dtypes.float64: 53, dtypes.float32: 24, dtypes.float16: 11, dtypes.bfloat16: 8}[dtype]
    mantissa = random & (2**digits - 1)
    if digits < 32:
        mantissa = P.cast(mantissa, dtype=dtypes.int32)  # more CPUs convert this in vectors
    return P.cast(P.cast(mantissa, dtype=dtypes.float32 if dtype.is_half else dtype) * 2.0**-digits, dtype=dtype)


def _is_large(key: Tensor, *, shape: Sequence[int], dtype: DType) -> bool:
    return math.prod(shape) >= 16 * FUSE_FROM


@composite(name="random_uniform", fuses=_is_large)
def uniform(key: Tensor, *, shape: Shape, dtype: DType) -> Tensor:
    """Uniform in [0, 1)."""
    return _unit(bits(key, shape), dtype)


@composite(name="random_normal", fuses=_is_large)
def normal(key: Tensor, *, shape: Shape, dtype: DType) -> Tensor:
    """Standard normal, by the Box-Muller transform."""
    wide, random = dtypes.float32 if dtype.is_half else dtype, bits(key, shape)
    radius = P.sqrt(-2 * P.log(1 - _unit(random, wide)))
    return P.cast(radius * P.cos(2 * math.pi * _unit(P.scramble(random), wide)), dtype=dtype)
