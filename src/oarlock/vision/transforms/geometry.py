"""Transforms that move pixels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.argument_types import Ints, is_several
from oarlock.core.conversion import as_tensor
from oarlock.core.tensor import Array, Tensor
from oarlock.nn.functional.resizing import interpolate
from oarlock.nn.functional.sampling import sampled
from oarlock.vision.image import pillow
from oarlock.vision.transforms.kinds import Image, height_and_width, is_pil, on_batch, pair, pil_like

if TYPE_CHECKING:
    from PIL.Image import Image as PillowImage
from oarlock.vision.transforms.kinds import Fill

__all__ = ["affine", "center_crop", "crop", "hflip", "pad", "perspective", "resize", "rotate", "vflip"]


def _resampling(interpolation: str) -> Any:
    filters = pillow().Resampling
    if interpolation.upper() not in filters.__members__:
        raise ValueError(f"Pillow has no interpolation {interpolation!r}")
    return filters[interpolation.upper()]


def resize(img: Image, size: Ints, interpolation: str = "bilinear") -> Image:
    """Resize to `(height, width)`, or so that the shorter side has the length `size`."""
    if not is_several(size):
        sides = height_and_width(img)
        size = [int(size * side / min(sides)) for side in sides]
    height, width = pair(size)
    if is_pil(img):
        return img.resize((width, height), _resampling(interpolation))
    if interpolation not in ("nearest", "bilinear", "bicubic", "area"):
        raise NotImplementedError(
            f"arrays and tensors are resized by 'nearest', 'bilinear', 'bicubic' or 'area', not {interpolation!r}"
        )
    return on_batch(img, lambda x: interpolate(x, [height, width], mode=interpolation))


def pad(img: Image, padding: Ints, fill: Fill = 0, padding_mode: str = "constant") -> Image:
    """Pad by one width, by `(horizontal, vertical)`, or by `(left, top, right, bottom)`. A negative width crops."""
    if padding_mode not in ("constant", "edge", "reflect", "symmetric"):
        raise ValueError(f"padding_mode must be 'constant', 'edge', 'reflect' or 'symmetric', not {padding_mode!r}")
    if is_several(padding) and len(padding) not in (2, 4):
        raise ValueError(f"padding must be one width, two or four, not {padding}")
    widths = tuple(padding) if is_several(padding) and len(padding) == 4 else pair(padding) * 2
    if min(widths) < 0:
        (height, width), (left, top, right, bottom) = height_and_width(img), [max(-side, 0) for side in widths]
        if top + bottom >= height or left + right >= width:
            raise ValueError(f"the padding {padding} crops away all of a {height} by {width} image")
        img = crop(img, top, left, height - top - bottom, width - left - right)
        widths = tuple(max(side, 0) for side in widths)
    return (
        _pad_constant(img, widths, fill) if padding_mode == "constant" else _pad_from_image(img, widths, padding_mode)
    )


def _pad_constant(img: Image, widths: tuple[int, ...], fill: Fill) -> Image:
    if is_pil(img):
        return cast("PillowImage", pillow("ImageOps").expand(img, widths, _colour(img, fill)))
    (height, width), (left, top, right, bottom) = height_and_width(img), widths
    size: tuple[int, int] = top + height + bottom, left + width + right
    if isinstance(img, Tensor):
        canvas = P.broadcast_to(_by_channel(fill, img), [*img.shape[:-2], *size])
        return P.update_slice(canvas, img, starts=(*[0] * (img.ndim - 2), top, left), steps=(1,) * img.ndim)
    padded = np.full((*size, *img.shape[2:]), fill, img.dtype)
    padded[top : top + height, left : left + width] = img
    return padded


def _pad_from_image(img: Image, widths: tuple[int, ...], mode: Any) -> Image:
    (height, width), (left, top, right, bottom) = height_and_width(img), widths
    rows, columns = np.pad(np.arange(height), (top, bottom), mode), np.pad(np.arange(width), (left, right), mode)
    if isinstance(img, Tensor):
        return P.gather(P.gather(img, as_tensor(rows), axis=img.ndim - 2), as_tensor(columns), axis=img.ndim - 1)
    pixels: Array = np.asarray(img)[rows[:, None], columns]
    return pil_like(img, pixels) if is_pil(img) else pixels


def _colour(img: PillowImage, fill: Any) -> Any:
    """A fill as Pillow wants it, with one number standing for every band."""
    if isinstance(fill, list):
        return tuple(fill)
    bands = len(img.getbands())
    return (fill,) * bands if isinstance(fill, int) and bands > 1 else fill


def _by_channel(fill: Fill, like: Tensor) -> Tensor:
    return as_tensor(np.reshape(fill, (-1, 1, 1)), like.dtype)


def crop(img: Image, top: int, left: int, height: int, width: int) -> Image:
    """The rectangle with this top left corner and size."""
    if is_pil(img):
        return img.crop((left, top, left + width, top + height))
    rows, columns = slice(top, top + height), slice(left, left + width)
    return img[..., rows, columns] if isinstance(img, Tensor) else img[rows, columns]


def center_crop(img: Image, output_size: Ints) -> Image:
    """The middle of the image. What lies outside it is black."""
    (height, width), (new_height, new_width) = height_and_width(img), map(int, pair(output_size))
    top, left = round((height - new_height) / 2), round((width - new_width) / 2)
    if (margin := max(new_height - height, new_width - width)) > 0:
        img, top, left = pad(img, margin), top + margin, left + margin
    return crop(img, top, left, new_height, new_width)


def hflip(img: Image) -> Image:
    """Swap left and right."""
    if is_pil(img):
        return img.transpose(pillow().Transpose.FLIP_LEFT_RIGHT)
    return P.flip(img, [img.ndim - 1]) if isinstance(img, Tensor) else img[:, ::-1].copy()


def vflip(img: Image) -> Image:
    """Swap top and bottom."""
    if is_pil(img):
        return img.transpose(pillow().Transpose.FLIP_TOP_BOTTOM)
    return P.flip(img, [img.ndim - 2]) if isinstance(img, Tensor) else img[::-1].copy()


def _warped(img: Image, inverse: Array, size: Sequence[int], interpolation: str, fill: Fill) -> Image:
    """`inverse` is the 3 by 3 map from each `(x, y, 1)` of the result to its source. Pixels are centred on halves."""
    height, width = size
    if is_pil(img):
        kinds, entries = pillow().Transform, inverse.ravel().tolist()
        kind, entries = (kinds.PERSPECTIVE, entries[:8]) if inverse[2, :2].any() else (kinds.AFFINE, entries[:6])
        return img.transform((width, height), kind, entries, _resampling(interpolation), fillcolor=_colour(img, fill))
    if interpolation not in ("nearest", "bilinear"):
        raise NotImplementedError(f"arrays and tensors are warped by 'nearest' or 'bilinear', not {interpolation!r}")
    y, x = np.indices((height, width)) + 0.5
    x, y, depth = np.tensordot(inverse, [x, y, np.ones_like(x)], 1)

    def warp(batch: Tensor) -> Tensor:
        background, sources = _by_channel(fill, batch), [as_tensor(along / depth - 0.5) for along in (y, x)]
        image = P.positions((batch.shape[0], 1, 1), 0)
        seen = sampled(P.move_axis(batch - background, 1, 3), image, sources, nearest=interpolation == "nearest")
        return P.move_axis(seen, 3, 1) + background

    return on_batch(img, warp)


def _about(linear: Array, source: Array, destination: Array) -> Array:
    """The inverse of the affine map with this linear part that takes the point `source` to `destination`."""
    inverse = np.eye(3)
    inverse[:2, :2] = np.linalg.inv(linear).round(15)  # so that right angles are exact
    inverse[:2, 2] = source - inverse[:2, :2] @ destination
    return inverse


def _clockwise(degrees: float) -> Array:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.array([[cos, -sin], [sin, cos]])


def affine(
    img: Image,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: Any,
    interpolation: str = "nearest",
    fill: Fill = 0,
    center: Sequence[float] | None = None,
) -> Image:
    """Shear, turn clockwise and scale about `center`, then shift by `(x, y)`. Angles are in degrees."""
    if scale <= 0:
        raise ValueError(f"scale must be positive, not {scale}")
    size = height_and_width(img)
    if not np.ndim(shear):
        shear = shear, 0
    along_x, along_y = np.radians(pair(shear[0] if len(shear) == 1 else shear))
    shearing = np.array([[1, 0], [-math.tan(along_y), 1]]) @ np.array([[1, -math.tan(along_x)], [0, 1]])
    pivot = np.array(size[::-1]) / 2 if center is None else np.array(center)
    inverse = _about(scale * _clockwise(angle) @ shearing, pivot, pivot + pair(translate))
    return _warped(img, inverse, size, interpolation, fill)


def rotate(
    img: Image,
    angle: float,
    interpolation: str = "nearest",
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Fill = 0,
) -> Image:
    """Turn counter-clockwise by `angle` degrees. With `expand`, the result grows to hold the whole image."""
    if is_pil(img):
        center = None if center is None else pair(tuple(center))
        return img.rotate(angle, _resampling(interpolation), expand, center, fillcolor=_colour(img, fill))
    old, turn = np.array(height_and_width(img)[::-1]), _clockwise(-angle)
    reach = (abs(turn) @ old).round(9)
    new = reach if angle % 90 == 0 else np.ceil((old + reach) / 2) - np.floor((old - reach) / 2)
    new = new.astype(int) if expand else old
    pivot = old / 2 if center is None else np.array(center)
    return _warped(img, _about(turn, pivot, pivot + (new - old) / 2), new[::-1].tolist(), interpolation, fill)


def perspective(
    img: Image,
    startpoints: Sequence[Sequence[float]],
    endpoints: Sequence[Sequence[float]],
    interpolation: str = "nearest",
    fill: Fill = 0,
) -> Image:
    """Apply the projective map that takes four `(x, y)` points to four others."""
    if not np.shape(startpoints) == np.shape(endpoints) == (4, 2):
        raise ValueError("startpoints and endpoints must each be four (x, y) points")
    equations = []
    for (u, v), (x, y) in zip(startpoints, endpoints):
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    entries = np.linalg.lstsq(np.array(equations, float), np.ravel(startpoints).astype(float), rcond=None)[0]
    return _warped(img, np.append(entries, 1).reshape(3, 3), height_and_width(img), interpolation, fill)
