"""The version of Paddle's API that this package follows."""

from __future__ import annotations

__all__ = [
    "cinn", "commit", "cuda", "cuda_archs", "cudnn", "full_version", "hip", "major", "minor", "mkl", "nccl", "patch",
    "rc", "show", "tensorrt", "xpu", "xpu_xccl", "xpu_xhpc", "xpu_xre",
]  # fmt: skip

_reports_its_effects = True

full_version = "3.3.1"
major, minor, patch = full_version.split(".")
rc = "0"
commit = "7688495538f4d6c1893f084dd238a402e8f68ab6"
"""The commit of Paddle's repository from which that version was released."""
is_tagged = True

# The package is built with none of these libraries. Each says so as in Paddle's CPU build.
cuda_version = cudnn_version = cinn_version = xpu_xre_version = xpu_xccl_version = xpu_xhpc_version = "False"
nccl_version = "0"
tensorrt_version = "None"
hip = hip_version = None
with_mkl = "OFF"


def cuda() -> str:
    """The version of a library that the package was built with: "False", for none."""
    return cuda_version


cudnn = cinn = xpu = xpu_xre = xpu_xccl = xpu_xhpc = cuda


def nccl() -> str:
    """The version of NCCL that the package was built with: "0", for none."""
    return nccl_version


def tensorrt() -> str:
    """The version of TensorRT that the package was built with: "None"."""
    return tensorrt_version


def mkl() -> str:
    """Whether the package was built with MKL: "OFF"."""
    return with_mkl


def cuda_archs() -> list[int]:
    """The GPU architectures for which the package holds code: none, as it compiles when it runs."""
    return []


def show() -> None:
    """Print the version's parts."""
    parts = {"full_version": full_version, "major": major, "minor": minor, "patch": patch, "rc": rc}
    for key, value in (parts | {"cuda": cuda(), "cudnn": cudnn(), "nccl": nccl(), "xpu": xpu()}).items():
        print(f"{key}: {value}")
