"""The `oarlock` command. Each subcommand is a module with `add_arguments(parser)` and `main(options)`."""

from __future__ import annotations

import argparse
import importlib
import io
import sys
from collections.abc import Sequence

from oarlock.version import full_version

COMMANDS = {
    "run": "run a Paddle script, with `import paddle` giving oarlock",
    "alias": "make `import paddle` give oarlock throughout this Python environment, or stop that",
    "inspect": "describe a saved model: its inputs, outputs, size and operations",
    "convert": "write a saved model as ONNX, or in the PIR format of Paddle 3",
    "compile": "fill the cache with a saved model's machine code, so that a predictor starts at once",
    "view": "write a page that shows a saved model's IR, fused kernels and times",
    "doctor": "report the CPU, threads, cache and extras, and check that compiled code works",
    "demo": "train a small CNN on real MNIST digits",
    "check": "list the Paddle names in a project that oarlock lacks, without running it",
}

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows has a code page, which may lack a path's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser(
        prog="oarlock", description="Train and run Paddle models in generated native code."
    )
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if arguments[:1] == [name]:  # only the chosen one is imported
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(main=module.main, parser=command)
    options = parser.parse_args(arguments)
    if options.version:
        from importlib import metadata  # slow to import

        print(f"oarlock {metadata.version('oarlock')} (Paddle API {full_version})")
        return 0
    if options.command is None:
        parser.error("choose a command: " + ", ".join(COMMANDS))
    try:
        status: int = options.main(options)
        return status
    except KeyboardInterrupt:
        return _INTERRUPTED
