"""`paddle.base.core`: the decomposition switches, and older spellings of dtypes and places."""

from __future__ import annotations

import enum
from types import SimpleNamespace

from oarlock.autograd import is_grad_enabled, set_grad_enabled
from oarlock.core.notices import effect
from oarlock.core.settings import set_flags, settings
from oarlock.core.tensor import Tensor
from oarlock.device import cuda
from oarlock.device.generators import default_cpu_generator as default_cpu_generator
from oarlock.ir import DTypeLike, as_dtype, dtypes
from oarlock.support.missing import module_getattr
from oarlock.tensor.dense import DenseTensor
from oarlock.tensor.interchange import from_buffer


def _switch(value: bool) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"a prim switch takes a bool, not {type(value).__name__}")
    return value


def _set_prim_forward_enabled(value: bool, print_flag: bool = False) -> None:
    settings.change(decompose_forward=_switch(value))


def _set_prim_backward_enabled(value: bool, print_flag: bool = False) -> None:
    settings.change(decompose_backward=_switch(value))


def _set_prim_all_enabled(value: bool, print_flag: bool = False) -> None:
    settings.change(decompose_forward=_switch(value), decompose_backward=value)


def set_prim_eager_enabled(value: bool, print_flag: bool = False) -> None:
    """Differentiate composites through their primitives. Eager and captured code share the one switch."""
    _set_prim_backward_enabled(value)


def _is_fwd_prim_enabled() -> bool:
    effect("reads a prim switch")
    return bool(settings.decompose_forward)


def _is_bwd_prim_enabled() -> bool:
    effect("reads a prim switch")
    return bool(settings.decompose_backward)


def _is_all_prim_enabled() -> bool:
    return _is_fwd_prim_enabled() and _is_bwd_prim_enabled()


_is_eager_prim_enabled = _is_bwd_prim_enabled


def _composite_names(names: tuple[str, ...]) -> frozenset[str]:
    if not all(isinstance(name, str) for name in names):
        raise TypeError("operations are named by strings")
    return frozenset(name.removeprefix("pd_op.").removesuffix("_grad") for name in names)


def _add_skip_comp_ops(*names: str) -> None:
    settings.change(kept_composites=settings.kept_composites | _composite_names(names))


def _remove_skip_comp_ops(*names: str) -> None:
    settings.change(kept_composites=settings.kept_composites - _composite_names(names))


_set_prim_forward_blacklist = _set_prim_backward_blacklist = _add_skip_comp_ops


class VarType(enum.Enum):
    """The kinds of variable. As in Paddle, the class also has the dtypes, under their older names."""

    DENSE_TENSOR = LOD_TENSOR = 7
    SELECTED_ROWS = 8
    FEED_MINIBATCH = 9
    FETCH_LIST = 10
    STEP_SCOPES = 11
    DENSE_TENSOR_ARRAY = LOD_TENSOR_ARRAY = 13
    PLACE_LIST = 14
    READER = 15
    RAW = 17
    STRING = 25
    STRINGS = 26
    VOCAB = 27
    SPARSE_COO = 30


for _dtype in dtypes.BY_LABEL.values():
    setattr(VarType, _dtype.name.replace("BFLOAT", "BF").replace("FLOAT", "FP"), _dtype)
    setattr(dtypes.DType, _dtype.name, _dtype)

DataType = dtypes.DType
vartype_to_datatype = datatype_to_vartype = {dtype: dtype for dtype in dtypes.BY_LABEL.values()}
VarDesc = SimpleNamespace(VarType=VarType)
eager = SimpleNamespace(Tensor=Tensor)
LoDTensor = DenseTensor
frombuffer = from_buffer


class AmpLevel(enum.Enum):
    O0 = enum.auto()
    OD = enum.auto()
    O1 = enum.auto()
    O2 = enum.auto()


class EOFException(Exception):
    """What scripts catch around a static program's reader. Nothing here has one, so it is never raised."""


def size_of_dtype(dtype: DTypeLike) -> int:
    return as_dtype(dtype).itemsize


def _has_grad() -> bool:
    return is_grad_enabled()


def _set_has_grad(enabled: bool) -> None:
    set_grad_enabled(enabled)


def get_cublas_switch() -> bool:
    return bool(settings.flags["FLAGS_cublas_allow_tf32"])


def set_cublas_switch(allows_tf32: bool) -> None:
    set_flags({"FLAGS_cublas_allow_tf32": bool(allows_tf32)})


def get_cudnn_switch() -> bool:
    return bool(settings.flags["FLAGS_cudnn_allow_tf32"])


def set_cudnn_switch(allows_tf32: bool) -> None:
    set_flags({"FLAGS_cudnn_allow_tf32": bool(allows_tf32)})


def get_cuda_device_count() -> int:
    return cuda.device_count()


_INFERENCE = "PredictorPool create_predictor get_num_bytes_of_data_type get_version"
_PLACES = "CPUPlace CUDAPlace CUDAPinnedPlace CustomPlace XPUPlace XPUPinnedPlace"
_TOP = f"{_PLACES} Generator MmapStorage Size is_compiled_with_cuda is_compiled_with_rocm is_compiled_with_xpu"
__getattr__ = module_getattr(
    __name__,
    dict.fromkeys(_TOP.split(), "oarlock")
    | dict.fromkeys(_INFERENCE.split(), "oarlock.inference")
    | dict.fromkeys(["is_bfloat16_supported", "is_float16_supported"], "oarlock.amp")
    | dict.fromkeys(
        ["call_decomp_rule", "call_vjp", "has_custom_vjp", "has_decomp_rule", "has_vjp"], "oarlock.pir.backward"
    )
    | {"Place": "oarlock.device", "Scope": "oarlock.static"},
)
