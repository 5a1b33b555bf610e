"""`oarlock alias`: make `import paddle` give oarlock in every Python of this environment."""

from __future__ import annotations

import argparse
import sys

from oarlock.compat import environment


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["on", "off", "status"])


def _report() -> str:
    paddle = environment.real_paddle()
    if not environment.is_on():
        meaning = f"gives {paddle}" if paddle else "fails, as Paddle is not installed"
        return f"The alias is off in {sys.prefix}: outside `oarlock run`, `import paddle` {meaning}."
    report = f"The alias is on in {sys.prefix}: `import paddle` gives oarlock in every Python that starts from now on."
    if paddle:
        report += (
            f"\n{paddle} is installed here too. Its files are untouched, but nothing can import it"
            " until `oarlock alias off`, or unless OARLOCK_ALIAS=0 is set."
        )
    return report


def main(options: argparse.Namespace) -> int:
    try:
        if options.action == "on":
            environment.turn_on()
        elif options.action == "off":
            environment.turn_off()
    except OSError as error:
        options.parser.error(
            f"cannot change {environment.switch_file()}: {error.strerror}; use a virtual environment, or `oarlock run`"
        )
    print(_report())
    return 0
