"""A deep-learning framework and optimizing compiler with PaddlePaddle's programming model."""
# ruff: noqa: F401, F811

import atexit as _atexit
import importlib as _importlib
import importlib.util as _util
import math as _math
import os as _os
import typing as _typing

from oarlock.ir.pass_manager import collector_paused as _collector_paused

with _collector_paused(is_for_good=True):
    from oarlock import device as device
    from oarlock import tensor as tensor
    from oarlock import version as version
    from oarlock.compiler import driver as _driver

from oarlock.core import engine as _engine
from oarlock.core.settings import get_default_dtype, get_flags, set_default_dtype, set_flags
from oarlock.core.tensor import Tensor
from oarlock.core.tensor_shape import TensorShape as Size
from oarlock.device import (
    CPUPlace,
    CUDAPinnedPlace,
    CUDAPlace,
    CustomPlace,
    Generator,
    XPUPinnedPlace,
    XPUPlace,
    device_guard,
    get_cudnn_version,
    get_default_device,
    get_device,
    is_compiled_with_cinn,
    is_compiled_with_cuda,
    is_compiled_with_custom_device,
    is_compiled_with_distribute,
    is_compiled_with_rocm,
    is_compiled_with_xpu,
    set_default_device,
    set_device,
)
from oarlock.ir.dtypes import DType as dtype
from oarlock.ir.dtypes import (
    bfloat16,
    complex64,
    complex128,
    float8_e4m3fn,
    float8_e5m2,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from oarlock.ir.dtypes import bool_ as bool
from oarlock.tensor.attribute import finfo, iinfo

if _typing.TYPE_CHECKING:
    from oarlock import (
        amp,
        audio,
        autograd,
        callbacks,
        cuda,
        decomposition,
        distributed,
        distribution,
        extend,
        fft,
        framework,
        functional,
        geometric,
        hapi,
        hub,
        incubate,
        inference,
        io,
        jit,
        linalg,
        metric,
        nn,
        onnx,
        optimizer,
        pir,
        pir_utils,
        profiler,
        quantization,
        random,
        regularizer,
        signal,
        sparse,
        special,
        static,
        text,
        utils,
        vision,
    )
    from oarlock.autograd import enable_grad, grad, is_grad_enabled, no_grad, set_grad_enabled
    from oarlock.distributed import DataParallel
    from oarlock.files import load, save
    from oarlock.framework import LazyGuard, ParamAttr, create_parameter, in_dynamic_mode
    from oarlock.hapi import Model, flops, summary
    from oarlock.nn.functional import adaptive_avg_pool1d, conv1d, conv2d, conv3d, group_norm, layer_norm
    from oarlock.reader import batch
    from oarlock.static import disable_static, enable_static
    from oarlock.tensor.attribute import *  # noqa: F403
    from oarlock.tensor.creation import *  # noqa: F403
    from oarlock.tensor.interchange import *  # noqa: F403
    from oarlock.tensor.linalg import *  # noqa: F403
    from oarlock.tensor.logic import *  # noqa: F403
    from oarlock.tensor.manipulation import *  # noqa: F403
    from oarlock.tensor.math import *  # noqa: F403
    from oarlock.tensor.printing import *  # noqa: F403
    from oarlock.tensor.random import *  # noqa: F403
    from oarlock.tensor.reduction import *  # noqa: F403
    from oarlock.tensor.search import *  # noqa: F403

__version__, __git_commit__ = version.full_version, version.commit

half, float, double, cfloat, cdouble = float16, float32, float64, complex64, complex128
short, long = int16, int64
e, inf, nan, pi, newaxis = _math.e, _math.inf, _math.nan, _math.pi, None

_SUBPACKAGES = (
    "amp", "autograd", "callbacks", "distributed", "distribution", "extend", "fft", "framework", "hapi", "incubate",
    "inference", "io", "jit", "linalg", "metric", "nn", "onnx", "optimizer", "pir", "pir_utils", "profiler",
    "cuda", "hub", "reader", "regularizer", "signal", "sparse", "static", "utils", "vision",
    "audio", "decomposition", "functional", "geometric", "quantization", "random", "special", "text",
)  # fmt: skip
_NAMES_BY_MODULE = {
    "amp": ("autocast", "is_autocast_enabled", *[f"get_autocast_{kind}dtype" for kind in ("", "cpu_", "gpu_")]),
    "autograd": ("enable_grad", "grad", "is_grad_enabled", "no_grad", "set_grad_enabled"),
    "distributed": ("DataParallel",),
    "framework": ("LazyGuard", "ParamAttr", "create_parameter", "in_dynamic_mode"),
    "files": ("load", "save"),
    "hapi": ("Model", "flops", "summary"),
    "nn.functional": ("adaptive_avg_pool1d", "conv1d", "conv2d", "conv3d", "group_norm", "layer_norm"),
    "reader": ("batch",),
    "static": ("disable_static", "enable_static"),
}
_INTERNAL = ("capture", "comm", "compiler", "core", "files", "formats", "interop", "ir", "support")
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}


def softmax(input: Tensor, dim: int | None = None, dtype: _typing.Any = None) -> Tensor:
    """`nn.functional.softmax` with PyTorch's parameters. With no `dim`, the rank decides between 0 and 1."""
    result: Tensor = input.softmax((0 if input.ndim in (0, 1, 3) else 1) if dim is None else dim, dtype)
    return result


def disable_signal_handler() -> None:
    """Leave signals to other libraries, as is always done: no handler is ever installed."""


def __getattr__(name: str) -> _typing.Any:
    """Import a subpackage when it is first used, which keeps `import oarlock` quick."""
    if name in _SUBPACKAGES:
        return _importlib.import_module(f"{__name__}.{name}")
    if name in _MODULE_OF:
        found = globals()[name] = getattr(_importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
        return found
    if name.startswith("_") or _util.find_spec(f"{__name__}.{name}"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from oarlock.support.missing import missing_name

    raise missing_name(__name__, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_SUBPACKAGES, *_MODULE_OF})


globals().update(tensor.FUNCTIONS)
__all__ = [name for name in __dir__() if not name.startswith("_") and name not in (*_SUBPACKAGES, *_INTERNAL)]

_engine.install(_driver.compile_block, _driver.anticipate)
if _os.environ.get("OARLOCK_COMPILE") == "1":
    _importlib.import_module(f"{__name__}.capture.hot_layers").convert_in_every_thread()
if _os.environ.get("OARLOCK_EXPLAIN") == "1":
    _atexit.register(_importlib.import_module(f"{__name__}.capture.report").print_recent_reports)
if _os.environ.get("OARLOCK_PROFILE"):
    _importlib.import_module(f"{__name__}.profiler.whole_run").start()
