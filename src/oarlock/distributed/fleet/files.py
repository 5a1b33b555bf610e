"""The local file system, behind the interface that Paddle gives to remote ones."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

__all__ = ["LocalFS"]

_reports_its_effects = False  # it uses files


class LocalFS:
    is_file, is_dir, is_exist = staticmethod(os.path.isfile), staticmethod(os.path.isdir), staticmethod(os.path.exists)

    def need_upload_download(self) -> bool:
        return False

    def ls_dir(self, fs_path: str) -> tuple[list[str], list[str]]:
        """The names of the folders in a folder, and those of the files. Nothing, if it does not exist."""
        _, folders, files = next(os.walk(fs_path), ("", [], []))
        return folders, files

    def list_dirs(self, fs_path: str) -> list[str]:
        return self.ls_dir(fs_path)[0]

    def mkdirs(self, fs_path: str) -> None:
        os.makedirs(fs_path, exist_ok=True)

    def touch(self, fs_path: str, exist_ok: bool = True) -> None:
        Path(fs_path).touch(exist_ok=exist_ok)

    def rename(self, fs_src_path: str, fs_dst_path: str) -> None:
        os.rename(fs_src_path, fs_dst_path)

    def delete(self, fs_path: str) -> None:
        """Remove a file, or a folder with all that is in it, if it exists."""
        if os.path.isdir(fs_path):
            shutil.rmtree(fs_path)
        else:
            Path(fs_path).unlink(missing_ok=True)

    def cat(self, fs_path: str) -> str:
        """A file's text. Nothing, if it does not exist."""
        return Path(fs_path).read_text("utf-8") if os.path.isfile(fs_path) else ""

    def upload(self, local_path: str, fs_path: str) -> None:
        """Copy a file or a folder: into `fs_path` if that is a folder, or else under that name."""
        source, target = Path(local_path), Path(fs_path)
        target = target / source.name if target.is_dir() else target
        if source.is_dir():
            shutil.copytree(source, target)
        else:
            shutil.copyfile(source, target)

    def upload_dir(self, local_dir: str, dest_dir: str) -> None:
        """Copy a folder into another, which is made if need be."""
        self.mkdirs(dest_dir)
        self.upload(local_dir, dest_dir)

    def download(self, fs_path: str, local_path: str) -> None:
        """`upload`, as both ends are here."""
        self.upload(fs_path, local_path)

    def mv(self, src_path: str, dst_path: str, overwrite: bool = False, test_exists: bool = False) -> None:
        """`rename`, which replaces something only if told to. It always tests what exists."""
        if not os.path.exists(src_path):
            raise FileNotFoundError(f"{src_path} does not exist")
        if overwrite:
            self.delete(dst_path)
        if os.path.exists(dst_path):
            raise FileExistsError(f"{dst_path} exists already")
        self.rename(src_path, dst_path)
