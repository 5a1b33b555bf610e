"""The fused functions of the incubator, against their formulas."""

import numpy as np
from ops.harness import Call, OpCase, bools, floats, ints, positives
from scipy import special

import oarlock as paddle
import oarlock.incubate.nn.functional as fused


def gelu(x):
    return x * special.ndtr(x)


def layer_norm(x, scale=1, bias=0, epsilon=1e-5):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon) * scale + bias


def rms_norm(x, scale, epsilon=1e-5):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * scale


def rms_norm_with_residual(x, weight, shift, epsilon, begin_norm_axis=1, bias=0, residual=0, **quantization):
    total = x + bias + residual
    out = rms_norm(total.reshape(*x.shape[:begin_norm_axis], -1), weight, epsilon).reshape(x.shape)
    out = out if shift is None else out + shift
    return (np.rint(out * 0.5 * 127).clip(-127, 127).astype("int8") if quantization else out), total


def layer_norm_with_residual(x, weight, shift, epsilon, residual_alpha=1.0, bias=0, residual=0):
    total = x + bias + residual_alpha * residual
    return (total if weight is None else layer_norm(total, weight, shift, epsilon)), total, total.mean(1), total.var(1)


def bias_act(x, bias, dequant_scales=1, shift=0, smooth=1, act_method="gelu"):
    x = x * dequant_scales + bias
    gate, value = np.split(x, 2, -1)
    results = {"gelu": gelu(x), "geglu": gelu(gate) * value, "swiglu": gate * special.expit(gate) * value}
    return (results[act_method] + shift) * smooth


def rotary(q, k=None, sin=None, cos=None, position_ids=None, use_neox_rotary_style=True, time_major=False):
    if time_major:
        return [x.swapaxes(0, 1) for x in rotary(q.swapaxes(0, 1))]
    length, size = q.shape[1], q.shape[3]
    if sin is None:
        angles = np.outer(np.arange(length), 10000.0 ** (-np.arange(0, size, 2) / size)).repeat(2, 1)
        sin, cos = np.sin(angles), np.cos(angles)
    rows = np.arange(length)[None] if position_ids is None else position_ids
    sin, cos = (table.reshape(-1, 1, size)[rows] for table in (sin, cos))
    turn = [[0, 1], [-1, 0]]
    matrix = np.kron(np.eye(size // 2), turn) if use_neox_rotary_style else np.kron(turn, np.eye(size // 2))
    return [x * cos + x @ matrix * sin for x in (q, k) if x is not None]


def attend(q, k, v, mask=0):
    return special.softmax(q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]) + mask, -1) @ v


def ragged_attention(q, k, v, lengths, key_lengths, mask=None, causal=False):
    out, bias = np.zeros_like(q), np.zeros((len(q), 1, q.shape[2], k.shape[2])) if mask is None else mask
    k, v = (x.repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
    for i, (n, m) in enumerate(zip(lengths.flat, key_lengths.flat)):
        hidden = np.triu(np.full((n, m), -np.inf), 1) if causal else 0
        out[i, :, :n] = attend(q[i, :, :n], k[i, :, :m], v[i, :, :m], bias[i, :, :n, :m] + hidden)
    return out


def decoding_step(x, cache, bias, src_mask=None, sequence_lengths=None):
    parts, out = x.reshape(len(x), *bias.shape) + bias, np.zeros((len(x), x.shape[1] // 3))
    for i, (q, k, v) in enumerate(parts):
        step = src_mask.shape[-1] - 1 if sequence_lengths is None else sequence_lengths[i, 0]
        cache[:, i, :, step] = k, v
        out[i] = attend(q[:, None], *cache[:, i, :, : step + 1], 0 if src_mask is None else src_mask[i]).ravel()
    return out, cache


def self_attention(x, qkv_weight, linear_weight, pre_layer_norm=False, qkv_bias=0, cache_kv=None, attn_mask=0, **_):
    if qkv_weight.ndim == 2:
        qkv_weight = qkv_weight.T.reshape(3, 2, -1, x.shape[2])
    joint = np.einsum("ble,thse->bltsh", layer_norm(x) if pre_layer_norm else x, qkv_weight).swapaxes(3, 4) + qkv_bias
    q, k, v = joint.transpose(2, 0, 3, 1, 4)
    if cache_kv is not None:
        k, v = cache_kv = np.concatenate([cache_kv, [k, v]], 3)
    out = x + attend(q, k, v, attn_mask).swapaxes(1, 2).reshape(x.shape) @ linear_weight
    return out if pre_layer_norm else layer_norm(out), cache_kv


def feedforward(x, first, second, bias=0, pre_layer_norm=False, **_):
    out = x + gelu((layer_norm(x) if pre_layer_norm else x) @ first + bias) @ second
    return out if pre_layer_norm else layer_norm(out)


def queues(choices, experts):
    """The (choice, token) pairs that wait for each expert."""
    return [list(zip(*np.nonzero(expert == choices.T))) for expert in range(experts)]


def dispatch(x, gates, bias, k, capacity, use_pad):
    choices = np.argsort(-(gates if bias is None else gates + bias), 1)[:, :k]
    waiting = queues(choices, gates.shape[1])
    inputs, weights = np.zeros((len(waiting) * capacity, x.shape[1])), np.zeros(choices.shape)
    rows = np.zeros((k, len(x)), "int32")
    for expert, queue in enumerate(waiting):
        for row, (choice, token) in enumerate(queue[:capacity], expert * capacity):
            inputs[row], weights[token, choice], rows[choice, token] = x[token], gates[token, expert], row
    return inputs, weights, rows, np.cumsum([len(queue) for queue in waiting]), choices.astype("int32")


def partial_dispatch(x, gates, choices, k, capacity, experts, use_pad, start, end, reverse):
    waiting, tokens, loads = queues(choices, experts), [], np.zeros(experts, "int64")
    weights, rows = np.zeros_like(gates), np.zeros((k, len(x)), "int32")
    for expert in range(start, end):
        served = waiting[expert][-capacity:] if reverse else waiting[expert][:capacity]
        for choice, token in sorted(served, key=lambda pair: pair[1]):
            weights[token, choice], rows[choice, token] = gates[token, choice], len(tokens)
            tokens.append(token)
        loads[expert] = len(served)
        tokens += [len(x)] * (capacity - len(served)) * use_pad
    inputs = np.pad(x, [(0, 1), (0, 0)])[np.int64(tokens)]
    return inputs, weights, rows, np.int32(tokens), np.int64([len(queue) for queue in waiting]), loads


def balance_loss(gates, loads, mask, dispatched, experts, use_group, k, least):
    tokens = np.float64(len(gates) if mask is None else mask.sum() if dispatched is None else dispatched.sum())
    loss = (gates.sum(0) * loads).sum() / tokens**2 * experts / (k if use_group else 1)
    return loss * (1 if dispatched is None else tokens / mask.sum()), tokens, loads / tokens


INT8 = {"quant_scale": 0.5, "quant_max_bound": 127, "quant_min_bound": -127}
CHOICES = np.int32([[0, 1], [1, 0], [0, 2], [1, 0], [3, 1]])
EVAL = {"training": False}

CASES = [
    OpCase(
        fused.fused_linear,
        lambda x, w, b=0, transpose_weight=False: x @ (w.T if transpose_weight else w) + b,
        [Call(floats(2, 3), floats(4, 3), floats(4), True), Call(floats(2, 2, 3), floats(3, 4))],
    ),
    OpCase(
        fused.fused_linear_activation,
        lambda x, y, b, trans_x, activation: gelu(x.T @ y + b),
        [Call(floats(3, 2), floats(3, 4), floats(4), trans_x=True, activation="gelu")],
        [(Call(floats(2, 2), floats(2, 2), floats(2), activation="tanh"), ValueError, "must be relu")],
    ),
    OpCase(
        fused.fused_bias_act,
        bias_act,
        [
            Call(floats(2, 4), floats(4), act_method="swiglu"),
            Call(floats(2, 4), floats(4), act_method="geglu"),
            Call(ints(2, 4, dtype="int32"), floats(4), positives(4), floats(4), floats(4)).without_gradient(),
        ],
    ),
    OpCase(
        fused.fused_bias_dropout_residual_layer_norm,
        lambda x, residual, bias, scale, shift, training: layer_norm(x + bias + residual, scale, shift),
        [Call(floats(2, 3, 4), floats(2, 3, 4), floats(4), floats(4), floats(4), **EVAL)],
    ),
    OpCase(
        fused.fused_rms_norm,
        rms_norm_with_residual,
        [
            Call(floats(2, 3, 4), floats(4), floats(4), 1e-3, 2, floats(4), floats(2, 3, 4)),
            Call(floats(2, 3, 4), floats(12), None, 1e-5),
            Call(floats(2, 8), floats(8), None, 1e-5, **INT8).without_gradient(),
        ],
    ),
    OpCase(
        fused.fused_layer_norm,
        layer_norm_with_residual,
        [
            Call(floats(3, 4), floats(4), floats(4), 1e-3, 2.0, bias=floats(4), residual=floats(3, 4)),
            Call(floats(3, 4), None, None, 1e-3, residual=floats(3, 4)),
        ],
        gradients=0,  # the statistics have none
    ),
    OpCase(
        fused.fast_rms_norm,
        lambda x, scale: (rms_norm(x, scale), ((x * x).mean(-1).ravel() + 1e-5) ** -0.5),
        [Call(floats(2, 3, 4), floats(4))],
        gradients=0,
    ),
    OpCase(
        fused.fast_ln,
        lambda x, scale, bias: (layer_norm(x, scale, bias), x.mean(1), (x.var(1) + 1e-5) ** -0.5),
        [Call(floats(3, 4), floats(4), floats(4))],
        gradients=0,
    ),
    OpCase(
        fused.fused_rotary_position_embedding,
        rotary,
        [
            Call(
                floats(2, 3, 2, 4),
                floats(2, 3, 1, 4),
                sin=floats(5, 4),
                cos=floats(5, 4),
                position_ids=ints(2, 3, high=5),
            ),
            Call(floats(2, 3, 2, 4), sin=floats(1, 5, 1, 4), cos=floats(1, 5, 1, 4), use_neox_rotary_style=False),
            Call(floats(2, 3, 2, 6), floats(2, 3, 2, 6)),
            Call(floats(3, 2, 2, 6), time_major=True),
        ],
        [
            (Call(floats(1, 2, 1, 3)), ValueError, "must be even"),
            (Call(floats(1, 2, 1, 4), sin=floats(2, 4)), ValueError, "both sin and cos"),
        ],
    ),
    OpCase(
        fused.variable_length_memory_efficient_attention,
        ragged_attention,
        [
            Call(
                floats(2, 2, 3, 4),
                *floats(2, 2, 1, 5, 4),
                np.int32([[3], [2]]),
                np.int32([[5], [1]]),
                floats(2, 1, 3, 5),
            ),
            Call(*floats(3, 2, 2, 3, 4), np.int32([3, 2]), np.int32([3, 2]), causal=True),
        ],
    ),
    OpCase(
        fused.masked_multihead_attention,
        decoding_step,
        [
            Call(floats(3, 24), floats(2, 3, 2, 5, 4), floats(3, 2, 4), sequence_lengths=np.int32([[0], [4], [2]])),
            Call(floats(3, 24), floats(2, 3, 2, 5, 4), floats(3, 2, 4), floats(3, 1, 1, 3)),
        ],
        [(Call(floats(1, 6), floats(2, 1, 1, 3, 2), rotary_emb_dims=1), NotImplementedError, "rotary_tensor")],
        gradients=0,
    ),
    OpCase(
        fused.blha_get_max_len,
        lambda encoder, decoder, batch: (encoder[:3].max(keepdims=True), decoder[:3].max(keepdims=True)),
        [Call(np.int32([1, 5, 2, 9]), np.int32([4, 0, 2, 9]), ints(3))],
    ),
    OpCase(
        fused.fused_multi_head_attention,
        self_attention,
        [
            Call(
                floats(2, 3, 4),
                floats(3, 2, 2, 4),
                floats(4, 4),
                qkv_bias=floats(3, 2, 2),
                attn_mask=floats(2, 1, 3, 3),
                **EVAL,
            ),
            Call(floats(2, 3, 4), floats(3, 2, 2, 4), floats(4, 4), True, cache_kv=floats(2, 2, 2, 1, 2), **EVAL),
            Call(floats(2, 3, 4), floats(4, 12), floats(4, 4), num_heads=2, transpose_qkv_wb=True, **EVAL),
        ],
        gradients=1,
    ),
    OpCase(
        fused.fused_feedforward,
        feedforward,
        [
            Call(
                floats(2, 3, 4), floats(4, 5), floats(5, 4), floats(5), pre_layer_norm=before, activation="gelu", **EVAL
            )
            for before in (False, True)
        ],
        gradients=1,
    ),
    OpCase(
        fused.int_bincount,
        lambda x, low, high, dtype: np.int32([(x == value).sum() for value in range(low, high)]),
        [Call(ints(4, 5, low=-3), -1, 4, "int32")],
    ),
    OpCase(
        fused.moe_gate_dispatch,
        dispatch,
        [Call(floats(6, 3), floats(6, 4), None, 2, 2, True), Call(floats(6, 3), floats(6, 4), floats(4), 2, 6, True)],
    ),
    OpCase(
        fused.moe_gate_dispatch_partial_nosoftmaxtopk,
        partial_dispatch,
        [
            Call(floats(5, 3), floats(5, 2), CHOICES, 2, 3, 4, *options)
            for options in [(False, 0, 4, False), (True, 1, 3, False), (False, 0, 2, True), (False, 2, 2, False)]
        ],
    ),
    OpCase(
        fused.moe_combine,
        lambda x, weights, rows: np.einsum("tkd,tk->td", x[rows], weights),
        [Call(floats(4, 3), floats(5, 2), CHOICES)],
    ),
    OpCase(
        fused.expand_modality_expert_id,
        lambda *_: np.int32([[2, 11], [3, 10], [2, 14], [3, 10], [7, 11]]),
        [Call(CHOICES, 2, 4, 1, True)],
    ),
    OpCase(
        fused.build_src_rank_and_local_expert_id,
        lambda *_: (np.int32([0, 0, 1, 1, 1, 1]), np.int32([0, 0, 0, 1, 1, 1])),
        [Call(np.int64([2, 0, 1, 3]), [2, 0, 1, 3], 2)],
    ),
    OpCase(
        fused.cal_aux_loss,
        balance_loss,
        [
            Call(positives(5, 3), ints(3), None, None, 3, True, 2, 1e-6),
            Call(positives(5, 3), ints(3), bools(5) | True, None, 3, False, 2, 1e-6),
            Call(positives(5, 3), ints(3), bools(5) | True, bools(7) | True, 3, False, 2, 1e-6).without_gradient(),
        ],
    ),
    OpCase(
        paddle.incubate.softmax_mask_fuse_upper_triangle,
        lambda x: special.softmax(x + np.triu(np.full((3, 3), -np.inf), 1), -1),
        [Call(floats(2, 1, 3, 3))],
    ),
    OpCase(paddle.incubate.softmax_mask_fuse, lambda x, m: special.softmax(x + m, -1), [Call(floats(2, 3), floats(3))]),
    OpCase(paddle.incubate.identity_loss, lambda x, how: x.mean(), [Call(floats(2, 3), 1), Call(floats(3), "Mean")]),
]
