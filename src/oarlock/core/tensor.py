"""Tensor: a cell that holds a value, and its place on the tape.

The value is an array in eager code and an `ir.Value` in a recording. Values never change; an in-place
operation stores a new one in the cell. Operators and Paddle's methods are attached by other modules.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from oarlock.core.autodiff.tape import Edge, Leaf
from oarlock.core.devices import DeviceArray, on_host
from oarlock.core.state import captures, local
from oarlock.core.tensor_shape import ElementCount, TensorShape
from oarlock.ir import Dim, DType, SequenceType, TensorType, Type, Value, dtypes
from oarlock.ir.location import is_library_file

if TYPE_CHECKING:
    from oarlock.core.tensor_members import TensorMembers
    from oarlock.core.views import Arrangement, View
else:
    TensorMembers = object

Array: TypeAlias = NDArray[Any]


class _ClearedGradient:
    """A gradient of zeros that occupies no memory."""


CLEARED = _ClearedGradient()
next_stamp = itertools.count(1).__next__
_new, _new_tuple = object.__new__, tuple.__new__  # quicker than constructors written in Python
_BY_NUMPY = dtypes.BY_NUMPY
_NUMPY_STAND_INS = {
    dtypes.bfloat16.numpy: np.uint16,
    dtypes.float8_e4m3fn.numpy: np.int8,
    dtypes.float8_e5m2.numpy: np.int8,
}


def wrap(value: Any, edge: Edge | None = None) -> Tensor:
    """A new cell that holds `value`."""
    tensor = _new(Tensor)
    tensor.raw_value = value
    tensor.grad_edge = edge
    if type(value) is Value and (recording := local.state.recording) is not None:
        recording.made(tensor)
    return tensor


class Tensor(TensorMembers):
    """An n-dimensional array that can record gradients."""

    raw_value: Any
    grad_edge: Edge | None = None
    """Where its gradient goes. None if it needs none."""
    parked_edge: Edge | None = None
    """The edge that `stop_gradient = True` set aside."""
    wants_grad = False
    """`stop_gradient` is False although it gets no gradient: it holds bools, or is a parameter of integers."""
    view_link: View | None = None
    view_arrangement: Arrangement | None = None
    """None until it has a view."""
    write_stamp = 0
    """Changes on every write, so that views notice."""
    _version: list[int] | None = None
    """Counts in-place operations; shared with the tape, which checks it."""
    grad_slot: Any = None
    grad_presence: Tensor | None = None
    """For a gradient that a tensor condition may have cut off: whether it exists. If not, it holds zeros."""
    possible_aliases: tuple[Any, ...] = ()
    """Cells that this one may be, depending on a tensor condition: (weak reference, the condition's line)."""

    __array_priority__ = 100

    if TYPE_CHECKING:

        def __init__(self, *args: object, **kwargs: object) -> None: ...
        def _is_initialized(self) -> bool: ...
        def __array__(self, dtype: object = None, copy: bool | None = None) -> Array: ...
        def __getitem__(self, index: object) -> Tensor: ...
        def __setitem__(self, index: object, value: object) -> None: ...
        def __iter__(self) -> Iterator[Tensor]: ...
        def __neg__(self) -> Tensor: ...
        def __abs__(self) -> Tensor: ...
        def __invert__(self) -> Tensor: ...
        def __add__(self, other: object) -> Tensor: ...
        def __eq__(self, other: object) -> Tensor: ...  # type: ignore[override]
        def __ne__(self, other: object) -> Tensor: ...  # type: ignore[override]

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
        __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __rpow__ = __matmul__ = __rmatmul__ = __add__
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __lshift__ = __rshift__ = __add__
        __lt__ = __le__ = __gt__ = __ge__ = __add__

    def __hash__(self) -> int:
        return id(self)

    def current_value(self) -> Any:
        """The value, as operations here and now must name it."""
        if self.view_link is not None:
            self.view_link.refresh(self)
        recording = local.state.recording
        if recording is not None:
            return recording.value_of(self)
        value = self.raw_value
        return value if type(value) is not Value else committed(self).raw_value

    def user_attributes(self) -> dict[str, Any]:
        """What has been set on it besides its value and its place on the tape, such as a name."""
        return {name: item for name, item in vars(self).items() if name not in _CELL_FIELDS}

    def new_cell(self) -> Tensor:
        """Another cell with this one's value and gradient edge. It costs no copy."""
        return wrap(self.current_value(), self.grad_edge)

    def before_change(self) -> None:
        if (recording := local.state.recording) is not None:
            recording.before_write(self)

    def hold_value(self, value: Any, edge: Edge | None) -> None:
        """Store a value in this cell alone. `core.mutation` has the writes that respect views."""
        self.before_change()
        self.raw_value = value
        self.grad_edge = edge
        self.write_stamp = next_stamp()

    def version_counter(self) -> list[int]:
        owner = self
        while owner.view_link is not None and (parent := owner.view_link.parent) is not None:
            owner = parent
        if owner._version is None:
            owner._version = [0]
        return owner._version

    @property
    def ir_type(self) -> TensorType:
        """The IR type. Unlike `shape`, its sizes are plain `ir.Size`s that never decide anything.

        The one cell inside a tensor array gives a `SequenceType` instead, which `element_of` reads.
        """
        value = self.raw_value
        if type(value) is not Value and (recording := local.state.recording) is not None:
            value = recording.value_of(self)
        return value.type if type(value) is Value else _new_tuple(TensorType, (_BY_NUMPY[value.dtype], value.shape))  # type: ignore[return-value]

    @property
    def shape(self) -> list[Any]:
        recording = local.state.recording
        if recording is None and type(self.raw_value) is not Value:
            return TensorShape(self.raw_value.shape)
        shape: list[Any] = [size if type(size) is int else _wrap_size(size) for size in self.ir_type.shape]
        if recording and recording.shows_plain_sizes and not is_library_file(sys._getframe(1).f_code.co_filename):
            shape = [size if type(size) is int or not size.is_decidable else size.value() for size in shape]
        return TensorShape(shape)

    @property
    def dtype(self) -> DType:
        value = self.raw_value
        if type(value) is Value:
            return value.type.dtype
        return _BY_NUMPY[value.dtype] if local.state.recording is None else self.ir_type.dtype

    @property
    def ndim(self) -> int:
        value = self.raw_value
        return value.ndim if type(value) is np.ndarray and local.state.recording is None else len(self.ir_type.shape)

    @property
    def size(self) -> Any:
        """The number of elements. As in PyTorch, `size()` is the shape and `size(axis)` one size."""
        numel = self.ir_type.numel
        count = ElementCount(numel) if type(numel) is int else _wrap_size(numel)
        count.shape = self.shape
        return count

    @property
    def stop_gradient(self) -> bool:
        if self.view_link is not None or local.state.recording is not None:
            self.current_value()  # so that a view is refreshed, and a capture guards on the answer
        return self.grad_edge is None and not self.wants_grad

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        if bool(stop) == self.stop_gradient:
            return
        self.before_change()
        if self.view_link is not None:
            self.view_link = self.view_link.with_own_gradient()
        is_trained = getattr(self, "persistable", False)  # an optimizer must not be given integer gradients
        may_have_edge = self.dtype.is_inexact or self.grad_edge or (self.dtype.is_integer and not is_trained)
        if self.wants_grad or not may_have_edge:
            self.wants_grad = not stop
        elif stop:
            self.grad_edge, self.parked_edge = None, self.grad_edge
        else:
            self.grad_edge, self.parked_edge = self.parked_edge or (Leaf(self), 0), None
            if (recording := local.state.recording) is not None:
                recording.started_gradient(self)

    @property
    def is_leaf(self) -> bool:
        self.current_value()
        edge = self.grad_edge or self.parked_edge
        return edge is None or type(edge[0]) is Leaf

    def host_array(self, reason: str = "reads a tensor's value", *, is_kept: bool = True) -> Array:
        """The data, which the caller must not change. In a recording this is a graph break.

        Unless it `is_kept`, it may be a read-only view of a device's buffer, which a step would have to copy.
        """
        recording = local.state.recording
        if recording is not None:
            return recording.read(self, reason)
        value = self.current_value()
        if type(value) is Value:
            raise RuntimeError(f"this tensor is a {value.type} of a graph, and has no data outside it")
        if type(value) is np.ndarray:
            return value
        return on_host(value) if is_kept or type(value) is not DeviceArray else np.asarray(value.data)

    def numpy(self, set_to_1d: bool = True) -> Array:
        """A copy of the data. Like Paddle's, it gives the bits of bfloat16 as uint16, and of float8 as int8.

        `set_to_1d` dates from before 0-d tensors. Either way the array has the tensor's shape, as in Paddle.
        """
        array = np.array(self.host_array("calls numpy() on a tensor"), order="C")
        stand_in = _NUMPY_STAND_INS.get(array.dtype)
        return array if stand_in is None else array.view(stand_in)

    def tolist(self) -> Any:
        return self.host_array("calls tolist() on a tensor").tolist()

    def item(self, *index: int) -> Any:
        """One element as a Python number: the only one, or the one at a flat or full index."""
        array = self.host_array("reads a tensor as a Python number", is_kept=False)
        if not index and array.size != 1:
            raise ValueError(f"only a tensor of one element is a Python number, not one of shape {list(array.shape)}")
        return array.item(*index)

    def __bool__(self) -> bool:
        array = self.host_array("uses a tensor as a Python condition")
        if array.size != 1:
            raise ValueError(f"the truth of a tensor of shape {list(array.shape)} is ambiguous; use any() or all()")
        return bool(array.item())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.dtype.is_inexact:
            raise TypeError(f"only an integer tensor can be an index, not a {self.dtype.label} one")
        return int(self.item())

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of a 0-d tensor")
        return int(self.shape[0])


_CELL_FIELDS = frozenset({*Tensor.__annotations__, "wants_grad", "write_stamp"})


def element_of(sequence: Tensor) -> Type | None:
    """The type of a sequence's elements, or None while nothing is known about them."""
    element: Type | None = cast(SequenceType, sequence.ir_type).element
    return element


def has_only_a_type(tensor: Tensor) -> bool:
    """Whether not even a graph break can give it data, as with a value of a static program or a saved model."""
    recording = local.state.recording
    return type(tensor.raw_value) is Value and (recording is None or recording.outlives_python)


def committed(cell: Tensor) -> Tensor:
    """A cell as this thread must see it: as it was before another's recording wrote it, until that graph has run."""
    for capture, thread in list(captures.items()):
        entry = None if thread is local.state else capture.frames[0].undo.get(id(cell))
        fields = dict(entry[1]) if entry else {}
        if "raw_value" in fields:
            earlier = _new(Tensor)
            earlier.__dict__ = fields
            return earlier
    return cell


def _wrap_size(size: Dim) -> Any:
    from oarlock.core.symbolic import wrap_size

    return wrap_size(size)
