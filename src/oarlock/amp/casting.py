"""`auto_cast` and `decorate`. Unlike Paddle's, they take effect on a CPU too."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterable
from typing import Any

from oarlock.amp.policy import FULL_OPS, HALF_OPS, KERNEL_NAMES, Policy
from oarlock.core.argument_types import as_list
from oarlock.core.conversion import astype
from oarlock.core.mutation import rebind
from oarlock.core.notices import effect
from oarlock.core.state import grad_mode, local, thread_setting
from oarlock.ir import DType, DTypeLike, as_dtype, dtypes


def _half_dtype(dtype: DTypeLike) -> DType:
    found = dtypes.BY_LABEL.get(dtype.lower()) if isinstance(dtype, str) else as_dtype(dtype)
    if found is None or not found.is_half:
        raise ValueError(f"mixed precision uses 'float16' or 'bfloat16', not {dtype!r}")
    return found


def _level(level: str, *allowed: str) -> str:
    if level.upper() not in allowed:
        raise ValueError(f"level must be one of {allowed}, not {level!r}")
    return level.upper()


def _op_names(names: Iterable[str] | None) -> frozenset[str]:
    return frozenset(op for name in names or () for op in KERNEL_NAMES.get(name, (name,)))


class auto_cast(thread_setting, contextlib.ContextDecorator):
    """Within it, contractions run in half precision, and softmax, losses and layer norm in float32.

    So does whatever would overflow, such as `exp` and `sum`. The custom lists move those operations, and the other
    norms. Everything else follows its widest operand.
    """

    _reports_its_effects = True  # it never changes, so a decorated function can replay

    def __init__(
        self,
        enable: bool = True,
        custom_white_list: Iterable[str] | None = None,
        custom_black_list: Iterable[str] | None = None,
        level: str = "O1",
        dtype: DTypeLike = "float16",
        use_promote: bool = True,
    ) -> None:
        level = _level(level, "O0", "OD", "O1", "O2")
        half, full = _op_names(custom_white_list), _op_names(custom_black_list)
        if half & full:
            raise ValueError(f"{sorted(half & full)} are on both the white list and the black list")
        self._policy = None
        if enable and level != "O0":
            self._policy = Policy(
                _half_dtype(dtype), level, (HALF_OPS - full) | half, (FULL_OPS - half) | full, use_promote
            )
        super().__init__("autocast", self._policy)

    def _recreate_cm(self) -> auto_cast:
        """Each call of a decorated function gets its own, as threads may call it at once."""
        twin = copy.copy(self)
        thread_setting.__init__(twin, "autocast", self._policy)
        return twin


def autocast(
    device_type: str | None, dtype: DTypeLike = "float16", enabled: bool = True, cache_enabled: bool = True
) -> auto_cast:
    """`auto_cast` with PyTorch's parameters. It casts on every device, and a cache would change no result."""
    return auto_cast(enabled, dtype=dtype)


def is_autocast_enabled(device_type: str | None = None) -> bool:
    """Whether this code runs under `auto_cast`."""
    return local.state.autocast is not None


def get_autocast_dtype(device_type: str | None = None) -> str:
    """The half precision in force, or the default one."""
    policy: Any = local.state.autocast
    return "float16" if policy is None else policy.dtype.label


get_autocast_cpu_dtype = get_autocast_gpu_dtype = get_autocast_dtype


def is_float16_supported(device: object = None) -> bool:
    """True: both half precisions are storage types, computed in float32."""
    return True


is_bfloat16_supported = is_float16_supported


def _halve_parameters(model: Any, dtype: DType, excluded: list[Any]) -> None:
    layers = model.sublayers(include_self=True)
    kinds = tuple(item for item in excluded if isinstance(item, type))
    roots = [layer for layer in layers if isinstance(layer, kinds) or any(layer is item for item in excluded)]
    kept = {id(layer) for root in roots for layer in root.sublayers(include_self=True)}
    for layer in layers:
        if id(layer) in kept or layer._keeps_float32 or not layer._cast_to_low_precision:
            continue
        for param in layer.parameters(include_sublayers=False):
            if param.dtype is dtypes.float32:
                with grad_mode(False):
                    rebind(param, astype(param, dtype))


def decorate(
    models: Any,
    optimizers: Any = None,
    level: str = "O1",
    dtype: DTypeLike = "float16",
    master_weight: bool | None = None,
    save_dtype: DTypeLike | None = None,
    master_grad: bool = False,
    excluded_layers: Any = None,
) -> Any:
    """At level O2, store parameters in half precision, except those of norms, and give optimizers master weights."""
    if _level(level, "O1", "O2") == "O2":
        if master_grad:
            raise NotImplementedError("master_grad: gradients accumulate in their parameter's precision")
        effect("changes the precision of parameters")
        for model in as_list(models):
            _halve_parameters(model, _half_dtype(dtype), as_list(excluded_layers))
            if save_dtype is not None:
                model.register_state_dict_hook(_SavedAs(as_dtype(save_dtype)))
        for optimizer in as_list(optimizers):
            optimizer._multi_precision = master_weight is not False
    return models if optimizers is None else (models, optimizers)


class _SavedAs:
    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype

    def __call__(self, state: dict[str, Any]) -> None:
        for key, tensor in state.items():
            if tensor.dtype.is_floating_point and tensor.dtype is not self.dtype:
                with grad_mode(False):
                    state[key] = astype(tensor, self.dtype)
                state[key].name = tensor.name
