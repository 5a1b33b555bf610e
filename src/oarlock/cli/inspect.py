"""`oarlock inspect`: what a saved model takes, gives and is made of."""

from __future__ import annotations

import argparse
import collections
import sys

from oarlock.cli.arguments import add_model
from oarlock.formats.errors import FormatError
from oarlock.formats.models import StoredModel, read_model
from oarlock.interop.translation import unsupported_operations


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)


def _printable(name: str) -> str:
    """A name from the file must not be able to steer the terminal."""
    return name if name.isprintable() else ascii(name)


def _table(title: str, rows: list[tuple[str, object]]) -> list[str]:
    width = max([len(_printable(name)) for name, _ in rows], default=0)
    return ["", title, *[f"  {_printable(name):<{width}}  {value}" for name, value in rows]]


def describe(model: StoredModel) -> str:
    program, arrays = model.program, model.weights.values()
    version = ".".join(str(program.version // unit % 1000) for unit in (10**6, 10**3, 1))
    kind = f"legacy ProgramDesc, Paddle {version}" if program.is_legacy else f"PIR JSON, version {program.version}"
    counts, unsupported = collections.Counter(op.name for op in program.body.walk()), unsupported_operations(program)
    size, megabytes = sum(array.size for array in arrays), sum(array.nbytes for array in arrays) / 1e6
    lines = [f"{_printable(program.source)} ({kind})", f"{size:,} weights in {len(arrays)} tensors, {megabytes:.2f} MB"]
    for title, ports in (("Inputs", program.inputs), ("Outputs", program.outputs)):
        lines += _table(title, [(name, program.types.get(variable)) for name, variable in ports])
    lines += _table(f"Operations ({counts.total()})", list(counts.most_common()))
    if unsupported:
        return "\n".join(lines + _table("Operations that oarlock cannot run", list(unsupported.most_common())))
    return "\n".join([*lines, "", "oarlock can run every operation."])


def main(options: argparse.Namespace) -> int:
    """The status is 1 if the model cannot be read, or has operations that cannot be run."""
    try:
        model = read_model(options.model)
    except (FormatError, OSError) as error:
        print(f"oarlock inspect: {error}", file=sys.stderr)
        return 1
    print(describe(model))
    return int(bool(unsupported_operations(model.program)))
