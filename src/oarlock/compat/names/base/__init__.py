"""`paddle.base`: older spellings of public names."""

from oarlock.support.missing import module_getattr

_STATIC = (
    "CompiledProgram BuildStrategy Executor Program Scope Variable default_main_program default_startup_program"
    " global_scope name_scope program_guard scope_guard"
)
_TOP = "CPUPlace CUDAPlace ParamAttr Tensor get_flags in_dynamic_mode is_compiled_with_cuda set_flags"

__getattr__ = module_getattr(
    __name__,
    dict.fromkeys(_STATIC.split(), "oarlock.static")
    | dict.fromkeys(_TOP.split(), "oarlock")
    | {"DataFeeder": "oarlock.compat.names.base.data_feeder"},
)
