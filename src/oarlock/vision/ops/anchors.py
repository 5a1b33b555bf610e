"""The boxes that a detector starts from, and the offsets that lead from them to others."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from oarlock import tensor as T
from oarlock.core import primitives as P
from oarlock.core.composite import composite
from oarlock.core.conversion import as_tensor, astype
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.nn.functional.arguments import expect_float, expect_rank, expect_shape
from oarlock.vision.ops.arguments import as_floats, expect_boxes

Floats = tuple[float, ...]
_ENCODE, _DECODE = "encode_center_size", "decode_center_size"


def grid_cells(feature: Tensor) -> Tensor:
    """`[height, width, 2]`: the `(x, y)` of each cell of a feature map, in its dtype."""
    shape = (*feature.shape[2:], 1)
    columns, rows = (P.broadcast(P.positions(shape, axis), shape=shape) for axis in (1, 0))
    return astype(P.concatenate(columns, rows, axis=2), feature.dtype)


def _four_variances(variance: Sequence[float] | float) -> Floats:
    if len(variances := as_floats(variance)) != 4:
        raise ValueError(f"there must be 4 variances, not {len(variances)}")
    return variances


def _distinct_ratios(aspect_ratios: Floats, flip: bool) -> list[float]:
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    return ratios


def _prior_sides(min_sizes: Floats, max_sizes: Floats, ratios: list[float], largest_second: bool) -> list[Floats]:
    sides: list[Floats] = []
    for number, size in enumerate(min_sizes):
        own = [(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in ratios]
        if max_sizes:
            side = math.sqrt(size * max_sizes[number])
            own.insert(1 if largest_second else len(own), (side, side))
        sides += own
    return sides


@composite(result_count=2, paddle_name="prior_box")
def _prior_box(
    feature: Tensor,
    image: Tensor,
    *,
    min_sizes: Floats,
    max_sizes: Floats,
    aspect_ratios: Floats,
    variances: Floats,
    flip: bool,
    clip: bool,
    step_w: float,
    step_h: float,
    offset: float,
    min_max_aspect_ratios_order: bool,
) -> tuple[Tensor, Tensor]:
    dtype = feature.dtype
    extent, grid = (as_tensor(source.shape[:1:-1], dtype) for source in (image, feature))
    steps = as_tensor([step_w, step_h], dtype) if step_w and step_h else extent / grid
    sides = _prior_sides(min_sizes, max_sizes, _distinct_ratios(aspect_ratios, flip), min_max_aspect_ratios_order)
    centers, reach = (grid_cells(feature)[:, :, None] + offset) * steps, as_tensor(sides, dtype) / 2
    boxes = T.concat([(centers - reach) / extent, (centers + reach) / extent], -1)
    return T.clip(boxes, 0.0, 1.0) if clip else boxes, T.expand(as_tensor(variances, dtype), boxes.shape)


def prior_box(
    input: Tensor,
    image: Tensor,
    min_sizes: Sequence[float] | float,
    max_sizes: Sequence[float] | float | None = None,
    aspect_ratios: Sequence[float] | float = (1.0,),
    variance: Sequence[float] | float = (0.1, 0.1, 0.2, 0.2),
    flip: bool = False,
    clip: bool = False,
    steps: Sequence[float] = (0.0, 0.0),
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """SSD's default boxes, as fractions of the image, and their variances: both `[height, width, priors, 4]`."""
    expect_rank(expect_float(input, "prior_box"), 4, "the input")
    expect_rank(image, 4, "the image")
    if len(steps := as_floats(steps)) != 2:
        raise ValueError(f"steps must be a width and a height, not {list(steps)}")
    smallest, largest = as_floats(min_sizes), as_floats(max_sizes)
    if largest and largest[0] <= 0:
        largest = ()
    if not smallest or len(largest) not in (0, len(smallest)):
        raise ValueError(f"max_sizes {list(largest)} must be absent or pair up with min_sizes {list(smallest)}")
    boxes, variances = _prior_box(
        without_gradient(input),
        without_gradient(image),
        min_sizes=smallest,
        max_sizes=largest,
        aspect_ratios=as_floats(aspect_ratios),
        variances=_four_variances(variance),
        flip=bool(flip),
        clip=bool(clip),
        step_w=steps[0],
        step_h=steps[1],
        offset=float(offset),
        min_max_aspect_ratios_order=bool(min_max_aspect_ratios_order),
    )
    return boxes, variances


def anchor_generator(
    input: Tensor,
    anchor_sizes: Sequence[float] = (),
    aspect_ratios: Sequence[float] = (),
    variances: Sequence[float] = (),
    stride: Sequence[float] = (16.0, 16.0),
    offset: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """Faster R-CNN's anchors in pixels, and their variances: both `[height, width, ratios * sizes, 4]`."""
    expect_rank(expect_float(input, "anchor_generator"), 4, "the input")
    (step_w, step_h), sides = stride, []
    for ratio, size in itertools.product(aspect_ratios, anchor_sizes):
        width = math.floor(math.sqrt(step_w * step_h / ratio) + 0.5)
        sides.append((size / step_w * width, size / step_h * math.floor(width * ratio + 0.5)))
    if not sides:
        raise ValueError("anchors need at least one size and one aspect ratio")
    steps, reach = as_tensor(stride, input.dtype), (as_tensor(sides, input.dtype) - 1) / 2
    centers = grid_cells(input)[:, :, None] * steps + offset * (steps - 1)
    anchors = T.concat([centers - reach, centers + reach], -1)
    return anchors, T.expand(as_tensor(_four_variances(variances), input.dtype), anchors.shape)


@composite(paddle_name="box_coder")
def _box_coder(
    priors: Tensor, variances: Tensor, targets: Tensor, *, code_type: str, box_normalized: bool, axis: int
) -> Tensor:
    pixel = 0.0 if box_normalized else 1.0
    if code_type == _DECODE and axis == 1:
        priors, variances = priors[:, None], variances[:, None]
    sides = priors[..., 2:] - priors[..., :2] + pixel
    centers = priors[..., :2] + sides / 2
    if code_type == _ENCODE:
        low, high = targets[:, None, :2], targets[:, None, 2:]
        shifts, scales = ((low + high) / 2 - centers) / sides, T.log(T.abs((high - low + pixel) / sides))
        return T.concat([shifts, scales], -1) / variances
    deltas = targets * variances
    centers, reach = centers + deltas[..., :2] * sides, T.exp(deltas[..., 2:]) * sides / 2
    return T.concat([centers - reach, centers + reach - pixel], -1)


def box_coder(
    prior_box: Tensor,
    prior_box_var: Tensor | Sequence[float] | None,
    target_box: Tensor,
    code_type: str = _ENCODE,
    box_normalized: bool = True,
    axis: int = 0,
    name: str | None = None,
) -> Tensor:
    """Encode `[n, 4]` boxes as offsets from each of `[m, 4]` priors, or decode `[n, m, 4]` offsets into boxes.

    To decode, the priors are repeated along `axis`.
    """
    if code_type not in (_ENCODE, _DECODE):
        raise ValueError(f"code_type must be {_ENCODE!r} or {_DECODE!r}, not {code_type!r}")
    if axis not in (0, 1):
        raise ValueError(f"axis must be 0 or 1, not {axis}")
    expect_boxes(prior_box, "prior_box")
    if code_type == _ENCODE:
        expect_boxes(target_box, "target_box")
    else:
        expect_rank(target_box, 3, "target_box")
        (rows, columns, _), count = target_box.shape, prior_box.shape[0]
        expect_shape(target_box, [rows, count, 4] if axis == 0 else [count, columns, 4], "target_box")
    if not isinstance(prior_box_var, Tensor):
        shared = (1.0,) * 4 if prior_box_var is None else _four_variances(prior_box_var)
        prior_box_var = T.expand(as_tensor(shared, prior_box.dtype), prior_box.shape)
    expect_shape(prior_box_var, prior_box.shape, "prior_box_var")
    operands = [astype(without_gradient(item), prior_box.dtype) for item in (prior_box, prior_box_var, target_box)]
    return _box_coder(*operands, code_type=code_type, box_normalized=bool(box_normalized), axis=int(axis))
