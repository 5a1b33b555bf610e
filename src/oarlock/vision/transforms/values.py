"""Transforms that change the values of pixels."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.conversion import as_tensor, inexact
from oarlock.core.tensor import Tensor
from oarlock.nn.functional.resizing import clamped
from oarlock.nn.functional.shorthands import kept
from oarlock.vision.image import pillow
from oarlock.vision.transforms.kinds import AnyImage, Image, is_pil, on_batch, pil_like

if TYPE_CHECKING:
    from PIL.Image import Image as PillowImage

__all__ = [
    "adjust_brightness",
    "adjust_contrast",
    "adjust_hue",
    "adjust_saturation",
    "erase",
    "normalize",
    "to_grayscale",
    "to_tensor",
]


def _is_channels_first(data_format: str) -> bool:
    if data_format not in ("CHW", "HWC"):
        raise ValueError(f"data_format must be 'CHW' or 'HWC', not {data_format!r}")
    return data_format == "CHW"


def to_tensor(pic: AnyImage, data_format: str = "CHW") -> Tensor:
    """An image as a tensor. Bytes become float32 between 0 and 1; other values stay as they are."""
    is_first = _is_channels_first(data_format)
    if is_pil(pic) and pic.mode == "1":
        pic = pic.convert("L")
    if isinstance(pic, Tensor):
        return pic if is_first else P.move_axis(pic, -3, -1)
    pixels = np.atleast_3d(np.asarray(pic))
    if pixels.dtype == np.uint8:
        pixels = pixels / np.float32(255)
    elif pixels.dtype == np.uint16:  # a tensor would take these for bfloat16
        pixels = pixels.astype(np.int32)
    return as_tensor(pixels.transpose(2, 0, 1) if is_first else pixels)


def normalize(
    img: Any,
    mean: Any,
    std: Any,
    data_format: str = "CHW",
    to_rgb: bool = False,
) -> Any:
    """`(img - mean) / std` for each channel. `to_rgb` first reverses the channels. Pillow images become arrays."""
    is_first = _is_channels_first(data_format)
    if is_pil(img):
        img = np.asarray(img, np.float32)
        img = img.transpose(2, 0, 1) if is_first and img.ndim == 3 else img
    mean, std = (np.asarray(item, np.float32).reshape((-1, 1, 1) if is_first else (1, 1, -1)) for item in (mean, std))
    channel_axis = -3 if is_first else -1
    channels = 1 if img.ndim == 2 else img.shape[channel_axis]
    if channels != 1 and not {mean.size, std.size} <= {1, channels}:
        raise ValueError(
            f"mean and std have {mean.size} and {std.size} values, but an image of shape {list(img.shape)}"
            f" has {channels} channels as {data_format}"
        )
    if to_rgb:
        img = img[..., ::-1, :, :] if is_first else img[..., ::-1]
    if isinstance(img, Tensor):
        img = inexact(img)
        mean, std = as_tensor(mean, img.dtype), as_tensor(std, img.dtype)
    return (img - mean) / std


def _gray(batch: Tensor) -> Tensor:
    """Luma, by ITU-R BT.601."""
    if batch.shape[1] not in (1, 3):
        raise ValueError(f"expected an image of 1 or 3 channels, not {batch.shape[1]}")
    return batch if batch.shape[1] == 1 else 0.299 * batch[:, :1] + 0.587 * batch[:, 1:2] + 0.114 * batch[:, 2:]


def to_grayscale(img: Image, num_output_channels: int = 1) -> Image:
    """The brightness of each pixel, in one channel or repeated in three."""
    if num_output_channels not in (1, 3):
        raise ValueError(f"num_output_channels must be 1 or 3, not {num_output_channels}")
    if is_pil(img):
        return img.convert("L").convert("L" if num_output_channels == 1 else "RGB")
    return on_batch(img, lambda x: P.concatenate(*[_gray(x)] * num_output_channels, axis=1))


def _enhanced(img: Image, factor: float, enhancer: str, neutral: Callable[[Tensor], Any]) -> Image:
    """Move away from a neutral image, or towards it for a factor below 1."""
    if factor < 0:
        raise ValueError(f"the factor must not be negative, but is {factor}")
    if is_pil(img):
        return cast("PillowImage", getattr(pillow("ImageEnhance"), enhancer)(img).enhance(factor))
    white = 1 if isinstance(img, Tensor) and img.dtype.is_inexact else 255  # datasets give float arrays up to 255
    return on_batch(img, lambda x: clamped(factor * x + (1 - factor) * neutral(x), 0, white))


def adjust_brightness(img: Image, brightness_factor: float) -> Image:
    """0 gives black, and 1 the image itself."""
    return _enhanced(img, brightness_factor, "Brightness", lambda x: 0)


def adjust_contrast(img: Image, contrast_factor: float) -> Image:
    """0 gives an even gray, and 1 the image itself."""

    def mean_gray(x: Tensor) -> Tensor:
        mean: Tensor = P.reduce_sum(_gray(x), axes=(2, 3)) / (x.shape[2] * x.shape[3])
        return mean

    return _enhanced(img, contrast_factor, "Contrast", mean_gray)


def adjust_saturation(img: Image, saturation_factor: float) -> Image:
    """0 gives shades of gray, and 1 the image itself."""
    return _enhanced(img, saturation_factor, "Color", _gray)


def _turned_hue(batch: Tensor, turn: float) -> Tensor:
    if _gray(batch) is batch:
        return batch
    red, green, blue = (batch[:, channel : channel + 1] for channel in range(3))
    value = P.reduce_max(batch, axes=(1,))
    chroma = value - P.reduce_min(batch, axes=(1,))
    unless_red = P.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sextant = P.where(value == red, green - blue, unless_red) / kept(chroma > 0, chroma, 1) + 6 * turn
    phase = (sextant + as_tensor([[[5]], [[3]], [[1]]], batch.dtype)) % 6
    return value - chroma * clamped(P.minimum(phase, 4 - phase), 0, 1)


def adjust_hue(img: Image, hue_factor: float) -> Image:
    """Turn the colour wheel by a share between -0.5 and 0.5."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ValueError(f"hue_factor must be between -0.5 and 0.5, not {hue_factor}")
    if not is_pil(img):
        return on_batch(img, lambda x: _turned_hue(x, hue_factor))
    if img.mode in ("L", "1", "I", "F"):
        return img
    hue, *others = img.convert("HSV").split()
    hue = hue.point([(level + int(hue_factor * 255)) % 256 for level in range(256)])
    return cast("PillowImage", pillow().merge("HSV", (hue, *others)).convert(img.mode))


def erase(img: Image, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Image:
    """Fill the `h` rows from `i` and the `w` columns from `j` with `v`. A Pillow image is always copied."""
    if is_pil(img):
        return pil_like(img, erase(np.array(img), i, j, h, w, v, inplace=True))
    if isinstance(img, Tensor):
        img = img if inplace else img.new_cell()
        img[..., i : i + h, j : j + w] = as_tensor(v, img.dtype)
    else:
        img = img if inplace else img.copy()
        np.atleast_3d(img)[i : i + h, j : j + w] = np.atleast_3d(v) if np.ndim(v) == 2 else v
    return img
