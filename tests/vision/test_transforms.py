import colorsys
import random

import numpy as np
import pytest
from PIL import Image

from oarlock import Tensor, to_tensor
from oarlock.vision import transforms as T

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
GRAY = PIXELS @ [[0.299], [0.587], [0.114]]
CORNERS = np.array([[0, 0], [8, 0], [8, 6], [0, 6]])
KINDS = {"pil": Image.fromarray, "array": np.array, "tensor": lambda pixels: to_tensor(pixels.transpose(2, 0, 1))}


def pixels_of(img):
    return img.numpy().transpose(1, 2, 0) if isinstance(img, Tensor) else np.atleast_3d(img)


def turned_hue(pixel):
    hue, saturation, value = colorsys.rgb_to_hsv(*pixel / 255)
    return np.multiply(colorsys.hsv_to_rgb((hue - 0.2) % 1, saturation, value), 255)


def padded(rows, columns, mode="constant", **options):
    return np.pad(PIXELS, [rows, columns, (0, 0)], mode, **options)


ROWS = {
    "hflip": (T.RandomHorizontalFlip(1), PIXELS[:, ::-1], 0),
    "vflip": (T.RandomVerticalFlip(1), PIXELS[::-1], 0),
    "never": (T.RandomVerticalFlip(0), PIXELS, 0),
    "center": (T.CenterCrop((2, 4)), PIXELS[2:4, 2:6], 0),
    "center beyond": (T.CenterCrop((8, 4)), padded((1, 1), (0, 0))[:, 2:6], 0),
    "pad": (T.Pad((1, 2, 3, 0), 7), padded((2, 0), (1, 3), constant_values=7), 0),
    "pad inwards": (T.Pad((-1, 2, 1, -2)), padded((2, 0), (0, 1))[:-2, 1:], 0),
    "edge inwards": (T.Pad(-1, padding_mode="edge"), PIXELS[1:-1, 1:-1], 0),
    "resize to an array": (T.Resize(np.array([12, 8]), "nearest"), PIXELS.repeat(2, 0), 0),
    "reflect": (T.Pad((1, 2), padding_mode="reflect"), padded((2, 2), (1, 1), "reflect"), 0),
    "resize": (T.Resize(12, "nearest"), PIXELS.repeat(2, 0).repeat(2, 1), 0),
    "rotate": (T.RandomRotation((90, 90), expand=True), np.rot90(PIXELS), 0),
    "half turn": (T.RandomAffine((180, 180)), PIXELS[::-1, ::-1], 0),
    "shift": (lambda img: T.affine(img, 0, (2, 1), 1, 0, fill=9), padded((1, 0), (2, 0), constant_values=9)[:6, :8], 0),
    "perspective": (lambda img: T.perspective(img, CORNERS, np.add(CORNERS, [1, 0])), padded((0, 0), (1, 0))[:, :8], 0),
    "gray": (T.Grayscale(), GRAY, 1),
    "brightness": (T.BrightnessTransform((1.5, 1.5)), np.minimum(PIXELS * 1.5, 255), 1),
    "contrast": (T.ColorJitter(contrast=(0.5, 0.5)), (PIXELS + GRAY.mean()) / 2, 1.5),
    "saturation": (T.SaturationTransform((0.5, 0.5)), (PIXELS + GRAY) / 2, 1.5),
    "hue": (T.HueTransform((-0.2, -0.2)), np.apply_along_axis(turned_hue, 2, PIXELS), 12),  # Pillow's hue is a byte
    "erase": (lambda img: T.erase(img, 0, 0, 2, 8, 0), np.pad(PIXELS[2:], [(2, 0), (0, 0), (0, 0)]), 0),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ROWS)
def test_each_kind_of_image_gives_its_own_kind(name, kind):
    transform, expected, tolerance = ROWS[name]
    img = KINDS[kind](PIXELS)
    found = transform(img)
    assert (type(found), pixels_of(found).dtype, pixels_of(found).shape) == (type(img), np.uint8, expected.shape)
    np.testing.assert_allclose(pixels_of(found).astype(float), expected, atol=tolerance)
    np.testing.assert_array_equal(pixels_of(img), PIXELS)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "transform",
    [
        T.RandomCrop((6, 8), padding=2),
        T.Compose([T.CenterCrop(4), T.RandomCrop((6, 8), pad_if_needed=True)]),
        T.RandomResizedCrop((6, 8)),
        T.RandomAffine(20, (0.2, 0.2), (0.8, 1.2), (0, 5, 0, 5), "bilinear"),
        T.RandomPerspective(1),
        T.RandomErasing(1, value="random"),
        T.RandomErasing(1, value=(1, 2, 3)),
        T.ColorJitter(0.4, 0.4, 0.4, 0.2),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_random_transforms_vary_and_follow_the_seed(transform, kind):
    def draw(seed):
        random.seed(seed)
        return pixels_of(transform(KINDS[kind](PIXELS)))

    assert draw(0).shape == PIXELS.shape
    np.testing.assert_array_equal(draw(1), draw(1))
    assert len({draw(seed).tobytes() for seed in range(4)}) > 1


@pytest.mark.parametrize("kind", ["pil", "array"])
def test_the_usual_pipelines(kind):
    mean, std = np.array([0.4, 0.5, 0.6]), np.array([0.2, 0.3, 0.4])
    expected = ((PIXELS / 255 - mean) / std).transpose(2, 0, 1)
    for steps in ([T.ToTensor(), T.Normalize(mean, std)], [T.Transpose(), T.Normalize(mean * 255, std * 255)]):
        found = np.asarray(T.Compose(steps)(KINDS[kind](PIXELS)))
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_keys_choose_what_is_transformed():
    first, label, second = T.RandomVerticalFlip(1, keys=("image", "label", "image"))((PIXELS, 3, PIXELS))
    assert (first.tolist(), label, second.tolist()) == (PIXELS[::-1].tolist(), 3, PIXELS[::-1].tolist())


@pytest.mark.parametrize("mode", ["1", "P", "CMYK", "YCbCr"])
def test_a_pillow_image_keeps_its_mode_and_colours(mode):
    img = Image.fromarray(PIXELS).convert(mode)
    for found in (T.erase(img, 0, 0, 1, 1, 0), T.pad(img, (0, 0, 0, 1), padding_mode="edge")):
        assert found.mode == mode
        np.testing.assert_array_equal(np.array(found.convert("RGB"))[1:6], np.array(img.convert("RGB"))[1:])


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="has 6 channels as CHW"):
        T.Normalize()(PIXELS)
    with pytest.raises(NotImplementedError, match="lanczos"):
        T.resize(PIXELS, 4, "lanczos")
    with pytest.raises(ValueError, match="one width, two or four"):
        T.pad(PIXELS, [1, 2, 3])
    with pytest.raises(TypeError, match="not list"):
        T.hflip([[1, 2]])
    with pytest.raises(ValueError, match="pad_if_needed"):
        T.RandomCrop(7)(PIXELS)
    with pytest.raises(ValueError, match="HueTransform"):
        T.ColorJitter(hue=0.7)


def test_a_random_perspective_moves_the_corners_inwards():
    corners, moved = T.RandomPerspective().get_params(20, 10, 0.4)
    assert corners == [[0, 0], [19, 0], [19, 9], [0, 9]]
    inwards = np.subtract(moved, corners) * [[1, 1], [-1, 1], [-1, -1], [1, -1]]
    assert ((inwards >= 0) & (inwards <= [4, 2])).all()
