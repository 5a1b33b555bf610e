"""Every public name and argument of each release is still accepted.

Each folder here is a released commit. Its `surface.json` maps a name to its named parameters, marked with a trailing
"=" if optional and a leading "*" if keyword-only. `python tests/released/test_names.py` prints that of today's code.
"""

import importlib
import inspect
import json
from inspect import Parameter
from pathlib import Path

import pytest

import oarlock

HERE = Path(__file__).parent
ADDITIONS = ["jit.stats", "jit.explain", "jit.visualize", "compat.alias.install", "pir_utils.IrGuard"]
WHOLE_MODULES = ["extend", "extend.primitives", "pir"]
MISSING = object()


def resolve(dotted):
    found = oarlock
    for word in dotted.split("."):
        try:
            found = getattr(found, word)
        except AttributeError:
            try:
                found = importlib.import_module(f"{found.__name__}.{word}")
            except (AttributeError, ImportError):
                return MISSING
    return found


def parameters(value):
    try:
        return list(inspect.signature(value).parameters.values()) if callable(value) else []
    except (TypeError, ValueError):
        return []


def marked(parameter):
    prefix = "*" if parameter.kind is Parameter.KEYWORD_ONLY else ""
    return prefix + parameter.name + ("" if parameter.default is Parameter.empty else "=")


def named(value):
    return [marked(p) for p in parameters(value) if p.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)]


def breakage(value, old):
    """Why a call that the parameters `old` accepted could fail now."""
    if value is MISSING:
        return "is gone"
    new, kinds = named(value), {p.kind for p in parameters(value)}
    if {Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD} <= kinds:
        return None
    before, after = ([word.rstrip("=") for word in words if word[0] != "*"] for words in (old, new))
    if after[: len(before)] != before:
        return f"took {before}, and takes {after}"
    gone = {word.strip("*=") for word in old} - {word.strip("*=") for word in new}
    if gone and Parameter.VAR_KEYWORD not in kinds:
        return f"no longer takes {sorted(gone)}"
    required = {word.lstrip("*") for word in new if word[-1] != "="} - {word.lstrip("*") for word in old}
    return f"now requires {sorted(required)}" if required else None


@pytest.mark.parametrize("file", sorted(HERE.glob("*/surface.json")), ids=lambda file: file.parent.name)
def test_released_names_and_arguments_are_accepted(file):
    surface = json.loads(file.read_text())
    assert not {name: why for name, old in surface.items() if (why := breakage(resolve(name), old.split()))}


@pytest.mark.parametrize(
    ("now", "is_broken"),
    [
        (lambda x, axis=0, more=1, *, name=None: None, False),
        (lambda input, axis=0, *, name=None: None, True),
        (lambda x, axis, *, name=None: None, True),
        (lambda x, axis=0: None, True),
        (MISSING, True),
    ],
)
def test_a_changed_signature_is_noticed(now, is_broken):
    assert bool(breakage(now, ["x", "axis=", "*name="])) == is_broken


def todays_surface():
    names = ADDITIONS + [f"{module}.{name}" for module in WHOLE_MODULES for name in resolve(module).__all__]
    paddle = json.loads((HERE.parents[1] / "tools" / "paddle-3.3.1.json").read_text())
    for module, exports in paddle["members"].items():
        for name, members in exports.items():
            dotted = f"{module}.{name}".removeprefix("paddle.")
            names += [dotted, *(f"{dotted}.{member}" for member in members or ())]
    return {name: " ".join(named(value)) for name in sorted(names) if (value := resolve(name)) is not MISSING}


if __name__ == "__main__":
    print(json.dumps(todays_surface(), indent=0))
