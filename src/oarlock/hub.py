"""Models that a repository offers through the functions of its `hubconf.py`, which is code that gets run."""

from __future__ import annotations

import builtins
import contextlib
import hashlib
import importlib.util
import os
import re
import shutil
import sys
import urllib.parse
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from oarlock.core.platform.files import scratch_folder
from oarlock.device import device_guard
from oarlock.framework import io
from oarlock.support.download import download, is_url, unpack

__all__ = ["help", "list", "load", "load_state_dict_from_url"]

HUB_DIR = os.path.expanduser("~/.cache/paddle/hub")


class _Host(NamedTuple):
    archive_url: str
    default_branch: str


_HOSTS = {
    "github": _Host("https://github.com/{owner}/{name}/archive/{branch}.zip", "main"),
    "gitee": _Host("https://gitee.com/{owner}/{name}/repository/archive/{branch}.zip", "master"),
}
_REPOSITORY = re.compile(r"(?P<owner>[\w.-]+)/(?P<name>[\w.-]+)(?::(?P<branch>[\w./+-]+))?")
_DIGEST_IN_NAME = re.compile(r"-([0-9a-f]+)\.")


def _folder_of(repo_dir: str, source: str, force_reload: bool) -> Path:
    if source == "local":
        return Path(repo_dir)
    if source not in _HOSTS:
        raise ValueError(f"the source must be 'github', 'gitee' or 'local', not {source!r}")
    found = _REPOSITORY.fullmatch(repo_dir)
    if found is None:
        raise ValueError(f"{repo_dir!r} is not 'owner/name' or 'owner/name:branch'; a folder needs source='local'")
    parts = found.groupdict(_HOSTS[source].default_branch)
    folder = Path(HUB_DIR, "_".join(parts.values()).replace("/", "_"))
    if force_reload or not folder.is_dir():
        _fetch(_HOSTS[source].archive_url.format(**parts), folder)
    return folder


def _fetch(url: str, folder: Path) -> None:
    """The old copy stays until the new one is whole."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(folder.parent) as scratch:
        archive = scratch / "repository.zip"
        download(url, archive)
        if not zipfile.is_zipfile(archive):
            raise RuntimeError(f"{url} did not give a zip archive")
        contents = Path(unpack(archive))
        if folder.exists():
            shutil.rmtree(folder)
        contents.rename(folder)


@contextlib.contextmanager
def _configuration(repo_dir: str, source: str, force_reload: bool) -> Iterator[ModuleType]:
    """The repository's `hubconf`. Within the `with`, it can import the repository's other modules."""
    folder = os.path.abspath(_folder_of(repo_dir, source, force_reload))
    path = os.path.join(folder, "hubconf.py")
    spec = importlib.util.spec_from_file_location("hubconf", path)
    if spec is None or spec.loader is None or not os.path.isfile(path):
        raise RuntimeError(f"there is no hubconf.py in {folder}")
    module = sys.modules["hubconf"] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, folder)
    try:
        spec.loader.exec_module(module)
        if missing := [name for name in getattr(module, "dependencies", None) or () if not _is_installed(name)]:
            raise RuntimeError(f"{path} needs packages that are not installed: {', '.join(missing)}")
        yield module
    finally:
        sys.path.remove(folder)


def _is_installed(name: str) -> bool:
    return name in sys.modules or importlib.util.find_spec(name) is not None


def _entries(module: ModuleType) -> dict[str, Callable[..., Any]]:
    return {name: item for name, item in sorted(vars(module).items()) if callable(item) and not name.startswith("_")}


def _entry(module: ModuleType, name: str) -> Callable[..., Any]:
    if not isinstance(name, str):
        raise ValueError(f"a model is named by a string, not by a {type(name).__name__}")
    entries = _entries(module)
    if name not in entries:
        raise RuntimeError(f"{module.__file__} has no model {name!r}; it has {', '.join(entries)}")
    return entries[name]


def list(repo_dir: str, source: str = "github", force_reload: bool = False) -> builtins.list[str]:
    """The names of the models in a repository: "owner/name[:branch]", or with `source="local"` a folder."""
    with _configuration(repo_dir, source, force_reload) as module:
        return [*_entries(module)]


def help(repo_dir: str, model: str, source: str = "github", force_reload: bool = False) -> str | None:
    """A model's docstring."""
    with _configuration(repo_dir, source, force_reload) as module:
        return _entry(module, model).__doc__


def load(repo_dir: str, model: str, source: str = "github", force_reload: bool = False, **kwargs: object) -> Any:
    """Build a model, by calling its function with `kwargs`."""
    with _configuration(repo_dir, source, force_reload) as module:
        return _entry(module, model)(**kwargs)


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    check_hash: bool = False,
    file_name: str | None = None,
    map_location: str | None = None,
) -> Any:
    """Load a checkpoint, downloaded unless it is in `model_dir`, onto a device or, for "numpy", as arrays.

    With `check_hash`, the file's name must be `NAME-DIGITS.EXTENSION`, where the digits begin its SHA-256 sum.
    """
    name = file_name or Path(urllib.parse.urlsplit(url).path).name
    if not is_url(url) or name in ("", ".."):
        raise ValueError(f"{url!r} is not the HTTP or HTTPS address of a file")
    path = Path(model_dir or Path(HUB_DIR, "checkpoints"), name)
    if not path.is_file():
        download(url, path)
    if check_hash:
        _check_digest(path)
    gives_arrays = map_location in ("numpy", "np")
    with device_guard(None if gives_arrays else map_location):
        return io.load(unpack(path) if zipfile.is_zipfile(path) else path, return_numpy=gives_arrays)


def _check_digest(path: Path) -> None:
    found = _DIGEST_IN_NAME.search(path.name)
    if found is None:
        raise ValueError(f"check_hash needs a name such as 'model-0a1b2c3d.pdparams', not {path.name!r}")
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if not digest.startswith(found[1]):
        raise RuntimeError(f"{path} has the SHA-256 sum {digest}, not {found[1]}...; delete it to download it again")
