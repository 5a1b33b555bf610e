"""Counts how much of Paddle's public API exists.

    python tools/census.py check [--list] [--at-least 0.85]
    python tools/census.py record    # with Paddle itself, to write the file of its names

A module is public if no part of its dotted name is private and its source assigns a non-empty `__all__`. A class's
members are its public ones, except those that it inherits from another exported class or from outside Paddle.
"""

import argparse
import ast
import importlib
import inspect
import json
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

NAMES = Path(__file__).with_name("paddle-3.3.1.json")
OUT_OF_SCOPE = [
    "api_tracer", "cost_model", "device.custom_device", "device.default_backend", "device.gpgpu_backend", "device.xpu",
    "distributed.fsdp", "distributed.passes", "distributed.ps", "distributed.rpc", "incubate.asp", "incubate.autotune",
    "incubate.cc", "incubate.distributed", "incubate.xpu", "sysconfig", "utils.cpp_extension",
]  # fmt: skip
"""Other makers' hardware, parameter servers, and extensions in C++."""
MISSING = object()


@dataclass
class Tally:
    """Whether each thing exists, by its name."""

    exists: dict[str, bool] = field(default_factory=dict)

    @property
    def missing(self) -> list[str]:
        return [name for name, exists in self.exists.items() if not exists]

    @property
    def share(self) -> float:
        return sum(self.exists.values()) / len(self.exists)

    def __str__(self) -> str:
        return f"{sum(self.exists.values()):,} of {len(self.exists):,}" if self.exists else ""


@dataclass
class Census:
    names: dict[str, Tally] = field(default_factory=dict)
    """For each module, its public names."""
    members: dict[str, Tally] = field(default_factory=dict)
    """For each module, the members of its classes that exist."""
    all_names: Tally = field(default_factory=Tally)
    all_members: Tally = field(default_factory=Tally)
    """A class that two modules export counts once."""
    homes: Tally = field(default_factory=Tally)
    """Whether each name that exists can be imported from the module that defines it in Paddle."""

    @property
    def totals(self) -> dict[str, Tally]:
        return {
            "Public names": self.all_names,
            "Public members of the classes that exist": self.all_members,
            "Names that exist, importable from the module where Paddle defines them": self.homes,
        }


def look_up(owner: object, name: str) -> object:
    try:
        return getattr(owner, name)
    except Exception:  # a property or a lazy import can raise anything
        return MISSING


def module_named(dotted: str) -> object:
    """The module, by import or else as a chain of attributes."""
    try:
        return importlib.import_module(dotted)
    except ImportError:
        parent, _, last = dotted.rpartition(".")
        return look_up(module_named(parent), last) if parent else MISSING


def is_importable(place: str) -> bool:
    module, _, name = place.partition(":")
    try:
        return look_up(importlib.import_module(module), name) is not MISSING
    except ImportError:
        return False


def take() -> Census:
    """Look for each of Paddle's names under the alias, which this installs."""
    from oarlock.compat import alias

    alias.install()
    paddle, census, class_names = json.loads(NAMES.read_text()), Census(), {}
    for dotted, exports in paddle["members"].items():
        module = module_named(dotted)
        names, members = census.names[dotted], census.members[dotted] = Tally(), Tally()
        for name, member_names in exports.items():
            value, path = look_up(module, name), f"{dotted}.{name}"
            names.exists[name] = census.all_names.exists[path] = value is not MISSING
            if value is MISSING:
                continue
            for member in member_names or ():
                members.exists[f"{name}.{member}"] = exists = look_up(value, member) is not MISSING
                census.all_members.exists[f"{class_names.setdefault(value, path)}.{member}"] = exists
            if place := paddle["homes"][path]:
                census.homes.exists[place] = is_importable(place)
    return census


def declares_exports(source: Path) -> bool:
    """Whether a file gives `__all__` anything but an empty list. Reading it first avoids importing scripts."""
    for node in ast.parse(source.read_text(encoding="utf-8")).body:
        targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
        if any(getattr(target, "id", None) == "__all__" for target in targets) and getattr(node.value, "elts", True):
            return True
    return False


def public_modules(root: Path) -> Iterator[str]:
    left_out = tuple(f"paddle.{name}." for name in OUT_OF_SCOPE)
    for source in sorted(root.rglob("*.py")):
        parts = [part for part in source.relative_to(root.parent).with_suffix("").parts if part != "__init__"]
        dotted = ".".join(parts)
        if "._" not in dotted and not f"{dotted}.".startswith(left_out) and declares_exports(source):
            yield dotted


def home(value: object) -> str | None:
    """Where Paddle defines a function or class, if it can be imported from there under its own name."""
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if not (isinstance(module, str) and module.startswith("paddle.") and isinstance(name, str)):
        return None
    return f"{module}:{name}" if getattr(sys.modules.get(module), name, None) is value else None


def members_of(value: object, exported: set[int]) -> list[str] | None:
    if not inspect.isclass(value):
        return None
    own, counted_elsewhere = set(vars(value)), set()
    for base in value.__mro__[1:]:
        if id(base) in exported or not getattr(base, "__module__", "").startswith("paddle"):
            counted_elsewhere.update(dir(base), vars(base))
        own.update(vars(base))
    return sorted(name for name in own - counted_elsewhere if not name.startswith("_"))


def exports_of(dotted: str) -> dict[str, object]:
    try:
        module = importlib.import_module(dotted)
    except Exception as error:
        print(f"left out {dotted}: {type(error).__name__}", file=sys.stderr)
        return {}
    values = {name: look_up(module, name) for name in sorted(module.__all__) if not name.startswith("_")}
    return {name: value for name, value in values.items() if value is not MISSING}


def record() -> None:
    import paddle

    assert "oarlock" not in sys.modules, "record under Paddle only"
    modules = public_modules(Path(paddle.__file__).parent)
    exports = {dotted: values for dotted in modules if (values := exports_of(dotted))}
    exported = {id(value) for values in exports.values() for value in values.values()}
    members = {
        dotted: {name: members_of(value, exported) for name, value in values.items()}
        for dotted, values in exports.items()
    }
    homes = {f"{dotted}.{name}": home(value) for dotted, values in exports.items() for name, value in values.items()}
    NAMES.write_text(json.dumps({"members": members, "homes": homes}, separators=(",", ":")) + "\n")


def check(at_least: float, lists: bool) -> int:
    totals = take().totals
    for what, tally in totals.items():
        print(f"{what}: {tally} ({tally.share:.1%})")
        if lists:
            print(*[f"    {name}\n" for name in tally.missing], sep="", end="")
    return 0 if all(tally.share >= at_least for tally in totals.values()) else 1


def main() -> int | None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=["check", "record"])
    parser.add_argument("--at-least", type=float, default=0.0, metavar="FRACTION", help="fail below this share of each")
    parser.add_argument("--list", action="store_true", help="print all that is missing")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    return record() if options.mode == "record" else check(options.at_least, options.list)


if __name__ == "__main__":
    sys.exit(main())
