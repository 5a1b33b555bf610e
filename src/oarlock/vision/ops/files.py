"""Reading and decoding an image file as operations, so that a converted function does both on every call."""

from __future__ import annotations

import io
import os

import numpy as np

from oarlock.core.primitive import primitive
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import Kind, TensorType, dtypes
from oarlock.ir.sizes import fresh_symbol
from oarlock.nn.functional.arguments import expect_rank
from oarlock.vision.image import pillow

_PILLOW_MODES = {"gray": "L", "rgb": "RGB"}


@primitive(Kind.HOST, lambda *, path: TensorType(dtypes.uint8, (fresh_symbol(),)), defines_sizes=True)
def file_bytes(*, path: str) -> Array:
    return np.fromfile(path, np.uint8)


def read_file(filename: str | os.PathLike[str], name: str | None = None) -> Tensor:
    """A file's bytes, as a uint8 vector."""
    return file_bytes(path=os.fspath(filename))


def _pixels_type(encoded: TensorType, *, mode: str) -> TensorType:
    channels = len(_PILLOW_MODES[mode]) if mode in _PILLOW_MODES else fresh_symbol()
    return encoded.with_shape((channels, fresh_symbol(), fresh_symbol()))


@primitive(Kind.HOST, _pixels_type, defines_sizes=True)
def jpeg_pixels(encoded: Array, *, mode: str) -> Array:
    try:
        with pillow().open(io.BytesIO(encoded.tobytes()), formats=["JPEG"]) as image:
            pixels = np.asarray(image.convert(_PILLOW_MODES.get(mode, "L" if image.mode == "L" else "RGB")))
    except OSError as error:
        raise ValueError("the bytes are not a whole JPEG image") from error
    return np.atleast_3d(pixels).transpose(2, 0, 1).copy()


def decode_jpeg(x: Tensor, mode: str = "unchanged", name: str | None = None) -> Tensor:
    """The bytes of a JPEG file as `[channels, height, width]` of uint8. `mode` may ask for "gray" or "rgb"."""
    expect_rank(x, 1, "the encoded image")
    if x.dtype is not dtypes.uint8:
        raise TypeError(f"the encoded image must be uint8, not {x.dtype.label}")
    if mode != "unchanged" and mode not in _PILLOW_MODES:
        raise ValueError(f"mode must be 'unchanged', 'gray' or 'rgb', not {mode!r}")
    return jpeg_pixels(x, mode=mode)
