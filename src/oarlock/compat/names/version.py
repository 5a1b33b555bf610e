"""The release of Paddle whose API oarlock has."""

from oarlock.utils.helpers import API_LEVEL

full_version = API_LEVEL
major, minor, patch = API_LEVEL.split(".")
rc = "0"
is_tagged = True
commit = "oarlock"
cuda_version = cudnn_version = xpu_xre_version = "False"
with_mkl = "OFF"


def cuda() -> str:
    """The string "False", as in Paddle's CPU builds."""
    return "False"


cudnn = xpu = xpu_xre = xpu_xccl = xpu_xhpc = cinn = tensorrt = cuda


def show() -> None:
    """Print the version."""
    print(f"full_version: {full_version}\nmajor: {major}\nminor: {minor}\npatch: {patch}\nrc: {rc}")
