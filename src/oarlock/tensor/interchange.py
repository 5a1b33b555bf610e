"""Sharing tensors' memory with other libraries: DLPack, addresses and mapped files."""

from __future__ import annotations

import ctypes
import os
from typing import Any, Protocol

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.notices import effect
from oarlock.core.shared_memory import borrowing, lent
from oarlock.core.tensor import Array, Tensor
from oarlock.device.placement import moved
from oarlock.device.places import Place
from oarlock.ir import DTypeLike, as_dtype, dtypes

__all__ = ["MmapStorage", "from_dlpack", "to_dlpack"]

CPU_DEVICE = (1, 0)
"""DLPack's device type and number."""
_UNSIGNED_CODE = 1
_CODES = {dtypes.bfloat16: 4, dtypes.float8_e4m3fn: 10, dtypes.float8_e5m2: 12}
"""DLPack's codes for the dtypes that NumPy refuses. They pass through it as unsigned integers of their width."""
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}
"""Where the dtype's code lies in the structure behind a capsule, by the capsule's name."""

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> object: ...


class _Capsule:
    """A bare capsule as the object that NumPy asks for one."""

    def __init__(self, capsule: object) -> None:
        self.capsule = capsule

    def __dlpack__(self, **options: object) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU_DEVICE


class _Writable:
    """NumPy takes what arrives in a capsule for read-only, although its owner has not said so."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, False)}


def _dtype_code(capsule: object) -> ctypes.c_uint8:
    name = _capsule_name(capsule)
    if name not in _CODE_OFFSETS:
        raise ValueError("this capsule holds no DLPack tensor, or has been used already")
    return ctypes.c_uint8.from_address(_capsule_pointer(capsule, name) + _CODE_OFFSETS[name])


def _capsule_of(array: Array, **options: Any) -> object:
    code = _CODES.get(dtypes.BY_NUMPY[array.dtype])
    if code is None:
        return array.__dlpack__(**options)
    capsule = array.view(f"u{array.itemsize}").__dlpack__(**options)
    _dtype_code(capsule).value = code
    return capsule


def _array_in(capsule: object) -> Array:
    code = _dtype_code(capsule)
    dtype = next((dtype for dtype, known in _CODES.items() if known == code.value), None)
    if dtype is not None:
        code.value = _UNSIGNED_CODE
    array = np.asarray(_Writable(np.from_dlpack(_Capsule(capsule))))
    return array if dtype is None else array.view(dtype.numpy)


def export(x: Tensor, *, copy: bool | None = None, **options: object) -> object:
    """The `__dlpack__` method. A tensor on a GPU is exported as a copy on the CPU."""
    if not x.stop_gradient:
        raise BufferError("a tensor that needs gradients cannot be exported; detach() it first")
    if copy is False and not x.is_cpu:
        raise BufferError("a tensor on a GPU cannot be exported without a copy")
    effect("exports a tensor through DLPack")
    is_shared = x.is_cpu and not copy
    return _capsule_of(lent(x) if is_shared else np.array(x.host_array("exports a tensor"), order="C"), **options)


def to_dlpack(x: Tensor) -> object:
    """A DLPack capsule that shares the tensor's memory."""
    if not isinstance(x, Tensor):
        raise TypeError(f"to_dlpack takes a Tensor, not {type(x).__name__}")
    return export(x.detach())


def from_dlpack(
    dlpack: SupportsDLPack | object, *, device: Place | str | None = None, copy: bool | None = None
) -> Tensor:
    """A tensor that shares the memory in a DLPack capsule, or of any object that has `__dlpack__`."""
    if not hasattr(dlpack, "__dlpack__") and type(dlpack).__name__ != "PyCapsule":
        raise TypeError(f"from_dlpack takes a capsule or an object with __dlpack__, not {type(dlpack).__name__}")
    if isinstance(dlpack, np.ndarray):
        array = dlpack
    else:
        array = _array_in(dlpack.__dlpack__() if hasattr(dlpack, "__dlpack__") else dlpack)
    if copy is False and not array.flags.writeable:
        raise BufferError("a read-only array cannot be shared with a tensor, which can be written")
    shared = sharing(array.copy() if copy else array)
    result = moved(shared, device)
    if copy is False and not result.is_cpu:
        raise BufferError("a tensor cannot be put on a GPU without a copy")
    return result


def sharing(array: Array) -> Tensor:
    """A tensor over an array's own memory, or over a copy if that is read-only."""
    if array.dtype not in dtypes.BY_NUMPY:
        raise TypeError(f"a tensor cannot share the memory of an array of {array.dtype}")
    effect("shares an array's memory")
    return borrowing(array if array.flags.writeable else array.copy())


def address_of(x: Tensor) -> int:
    """The address of the elements, in row-major order, to read them from. It holds until the tensor is next used."""
    if not x.is_cpu:
        raise NotImplementedError("data_ptr is not supported for a tensor on a GPU; call cpu() first")
    array = x.host_array("asks for the address of a tensor's data")
    if not array.flags.c_contiguous:
        array = x.raw_value = array.copy()
    return array.ctypes.data if array.size else 0


class MmapStorage:
    """A file mapped into memory, from which tensors are read."""

    def __init__(self, filename: str | os.PathLike[str], nbytes: int) -> None:
        self._bytes = np.memmap(filename, np.uint8, "r", shape=nbytes) if nbytes else np.empty(0, np.uint8)

    def get_slice(self, dtype: DTypeLike, start: int = 0, stop: int | None = None, step: int = 1) -> Tensor:
        """Every `step`th of `stop - start` elements of `dtype`, or of all that follow. `start` counts bytes."""
        first, last, _ = slice(start, stop).indices(self._bytes.size)
        data = self._bytes[first:]
        if stop is not None:
            size = max(last - first, 0) * as_dtype(dtype).itemsize
            if size > data.size:
                raise ValueError(f"the slice takes {size} bytes, but only {data.size} follow byte {first}")
            data = data[:size]
        return P.from_array(np.frombuffer(data, as_dtype(dtype).numpy)[::step].copy())


def from_buffer(buffer: bytes | bytearray | memoryview, dtype: DTypeLike) -> Tensor:
    """A copy of some bytes, as elements of `dtype`."""
    return P.from_array(np.frombuffer(buffer, as_dtype(dtype).numpy).copy())
