"""Normalization, linear maps, embeddings, padding and distances."""

import numpy as np
from ops.harness import Call, OpCase, floats, ints, positives
from scipy import ndimage
from scipy.spatial import distance

from oarlock.nn import functional as F


def standardized(x, axes, epsilon=1e-5):
    x = x.astype("float64")
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def per_channel(normalize):
    """`normalize` sees the channels last."""

    def call(x, *args, weight=1, bias=0, data_format="NCHW", **options):
        axis = -1 if data_format.endswith("C") else 1
        return np.moveaxis(normalize(np.moveaxis(x, axis, -1), *args, **options) * weight + bias, -1, axis)

    return call


@per_channel
def batch_norm(x, mean=None, variance=None):
    return standardized(x, tuple(range(x.ndim - 1))) if mean is None else (x - mean) / np.sqrt(variance + 1e-5)


def training_batch_norm(x, weight=None, bias=None, data_format="NCHW"):
    running = [(bias if weight is None else weight).detach().clone() for _ in range(2)]
    return F.batch_norm(x, *running, weight, bias, training=True, data_format=data_format)


@per_channel
def group_norm(x, groups, epsilon=1e-5):
    return standardized(x.reshape(len(x), -1, groups, x.shape[-1] // groups), (1, 3), epsilon).reshape(x.shape)


@per_channel
def local_response_norm(x, size, alpha=1e-4, beta=0.75, k=1.0):
    return x / (k + alpha * ndimage.uniform_filter1d(x * x, size, mode="constant")) ** beta


def layer_norm(x, shape, weight=1, bias=0):
    return (standardized(x.reshape(-1, np.prod(shape)), 1) * weight + bias).reshape(x.shape)


def embedding(x, weight, padding_idx=None):
    table = weight.copy()
    table[[] if padding_idx is None else padding_idx] = 0
    return table[x]


def pad(x, widths, mode="constant", value=0.0, data_format="NCHW", pad_from_left_axis=True):
    pairs = np.reshape(widths, (-1, 2)).tolist()
    if len(pairs) < x.ndim or not pad_from_left_axis:
        last = data_format.endswith("C")
        pairs = [(0, 0)] * (x.ndim - len(pairs) - last) + pairs[::-1] + [(0, 0)] * last
    x = x[tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in pairs)]
    options = {"constant_values": value} if mode == "constant" else {}
    return np.pad(x, np.maximum(pairs, 0), {"replicate": "edge", "circular": "wrap"}.get(mode, mode), **options)


def cosine_similarity(a, b, axis=1):
    return (a * b).sum(axis) / np.linalg.norm(a, axis=axis) / np.linalg.norm(b, axis=axis)


def affine(size):
    return {"weight": floats(size), "bias": floats(size)}


CASES = [
    OpCase(
        training_batch_norm,
        batch_norm,
        [
            Call(floats(4, 3, 2, 5), **affine(3)),
            Call(floats(5, 3), weight=floats(3)),
            Call(floats(2, 2, 4, 3), bias=floats(3), data_format="NHWC"),
            Call(floats(8, 2, 3) + 30, **affine(2)),
        ],
        name="batch_norm_training",
        skip_modes=["saved_model"],  # it is saved in its inference form
    ),
    OpCase(
        F.batch_norm,
        batch_norm,
        [
            Call(floats(2, 3, 4, 5), floats(3), positives(3), **affine(3)),
            Call(floats(2, 4, 3), floats(3), positives(3), data_format="NLC"),
        ],
        [(Call(floats(2, 3), floats(4), positives(4)), ValueError, r"shape \[2, 3\] needs parameters of 3")],
    ),
    OpCase(
        F.layer_norm,
        layer_norm,
        [
            Call(floats(2, 3, 4), 4, **affine(4)),
            Call(floats(2, 3, 4), [3, 4], **affine(12)),
            Call(floats(5), 5, bias=floats(5)),
            Call(floats(2, 6, dtype="float16"), 6),
        ],
        [
            (Call(floats(2, 3), [2]), ValueError, "does not end in"),
            (Call(floats(2, 3), 3, floats(2)), ValueError, "3 elements"),
        ],
    ),
    OpCase(
        F.rms_norm,
        lambda x, shape, weight=1: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weight,
        [Call(floats(3, 4), [4], floats(4)), Call(floats(4), 4)],
    ),
    OpCase(
        F.group_norm,
        group_norm,
        [
            Call(floats(2, 6, 2, 3), 2, **affine(6)),
            Call(floats(2, 3, 2, 4), 2, 0.1, data_format="NHWC"),
            Call(floats(2, 6), 2),
        ],
        [(Call(floats(2, 5, 3), 2), ValueError, "do not divide")],
    ),
    OpCase(
        F.instance_norm,
        per_channel(lambda x: standardized(x, tuple(range(1, x.ndim - 1)))),
        [Call(floats(2, 3, 2, 4), **affine(3)), Call(floats(2, 5, 3), data_format="NLC")],
        [(Call(floats(2, 3, 4), use_input_stats=False), NotImplementedError, "input's statistics")],
    ),
    OpCase(
        F.local_response_norm,
        local_response_norm,
        [Call(floats(2, 5, 3), 4, 0.5), Call(floats(2, 2, 2, 5), 3, 0.5, 0.6, 2.0, data_format="NHWC")],
    ),
    OpCase(
        F.normalize,
        lambda x, p=2, axis=1: x / np.maximum(np.linalg.norm(x, p, axis, keepdims=True), 1e-12),
        [
            Call(floats(3, 4)),
            Call(floats(3, 4), 3, 0),
            Call(floats(2, 3), np.inf),
            Call(np.zeros((2, 2), "float32")).without_gradient(),
        ],
    ),
    OpCase(
        F.linear,
        lambda x, weight, bias=0: x @ weight + bias,
        [
            Call(floats(3, 4), floats(4, 5), floats(5)),
            Call(floats(2, 3, 4), floats(4, 2)),
            Call(floats(4), floats(4, 2), floats(2)),
            Call(floats(0, 4), floats(4, 2)),
        ],
        [
            (Call(floats(3, 4), floats(5, 2)), ValueError, r"\[3, 4\] and \[5, 2\]"),
            (Call(floats(3, 4, dtype="float64"), floats(4, 2)), TypeError, "float64"),
        ],
    ),
    OpCase(
        F.bilinear,
        lambda a, b, weight, bias=0: np.einsum("ni,kij,nj->nk", a, weight, b) + bias,
        [Call(floats(2, 3), floats(2, 4), floats(5, 3, 4), floats(1, 5))],
    ),
    OpCase(
        F.embedding,
        embedding,
        [
            Call(ints(3, 4, high=5), floats(5, 2)),
            Call(np.array([3, 0, 3, 1], "int32"), floats(4, 2), -1),
            Call(ints(0), floats(3, 2)),
        ],
        [
            (Call(np.array([5]), floats(5, 2)), IndexError, "5 is out of range"),
            (Call(ints(2, high=2), floats(5, 2), 5), ValueError, "padding_idx"),
        ],
    ),
    OpCase(
        F.one_hot,
        lambda x, count=None: np.eye(count or x.max() + 1)[x],
        [Call(ints(3, 2, high=4), 5), Call(ints(5))],
        [(Call(np.array([-1]), 3), IndexError, "out of range")],
    ),
    OpCase(
        F.sequence_mask,
        lambda x, count=None: (np.arange(count or x.max()) < x[..., None]).astype("int64"),
        [Call(ints(2, 3), 4), Call(ints(4))],
    ),
    OpCase(
        F.label_smooth,
        lambda x, prior=0.25, epsilon=0.1: x * (1 - epsilon) + prior * epsilon,
        [Call(positives(3, 4)), Call(positives(3, 4), positives(1, 4), 0.3)],
    ),
    OpCase(
        F.cosine_similarity,
        cosine_similarity,
        [Call(floats(3, 4), floats(3, 4)), Call(floats(2, 3, 4), floats(1, 4), -1)],
    ),
    OpCase(
        F.pairwise_distance,
        lambda a, b, p=2, keepdim=False: np.linalg.norm(a - b + 1e-6, p, -1, keepdim),
        [
            Call(floats(3, 4), floats(3, 4)),
            Call(floats(3, 4), floats(4), 1, keepdim=True),
            Call(floats(4), floats(4), -np.inf),
        ],
    ),
    OpCase(F.pdist, lambda x, p=2: distance.pdist(x, "minkowski", p=p), [Call(floats(4, 3)), Call(floats(3, 2), 3)]),
    OpCase(
        F.pad,
        pad,
        [
            Call(floats(2, 2, 3, 4), [1, 2, 2, 0], "reflect"),
            Call(floats(2, 2, 3, 4), [1, 2, 0, 1], value=2.0, data_format="NHWC"),
            Call(floats(2, 2, 3), [4, 2], "replicate"),
            Call(floats(1, 2, 3, 2, 3), [1, 2, 0, 1, 1, 1], "circular"),
            Call(floats(2, 3), [1, 2, 0, 1]),
            Call(floats(2, 3), [1, 2, 0, 1], pad_from_left_axis=False),
            Call(floats(2, 1, 3, 4), [-1, 1, 1, -2]),
            Call(floats(2, 3), np.array([1, 2])),
            Call(ints(2, 3), [0, 1], value=7),
        ],
        [
            (Call(floats(1, 1, 3), [3, 0], "reflect"), ValueError, "reflection needs"),
            (Call(floats(3), [1]), ValueError, "two widths"),
            (Call(floats(3), [1, 1], "edge"), ValueError, "mode must be"),
        ],
    ),
    OpCase(F.zeropad2d, pad, [Call(floats(2, 1, 2, 3), [1, 0, 2, 1])]),
]

TESTED_ELSEWHERE = [
    F.alpha_dropout,
    F.dropout,
    F.dropout1d,
    F.dropout2d,
    F.dropout3d,
    F.embedding_renorm_,
    F.feature_alpha_dropout,
]
