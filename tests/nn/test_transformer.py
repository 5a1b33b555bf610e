"""Attention and the Transformer against NumPy."""

import numpy as np
import pytest
from scipy.special import softmax
from support.layers import converted
from support.modes import MODES

from oarlock import nn, to_tensor

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape).astype("float32")


def linear(layer, x):
    return x @ layer.weight.numpy() + layer.bias.numpy()


def norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def attend(layer, x, memory, mask=0):
    q, k, v = (np.split(linear(*pair), layer.num_heads, -1) for pair in zip(layer.children(), (x, memory, memory)))
    heads = [softmax(a @ b.swapaxes(1, 2) / np.sqrt(a.shape[-1]) + mask, -1) @ c for a, b, c in zip(q, k, v)]
    return linear(layer.out_proj, np.concatenate(heads, -1))


def block(layer, x, memory=None, mask=0):
    def residual(x, function):
        return x + function(norm(x)) if layer.normalize_before else norm(x + function(x))

    x = residual(x, lambda x: attend(layer.self_attn, x, x, mask))
    if memory is not None:
        x = residual(x, lambda x: attend(layer.cross_attn, x, memory))
    return residual(x, lambda x: linear(layer.linear2, np.maximum(linear(layer.linear1, x), 0)))


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize("normalize_before", [False, True])
def test_transformer(normalize_before, mode):
    model, source, target = (
        nn.Transformer(6, 2, 1, 1, 8, normalize_before=normalize_before),
        normal(2, 3, 6),
        normal(2, 4, 6),
    )
    model.eval()
    with mode as convert:
        found = converted(convert, model)(
            to_tensor(source), to_tensor(target), None, model.generate_square_subsequent_mask(4)
        )
    memory = norm(block(model.encoder.layers[0], source))
    expected = norm(block(model.decoder.layers[0], target, memory, np.triu(np.full((4, 4), -np.inf), 1)))
    np.testing.assert_allclose(found.numpy(), expected, atol=1e-4)


@pytest.mark.parametrize("mask", [[True, False, True], [1, 0, 1], [0, -np.inf, 0]])
def test_every_kind_of_mask_hides_a_key(mask):
    layer, x, memory = nn.MultiHeadAttention(4, 2, kdim=5, vdim=5, need_weights=True), normal(2, 4, 4), normal(2, 3, 5)
    found, weights = layer(to_tensor(x), to_tensor(memory), to_tensor(memory), to_tensor(mask))
    np.testing.assert_allclose(found.numpy(), attend(layer, x, memory[:, ::2]), atol=1e-5)
    assert weights.shape == [2, 2, 4, 3]


def test_decoding_with_a_cache_equals_a_causal_mask():
    decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 8, dropout=0), 2)
    target, memory = to_tensor(normal(2, 3, 4)), to_tensor(normal(2, 5, 4))
    whole, cache = decoder(target, memory, to_tensor(np.tri(3, dtype=bool))), decoder.gen_cache(memory)
    for time in range(3):
        found, cache = decoder(target[:, time : time + 1], memory, cache=cache)
        np.testing.assert_allclose(found.numpy()[:, 0], whole.numpy()[:, time], atol=1e-5)


def test_stacked_layers_start_with_weights_of_their_own():
    first, second = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, bias_attr=[False, None]), 2).layers
    assert first.linear1.weight.tolist() != second.linear1.weight.tolist()
    assert second.self_attn.q_proj.bias is None
    assert second.linear1.bias is not None


def test_heads_must_divide_the_features():
    with pytest.raises(ValueError, match="multiple of num_heads"):
        nn.MultiHeadAttention(5, 2)


def test_choosing_a_kernel_needs_at_least_one():
    x = to_tensor(np.ones([1, 2, 1, 2], "float32"))
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH), nn.functional.sdp_kernel(enable_math=True):
        assert nn.functional.scaled_dot_product_attention(x, x, x).tolist() == x.tolist()
    for choice in (nn.attention.sdpa_kernel([]), nn.functional.sdp_kernel(False, False, False)):
        with pytest.raises(ValueError, match="at least one"), choice:
            pass
