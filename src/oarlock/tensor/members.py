"""What a Tensor has besides the tensor functions: its constructor, conversions and Python's protocols."""

from __future__ import annotations

import copy
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, SupportsIndex

import numpy as np

from oarlock.core import mutation, notices
from oarlock.core import primitives as P
from oarlock.core.argument_types import IntsLike, Operand, ShapeLike, TensorLike
from oarlock.core.autodiff.tape import Node
from oarlock.core.conversion import as_tensor, astype
from oarlock.core.devices import placed
from oarlock.core.locks import cached_property
from oarlock.core.notices import call_user
from oarlock.core.settings import settings
from oarlock.core.tensor import Array, Tensor
from oarlock.core.views import detached, root_of, transposed, without_gradient
from oarlock.device.placement import device_name, moved
from oarlock.device.places import DeviceLike, Place, as_place
from oarlock.ir import DType, DTypeLike, as_dtype, dtypes
from oarlock.tensor import creation, interchange, printing, shaping
from oarlock.tensor.dense import DenseTensor
from oarlock.tensor.keywords import spread

_name_numbers = itertools.count()
_CONVERSIONS = {
    "bool": dtypes.bool_,
    "byte": dtypes.uint8,
    "char": dtypes.int8,
    "short": dtypes.int16,
    "int": dtypes.int32,
    "long": dtypes.int64,
    "half": dtypes.float16,
    "float": dtypes.float32,
    "double": dtypes.float64,
    "cfloat": dtypes.complex64,
    "cdouble": dtypes.complex128,
} | dtypes.BY_LABEL


def _restored(kind: type[Tensor], array: Array, stop_gradient: bool) -> Tensor:
    tensor = object.__new__(kind)
    tensor.raw_value = placed(array, settings.device)
    tensor.stop_gradient = stop_gradient
    return tensor


def _tensor_by_keyword(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """In Paddle it is a function, which `Tensor.zero_(x=tensor)` calls."""

    @functools.wraps(method)
    def call(*args: object, **kwargs: object) -> Tensor:
        return method(kwargs.pop("x"), **kwargs) if "x" in kwargs and not args else method(*args, **kwargs)

    return call


class Members:
    """Everything defined here is copied to Tensor."""

    layout = "NCHW"
    process_mesh = placements = num_shard = None

    @property
    def persistable(self: Tensor) -> bool:
        """Whether it is saved with a static program, and gets a gradient from `append_backward`."""
        return bool(vars(self).get("persistable"))

    @persistable.setter
    def persistable(self: Tensor, flag: bool) -> None:
        vars(self)["persistable"] = flag
        if flag:
            notices.persists(self)

    def __init__(self: Tensor, *args: Any, **kwargs: Any) -> None:
        """A tensor from data, as `to_tensor` makes it, or a float32 one of the sizes given."""
        name, self.persistable = kwargs.pop("name", None), kwargs.pop("persistable", False)
        if "device" in kwargs:
            kwargs["place"] = kwargs.pop("device")
        if "value" in kwargs or "data" in kwargs:
            args = (kwargs.pop("value" if "value" in kwargs else "data"), *args)
        if all(type(arg) is int for arg in args):
            args = (P.filled(args or (0,), 0, dtypes.float32),)
        elif isinstance(args[0], list | tuple):
            kwargs.setdefault("dtype", dtypes.float32)
        if len(args) == 2:
            kwargs["place"] = args[1]
        elif len(args) > 2:
            raise TypeError("Tensor() takes data and a place, or sizes")
        stop_gradient, zero_copy = kwargs.pop("stop_gradient", True), kwargs.pop("zero_copy", False)
        made = creation.to_tensor(args[0], **kwargs)
        if zero_copy and isinstance(args[0], np.ndarray) and made.is_cpu and as_dtype(args[0].dtype) is made.dtype:
            made = interchange.sharing(args[0].view(made.dtype.numpy))
            self.view_link = made.view_link
        self.raw_value = made.raw_value
        notices.made(self)
        self.stop_gradient = stop_gradient
        if name is not None:
            self.name = name

    @cached_property
    def name(self: Tensor) -> str:
        """A name that can be set. One is made up when first asked for."""
        name = f"generated_tensor_{next(_name_numbers)}"
        notices.got_name(self, name)
        return name

    @property
    def place(self: Tensor) -> Place:
        """Where the data lives."""
        return as_place(device_name(self))

    @property
    def device(self: Tensor) -> str:
        """The name of the place."""
        return device_name(self).replace("gpu", "cuda")

    @property
    def is_cpu(self: Tensor) -> bool:
        """Whether the data lives on the CPU."""
        return self.place.is_cpu_place()

    @property
    def is_cuda(self: Tensor) -> bool:
        """Whether the data lives on a GPU."""
        return self.place.is_gpu_place()

    def is_dense(self: Tensor) -> bool:
        """Whether every element is stored."""
        return not self.is_sparse()

    def is_sparse(self: Tensor) -> bool:
        """Whether only some elements are stored."""
        return self.is_sparse_coo() or self.is_sparse_csr()

    def is_sparse_coo(self: Tensor) -> bool:
        """Whether it is a list of coordinates and values."""
        return False

    def is_sparse_csr(self: Tensor) -> bool:
        """Whether it is in compressed rows."""
        return False

    def is_dist(self: Tensor) -> bool:
        """Whether it is spread over the ranks of a `process_mesh`."""
        return self.process_mesh is not None

    def is_selected_rows(self: Tensor) -> bool:
        """False: a gradient that has only some rows acts as a dense tensor."""
        return False

    def sparse_dim(self: Tensor) -> int:
        """How many leading axes are indexed by coordinates."""
        return 0

    def dense_dim(self: Tensor) -> int:
        """How many axes are stored whole."""
        return self.ndim

    def to_dense(self: Tensor) -> Tensor:
        """The tensor with every element stored."""
        return self

    def to_sparse_csr(self: Tensor) -> Tensor:
        """A matrix, or a batch of them, in compressed rows."""
        compressed: Tensor = self.to_sparse_coo().to_sparse_csr()
        return compressed

    @property
    def requires_grad(self: Tensor) -> bool:
        """The opposite of `stop_gradient`."""
        return not self.stop_gradient

    @requires_grad.setter
    def requires_grad(self: Tensor, wanted: bool) -> None:
        self.stop_gradient = not wanted

    def requires_grad_(self: Tensor, requires_grad: bool = True) -> Tensor:
        """Set `requires_grad`, and return the tensor."""
        self.stop_gradient = not requires_grad
        return self

    @property
    def T(self: Tensor) -> Tensor:
        """A view with the axes in reverse order."""
        return transposed(self, range(self.ndim - 1, -1, -1))

    @property
    def mT(self: Tensor) -> Tensor:
        """A view with the last two axes exchanged."""
        if self.ndim < 2:
            raise ValueError(f"mT needs at least two axes, not shape {self.shape}")
        return shaping.swapaxes(self, -2, -1)

    @property
    def data(self: Tensor) -> Tensor:
        """A view without gradients. Assigning to it replaces the data, unseen by the tape."""
        return detached(self)

    @data.setter
    def data(self: Tensor, value: Tensor) -> None:
        if value.ir_type == self.ir_type:
            mutation.store(self, value)
        else:
            stop_gradient = self.stop_gradient
            self.hold_value(without_gradient(value).raw_value, None)
            self.view_link = self.parked_edge = self.grad_slot = None
            self.wants_grad = False
            self.stop_gradient = stop_gradient

    @property
    def inplace_version(self: Tensor) -> int:
        """How many in-place operations have changed the data."""
        notices.effect("reads a tensor's version")
        return self.version_counter()[0]

    @property
    def grad_fn(self: Tensor) -> Node | None:
        """The tape's record of the operation that made the tensor. A leaf has none."""
        return None if self.is_leaf or self.grad_edge is None else self.grad_edge[0]

    @property
    def grad_(self: Tensor) -> Tensor | None:
        """`grad`."""
        grad: Tensor | None = self.grad
        return grad

    def get_device(self: Tensor) -> int:
        """The number of the GPU that holds the data, or -1."""
        return self.place.get_device_id() if self.is_cuda else -1

    def is_same_shape(self: Tensor, y: Tensor) -> bool:
        """Whether `y` has this tensor's shape."""
        return self.shape == y.shape

    def dim(self: Tensor) -> int:
        """The number of axes."""
        return self.ndim

    ndimension = dim

    def element_size(self: Tensor) -> int:
        """The bytes that one element takes."""
        return self.dtype.itemsize

    itemsize = property(element_size)

    @property
    def strides(self: Tensor) -> list[int]:
        """For each axis, how many elements apart its neighbours are in row-major order."""
        return [math.prod(self.shape[axis + 1 :]) for axis in range(self.ndim)]

    def get_strides(self: Tensor) -> list[int]:
        """`strides`."""
        return self.strides

    def stride(self: Tensor, dim: int | None = None) -> Any:
        """`strides`, or that of one axis."""
        return self.strides if dim is None else self.strides[dim]

    def is_contiguous(self: Tensor) -> bool:
        """True: a tensor's layout is the compiler's choice, and every operation accepts any."""
        return True

    def contiguous(self: Tensor) -> Tensor:
        """The tensor itself, as every operation accepts any layout."""
        return self

    def astype(self: Tensor, dtype: DTypeLike) -> Tensor:
        """The elements as another dtype. A tensor that already has it is returned itself."""
        return astype(self, as_dtype(dtype))

    def type_as(self: Tensor, other: Tensor) -> Tensor:
        """The elements as the dtype of `other`."""
        return astype(self, other.dtype)

    def to(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """The tensor with a dtype, on a device, or with both as another tensor has them."""
        if unknown := kwargs.keys() - {"device", "dtype", "other", "blocking", "non_blocking", "copy"}:
            raise TypeError(f"to() got unexpected keywords {sorted(unknown)}")
        result, copies = self, kwargs.pop("copy", False)
        for target in (*args, *kwargs.values()):
            if isinstance(target, Tensor):
                result = moved(astype(result, target.dtype), target.place)
            elif isinstance(target, Place) or (isinstance(target, str) and target.lower() not in dtypes.BY_LABEL):
                result = moved(result, target)
            elif target is not None and not isinstance(target, bool):
                result = astype(result, as_dtype(target.lower() if isinstance(target, str) else target))
        return creation.clone(result) if copies else result

    def cpu(self: Tensor) -> Tensor:
        """`to` the CPU."""
        return moved(self, "cpu")

    def cuda(self: Tensor, device_id: DeviceLike = None, blocking: bool = True) -> Tensor:
        """`to` a GPU, by default the current one."""
        return moved(self, f"gpu:{device_id}" if isinstance(device_id, int) else device_id or "gpu")

    def pin_memory(self: Tensor, blocking: bool = True) -> Tensor:
        """Raises ValueError, as XLA stages its own transfers."""
        return self.to("gpu_pinned")

    def detach(self: Tensor) -> Tensor:
        """A view that takes no part in gradients."""
        return detached(self)

    def detach_(self: Tensor) -> Tensor:
        """Cut the tensor off from the operations that made it."""
        self.stop_gradient = True
        self.parked_edge = None
        return self

    def gradient(self: Tensor) -> Array | None:
        """`grad` as an array."""
        return None if self.grad is None else self.grad.numpy()

    def value(self: Tensor) -> Tensor:
        """The tensor itself, which older scripts ask for before `get_tensor`."""
        return self

    def get_tensor(self: Tensor) -> DenseTensor:
        """A handle through which NumPy arrays are read from the tensor and stored in it."""
        return DenseTensor(self)

    def set_value(self: Tensor, value: Tensor | Array) -> None:
        """Replace the data by an array or tensor of the same shape and dtype, unseen by the tape."""
        if not isinstance(value, Tensor | np.ndarray):
            raise TypeError(f"set_value takes a tensor or an array, not {type(value).__name__}")
        new = as_tensor(value)
        if new.dtype is not self.dtype or new.ndim != self.ndim:
            raise ValueError(f"set_value: a {new.ir_type} cannot replace the {self.ir_type} of {self.name}")
        mutation.load(self, mutation.laid_out_like(self, new) if self.is_cpu else new)

    def copy_(self: Tensor, other: TensorLike, blocking: bool = True, non_blocking: bool = False) -> Tensor:
        """Replace the data by that of `other`, cast to this dtype. The tensor takes the shape of `other`."""
        return creation.assign(as_tensor(other, self.dtype), self)

    @_tensor_by_keyword
    def fill_(self: Tensor, value: Operand) -> Tensor:
        """Set every element to `value`."""
        return creation.assign(creation.full_like(self, value), self)

    @_tensor_by_keyword
    def zero_(self: Tensor) -> Tensor:
        """Set every element to zero."""
        return self.fill_(0)

    def reconstruct_from_(self: Tensor, other: Tensor) -> None:
        """Become what `other` is, with its shape, dtype and place on the tape."""
        self.detach_()
        mutation.rebind(self, other.new_cell())

    def apply(self: Tensor, func: Callable[[Tensor], Tensor]) -> Tensor:
        """`func(self)`, for a tensor that needs no gradient."""
        if not self.stop_gradient:
            raise RuntimeError("apply() takes only a tensor with stop_gradient=True")
        return call_user(func, self)

    def apply_(self: Tensor, func: Callable[[Tensor], Tensor]) -> Tensor:
        """Replace the data by `func(self)`, for a tensor that needs no gradient."""
        return mutation.write(self, self.apply(func))

    @spread(1)
    def repeat(self: Tensor, repeats: IntsLike) -> Tensor:
        """`tile`."""
        return shaping.tile(self, repeats)

    def new_full(self: Tensor, size: ShapeLike, fill_value: Operand, *, dtype: DTypeLike | None = None) -> Tensor:
        """`full`, by default with this tensor's dtype."""
        return creation.full(size, fill_value, dtype or self.dtype)

    @spread(1)
    def new_zeros(self: Tensor, size: ShapeLike, *, dtype: DTypeLike | None = None) -> Tensor:
        """`zeros`, by default with this tensor's dtype."""
        return creation.zeros(size, dtype or self.dtype)

    new_empty = new_zeros

    @spread(1)
    def new_ones(self: Tensor, size: ShapeLike, *, dtype: DTypeLike | None = None) -> Tensor:
        """`ones`, by default with this tensor's dtype."""
        return creation.ones(size, dtype or self.dtype)

    def _is_initialized(self: Tensor) -> bool:
        return getattr(self, "raw_value", None) is not None and getattr(self, "_cleared_at", None) != self.write_stamp

    def _is_shared_buffer_with(self: Tensor, other: Tensor) -> bool:
        return root_of(self) is root_of(other)

    def __array__(self: Tensor, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a tensor cannot become an array without a copy")
        return self.numpy() if dtype is None else np.array(self.host_array("gives a tensor to NumPy"), dtype, order="C")

    __dlpack__ = interchange.export
    data_ptr = interchange.address_of
    __repr__ = printing.describe

    def __dlpack_device__(self: Tensor) -> tuple[int, int]:
        return interchange.CPU_DEVICE

    def __format__(self: Tensor, spec: str) -> str:
        return format(self.item(), spec) if spec or not self.ndim else str(self)

    def __reduce_ex__(self: Tensor, protocol: SupportsIndex) -> tuple[object, ...]:
        array = np.array(self.host_array("pickles a tensor"))
        return _restored, (type(self), array, self.stop_gradient), self.user_attributes()

    def __deepcopy__(self: Tensor, memo: dict[int, object]) -> Tensor:
        result = memo[id(self)] = without_gradient(self)
        result.__class__ = type(self)
        result.stop_gradient = self.stop_gradient
        vars(result).update(copy.deepcopy(self.user_attributes(), memo))
        if "name" in vars(self):
            result.name = f"{self.name}_deepcopy_{next(_name_numbers)}"
        return result


def _conversion(dtype: DType) -> Callable[[Tensor], Tensor]:
    def convert(self: Tensor) -> Tensor:
        return astype(self, dtype)

    convert.__doc__ = f"The elements as {dtype.label}."
    return convert


def own_members() -> dict[str, Any]:
    """The members by name."""
    hidden = ("__module__", "__doc__", "__dict__", "__weakref__", "__firstlineno__", "__static_attributes__")
    members = {name: member for name, member in vars(Members).items() if name not in hidden}
    return members | {name: _conversion(dtype) for name, dtype in _CONVERSIONS.items()}
