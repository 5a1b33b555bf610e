"""Makes native programs read slices and broadcasts in place, however small."""

import contextlib
from unittest import mock

import numpy as np

from oarlock.compiler.backends.cpu import input_layouts
from oarlock.compiler.backends.cpu.executable import NativeExecutable


def read_in_place():
    return mock.patch.multiple(input_layouts, _READ_IN_PLACE_FROM=2, _ELEMENTS_PER_OPERATION=0)


def _as_slice(array, step):
    """The same numbers, as a part of a larger array that is otherwise full of NaN."""
    if array.dtype.kind != "f" or not array.ndim:
        return array
    *outer, last = array.shape
    whole = np.full([*[size + 1 for size in outer], last * step + 3], np.nan, array.dtype)
    part = whole[(*[slice(1, None)] * len(outer), slice(2, 2 + last * step, step))]
    part[...] = array
    return part


@contextlib.contextmanager
def inputs_as_slices():
    call = NativeExecutable.__call__

    def on_slices(self, arrays):
        return call(self, [_as_slice(array, 1 + number % 2) for number, array in enumerate(arrays)])

    with read_in_place(), mock.patch.object(NativeExecutable, "__call__", on_slices):
        yield
