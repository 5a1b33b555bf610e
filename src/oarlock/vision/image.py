"""Reading image files."""

from __future__ import annotations

import importlib
import os
from types import ModuleType
from typing import Any, BinaryIO

import numpy as np

from oarlock.core.conversion import as_tensor
from oarlock.core.tensor import Array

_backend = "pil"


def pillow(module: str = "Image") -> ModuleType:
    """A module of Pillow, which is optional."""
    try:
        return importlib.import_module(f"PIL.{module}")
    except ImportError as error:
        raise ImportError("this needs Pillow: pip install pillow") from error


def chosen_backend(backend: str | None) -> str:
    if backend not in (None, "pil", "cv2", "tensor"):
        raise ValueError(f"the image backend must be 'pil', 'cv2' or 'tensor', not {backend!r}")
    return backend or _backend


def set_image_backend(backend: str) -> None:
    """Choose whether datasets give Pillow images ("pil"), arrays ("cv2") or tensors. OpenCV is never needed."""
    global _backend
    _backend = chosen_backend(backend)


def get_image_backend() -> str:
    """The name given to `set_image_backend`."""
    return _backend


def from_pixels(pixels: Array, backend: str) -> Any:
    """A channels-last array as the backend's kind of image."""
    if backend == "pil":
        return pillow().fromarray(pixels)
    return as_tensor(np.atleast_3d(pixels).transpose(2, 0, 1)) if backend == "tensor" else pixels


def image_load(path: str | os.PathLike[str] | BinaryIO, backend: str | None = None) -> Any:
    """An image file as a Pillow image, a BGR array (as OpenCV orders it) or an RGB tensor."""
    backend = chosen_backend(backend)
    with pillow().open(path) as image:
        image.load()
        if backend == "pil":
            return image
        pixels = np.array(image.convert("RGB"))
    return pixels[..., ::-1].copy() if backend == "cv2" else from_pixels(pixels, backend)
