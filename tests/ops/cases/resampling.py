"""Rows for functions that move and resample pixels, and for attention."""

import numpy as np
from ops.harness import Call, OpCase, bools, floats
from PIL import Image
from scipy import ndimage, special

import oarlock.nn.functional as F
from oarlock.vision import ops


def keys_kernel(d):
    return 1.25 * d**3 - 2.25 * d**2 + 1 if d <= 1 else -0.75 * (d**3 - 5 * d**2 + 8 * d - 4)


def resize_line(line, new, step, mode, align_corners, align_mode):
    old, targets = len(line), np.arange(new)
    if mode == "nearest":
        return line[(targets * step).astype(int)]
    if mode == "area":
        return np.array([line[i * old // new : -(-(i + 1) * old // new)].mean() for i in targets])
    sources = np.linspace(0, old - 1, new) if align_corners else targets * step + (0 if align_mode else (step - 1) / 2)
    if mode != "bicubic":
        return np.interp(sources, np.arange(old), line)
    taps = [range(int(np.floor(s)) - 1, int(np.floor(s)) + 3) for s in sources]
    return np.array(
        [sum(line.take(k, mode="clip") * keys_kernel(abs(s - k)) for k in ks) for s, ks in zip(sources, taps)]
    )


def interpolate(
    x,
    size=None,
    scale_factor=None,
    mode="nearest",
    align_corners=False,
    align_mode=0,
    data_format="NC",
    antialias=False,
):
    if antialias:
        return np.array(
            [[Image.fromarray(p).resize(size[::-1], Image.Resampling[mode.upper()]) for p in planes] for planes in x]
        )
    for number in range(x.ndim - 2):
        axis = number + (1 if data_format == "NHWC" else 2)
        new = size[number] if size else int(x.shape[axis] * scale_factor)
        step = x.shape[axis] / new if size else 1 / scale_factor
        x = np.apply_along_axis(resize_line, axis, x, new, step, mode, align_corners, align_mode)
    return x


def grid_sample(x, grid, mode="bilinear", padding_mode="zeros", align_corners=True):
    sizes, units = np.array(x.shape[2:]), (grid[..., ::-1] + 1) / 2
    points = np.moveaxis(units * (sizes - 1) if align_corners else units * sizes - 0.5, -1, 1)
    edge = {"zeros": "grid-constant", "border": "nearest", "reflection": "mirror" if align_corners else "reflect"}
    options = {"order": int(mode == "bilinear"), "mode": edge[padding_mode]}
    return np.array(
        [[ndimage.map_coordinates(plane, at, **options) for plane in planes] for planes, at in zip(x, points)]
    )


def affine_grid(theta, shape, align_corners=True):
    lines = [np.linspace(-1, 1, n) * (1 if align_corners else (n - 1) / n) for n in shape[2:]]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(shape[2:])], -1)
    return np.einsum("...j,nij->n...i", points, theta)


def pixel_shuffle(x, side, data_format="NCHW"):
    if data_format == "NHWC":
        return pixel_shuffle(x.transpose(0, 3, 1, 2), side).transpose(0, 2, 3, 1)
    out = np.empty((len(x), x.shape[1] // side**2, x.shape[2] * side, x.shape[3] * side))
    for row, column in np.ndindex(side, side):
        out[..., row::side, column::side] = x[:, row * side + column :: side**2]
    return out


def pixel_unshuffle(x, side):
    return np.stack([x[:, c, i::side, j::side] for c, i, j in np.ndindex(x.shape[1], side, side)], 1)


def temporal_shift(x, frames):
    clips, quarter = x.reshape(-1, frames, *x.shape[1:]), x.shape[1] // 4
    out = clips.copy()
    out[:, :, : 2 * quarter] = 0
    out[:, 1:, :quarter], out[:, :-1, quarter : 2 * quarter] = (
        clips[:, :-1, :quarter],
        clips[:, 1:, quarter : 2 * quarter],
    )
    return out.reshape(x.shape)


def unfold(x, window, stride, paddings, dilation):
    top, left, bottom, right = paddings
    x = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)])
    seen = np.lib.stride_tricks.sliding_window_view(x, (np.array(window) - 1) * dilation + 1, (2, 3))
    seen = seen[:, :, ::stride, ::stride, ::dilation, ::dilation]
    return seen.transpose(0, 1, 4, 5, 2, 3).reshape(len(x), x.shape[1] * np.prod(window), -1)


def fold(x, sizes, window, *steps):
    shape = (len(x), x.shape[1] // np.prod(window), *sizes)
    origins = unfold(np.arange(1, np.prod(shape) + 1).reshape(shape), window, *steps)
    return np.bincount(origins.ravel(), x.ravel(), np.prod(shape) + 1)[1:].reshape(shape)


def attention(q, k, v, attn_mask=None, is_causal=False, scale=None):
    k, v = (np.repeat(x, q.shape[-2] // x.shape[-2], -2) for x in (k, v))
    scores = np.einsum("...qhd,...khd->...hqk", q, k) * (scale or q.shape[-1] ** -0.5)
    mask = np.tri(*scores.shape[-2:], dtype=bool) if is_causal else np.asarray(0.0 if attn_mask is None else attn_mask)
    weights = special.softmax(np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask, -1)
    return np.einsum("...hqk,...khd->...qhd", np.nan_to_num(weights), v)


def deform_conv2d(x, offset, weight, bias, stride, padding, dilation, deformable_groups, groups, mask):
    (filters, each, *window), counts = weight.shape, offset.shape[2:]
    offset, mask = offset.reshape(len(x), -1, *window, 2, *counts), mask.reshape(len(x), -1, *window, *counts)
    out = np.zeros((len(x), filters, *counts)) + bias[:, None, None]
    for n, f, c, i, j in np.ndindex(len(x), *weight.shape):
        channel = f // (filters // groups) * each + c
        group = channel // (x.shape[1] // deformable_groups)
        points = (
            np.indices(counts) * stride - padding + np.reshape([i, j], (2, 1, 1)) * dilation + offset[n, group, i, j]
        )
        seen = ndimage.map_coordinates(x[n, channel], points, order=1, mode="grid-constant")
        out[n, f] += weight[f, c, i, j] * mask[n, group, i, j] * seen
    return out


def roi_align(x, boxes, boxes_num, bins, scale, sampling_ratio=-1, aligned=True):
    out = []
    for planes, box in zip(np.repeat(x, boxes_num, 0), boxes * scale - aligned / 2):
        extents = np.maximum(box[2:] - box[:2], 0 if aligned else 1)
        counts = [sampling_ratio if sampling_ratio > 0 else int(np.ceil(extent / bins)) for extent in extents]
        xs, ys = np.meshgrid(
            *[low + (np.arange(bins * n) + 0.5) * e / (bins * n) for low, e, n in zip(box, extents, counts)]
        )
        inside = (ys >= -1) & (ys <= x.shape[2]) & (xs >= -1) & (xs <= x.shape[3])
        seen = (
            np.array([ndimage.map_coordinates(plane, [ys, xs], order=1, mode="nearest") for plane in planes]) * inside
        )
        out.append(seen.reshape(-1, bins, counts[1], bins, counts[0]).mean((2, 4)))
    return np.array(out)


def yolo_box(x, image_sizes, anchors, classes, threshold, stride):
    head = x.reshape(len(x), -1, 5 + classes, *x.shape[2:])
    boxes, scores, grid = [], [], np.array(x.shape[:1:-1])
    for n, anchor, row, column in np.ndindex(*head.shape[:2], *x.shape[2:]):
        entry, image = head[n, anchor, :, row, column], image_sizes[n, ::-1]
        center, confidence = np.add(special.expit(entry[:2]), [column, row]) / grid, special.expit(entry[4])
        half = np.exp(entry[2:4]) * anchors[2 * anchor : 2 * anchor + 2] / (grid * stride) / 2
        box = np.r_[np.maximum((center - half) * image, 0), np.minimum((center + half) * image, image - 1)]
        boxes.append(box * (confidence >= threshold))
        scores.append(special.expit(entry[5:]) * confidence * (confidence >= threshold))
    return np.reshape(boxes, (len(x), -1, 4)), np.reshape(scores, (len(x), -1, classes))


def nms(boxes, threshold, scores=None, kinds=None, wanted=None, top_k=None):
    """For whole-numbered boxes, by counting their cells."""
    cells = [{(x, y) for x in range(int(x1), int(x2)) for y in range(int(y1), int(y2))} for x1, y1, x2, y2 in boxes]
    kinds, chosen = np.zeros(len(boxes)) if kinds is None else kinds, []
    for n in range(len(boxes)) if scores is None else np.argsort(-scores):
        overlaps = [len(cells[n] & cells[m]) / len(cells[n] | cells[m]) for m in chosen if kinds[m] == kinds[n]]
        if max(overlaps, default=0) <= threshold and (wanted is None or kinds[n] in wanted):
            chosen.append(n)
    return np.array(chosen[:top_k], "int64")


IMAGE = floats(2, 2, 5, 4)
REGIONS = np.array([[1, 2, 9, 7], [-3, 0, 4, 30], [3, 3, 3.5, 4]], "float32")
BOXES = np.floor(floats(20, 4, low=0, high=4)) + np.array([0, 0, 4, 4], "float32")
CASES = [
    OpCase(
        F.interpolate,
        interpolate,
        [
            Call(IMAGE, [7, 3], mode="bilinear"),
            Call(IMAGE, scale_factor=2),
            Call(IMAGE, [7, 3]),
            Call(IMAGE, [10, 6], data_format="NHWC"),
            Call(IMAGE, scale_factor=1.7, mode="bilinear"),
            Call(IMAGE, [8, 9], mode="bilinear", align_corners=True),
            Call(IMAGE, [8, 3], mode="bilinear", align_mode=1),
            Call(IMAGE, [7, 3], mode="bicubic"),
            Call(IMAGE, [3, 3], mode="area", data_format="NHWC"),
            Call(floats(1, 2, 9, 8), [4, 3], mode="bilinear", antialias=True),
            Call(floats(1, 2, 9, 8), [4, 11], mode="bicubic", antialias=True),
            Call(floats(2, 2, 5), [1], mode="linear"),
            Call(floats(1, 2, 3, 4, 2), [4, 3, 5], mode="trilinear"),
            Call(floats(1, 2, 96, 96), scale_factor=0.5, mode="bilinear"),
        ],
        [
            (Call(IMAGE), ValueError, "exactly one of size and scale_factor"),
            (Call(IMAGE, [3]), ValueError, "one entry for each"),
            (Call(IMAGE, [3, 0]), ValueError, "must be positive"),
            (Call(IMAGE, [3, 3], mode="linear"), ValueError, "needs an input of rank"),
            (Call(IMAGE, [3, 3], align_corners=True), ValueError, "align_corners"),
        ],
    ),
    OpCase(F.upsample, interpolate, [Call(IMAGE, scale_factor=3), Call(IMAGE, [6, 6], None, "bicubic", True)]),
    OpCase(
        F.grid_sample,
        grid_sample,
        [
            *[
                Call(IMAGE, floats(2, 3, 4, 2), mode, padding, aligned)
                for mode in ("bilinear", "nearest")
                for padding in ("zeros", "border", "reflection")
                for aligned in (True, False)
            ],
            Call(floats(1, 2, 3, 4, 3), floats(1, 2, 2, 3, 3, scale=0.6)),
        ],
        [(Call(IMAGE, floats(2, 3, 4, 3)), ValueError, "the grid must have shape")],
    ),
    OpCase(
        F.affine_grid,
        affine_grid,
        [Call(floats(2, 2, 3), [2, 1, 3, 4]), Call(floats(1, 3, 4), [1, 1, 2, 3, 2], False)],
        [(Call(floats(2, 3, 3), [2, 1, 3, 4]), ValueError, "theta must have shape")],
    ),
    OpCase(
        F.pixel_shuffle,
        pixel_shuffle,
        [Call(floats(2, 8, 2, 3), 2), Call(floats(1, 2, 2, 9), 3, "NHWC")],
        [(Call(IMAGE, 2), ValueError, "not a multiple of 4")],
    ),
    OpCase(
        F.pixel_unshuffle, pixel_unshuffle, [Call(floats(2, 3, 4, 6), 2)], [(Call(IMAGE, 2), ValueError, "the height")]
    ),
    OpCase(F.channel_shuffle, lambda x, groups: x[:, [0, 3, 1, 4, 2, 5]], [Call(floats(2, 6, 2, 3), 2)]),
    OpCase(F.temporal_shift, temporal_shift, [Call(floats(6, 8, 2, 2), 3)]),
    OpCase(
        F.unfold,
        unfold,
        [Call(IMAGE, [2, 3], 2, [1, 0, 2, 1], 1), Call(IMAGE, [2, 2], 1, [0] * 4, 2)],
        [(Call(IMAGE, 6), ValueError, "does not fit")],
    ),
    OpCase(
        F.fold,
        fold,
        [
            Call(floats(2, 12, 8), [5, 4], [2, 3], 2, [1, 0, 2, 1], 1),
            Call(floats(1, 4, 6), [5, 4], [2, 2], 1, [0] * 4, 2),
        ],
        [(Call(floats(1, 4, 5), [5, 4], 2), ValueError, "has 5 columns")],
    ),
    OpCase(
        F.scaled_dot_product_attention,
        attention,
        [
            Call(floats(2, 3, 2, 4), floats(2, 5, 2, 4), floats(2, 5, 2, 3), is_causal=True),
            Call(floats(2, 3, 4, 4), floats(2, 5, 2, 4), floats(2, 5, 2, 4), floats(2, 1, 3, 5), scale=0.3),
            Call(floats(3, 2, 4), floats(5, 2, 4), floats(5, 2, 4), bools(3, 5) & np.array([[True], [False], [True]])),
        ],
        [(Call(floats(1, 3, 3, 4), floats(1, 5, 2, 4), floats(1, 5, 2, 4)), ValueError, "cannot share")],
    ),
    OpCase(
        ops.deform_conv2d,
        deform_conv2d,
        [
            Call(
                floats(2, 4, 5, 4),
                floats(2, 16, 3, 2),
                floats(6, 2, 2, 2),
                floats(6),
                2,
                1,
                2,
                2,
                2,
                floats(2, 8, 3, 2),
            )
        ],
        [(Call(IMAGE, floats(2, 8, 3, 3), floats(1, 2, 2, 2)), ValueError, "the offset must have shape")],
        skip_modes=["symbolic"],
    ),
    OpCase(
        ops.roi_align,
        roi_align,
        [
            Call(floats(2, 2, 8, 9), REGIONS, np.array([1, 2], "int32"), 2, 0.8),
            Call(floats(2, 2, 8, 9), REGIONS, np.array([0, 3], "int32"), 3, 0.5, 2, False),
        ],
        [(Call(IMAGE, REGIONS, np.array([1, 1]), 2), ValueError, "adds up to 2")],
        constant=[1],
    ),
    OpCase(
        ops.yolo_box,
        yolo_box,
        [Call(floats(2, 14, 3, 4), np.array([[60, 80], [50, 40]], "int32"), [10, 13, 16, 30], 2, 0.4, 8)],
        gradients=0,
    ),
    OpCase(
        ops.nms,
        nms,
        [Call(BOXES, 0.41), Call(BOXES, 0.31, floats(20), np.arange(20) % 3, [0, 2], 5), Call(floats(0, 4), 0.5)],
        gradients=0,
    ),
]
