"""Static programs: build a graph first, then run it with an Executor."""

from oarlock.core.tensor import Tensor as Variable
from oarlock.framework.parameter import Parameter, create_parameter
from oarlock.static.build_strategy import BuildStrategy
from oarlock.static.building import (
    append_backward,
    cpu_places,
    create_global_var,
    cuda_places,
    data,
    device_guard,
    gradients,
    name_scope,
    setitem,
)
from oarlock.static.callbacks import Print, py_func
from oarlock.static.executor import CompiledProgram, Executor
from oarlock.static.input_spec import InputSpec
from oarlock.static.program import (
    Program,
    default_main_program,
    default_startup_program,
    disable_static,
    enable_static,
    program_guard,
)
from oarlock.static.scope import Scope, global_scope, scope_guard
from oarlock.static.statistics import ExponentialMovingAverage, auc, ctr_metric_bundle
from oarlock.static.weight_norm import WeightNormParamAttr
from oarlock.support.missing import module_getattr

__all__ = [
    "BuildStrategy",
    "CompiledProgram",
    "Executor",
    "ExponentialMovingAverage",
    "InputSpec",
    "Parameter",
    "Print",
    "Program",
    "Scope",
    "Variable",
    "WeightNormParamAttr",
    "append_backward",
    "auc",
    "cpu_places",
    "create_global_var",
    "create_parameter",
    "ctr_metric_bundle",
    "cuda_places",
    "data",
    "default_main_program",
    "default_startup_program",
    "device_guard",
    "disable_static",
    "enable_static",
    "global_scope",
    "gradients",
    "name_scope",
    "program_guard",
    "py_func",
    "scope_guard",
    "setitem",
]

_reports_its_effects = True

_LOADING = (
    "save load load_inference_model load_program_state set_program_state deserialize_program deserialize_persistables"
    " save_to_file load_from_file save_vars load_vars"
)
_EXPORTING = "save_inference_model normalize_program serialize_program serialize_persistables"
__getattr__ = module_getattr(
    __name__,
    dict.fromkeys(_LOADING.split(), "oarlock.static.io")
    | dict.fromkeys(_EXPORTING.split(), "oarlock.static.inference_model")
    | {"accuracy": "oarlock.metric"},
)
