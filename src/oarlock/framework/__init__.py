"""Parameters, and what layers and programs need to create them."""

from oarlock.core.settings import get_default_dtype, set_default_dtype
from oarlock.framework.mode import in_dynamic_mode, in_dynamic_or_pir_mode, in_pir_mode, use_pir_api
from oarlock.framework.param_attr import ParamAttr
from oarlock.framework.parameter import EagerParamBase, LazyGuard, Parameter, create_parameter
from oarlock.support.missing import module_getattr

__all__ = [
    "EagerParamBase",
    "LazyGuard",
    "ParamAttr",
    "Parameter",
    "create_parameter",
    "get_default_dtype",
    "in_dynamic_mode",
    "in_dynamic_or_pir_mode",
    "in_pir_mode",
    "set_default_dtype",
    "use_pir_api",
]

_reports_its_effects = True


__getattr__ = module_getattr(__name__)
