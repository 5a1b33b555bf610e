"""`paddle.base.core`: the decomposition switches, and older spellings of dtypes and places."""

from __future__ import annotations

from types import SimpleNamespace

from oarlock.core.settings import settings
from oarlock.core.state import effect
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.utils.missing import module_getattr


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

DataType = SimpleNamespace(**{dtype.name: dtype for dtype in dtypes.BY_LABEL.values()})
VarDesc = SimpleNamespace(
    VarType=SimpleNamespace(
        **{name.replace("BFLOAT", "BF").replace("FLOAT", "FP"): dtype for name, dtype in vars(DataType).items()}
    )
)
eager = SimpleNamespace(Tensor=Tensor)

_TOP = "CPUPlace CUDAPlace is_compiled_with_cuda is_compiled_with_rocm is_compiled_with_xpu"
__getattr__ = module_getattr(
    __name__,
    dict.fromkeys(_TOP.split(), "oarlock")
    | dict.fromkeys(["is_bfloat16_supported", "is_float16_supported"], "oarlock.amp")
    | {"Place": "oarlock.device", "Scope": "oarlock.static"},
)
