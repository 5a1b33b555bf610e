"""Process-wide switches: Paddle's flags, the default dtype and the decomposition switches."""

from __future__ import annotations

import itertools
import os
from collections.abc import Hashable, Mapping
from typing import Any

from oarlock.core.notices import effect
from oarlock.ir import Pass, dtypes

FLAG_DEFAULTS: dict[str, Any] = {
    "FLAGS_print_ir": False,
    "FLAGS_pir_apply_inplace_pass": True,
    "FLAGS_check_nan_inf": False,
    "FLAGS_cudnn_deterministic": False,
    "FLAGS_embedding_deterministic": 0,
    "FLAGS_cudnn_allow_tf32": True,
    "FLAGS_cublas_allow_tf32": False,
    # These choose among Paddle's engines and allocators. We have one of each, so they change nothing.
    "FLAGS_use_mkldnn": False,
    "FLAGS_use_onednn": False,
    "FLAGS_enable_pir_api": True,
    "FLAGS_enable_pir_in_executor": False,
    "FLAGS_use_cinn": False,
    "FLAGS_use_stride_kernel": True,
    "FLAGS_cpu_deterministic": False,
    "FLAGS_cudnn_exhaustive_search": False,
    "FLAGS_cudnn_batchnorm_spatial_persistent": False,
    "FLAGS_conv_workspace_size_limit": 512,
    "FLAGS_max_inplace_grad_add": 0,
    "FLAGS_eager_delete_tensor_gb": 0.0,
    "FLAGS_fraction_of_gpu_memory_to_use": 0.92,
    "FLAGS_allocator_strategy": "auto_growth",
    "FLAGS_call_stack_level": 1,
}
_MOST_VERSIONS = 32
_new_versions = itertools.count(1)


def _from_environment(name: str, default: Any) -> Any:
    text = os.environ.get(name)
    if text is None:
        return default
    if isinstance(default, bool):
        return text.strip().lower() in ("1", "true", "on", "yes")
    try:
        return type(default)(text)
    except ValueError:
        raise ValueError(f"the environment variable {name} must be {type(default).__name__}, not {text!r}") from None


class Settings:
    """`version` stands for all the values, in the keys of caches. Going back to old values brings theirs back."""

    def __init__(self) -> None:
        self.flags = {name: _from_environment(name, default) for name, default in FLAG_DEFAULTS.items()}
        self.default_dtype = dtypes.float32
        self.decompose_forward = _from_environment("FLAGS_prim_all", False)
        self.decompose_backward = self.decompose_forward
        self.kept_composites: frozenset[str] = frozenset()
        self.backend = os.environ.get("OARLOCK_BACKEND", "cpu")
        self.device = "cpu"
        """Where new tensors live."""
        self.uses_devices = False
        """Whether any tensor may live elsewhere than on the CPU. Until then, nothing checks."""
        self.verifies_ir = _from_environment("OARLOCK_VERIFY_IR", False)
        self.verifies_results = _from_environment("OARLOCK_VERIFY", False)
        self.added_passes: tuple[Pass, ...] = ()
        self.on_compiled_call: Any = None
        """Is shown the block, the donations, the title and the inputs before each call of compiled code."""
        self._versions: dict[Hashable, int] = {}
        self.version = next(_new_versions)

    def _values(self) -> Hashable:
        fields = {name: value for name, value in vars(self).items() if name not in ("_versions", "version")}
        return tuple(repr(value) if isinstance(value, dict) else value for value in fields.values())

    def change(self, **values: object) -> None:
        if any(getattr(self, name) != value for name, value in values.items()):
            effect("changes a global setting")
            self._versions[self._values()] = self.version
            vars(self).update(values)
            self.version = self._versions.pop(self._values(), 0) or next(_new_versions)
            if len(self._versions) > _MOST_VERSIONS:
                del self._versions[next(iter(self._versions))]


settings = Settings()


def _known(name: str) -> str:
    if name not in FLAG_DEFAULTS:
        raise ValueError(f"{name} is not a flag; the flags are {', '.join(FLAG_DEFAULTS)}")
    return name


def set_flags(flags: Mapping[str, object]) -> None:
    """Set flags from a dict of `FLAGS_...` names."""
    if not isinstance(flags, Mapping):
        raise TypeError(f"set_flags takes a dict, not {type(flags).__name__}")
    settings.change(flags=settings.flags | {_known(name): value for name, value in flags.items()})


def get_flags(flags: str | list[str] | tuple[str, ...]) -> dict[str, Any]:
    """The values of one flag or several, by name."""
    if not isinstance(flags, str | list | tuple):
        raise TypeError(f"get_flags takes a name or a list of names, not {type(flags).__name__}")
    return {name: settings.flags[_known(name)] for name in ([flags] if isinstance(flags, str) else flags)}


def get_default_dtype() -> str:
    """The name of the dtype that Python floats and new parameters get."""
    return settings.default_dtype.label


def set_default_dtype(d: dtypes.DTypeLike) -> None:
    """Choose the dtype that Python floats and new parameters get."""
    dtype = dtypes.as_dtype(d)
    if not dtype.is_floating_point:
        raise TypeError(f"the default dtype must be a floating-point type, not {dtype.label}")
    settings.change(default_dtype=dtype)
