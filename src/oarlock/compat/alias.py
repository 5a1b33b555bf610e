"""Makes `import paddle` give oarlock's own module objects.

Every Python under the alias loads this file at start-up, by its path, so it imports little and nothing of ours.
"""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from importlib.metadata import Distribution, DistributionFinder

STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


class _Loader:
    def __init__(self, target: ModuleSpec | None) -> None:
        self.target = target

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, stand_in: ModuleType) -> None:
        from oarlock.compat import layout

        layout.attach()
        layout.publish(stand_in.__name__)

    def get_code(self, name: str) -> CodeType | None:
        """For `python -m paddle.something`."""
        return self.target.loader.get_code(self.target.name) if self.target else None  # type: ignore[union-attr]


def _spec(name: str, target: ModuleSpec | None) -> ModuleSpec:
    spec = ModuleSpec(name, _Loader(target), origin=target and target.origin)  # type: ignore[arg-type]
    spec.submodule_search_locations = target.submodule_search_locations if target else []
    return spec


def _paddle_distribution() -> Distribution:
    from importlib.metadata import Distribution
    from pathlib import Path

    class PaddleDistribution(Distribution):
        name = "paddlepaddle"  # so that listing distributions does not import oarlock

        def read_text(self, filename: str) -> str | None:
            if filename != "METADATA":
                return "paddle\n" if filename == "top_level.txt" else None
            from oarlock.version import full_version

            return f"Metadata-Version: 2.1\nName: {self.name}\nVersion: {full_version}\nRequires-Dist: oarlock\n"

        def locate_file(self, path: str | os.PathLike[str]) -> Path:
            return Path(STARTUP).parents[2] / path

    return PaddleDistribution()


class PaddleFinder:
    """Answers for `paddle` and everything below it, and for the distribution `paddlepaddle`."""

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if name == "paddle":
            ours = importlib.util.find_spec("oarlock")
            return ours and _spec(name, ours)
        if not name.startswith("paddle.") or "oarlock.compat.layout" not in sys.modules:
            return None
        from oarlock.compat import layout

        if not layout.exists(name):
            return None
        found = layout.target_of(name)
        return _spec(name, importlib.util.find_spec(found) if found else None)

    def find_distributions(self, context: DistributionFinder.Context | None = None) -> Iterator[Distribution]:
        # pip asks about one folder at a time, and must not take us for something that it could uninstall.
        asked = context is None or (context.path is sys.path and (context.name or "").lower() in ("", "paddlepaddle"))
        if asked and importlib.util.find_spec("oarlock"):
            yield _paddle_distribution()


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
    others = environment["PYTHONPATH"].split(os.pathsep) if environment.get("PYTHONPATH") else []
    return {**environment, "PYTHONPATH": os.pathsep.join([STARTUP, *[path for path in others if path != STARTUP]])}
