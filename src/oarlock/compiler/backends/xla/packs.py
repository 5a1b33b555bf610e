"""Many small arrays in one buffer for each dtype.

JAX spends microseconds on each buffer that a call takes or gives. For a small model that is most of a training step.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from oarlock.core.tensor import Array
from oarlock.ir import TensorType
from oarlock.ir.sizes import estimate


class _Place(NamedTuple):
    buffer: int
    start: int
    shape: tuple[int, ...]

    @property
    def elements(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))


class Packing:
    """Where arrays of these types lie."""

    def __init__(self, types: Sequence[TensorType]) -> None:
        lengths = dict.fromkeys([type_.dtype for type_ in types], 0)
        self.places = []
        for type_ in types:
            shape = tuple(map(estimate, type_.shape))
            self.places.append(_Place(list(lengths).index(type_.dtype), lengths[type_.dtype], shape))
            lengths[type_.dtype] += math.prod(shape)
        self.buffer_types = [TensorType(dtype, (length,)) for dtype, length in lengths.items()]
        self.join, self.split = jax.jit(self._joined, inline=True), jax.jit(self._split, inline=True)

    def _joined(self, arrays: Sequence[jax.Array]) -> list[jax.Array]:
        return [
            jnp.concatenate([array.ravel() for array, place in zip(arrays, self.places) if place.buffer == number])
            for number in range(len(self.buffer_types))
        ]

    def _split(self, buffers: Sequence[jax.Array]) -> list[jax.Array]:
        return [buffers[place.buffer][place.elements].reshape(place.shape) for place in self.places]


class Pack:
    def __init__(self, packing: Packing, arrays: Sequence[jax.Array]) -> None:
        self.packing = packing
        with jax.enable_x64(True):
            self.buffers: Sequence[jax.Array] = packing.join(arrays)
        self._arrays: Sequence[jax.Array] = ()

    def unpacked(self) -> Sequence[jax.Array]:
        """A buffer for each array. After this the pack must not change."""
        if not self._arrays:
            with jax.enable_x64(True):
                self._arrays = self.packing.split(self.buffers)
        return self._arrays


class Part:
    """What a `DeviceArray` holds while its elements are in a pack."""

    def __init__(self, pack: Pack, number: int) -> None:
        self.pack, self.number = pack, number

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        place = self.pack.packing.places[self.number]
        return np.array(np.array(self.pack.buffers[place.buffer])[place.elements].reshape(place.shape), dtype)
