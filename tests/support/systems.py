"""How the systems that run the tests differ."""

import signal
import sys

import pytest

IS_WINDOWS = sys.platform == "win32"
INTERRUPTED_STATUS = 0xC000013A if IS_WINDOWS else -signal.SIGINT
"""That of a Python which Ctrl-C has ended."""


def windows_lacks(feature):
    return pytest.mark.skipif(IS_WINDOWS, reason=f"Windows has no {feature}")


needs_fork = windows_lacks("fork")
