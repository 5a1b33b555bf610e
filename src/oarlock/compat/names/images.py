"""The tests for kinds of image that projects borrow from `vision.transforms.functional`."""

import numpy as np

from oarlock.core.tensor import Tensor
from oarlock.vision.image import pillow


def _is_pil_image(img: object) -> bool:
    return isinstance(img, pillow().Image)


def _is_numpy_image(img: object) -> bool:
    return isinstance(img, np.ndarray) and img.ndim in (2, 3)


def _is_tensor_image(img: object) -> bool:
    return isinstance(img, Tensor)
