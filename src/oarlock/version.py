"""The version of Paddle's API that this package follows."""

from __future__ import annotations

__all__ = ["commit", "cuda", "cudnn", "full_version", "major", "minor", "nccl", "patch", "rc", "show", "xpu"]

full_version = "3.3.1"
major, minor, patch = full_version.split(".")
rc = "0"
commit = "7688495538f4d6c1893f084dd238a402e8f68ab6"
"""The commit of Paddle's repository from which that version was released."""


def cuda() -> str:
    """The version of a GPU library that the package was built with: like Paddle's CPU build, "False"."""
    return "False"


cudnn = xpu = cuda


def nccl() -> str:
    """The version of NCCL that the package was built with: "0", for none."""
    return "0"


def show() -> None:
    """Print the version's parts."""
    parts = {"full_version": full_version, "major": major, "minor": minor, "patch": patch, "rc": rc}
    for key, value in (parts | {"cuda": cuda(), "cudnn": cudnn(), "nccl": nccl(), "xpu": xpu()}).items():
        print(f"{key}: {value}")
