"""Downloads, cached where Paddle caches them so that files already there are reused."""

from __future__ import annotations

import hashlib
import os
import shutil
import tarfile
import urllib.parse
import urllib.request
import zipfile
from collections.abc import Iterable
from pathlib import Path

from tqdm import tqdm

from oarlock.core.platform.files import scratch_folder

__all__ = ["WEIGHTS_HOME", "get_path_from_url", "get_weights_path_from_url", "is_url"]

WEIGHTS_HOME = os.path.expanduser("~/.cache/paddle/hapi/weights")
DATA_HOME = os.path.expanduser("~/.cache/paddle/dataset")
_TIMEOUT_SECONDS = 60


def is_url(path: str) -> bool:
    """Whether this is an HTTP or HTTPS address."""
    return path.startswith(("http://", "https://"))


def get_weights_path_from_url(url: str, md5sum: str | None = None) -> str:
    """The local copy of a weights file, downloaded if need be."""
    return get_path_from_url(url, WEIGHTS_HOME, md5sum)


def get_path_from_url(
    url: str,
    root_dir: str,
    md5sum: str | None = None,
    check_exist: bool = True,
    decompress: bool = True,
    method: str = "get",
) -> str:
    """Download a file into `root_dir` unless it is there. Returns its path, or that of what an archive held."""
    if method != "get":
        raise NotImplementedError(f"files are downloaded by method='get', not {method!r}")
    name = Path(urllib.parse.urlsplit(url).path).name
    if not is_url(url) or name in ("", ".."):
        raise ValueError(f"{url!r} is not the HTTP or HTTPS address of a file")
    path = Path(root_dir, name)
    if not (check_exist and path.is_file() and _has_checksum(path, md5sum)):
        download(url, path, md5sum)
    return unpack(path) if decompress and _is_archive(path) else str(path)


def _has_checksum(path: Path, md5sum: str | None) -> bool:
    return md5sum is None or md5_of(path) == md5sum.lower()


def md5_of(path: str | os.PathLike[str]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest()


def download(url: str, path: Path, md5sum: str | None = None) -> None:
    """Fetch a file. It appears at `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(path.parent) as folder:  # so that a broken download is never found later
        partial = folder / path.name
        try:
            with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response, partial.open("wb") as file:
                size = response.length
                with tqdm.wrapattr(file, "write", total=size, desc=path.name, disable=None) as counted:
                    shutil.copyfileobj(response, counted)
        except OSError as error:
            raise RuntimeError(f"cannot download {url} ({error}); you can put the file at {path} yourself") from error
        if size is not None and partial.stat().st_size != size:
            raise RuntimeError(f"the download of {url} ended after {partial.stat().st_size} of {size} bytes")
        if not _has_checksum(partial, md5sum):
            raise RuntimeError(f"the download of {url} does not have the MD5 sum {md5sum}")
        partial.replace(path)


def _is_archive(path: Path) -> bool:
    """Both the name and the contents must say so: `model.pth.tar` is a pickle, and an `.npz` is read as it is."""
    if path.suffix == ".zip":
        return zipfile.is_zipfile(path)
    return bool({".tar", ".tgz"} & set(path.suffixes)) and tarfile.is_tarfile(path)


def unpack(archive: str | os.PathLike[str]) -> str:
    """Extract a tar or zip archive beside itself, and return the path of what it held."""
    path = Path(archive)
    if tarfile.is_tarfile(path):
        with tarfile.open(path) as tarred:
            target, result = _destination(path, tarred.getnames())
            _extract(tarred, target)
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as zipped:
            target, result = _destination(path, zipped.namelist())
            zipped.extractall(target)
    else:
        raise TypeError(f"{path} is not a tar or zip archive")
    return str(result)


def _extract(archive: tarfile.TarFile, target: Path) -> None:
    """Nothing may land outside `target`."""
    if hasattr(tarfile, "data_filter"):
        return archive.extractall(target, filter="data")
    for member in archive:  # before Python 3.11.4
        name = Path(member.name)
        if not (member.isfile() or member.isdir()) or name.is_absolute() or ".." in name.parts:
            raise tarfile.ExtractError(f"{member.name!r} is not a plain file or folder inside the archive")
        archive.extract(member, target, set_attrs=False)


def _destination(archive: Path, members: list[str]) -> tuple[Path, Path]:
    """Where to extract, and what to return: an archive without a single top entry gets a folder of its own."""
    tops = {parts[0] for member in members if (parts := Path(member).parts)}
    if len(tops) == 1 and not tops & {"..", "/"}:
        return archive.parent, archive.parent / tops.pop()
    return archive.with_suffix(""), archive.with_suffix("")


def first_endpoints(endpoints: Iterable[str]) -> set[str]:
    """One `host:port` of each host, the same for every trainer: those that download for their machine."""
    return set({endpoint.partition(":")[0]: endpoint for endpoint in sorted(endpoints, reverse=True)}.values())


_decompress, _get_unique_endpoints = unpack, first_endpoints  # the names under which projects import them
