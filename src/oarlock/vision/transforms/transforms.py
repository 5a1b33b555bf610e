"""The transforms as objects. The random ones draw from Python's `random` module."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.argument_types import Ints
from oarlock.core.tensor import Tensor
from oarlock.vision.transforms import functional as F
from oarlock.vision.transforms.kinds import AnyImage, Fill, Image, Span, height_and_width, pair

__all__ = [
    "BaseTransform",
    "BrightnessTransform",
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "ContrastTransform",
    "Grayscale",
    "HueTransform",
    "Normalize",
    "Pad",
    "RandomAffine",
    "RandomCrop",
    "RandomErasing",
    "RandomHorizontalFlip",
    "RandomPerspective",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
    "Resize",
    "SaturationTransform",
    "ToTensor",
    "Transpose",
]

Keys = Sequence[str] | None
_ATTEMPTS = 10


def _probability(prob: float) -> float:
    if not 0 <= prob <= 1:
        raise ValueError(f"a probability must be between 0 and 1, not {prob}")
    return prob


def _interval(
    given: Any, what: str, center: float = 0, low: float = -math.inf, high: float = math.inf
) -> tuple[float, float]:
    """A `(least, most)` pair, from itself or from a distance around `center`."""
    least, most = pair(given) if np.ndim(given) else (max(center - given, low), center + given)
    if not low <= least <= most <= high:
        raise ValueError(f"{what} must give an increasing range within [{low}, {high}], but is {given}")
    return least, most


def _random_sides(area: float, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int]:
    """The sides of a rectangle with a share of `area`. The second over the first is within `ratio`."""
    area *= random.uniform(*scale)
    aspect = math.exp(random.uniform(math.log(ratio[0]), math.log(ratio[1])))
    return round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))


class Compose:
    """Applies transforms one after another."""

    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        self.transforms = transforms

    def __call__(self, data: Any) -> Any:
        for transform in self.transforms:
            data = transform(data)
        return data

    def __repr__(self) -> str:
        return f"Compose({list(self.transforms)})"


class BaseTransform:
    """Transforms each item of a tuple with the method `_apply_<key>`. Items without a key or a method pass through."""

    def __init__(self, keys: Keys = None) -> None:
        self.keys = ("image",) if keys is None else keys
        if isinstance(self.keys, str) or not isinstance(self.keys, Sequence):
            raise ValueError(f"keys must be a sequence of names, not {keys!r}")

    def _get_params(self, inputs: tuple[Any, ...]) -> Any:
        """What the `_apply` methods of one call share, as `self.params`."""

    def _apply_image(self, img: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _apply_image")

    def __call__(self, inputs: Any) -> Any:
        outputs = list(inputs) if isinstance(inputs, tuple) else [inputs]
        self.params = self._get_params(tuple(outputs))
        for position, key in enumerate(self.keys[: len(outputs)]):
            if apply := getattr(self, f"_apply_{key}", None):
                outputs[position] = apply(outputs[position])
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def __repr__(self) -> str:
        options = [f"{key}={item!r}" for key, item in vars(self).items() if key not in ("keys", "params")]
        return f"{type(self).__name__}({', '.join(options)})"


class ToTensor(BaseTransform):
    """See `to_tensor`."""

    def __init__(self, data_format: str = "CHW", keys: Keys = None) -> None:
        super().__init__(keys)
        self.data_format = data_format

    def _apply_image(self, img: AnyImage) -> Tensor:
        return F.to_tensor(img, self.data_format)


class Transpose(BaseTransform):
    """Permutes the axes, by default from channels last to channels first. Pillow images become arrays."""

    def __init__(self, order: Sequence[int] = (2, 0, 1), keys: Keys = None) -> None:
        super().__init__(keys)
        self.order = order

    def _apply_image(self, img: AnyImage) -> Any:
        if isinstance(img, Tensor):
            return P.transpose(img, perm=tuple(self.order))
        return np.atleast_3d(np.asarray(img)).transpose(self.order)


class Normalize(BaseTransform):
    """See `normalize`. As in Paddle, a single number stands for three channels, even of a gray image."""

    def __init__(
        self,
        mean: float | Sequence[float] = 0.0,
        std: float | Sequence[float] = 1.0,
        data_format: str = "CHW",
        to_rgb: bool = False,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.mean, self.std = (item if np.ndim(item) else [item] * 3 for item in (mean, std))
        self.data_format, self.to_rgb = data_format, to_rgb

    def _apply_image(self, img: AnyImage) -> Any:
        return F.normalize(img, self.mean, self.std, self.data_format, self.to_rgb)


class Resize(BaseTransform):
    """See `resize`."""

    def __init__(self, size: Ints, interpolation: str = "bilinear", keys: Keys = None) -> None:
        super().__init__(keys)
        self.size, self.interpolation = size, interpolation

    def _apply_image(self, img: Image) -> Image:
        return F.resize(img, self.size, self.interpolation)


class CenterCrop(BaseTransform):
    """See `center_crop`."""

    def __init__(self, size: Ints, keys: Keys = None) -> None:
        super().__init__(keys)
        self.size = pair(size)

    def _apply_image(self, img: Image) -> Image:
        return F.center_crop(img, self.size)


class Pad(BaseTransform):
    """See `pad`."""

    def __init__(self, padding: Ints, fill: Fill = 0, padding_mode: str = "constant", keys: Keys = None) -> None:
        super().__init__(keys)
        self.padding, self.fill, self.padding_mode = padding, fill, padding_mode

    def _apply_image(self, img: Image) -> Image:
        return F.pad(img, self.padding, self.fill, self.padding_mode)


class Grayscale(BaseTransform):
    """See `to_grayscale`."""

    def __init__(self, num_output_channels: int = 1, keys: Keys = None) -> None:
        super().__init__(keys)
        self.num_output_channels = num_output_channels

    def _apply_image(self, img: Image) -> Image:
        return F.to_grayscale(img, self.num_output_channels)


class _Sometimes(BaseTransform):
    def __init__(self, prob: float = 0.5, keys: Keys = None) -> None:
        super().__init__(keys)
        self.prob = _probability(prob)

    def _change(self, img: Image) -> Image:
        raise NotImplementedError

    def _apply_image(self, img: Image) -> Image:
        return self._change(img) if random.random() < self.prob else img


class RandomHorizontalFlip(_Sometimes):
    """Swaps left and right with the probability `prob`."""

    def _change(self, img: Image) -> Image:
        return F.hflip(img)


class RandomVerticalFlip(_Sometimes):
    """Swaps top and bottom with the probability `prob`."""

    def _change(self, img: Image) -> Image:
        return F.vflip(img)


class RandomPerspective(_Sometimes):
    """Moves each corner inwards by up to `distortion_scale` of the way to the middle."""

    def __init__(
        self,
        prob: float = 0.5,
        distortion_scale: float = 0.5,
        interpolation: str = "nearest",
        fill: Fill = 0,
        keys: Keys = None,
    ) -> None:
        super().__init__(prob, keys)
        if not 0 <= distortion_scale <= 1:
            raise ValueError(f"distortion_scale must be between 0 and 1, not {distortion_scale}")
        self.distortion_scale, self.interpolation, self.fill = distortion_scale, interpolation, fill

    def get_params(self, width: int, height: int, distortion_scale: float) -> tuple[list[list[int]], list[list[int]]]:
        """The corners as `[x, y]`, clockwise from the top left, and a draw of where they go."""
        size, is_far = np.array([width, height]), np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
        inwards = [[random.randint(0, int(distortion_scale * (side // 2))) for side in size] for _ in is_far]
        corners = is_far * (size - 1)
        return corners.tolist(), (corners + (1 - 2 * is_far) * inwards).tolist()

    def _change(self, img: Image) -> Image:
        height, width = height_and_width(img)
        corners, moved = self.get_params(width, height, self.distortion_scale)
        return F.perspective(img, corners, moved, self.interpolation, self.fill)


class RandomErasing(_Sometimes):
    """Fills a random rectangle with `value`: a number, one for each channel, or "random" for normal noise."""

    def __init__(
        self,
        prob: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: Any = 0,
        inplace: bool = False,
        keys: Keys = None,
    ) -> None:
        super().__init__(prob, keys)
        if isinstance(value, str) and value != "random":
            raise ValueError(f"value must be numbers or 'random', not {value!r}")
        self.scale, self.ratio = _interval(scale, "scale", low=0, high=1), _interval(ratio, "ratio", low=0)
        self.value, self.inplace = value, inplace

    def _change(self, img: Image) -> Image:
        height, width = height_and_width(img)
        for _ in range(_ATTEMPTS):
            columns, rows = _random_sides(height * width, self.scale, self.ratio)
            if rows < height and columns < width:
                top, left = random.randint(0, height - rows), random.randint(0, width - columns)
                return F.erase(img, top, left, rows, columns, self._patch(img, rows, columns), self.inplace)
        return img

    def _patch(self, img: Image, rows: int, columns: int) -> Any:
        is_tensor = isinstance(img, Tensor)
        if isinstance(self.value, str):
            channels = img.shape[-3] if isinstance(img, Tensor) else np.atleast_3d(np.asarray(img)).shape[2]
            patch = np.random.default_rng(random.getrandbits(64)).standard_normal((rows, columns, channels))
            patch = patch if is_tensor else np.clip(patch * 255, 0, 255)
        else:
            patch = np.reshape(self.value, (1, 1, -1))
        return patch.transpose(2, 0, 1) if is_tensor else patch


class RandomCrop(BaseTransform):
    """Pads, if asked to, and cuts out a random rectangle of this size."""

    def __init__(
        self,
        size: Ints,
        padding: Ints | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.size, self.padding, self.pad_if_needed = pair(size), padding, pad_if_needed
        self.fill, self.padding_mode = fill, padding_mode

    def _apply_image(self, img: Image) -> Image:
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        lacking = [max(0, wanted - side) for wanted, side in zip(self.size, height_and_width(img))]
        if any(lacking):
            if not self.pad_if_needed:
                raise ValueError(f"cannot crop {self.size} from {height_and_width(img)} without pad_if_needed")
            img = F.pad(img, lacking[::-1], self.fill, self.padding_mode)
        top, left = (random.randint(0, side - wanted) for wanted, side in zip(self.size, height_and_width(img)))
        return F.crop(img, top, left, *self.size)


class RandomResizedCrop(BaseTransform):
    """Cuts out a rectangle of random area and aspect, and resizes it."""

    def __init__(
        self,
        size: Ints,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: str = "bilinear",
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.size, self.interpolation = pair(size), interpolation
        self.scale, self.ratio = _interval(scale, "scale", low=0), _interval(ratio, "ratio", low=0)

    def _cut(self, img: Image) -> Image:
        height, width = height_and_width(img)
        for _ in range(_ATTEMPTS):
            rows, columns = _random_sides(height * width, self.scale, self.ratio)
            if 0 < rows <= height and 0 < columns <= width:
                return F.crop(img, random.randint(0, height - rows), random.randint(0, width - columns), rows, columns)
        return F.center_crop(
            img, (min(height, round(width / self.ratio[0])), min(width, round(height * self.ratio[1])))
        )

    def _apply_image(self, img: Image) -> Image:
        return F.resize(self._cut(img), self.size, self.interpolation)


class RandomRotation(BaseTransform):
    """Turns by an angle within `degrees`, a range or a distance from zero."""

    def __init__(
        self,
        degrees: Span,
        interpolation: str = "nearest",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill = 0,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.degrees, self.interpolation = _interval(degrees, "degrees"), interpolation
        self.expand, self.center, self.fill = expand, center, fill

    def _apply_image(self, img: Image) -> Image:
        return F.rotate(img, random.uniform(*self.degrees), self.interpolation, self.expand, self.center, self.fill)


class RandomAffine(BaseTransform):
    """`affine` with random settings. `translate` bounds the shift, as shares of the width and the height."""

    def __init__(
        self,
        degrees: Span,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: Any = None,
        interpolation: str = "nearest",
        fill: Fill = 0,
        center: Sequence[float] | None = None,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        if translate is not None and not all(0 <= share <= 1 for share in pair(translate)):
            raise ValueError(f"translate must be two shares between 0 and 1, not {translate}")
        self.degrees, self.translate = _interval(degrees, "degrees"), translate
        self.scale = None if scale is None else _interval(scale, "scale", low=0)
        ranges = [shear[:2], shear[2:]] if np.size(shear) == 4 else [shear]
        self.shear = [] if shear is None else [_interval(item, "shear") for item in ranges]
        self.interpolation, self.fill, self.center = interpolation, fill, center

    def _apply_image(self, img: Image) -> Image:
        angle, shift = random.uniform(*self.degrees), [0, 0]
        if self.translate is not None:
            reaches = [share * side for share, side in zip(self.translate, height_and_width(img)[::-1])]
            shift = [int(random.uniform(-reach, reach)) for reach in reaches]
        scale = 1 if self.scale is None else random.uniform(*self.scale)
        shear = [*[random.uniform(*item) for item in self.shear], 0, 0][:2]
        return F.affine(img, angle, shift, scale, shear, self.interpolation, self.fill, self.center)


class _Jitter(BaseTransform):
    """An adjustment by a random factor. `value` is a range of factors, or a distance from the neutral one."""

    _adjust: Callable[[Image, float], Image]
    _neutral_and_limits: tuple[float, float, float] = (1, 0, math.inf)

    def __init__(self, value: Any, keys: Keys = None) -> None:
        super().__init__(keys)
        self.value = _interval(value, f"the value of {type(self).__name__}", *self._neutral_and_limits)

    def _apply_image(self, img: Image) -> Image:
        is_neutral = set(self.value) == {self._neutral_and_limits[0]}
        return img if is_neutral else self._adjust(img, random.uniform(*self.value))


class BrightnessTransform(_Jitter):
    """`adjust_brightness` by a factor within `value` of 1."""

    _adjust = staticmethod(F.adjust_brightness)


class ContrastTransform(_Jitter):
    """`adjust_contrast` by a factor within `value` of 1."""

    _adjust = staticmethod(F.adjust_contrast)


class SaturationTransform(_Jitter):
    """`adjust_saturation` by a factor within `value` of 1."""

    _adjust = staticmethod(F.adjust_saturation)


class HueTransform(_Jitter):
    """`adjust_hue` by up to `value` either way."""

    _adjust = staticmethod(F.adjust_hue)
    _neutral_and_limits = (0, -0.5, 0.5)


class ColorJitter(BaseTransform):
    """Changes brightness, contrast, saturation and hue by random amounts, in a random order."""

    def __init__(
        self, brightness: Span = 0, contrast: Span = 0, saturation: Span = 0, hue: Span = 0, keys: Keys = None
    ) -> None:
        super().__init__(keys)
        self.jitters = [
            BrightnessTransform(brightness),
            ContrastTransform(contrast),
            SaturationTransform(saturation),
            HueTransform(hue),
        ]

    def _apply_image(self, img: Image) -> Image:
        order = list(self.jitters)
        random.shuffle(order)
        return cast(Image, Compose(order)(img))
