"""The alias for a whole Python environment: one line in a `.pth` file, which Python runs at each start."""

from __future__ import annotations

import importlib.metadata
import sys
import sysconfig
from pathlib import Path

# `site` adds folders in the order of the files' names, and ours may need that of an editable install.
_FILE_NAME = "zz-oarlock-alias.pth"
_LINE = (
    "import importlib.util as u, os;"
    " s = os.environ.get('OARLOCK_ALIAS') != '0' and u.find_spec('oarlock');"
    " path = s and s.origin and os.path.join(os.path.dirname(s.origin), 'compat', 'alias.py');"
    " s = path and u.spec_from_file_location('_oarlock_alias', path);"
    " s and (s.loader.exec_module(m := u.module_from_spec(s)), m.install())\n"
)
"""It does nothing once oarlock is uninstalled, and does not import it."""


def switch_file() -> Path:
    return Path(sysconfig.get_path("purelib"), _FILE_NAME)


def is_on() -> bool:
    return switch_file().exists()


def turn_on() -> None:
    switch_file().write_text(_LINE, encoding="ascii")


def turn_off() -> None:
    switch_file().unlink(missing_ok=True)


def real_paddle() -> str | None:
    """The name and version of PaddlePaddle itself, if it is installed here."""
    for found in importlib.metadata.distributions(path=list(sys.path)):  # the alias answers only for `sys.path` itself
        if (found.name or "").lower().replace("_", "-") in ("paddlepaddle", "paddlepaddle-gpu", "paddlepaddle-xpu"):
            return f"{found.name} {found.version}"
    return None
