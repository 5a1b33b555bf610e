"""Distributed checkpoints on one process. The rearranged figures were recorded from Paddle 3.3.1."""

import numpy as np
import pytest

import oarlock as paddle
from oarlock import distributed as dist

HEADS = "num_heads=4, num_key_value_groups = 2"
SQUARE = np.arange(4).reshape(2, 2)


def run(count, start=0):
    return np.arange(count)[None] + start


QKV = {"q": run(8), "k": run(4, 10), "v": run(4, 20)}


def loaded(folder, saved, shapes, statements):
    dist.save_state_dict({key: paddle.to_tensor(array, "float32") for key, array in saved.items()}, folder)
    tensors = {key: paddle.full(shape, -1.0) for key, shape in shapes.items()}
    dist.load_state_dict(tensors, folder, aoa_config={"aoa_statements": statements})
    return {key: tensor.tolist() for key, tensor in tensors.items()}


@pytest.mark.parametrize(
    ("saved", "statements", "expected"),
    [
        (QKV, [f"q, k, v -> w, fused_qkv, {HEADS}"], {"w": [[0, 1, 2, 3, 10, 11, 20, 21, 4, 5, 6, 7, 12, 13, 22, 23]]}),
        (
            {"w": run(16)},
            [f"w -> q, k, v, fused_qkv, {HEADS}"],
            {"q": [[0, 1, 2, 3, 8, 9, 10, 11]], "v": [[6, 7, 14, 15]]},
        ),
        ({"w": run(16)}, [f"w -> q, k, v, fused_qkv_old, {HEADS}"], {"k": [[8, 9, 10, 11]]}),
        ({"g": run(2), "u": run(2, 10)}, ["g, u -> w, fused_ffn"], {"w": [[0, 1, 10, 11]]}),
        ({"a": SQUARE}, ["a -> x, y, axis=1"], {"x": [[0], [2]], "y": [[1], [3]]}),
        ({"a": SQUARE}, ["a -> b, permute='[1,0]'"], {"b": [[0, 2], [1, 3]]}),
        ({"a": SQUARE}, ["a^T -> a", "a -> b"], {"a": [[0, 2], [1, 3]], "b": [[0, 2], [1, 3]]}),
        ({"a": SQUARE}, ["_ -> b"], {"a": [[0, 1], [2, 3]], "b": [[-1, -1], [-1, -1]]}),
        (
            {"l.0.e.1": run(2), "l.12.e.3": run(2, 5)},
            ["l.$LAYER_ID.e.$EXPERT_ID^T -> m.$EXPERT_ID.$LAYER_ID"],
            {"m.3.12": [[5], [6]]},
        ),
    ],
)
def test_statements_rearrange_what_is_loaded(tmp_path, saved, statements, expected):
    assert loaded(tmp_path, saved, {key: np.shape(rows) for key, rows in expected.items()}, statements) == expected


@pytest.mark.parametrize(
    ("statements", "error", "message"),
    [
        ([], KeyError, "has no b"),
        (["a -> b"], ValueError, "has shape"),
        (["z -> b"], ValueError, "reads z"),
        (["a, a -> b"], ValueError, "needs an axis"),
        (["a.* -> b, axis=0"], NotImplementedError, "has more than"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, statements, error, message):
    with pytest.raises(error, match=message):
        loaded(tmp_path, {"a": SQUARE}, {"b": [4, 2]}, statements)


def test_a_layer_gives_the_results_of_statements_and_what_they_leave():
    net = paddle.nn.Sequential(paddle.nn.Linear(2, 3))
    found = dict(net.full({"aoa_statements": ["0.weight -> w, dtype='float16'", "0.weight^T -> t", "t -> u"]}))
    assert list(found) == ["0.bias", "u", "w"] and found["w"].dtype == paddle.float16
    np.testing.assert_array_equal(found["u"], net[0].weight.numpy().T)


def test_a_part_is_loaded_from_the_whole(tmp_path):
    dist.save_state_dict({"model": {"w": paddle.to_tensor(SQUARE)}}, tmp_path)
    part = dist.ShardedWeight("w", paddle.zeros([2, 1]), (2, 1), (2, 2), (0, 1))
    dist.load_state_dict({"model": {"w": part}}, tmp_path)
    assert part.local_tensor.tolist() == [[1], [3]]


def test_a_checkpoint_that_would_be_incomplete_is_refused(tmp_path):
    with pytest.raises(ValueError, match="hold only 2 of the 4 elements of w"):
        dist.save_state_dict({"w": dist.ShardedWeight("w", paddle.ones([2, 1]), (2, 1), (2, 2), (0, 1))}, tmp_path)
    with pytest.raises(ValueError, match="coordinator_rank 1"):
        dist.save_state_dict({"w": paddle.ones([1])}, tmp_path, coordinator_rank=1)
    assert not list(tmp_path.iterdir())


def test_a_folder_holds_numbered_checkpoints(tmp_path):
    for number in (2, 10):
        state = {"a": paddle.full([1], number), "inner": {"b": paddle.full([1], -number)}}
        dist.save_state_dict(state, tmp_path, unique_id=number)
    dist.load_state_dict(state := {"a": paddle.zeros([1])}, tmp_path, unique_id=2)
    assert float(state["a"]) == 2
    assert {key: float(x) for key, x in dist.load_merged_state_dict(tmp_path).items()} == {"a": 10, "inner.b": -10}
    assert {key: float(x) for key, x in dist.load_merged_state_dict(tmp_path, "inner", 2).items()} == {"b": -2}
    with pytest.raises(FileNotFoundError, match=r"_3\.distcp"):
        dist.load_merged_state_dict(tmp_path, unique_id=3)


def test_an_optimizers_slots_are_split_as_their_weights_are():
    weight = paddle.nn.Parameter(paddle.ones([2, 1], "float16"))
    optimizer = paddle.optimizer.AdamW(parameters=[weight], multi_precision=True)
    weight.sum().backward()
    optimizer.step()
    found = optimizer.sharded_state_dict({"k": dist.ShardedWeight("k", weight, (2, 1), (2, 2), (0, 1))})
    split, whole = ((2, 2), (0, 1)), ((1,), (0,))
    assert {key: (part.global_shape, part.global_offset) for key, part in found.items()} == {
        **dict.fromkeys(["k.moment1_0", "k.moment2_0", "k.w_0"], split),
        **dict.fromkeys(["k.beta1_pow_acc_0", "k.beta2_pow_acc_0"], whole),
    }
    np.testing.assert_allclose(found["k.moment1_0"].local_tensor, [[0.1], [0.1]], rtol=1e-6)
