"""The kinds of image: Pillow images, channels-last arrays, and channels-first tensors, which may be batches."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.conversion import as_tensor, astype, inexact
from oarlock.core.tensor import Array, Tensor
from oarlock.nn.functional.resizing import clamped
from oarlock.vision.image import pillow

if TYPE_CHECKING:
    from PIL.Image import Image as PillowImage
    from typing_extensions import TypeIs

AnyImage: TypeAlias = "PillowImage | Array | Tensor"
Image = TypeVar("Image", "PillowImage", Array, Tensor)
"""An image of any kind. A function that also returns `Image` keeps the kind."""
Pixels = TypeVar("Pixels", Array, Tensor)
Fill: TypeAlias = float | Sequence[float]
"""A colour: one value for each channel, or one for all."""
Span: TypeAlias = float | Sequence[float]
"""A range: its two ends, or how far it reaches to either side."""


def is_pil(img: object) -> TypeIs[PillowImage]:
    """Raises for what is no image of any kind."""
    if isinstance(img, np.ndarray | Tensor):
        if img.ndim not in ((3, 4) if isinstance(img, Tensor) else (2, 3)):
            raise TypeError(f"an image array has 2 or 3 dimensions and a tensor 3 or 4, not shape {list(img.shape)}")
        return False
    if "PIL.Image" not in sys.modules or not isinstance(img, sys.modules["PIL.Image"].Image):
        raise TypeError(f"expected a Pillow image, an array or a tensor, not {type(img).__name__}")
    return True


def height_and_width(img: AnyImage) -> tuple[int, int]:
    if is_pil(img):
        return img.height, img.width
    return tuple(img.shape[-2:] if isinstance(img, Tensor) else img.shape[:2])


def pair(given: Any) -> tuple[Any, Any]:
    if isinstance(given, np.ndarray):
        given = given.tolist()
    if not isinstance(given, list | tuple):
        return given, given
    if len(given) != 2:
        raise ValueError(f"expected one number or two, not {given}")
    return given[0], given[1]


def pil_like(img: PillowImage, pixels: Array) -> PillowImage:
    """A Pillow image of these pixels, with the mode and palette of `img`, which an array does not keep."""
    image: PillowImage = pillow().fromarray(pixels)
    if image.mode != img.mode:
        image = pillow().frombytes(img.mode, image.size, image.tobytes())
    if img.mode == "P":
        image.putpalette(img.getpalette() or [])
    return image


def on_batch(img: Pixels, function: Callable[[Tensor], Tensor]) -> Pixels:
    """Apply a function of floating-point batches to an array or a tensor, and give back its kind and dtype."""
    x = img if isinstance(img, Tensor) else as_tensor(np.atleast_3d(img).transpose(2, 0, 1))
    out = function(inexact(x if x.ndim == 4 else x[None]))
    if x.dtype.is_integer:
        limits = np.iinfo(x.dtype.numpy)
        out = clamped(P.floor(out + 0.5), limits.min, limits.max)
    out = astype(out if x.ndim == 4 else out[0], x.dtype)
    if isinstance(img, Tensor):
        return out
    return out.numpy()[0] if img.ndim == 2 and out.shape[0] == 1 else out.numpy().transpose(1, 2, 0)
