"""`oarlock run`: become a fresh Python that has the import alias, so that all else is exactly as under `python`.

Flags of this command reach the script, and its children, through `environment`.
"""

from __future__ import annotations

import argparse
import os
import sys
import sysconfig
from pathlib import Path

from oarlock.cli.arguments import output_file
from oarlock.compat.alias import aliased_environment
from oarlock.core.platform.processes import become


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "oarlock run [options] (SCRIPT | COMMAND | -m MODULE | -c CODE) [ARGS ...]"
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("-m", dest="kind", action="store_const", const="-m", help="run a module, as `python -m` does")
    kind.add_argument("-c", dest="kind", action="store_const", const="-c", help="run code, as `python -c` does")
    parser.add_argument("--nproc", type=int, metavar="N", help="run N ranks on this machine, for data parallelism")
    parser.add_argument("--profile", action="store_true", help="time each kernel, and write a Chrome trace at exit")
    parser.add_argument(
        "--trace",
        type=output_file(".json"),
        metavar="FILE",
        help="--profile, with the trace here, not in oarlock-trace.json",
    )
    parser.add_argument("--compile", action="store_true", help="convert the layers that are called again and again")
    parser.add_argument("--explain", action="store_true", help="at exit, print what each converted function did")
    parser.add_argument("program", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGS ...]", help="what to run")


def environment(options: argparse.Namespace) -> dict[str, str]:
    variables = aliased_environment(os.environ)
    if options.compile:
        variables["OARLOCK_COMPILE"] = "1"
    if options.explain:
        variables["OARLOCK_EXPLAIN"] = "1"
    home = Path(__file__).parents[2]
    if home == Path.cwd():  # `python -m oarlock` found us there, and a script's Python would not
        variables["PYTHONPATH"] += os.pathsep + str(home)
    if options.profile or options.trace:
        trace = Path(options.trace or "oarlock-trace.json").absolute()
        variables["OARLOCK_PROFILE"] = str(trace.with_stem(trace.stem + "-{pid}") if options.nproc else trace)
    return variables


def _interpreter_flags() -> list[str]:
    """Those that this Python was started with, as in `python -u -m oarlock run`."""
    flags = [f"-W{option}" for option in sys.warnoptions] + ["-O"] * sys.flags.optimize
    flags += [f"-X{name}" if value is True else f"-X{name}={value}" for name, value in sys._xoptions.items()]
    switches = {
        "-B": sys.flags.dont_write_bytecode,
        "-s": sys.flags.no_user_site,
        "-u": getattr(sys.stdout, "write_through", False),
    }
    return flags + [flag for flag, is_on in switches.items() if is_on]


def _script(name: str) -> str:
    """A script's path: the name itself, or else that of a command which a package installed beside this Python."""
    if os.path.isfile(name) or os.path.isfile(os.path.join(name, "__main__.py")) or os.path.dirname(name):
        return name
    folders = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user"))]
    commands = [Path(folder, name + suffix) for folder in folders for suffix in ("", ".exe")]  # Python runs both kinds
    return next((str(command) for command in commands if command.is_file()), name)


def main(options: argparse.Namespace) -> int:
    if not options.program:
        options.parser.error("name a script, or a module after -m")
    if not options.kind:
        options.program[0] = _script(options.program[0])
    command = [sys.executable, *_interpreter_flags(), *([options.kind] if options.kind else []), *options.program]
    variables = environment(options)
    if options.nproc is not None:
        from oarlock.comm.launcher import on_ranks

        script = options.program[0]
        if not options.kind and not script.startswith("-") and not os.path.exists(script):
            options.parser.error(f"no such script: {script}")
        try:
            command, variables = on_ranks(options.nproc, command, variables)
        except (ImportError, ValueError) as error:
            options.parser.error(str(error))
    become(command, variables)
