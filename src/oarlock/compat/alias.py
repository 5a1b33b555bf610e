"""Makes `import paddle` give oarlock's own module objects.

Every Python under `oarlock run` loads this file at start-up, so it imports only the standard library.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType

_PRIVATE = "oarlock.compat.names"


def _parts(package: str, names: str) -> dict[str, str]:
    """Modules of one of Paddle's packages, whose public names our package of the same name exports.

    Importing one binds its name in the package, so none may be the name of a function there.
    """
    return {f"paddle.{package}.{name}": f"oarlock.{package}" for name in names.split()}


MOVED = {
    "paddle.paddle": "oarlock",
    "paddle.framework.core": f"{_PRIVATE}.base.core",
    "paddle.base.libpaddle": f"{_PRIVATE}.base.core",
    "paddle.base.unique_name": "oarlock.utils.unique_name",
    "paddle.base.backward": "oarlock.static",
    "paddle.base.executor": "oarlock.static",
    "paddle.base.param_attr": "oarlock.framework.param_attr",
    "paddle.autograd.ir_backward": "oarlock.autograd.derivatives",
    "paddle.framework.random": f"{_PRIVATE}._random",
    "paddle.jit.api": "oarlock.jit",
    "paddle.jit.translated_layer": f"{_PRIVATE}._translated_layer",
    "paddle.jit.pir_translated_layer": f"{_PRIVATE}._translated_layer",
    "paddle.io.dataloader": "oarlock.io",
    "paddle.io.dataloader.batch_sampler": "oarlock.io",
    "paddle.io.reader": "oarlock.io.loader",
    **{f"paddle.optimizer.{name}": "oarlock.optimizer.algorithms" for name in ("adam", "adamw", "momentum", "sgd")},
    **_parts("optimizer", "adadelta adagrad adamax asgd lamb nadam radam rmsprop rprop"),
    **_parts("autograd", "autograd backward_mode"),
    **_parts("nn", "decode layer.distance"),
    **_parts("nn.functional", "distance extension input"),
    **_parts("static", "input"),
    **_parts("nn.utils", "spectral_norm_hook transform_parameters weight_norm_hook"),
    **_parts("vision.models", "mobilenetv1 mobilenetv2 mobilenetv3"),
    **_parts("tensor", "ops stat to_string"),
    **_parts("sparse", "binary creation multiary unary"),
    **_parts("distribution", "bernoulli beta binomial categorical cauchy chi2 dirichlet distribution exponential"),
    **_parts("distribution", "gamma geometric gumbel independent kl laplace lognormal multinomial multivariate_normal"),
    **_parts("distribution", "normal poisson student_t transformed_distribution uniform"),
}
"""Paddle's modules whose contents we keep elsewhere."""


def _exists(name: str) -> bool:
    try:
        return name in sys.modules or importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:
        return False


def target_of(name: str) -> str | None:
    """The name of our module that stands for one of Paddle's."""
    if name.partition(".")[0] != "paddle" or not _exists("oarlock"):
        return None
    for old, new in MOVED.items():
        if (name + ".").startswith(old + ".") and _exists(moved := new + name.removeprefix(old)):
            return moved
    rest = name.removeprefix("paddle")
    return next((home + rest for home in ("oarlock", _PRIVATE) if _exists(home + rest)), None)


class _Loader:
    def __init__(self, target: ModuleSpec) -> None:
        self.target = target

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, stand_in: ModuleType) -> None:
        sys.modules[stand_in.__name__] = importlib.import_module(self.target.name)
        if stand_in.__name__ == "paddle":
            importlib.import_module(_PRIVATE).attach()
        # Importing a submodule rebinds its name in its package, which may have given that name to a function.
        for name, module in list(sys.modules.items()):
            if name.startswith("oarlock.") and not name.startswith("oarlock.compat"):
                alias = "paddle" + name.removeprefix("oarlock")
                if alias not in MOVED:
                    sys.modules.setdefault(alias, module)

    def get_code(self, name: str) -> CodeType | None:
        """For `python -m paddle.something`."""
        return self.target.loader.get_code(self.target.name)  # type: ignore[union-attr]


class PaddleFinder:
    """Answers for `paddle` and everything below it."""

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        ours = target_of(name)
        found = importlib.util.find_spec(ours) if ours else None
        if found is None:
            return None
        spec = ModuleSpec(name, _Loader(found), origin=found.origin)  # type: ignore[arg-type]
        spec.submodule_search_locations = found.submodule_search_locations
        return spec


def is_installed() -> bool:
    return any(type(finder).__name__ == PaddleFinder.__name__ for finder in sys.meta_path)


def install() -> None:
    """From now on, `import paddle` in this process gives oarlock."""
    if is_installed():
        return
    if "paddle" in sys.modules:
        raise RuntimeError("paddle is already imported; install the alias before anything imports it")
    sys.meta_path.insert(0, PaddleFinder())


def aliased_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """A copy of `environment` in which every Python that has oarlock starts with the alias installed."""
    startup = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
    others = environment["PYTHONPATH"].split(os.pathsep) if environment.get("PYTHONPATH") else []
    return {**environment, "PYTHONPATH": os.pathsep.join([startup, *[path for path in others if path != startup]])}
