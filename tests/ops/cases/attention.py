"""Attention under masks that are given compactly, and routing to experts."""

import numpy as np
from ops.harness import Call, OpCase, floats
from scipy import special

import oarlock as paddle
from oarlock.nn import functional as F
from oarlock.nn.functional.flash_attention import flash_attn_unpadded


def scores_of(query, key, mask, scale=None):
    key = np.repeat(key, query.shape[-2] // key.shape[-2], -2)
    scores = np.einsum("...qhd,...khd->...hqk", query, key) * (scale or query.shape[-1] ** -0.5)
    return np.where(mask, scores, -np.inf)


def attend(query, key, value, mask, scale=None):
    weights = np.exp(scores_of(query, key, mask, scale))
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-30)
    return np.einsum("...hqk,...khd->...qhd", weights, np.repeat(value, query.shape[-2] // key.shape[-2], -2))


def parts(qkv):
    return qkv[..., :-2, :, :].reshape(*qkv.shape[:-3], -1, qkv.shape[-1]), qkv[..., -2, :, :], qkv[..., -1, :, :]


def blocks(shape, query_bounds, key_bounds, causal, padded_to=None, before=99):
    mask = np.zeros(shape, bool)
    for number, (rows, columns) in enumerate(zip(np.diff(query_bounds), np.diff(key_bounds))):
        top, left = [number * padded_to] * 2 if padded_to else (query_bounds[number], key_bounds[number])
        block = np.tri(rows, columns, columns - rows if causal else columns)
        mask[top : top + rows, left : left + columns] = np.triu(block, columns - rows - before)
    return mask


def unpadded(query, key, value, query_bounds, key_bounds, _, __, scale, causal=False):
    return attend(query, key, value, blocks((len(query), len(key)), query_bounds, key_bounds, causal), scale)


def varlen_packed(qkv, query_bounds, key_bounds, longest, _, scale, causal=False, varlen_padded=True):
    mask = blocks((len(qkv), len(qkv)), query_bounds, key_bounds, causal, varlen_padded and longest)
    return attend(*parts(qkv), mask, scale)


def windowed(query, key, value, query_bounds, key_bounds, _, __, causal, window_size):
    mask = blocks((len(query), len(key)), query_bounds, key_bounds, causal, before=window_size[0])
    return attend(query, key, value, mask), special.logsumexp(scores_of(query, key, mask), -1)


def flashmask(query, key, value, ranges=None, causal=False, window_size=None):
    length = query.shape[1]
    mask = np.tri(length, k=0 if causal else length, dtype=bool)
    if window_size:
        mask = np.triu(np.tril(mask, window_size), -window_size)
    for column, bounds in enumerate([] if ranges is None else ranges[0, 0].tolist()):
        if len(bounds) == 1:
            bounds = [*bounds, length]
        elif len(bounds) == 2 and not causal:
            bounds = [bounds[0], length, 0, bounds[1]]
        for start, end in zip(bounds[::2], bounds[1::2]):
            mask[start:end, column] = False
    return attend(query, key, value, mask)


def sparse(query, key, value, offsets, columns, key_padding_mask=None):
    mask = np.zeros((3, 3), bool)
    mask[np.repeat(range(3), np.diff(offsets[0, 0])), columns[0, 0]] = True
    mask &= True if key_padding_mask is None else key_padding_mask[0] != 0
    return attend(*[x.swapaxes(1, 2) for x in (query, key, value)], mask).swapaxes(1, 2)


def first(function):
    return lambda *args, **options: function(*args, **options)[0]


def int32(*values):
    return np.array(values, "int32")


def ranges(*columns):
    return int32(*columns)[None, None]


QKV = floats(1, 4, 2, 3), floats(1, 4, 1, 3), floats(1, 4, 1, 3)
PACKED = floats(4, 2, 3), floats(6, 1, 3), floats(6, 1, 3), int32(0, 1, 4), int32(0, 2, 6), 3, 4
LISTED = floats(1, 1, 3, 2), floats(1, 1, 3, 2), floats(1, 1, 3, 2), ranges(0, 2, 2, 5), ranges(0, 2, 0, 1, 2)
ROUTES = int32([1, -1], [0, 1], [-1, 1])
ROW_MAP = int32([-1, 2], [0, 3], [-1, 4])


def permuted(tokens, _, routes, chances, *sizes):
    present = np.array([1, 0, 1, 1, 1, 0], tokens.dtype)
    rows = tokens[[1, 0, 0, 1, 2, 0]] * present[:, None]
    return rows, ROW_MAP, chances.ravel()[[2, 0, 0, 3, 5, 0]] * present, np.zeros(0, "float32")


def unpermuted(rows, row_map, routes, chances, *sizes, using_weighted_combine=False):
    rows = rows * chances[:, None] if using_weighted_combine else rows
    return np.stack([rows[2], rows[0] + rows[3], rows[4]]), chances[[[2, 0], [0, 3], [0, 4]]] * (routes >= 0)


CASES = [
    OpCase(
        first(F.flash_attn_qkvpacked),
        lambda qkv, causal: attend(*parts(qkv), np.tri(3, dtype=bool)),
        [Call(floats(1, 3, 4, 2, 2), causal=True)],
        rejects=[(Call(floats(1, 3, 3, 1, 2), return_softmax=True), NotImplementedError, "return_softmax")],
        covers=[F.flash_attn_qkvpacked],
        gradients=1,
    ),
    OpCase(
        first(flash_attn_unpadded),
        unpadded,
        [Call(*PACKED, 0.5, causal=True), Call(*PACKED, 0.5)],
        covers=[flash_attn_unpadded],
        gradients=1,
    ),
    OpCase(
        first(F.flash_attn_varlen_qkvpacked),
        varlen_packed,
        [
            Call(floats(6, 3, 1, 2), int32(0, 2, 5), int32(0, 2, 5), 3, 3, 0.5, causal=True),
            Call(floats(6, 3, 1, 2), int32(0, 2, 5), int32(0, 2, 5), 3, 3, 0.5, varlen_padded=False),
        ],
        covers=[F.flash_attn_varlen_qkvpacked],
        gradients=1,
    ),
    OpCase(F.flash_attention_v3_varlen, windowed, [Call(*PACKED, causal=True, window_size=(1, 0))], gradients=1),
    OpCase(
        F.flashmask_attention,
        flashmask,
        [
            Call(*QKV, ranges([2], [2], [4], [4]), causal=True),
            Call(*QKV, ranges([1, 3], [2, 3], [4, 4], [4, 4]), causal=True),
            Call(*QKV, ranges([2, 0], [2, 0], [4, 2], [4, 2])),
            Call(*QKV, ranges([1, 2, 0, 0], [3, 4, 0, 1], [4, 4, 1, 2], [4, 4, 0, 2])),
            Call(*QKV, window_size=1),
        ],
        rejects=[(Call(*QKV, ranges([2], [2], [4], [4])), ValueError, "must be 2 or 4")],
        gradients=1,
    ),
    OpCase(F.sparse_attention, sparse, [Call(*LISTED), Call(*LISTED, int32([1, 1, 0]))], gradients=1),
    OpCase(
        F.moe_permute,
        permuted,
        [Call(floats(3, 2), None, ROUTES, floats(3, 2), 2, [1, 3], 2)],
        rejects=[(Call(floats(3, 2), None, ROUTES, floats(3, 2), 2, [1, 2], 2), ValueError, "more tokens")],
        gradients=1,
    ),
    OpCase(
        F.moe_unpermute,
        unpermuted,
        [
            Call(floats(6, 2), ROW_MAP, ROUTES, floats(6), 3, 2, using_weighted_combine=True),
            Call(floats(6, 2), ROW_MAP, ROUTES, floats(6), 3, 2),
        ],
        gradients=1,
    ),
]

TESTED_ELSEWHERE = [
    F.sdp_kernel,
    paddle.check_shape,
    paddle.tensor.top_p_sampling,
    paddle.linalg.fp8_fp8_half_gemm_fused,
]
