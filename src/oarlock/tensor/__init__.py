"""Every function of tensors. The top-level package exports them all, and most are also methods."""

import sys
import types
import typing as _typing

from oarlock.device.placement import placing_results
from oarlock.support.missing import module_getattr
from oarlock.tensor import (
    attribute,
    creation,
    interchange,
    linalg,
    logic,
    manipulation,
    math,
    methods,
    printing,
    random,
    reduction,
    search,
)
from oarlock.tensor.array import *  # noqa: F403
from oarlock.tensor.attribute import *  # noqa: F403
from oarlock.tensor.creation import *  # noqa: F403
from oarlock.tensor.creation import fill_constant as fill_constant
from oarlock.tensor.interchange import *  # noqa: F403
from oarlock.tensor.linalg import *  # noqa: F403
from oarlock.tensor.logic import *  # noqa: F403
from oarlock.tensor.manipulation import *  # noqa: F403
from oarlock.tensor.math import *  # noqa: F403
from oarlock.tensor.printing import *  # noqa: F403
from oarlock.tensor.random import *  # noqa: F403
from oarlock.tensor.reduction import *  # noqa: F403
from oarlock.tensor.search import *  # noqa: F403

if _typing.TYPE_CHECKING:  # mypy does not follow an `__all__` that is put together from others
    from oarlock.tensor.arithmetic import *  # noqa: F403
    from oarlock.tensor.choosing import *  # noqa: F403
    from oarlock.tensor.diagonals import *  # noqa: F403
    from oarlock.tensor.elementary import *  # noqa: F403
    from oarlock.tensor.folds import *  # noqa: F403
    from oarlock.tensor.gathering import *  # noqa: F403
    from oarlock.tensor.joining import *  # noqa: F403
    from oarlock.tensor.memory import *  # noqa: F403
    from oarlock.tensor.products import *  # noqa: F403
    from oarlock.tensor.scans import *  # noqa: F403
    from oarlock.tensor.shaping import *  # noqa: F403
    from oarlock.tensor.slicing import *  # noqa: F403
    from oarlock.tensor.sorting import *  # noqa: F403
    from oarlock.tensor.special import *  # noqa: F403
    from oarlock.tensor.statistics import *  # noqa: F403

_reports_its_effects = True

_MODULES = (attribute, creation, interchange, linalg, logic, manipulation, math, printing, random, reduction, search)
FUNCTIONS = methods.public_functions({name: getattr(module, name) for module in _MODULES for name in module.__all__})
"""The public functions by name. They replace the plain ones imported above, which are there for editors."""
FUNCTIONS.update({name: placing_results(FUNCTIONS[name]) for name in (*creation.__all__, *random.__all__)})

globals().update(FUNCTIONS)
methods.attach(FUNCTIONS)


class _TensorModule(types.ModuleType):
    """In Paddle, `tensor` is both this package and a function that makes a tensor."""

    __call__ = staticmethod(creation.as_tensor)


sys.modules[__name__].__class__ = _TensorModule


_ELSEWHERE = dict.fromkeys(
    "det eigh lu_solve matrix_exp matrix_norm matrix_rank svd svdvals triangular_solve vector_norm".split(),  # noqa: SIM905
    "oarlock.linalg",
) | {"create_parameter": "oarlock"}
"""Functions that Paddle also has in this package, and the modules that export ours."""


def _offer_every_function(module: types.ModuleType) -> None:
    """Paddle divides the functions among its modules in another way: its `tensor.math` has `sum`, for one."""
    otherwise = module_getattr(module.__name__, _ELSEWHERE)
    vars(module)["__getattr__"] = lambda name: FUNCTIONS[name] if name in FUNCTIONS else otherwise(name)


for _module in (attribute, creation, linalg, logic, manipulation, math, random, search):
    _offer_every_function(_module)

__getattr__ = module_getattr(__name__, _ELSEWHERE)
