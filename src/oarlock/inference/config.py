"""What a predictor is made from."""

from __future__ import annotations

import copy
import enum
import io
import os
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.core.errors import warn
from oarlock.core.tensor import Array
from oarlock.device import cuda
from oarlock.device.places import CPUPlace, CUDAPlace, Place
from oarlock.formats.models import PROGRAM_IN_MEMORY, WEIGHTS_IN_MEMORY, PathLike, parse_weights
from oarlock.inference.model_program import ModelProgram, read_for_inference

__all__ = ["Config", "PlaceType", "PrecisionType"]


class PrecisionType(enum.Enum):
    """The precisions that Paddle's accelerator options name."""

    Float32 = 0
    Int8 = 1
    Half = 2
    Bfloat16 = 3


class PlaceType(enum.Enum):
    """The kinds of device."""

    UNK = -1
    CPU = 0
    GPU = 1
    XPU = 2
    CUSTOM = 4


def _switch(name: str, value: bool | None = None) -> Callable[..., None]:
    def change(self: Config, x: bool = True) -> None:
        """Set a switch that can be read back. The compiler does the same whatever it says."""
        self._switches[name] = bool(x) if value is None else value

    return change


def _reading(name: str, default: bool = False) -> Callable[..., bool]:
    return lambda self: self._switches.get(name, default)


def _is_off(self: Config) -> bool:
    """False, as the predictor has no such engine or mode."""
    return False


def _constant(value: object) -> Callable[[Config], object]:
    """A setting that means nothing here, and so stays at Paddle's default."""
    return lambda self: value


def _hint(self: Config, *args: Any, **kwargs: Any) -> None:
    """Advice for Paddle's own passes and caches, which have no counterpart here."""


def _unavailable(what: str) -> Callable[..., None]:
    def refuse(self: Config, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"the predictor runs its own generated code, and has no {what}")

    return refuse


class PassBuilder:
    """A list of Paddle's passes, which can be edited and read back. The compiler applies its own whatever it holds."""

    def __init__(self) -> None:
        self._names: list[str] = []

    def all_passes(self) -> list[str]:
        return list(self._names)

    def set_passes(self, names: Sequence[str]) -> None:
        self._names = list(names)

    def append_pass(self, name: str) -> None:
        self._names.append(name)

    def insert_pass(self, index: int, name: str) -> None:
        self._names.insert(index, name)

    def delete_pass(self, name: str) -> None:
        self._names = [other for other in self._names if other != name]


class Config:
    """Names a saved model: by its two files, by its folder and prefix, or by one path of any kind."""

    Precision = PrecisionType
    Float32, Int8, Half, Bfloat16 = PrecisionType

    def __init__(self, model: PathLike | Config | None = None, params_file: PathLike | None = None) -> None:
        self._program = self._weights = ""
        self._buffers: tuple[bytes, bytes] | None = None
        self._switches: dict[str, bool] = {}
        self._threads: int | None = None
        self._passes = PassBuilder()
        self._place: Place = CPUPlace()
        if isinstance(model, Config):
            vars(self).update(vars(model), _switches=dict(model._switches), _passes=copy.deepcopy(model._passes))
        elif model is not None:
            self.set_model(model, params_file)

    def set_model(self, model: PathLike, params_file: PathLike | None = None) -> None:
        self._program, self._weights, self._buffers = os.fspath(model), os.fspath(params_file or ""), None
        if self._weights and os.path.isdir(self._program) and not os.path.isfile(self._weights):
            self._program, self._weights = os.path.join(self._program, self._weights), ""

    def set_prog_file(self, path: PathLike) -> None:
        self._program = os.fspath(path)

    def set_params_file(self, path: PathLike) -> None:
        self._weights = os.fspath(path)

    def set_model_buffer(self, program: bytes, program_size: int, params: bytes, params_size: int) -> None:
        """Take the contents of the two files from memory."""
        first, second = (part.encode() if isinstance(part, str) else bytes(part) for part in (program, params))
        self._buffers = first[:program_size], second[:params_size]

    def prog_file(self) -> str:
        return "" if self.model_dir() else self._program

    def params_file(self) -> str:
        return self._weights

    def model_dir(self) -> str:
        return self._program if os.path.isdir(self._program) else ""

    def model_from_memory(self) -> bool:
        return self._buffers is not None

    def set_cpu_math_library_num_threads(self, count: int) -> None:
        """The most threads that one call of the predictor uses. Unless this is set, that is the process's number."""
        if count < 1:
            raise ValueError(f"the number of threads must be positive, not {count}")
        self._threads = int(count)

    def cpu_math_library_num_threads(self) -> int:
        return self._threads or 1  # Paddle's default

    def pass_builder(self) -> PassBuilder:
        return self._passes

    def switch_ir_debug(self, x: bool = True, passes: Sequence[str] = ()) -> None:
        if x:
            raise NotImplementedError("the predictor runs none of Paddle's passes; FLAGS_print_ir=1 prints its own")

    def enable_save_optim_model(self, save_optimized_model: bool = False) -> None:
        if save_optimized_model:
            raise NotImplementedError("the predictor writes no optimized model; `oarlock compile` fills its cache")

    def enable_profile(self) -> None:
        raise NotImplementedError("the predictor keeps no profile; set OARLOCK_PROFILE, or use paddle.profiler")

    def enable_use_gpu(
        self, memory_pool_init_size_mb: int, device_id: int = 0, precision_mode: PrecisionType = PrecisionType.Float32
    ) -> None:
        """Run on a GPU. Where there is none, it says so and goes on, like a CPU build of Paddle."""
        if not cuda.device_count():
            warn("no GPU was found, so the predictor runs on the CPU")
        elif precision_mode is not PrecisionType.Float32:
            raise NotImplementedError(f"a model runs in the precision in which it was saved, not {precision_mode.name}")
        else:
            self._place = CUDAPlace(device_id)

    def disable_gpu(self) -> None:
        self._place = CPUPlace()

    def use_gpu(self) -> bool:
        return self._place.is_gpu_place()

    def gpu_device_id(self) -> int:
        return self._place.get_device_id() if self.use_gpu() else 0

    def summary(self) -> str:
        """The settings, one on each line."""
        rows = {"model": self._program, "weights": self._weights, "threads": self._threads or "all", **self._switches}
        return "\n".join(f"{name:<24}{value}" for name, value in rows.items())

    def _read(self) -> tuple[ModelProgram, dict[str, Array]]:
        if self._buffers is not None:
            program = ModelProgram.in_file(self._buffers[0], PROGRAM_IN_MEMORY)
            return program, parse_weights(program.interface, io.BytesIO(self._buffers[1]), WEIGHTS_IN_MEMORY)
        if not self._program:
            raise ValueError("the Config names no model; pass its files to Config, or call set_model")
        return read_for_inference(self._program, self._weights or None)

    switch_ir_optim, ir_optim = _switch("ir_optim"), _reading("ir_optim", True)
    enable_onednn = enable_mkldnn = _switch("onednn", True)
    disable_onednn = disable_mkldnn = _switch("onednn", False)
    onednn_enabled = mkldnn_enabled = _reading("onednn", True)
    disable_glog_info, glog_info_disabled = _switch("quiet", True), _reading("quiet")
    enable_new_ir, new_ir_enabled = _switch("new_ir"), _reading("new_ir", True)
    enable_memory_optim, enable_new_executor = _switch("memory_optim"), _switch("new_executor")
    switch_use_feed_fetch_ops, use_feed_fetch_ops_enabled = _switch("feed_fetch_ops"), _reading("feed_fetch_ops")
    switch_specify_input_names, specify_input_name = _switch("input_names"), _reading("input_names")
    use_xpu = tensorrt_engine_enabled = onnxruntime_enabled = openvino_engine_enabled = _is_off
    tensorrt_dla_enabled = tensorrt_dynamic_shape_enabled = tensorrt_explicit_quantization_enabled = _is_off
    tensorrt_inspector_enabled = tensorrt_varseqlen_enabled = tuned_tensorrt_dynamic_shape = _is_off
    trt_allow_build_at_runtime = shape_range_info_collected = mkldnn_int8_enabled = onednn_int8_enabled = _is_off
    disable_onnxruntime = delete_pass = set_optimization_level = set_optim_cache_dir = _hint
    set_mkldnn_cache_capacity = set_onednn_cache_capacity = set_mkldnn_op = set_onednn_op = enable_cinn = _hint
    disable_mkldnn_fc_passes = disable_onednn_fc_passes = use_optimized_model = _hint
    exp_enable_use_cutlass = exp_sparse_conv_using_buffer = exp_disable_mixed_precision_ops = _hint
    enable_tensorrt_engine, enable_onnxruntime = _unavailable("TensorRT engine"), _unavailable("ONNX Runtime engine")
    enable_xpu = enable_custom_device = _unavailable("support for other devices")
    enable_mkldnn_bfloat16 = enable_onednn_bfloat16 = _unavailable("bfloat16 mode")
    enable_mkldnn_int8 = enable_onednn_int8 = _unavailable("int8 mode")
    enable_openvino_engine, enable_ort_optimization = _unavailable("OpenVINO engine"), enable_onnxruntime
    enable_tensorrt_dla = enable_tensorrt_explicit_quantization = enable_tensorrt_inspector = enable_tensorrt_engine
    enable_tensorrt_memory_optim = enable_tensorrt_varseqlen = mark_trt_engine_outputs = enable_tensorrt_engine
    enable_tuned_tensorrt_dynamic_shape = set_trt_dynamic_shape_info = collect_shape_range_info = enable_tensorrt_engine
    set_tensorrt_optimization_level = tensorrt_optimization_level = enable_tensorrt_engine
    exp_specify_tensorrt_subgraph_precision = enable_tensorrt_engine
    enable_ipu = load_ipu_config = set_ipu_config = set_ipu_custom_info = enable_xpu
    set_xpu_config = set_xpu_device_id = xpu_config = enable_xpu
    to_native_config = _unavailable("NativeConfig")
    exp_disable_tensorrt_ops = exp_disable_tensorrt_subgraph = exp_disable_tensorrt_dynamic_shape_ops = _hint
    enable_custom_passes = enable_low_precision_io = exp_enable_mixed_precision_ops = set_bfloat16_op = _hint
    xpu_device_id = _constant(0)
    memory_pool_init_size_mb, fraction_of_gpu_memory_for_pool = _constant(100), _constant(0.0)
    shape_range_info_path, tensorrt_precision_mode = _constant(""), _constant(PrecisionType.Float32)
