import copy
import pickle

import numpy as np
import pytest
from scipy import signal, special
from support.modes import MODES

import oarlock as paddle
from oarlock import sparse

F = sparse.nn.functional


def scattered(*shape, seed=0, channels=False):
    rng = np.random.default_rng(seed)
    kept = rng.random((*shape[:-1], 1) if channels else shape) < 0.4
    return rng.normal(size=shape) * kept


def coo(array, rank=None):
    return paddle.to_tensor(array).to_sparse_coo(rank)


def close(tensor, expected):
    actual, expected = tensor.to_dense().numpy(), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-9)


A, B, C = scattered(2, 3, 4), scattered(2, 3, 4, seed=1), scattered(2, 4, 5, seed=2)


def test_duplicates_add_up_and_coalesce_in_order():
    x = sparse.sparse_coo_tensor([[1, 0, 1], [1, 2, 1]], [1.0, 2.0, 3.0])
    assert isinstance(x, paddle.Tensor) and x.is_sparse_coo() and not x.is_dense()
    assert (x.shape, x.nnz(), x.to_dense().tolist()) == ([2, 3], 3, [[0, 0, 2], [0, 4, 0]])
    merged = sparse.coalesce(x)
    assert (merged.indices().tolist(), merged.values().tolist()) == ([[0, 1], [2, 1]], [2, 4])
    assert "values=[2., 4.]" in repr(merged)


def test_compressed_rows_round_trip():
    x = coo(A).to_sparse_csr()
    assert x.crows().tolist() == np.pad((A != 0).sum(2).cumsum(1), [(0, 0), (1, 0)]).ravel().tolist()
    assert x.cols().tolist() == np.nonzero(A)[2].tolist()
    close(sparse.sparse_csr_tensor(x.crows(), x.cols(), x.values(), x.shape), A)
    assert (x + x).is_sparse_csr()


def test_copies_and_pickles():
    for duplicate in (copy.deepcopy(coo(A)), pickle.loads(pickle.dumps(coo(A)))):
        close(duplicate, A)


OPS = {
    "add": (lambda a, b, c: a + b, A + B),
    "add_dense": (lambda a, b, c: b.to_dense() - a, B - A),
    "subtract": (lambda a, b, c: sparse.subtract(a, b), A - B),
    "multiply": (lambda a, b, c: sparse.multiply(a, b) * 2, A * B * 2),
    "unary": (lambda a, b, c: sparse.tanh(sparse.pow(a, 2)), np.tanh(A**2)),
    "transpose": (lambda a, b, c: sparse.transpose(a, [2, 0, 1]), A.transpose(2, 0, 1)),
    "reshape": (lambda a, b, c: sparse.reshape(a, [-1, 6]), A.reshape(-1, 6)),
    "slice": (lambda a, b, c: sparse.slice(a, [1, 2], [1, -3], [9, 3]), A[:, 1:, -3:3]),
    "sum": (lambda a, b, c: sparse.sum(a, 1), A.sum(1)),
    "sum_all": (lambda a, b, c: sparse.sum(a), A.sum()[None]),
    "mask_as": (lambda a, b, c: sparse.mask_as(a.to_dense(), b), A * (B != 0)),
    "matmul": (lambda a, b, c: sparse.matmul(a, c.to_dense()), A @ C),
    "matmul_of_dense": (lambda a, b, c: a.to_dense() @ c, A @ C),
    "matmul_of_sparse": (lambda a, b, c: a @ c, A @ C),
    "addmm": (lambda a, b, c: sparse.addmm(a @ c, b, c, 2.0, 3.0), 2 * A @ C + 3 * B @ C),
    "masked_matmul": (
        lambda a, b, c: sparse.masked_matmul((a @ c).to_dense(), c.to_dense().mT, b),
        A @ C @ C.swapaxes(-1, -2) * (B != 0),
    ),
    "softmax": (lambda a, b, c: sparse.nn.Softmax()(a), special.softmax(np.where(A != 0, A, -1e9), -1) * (A != 0)),
    "leaky_relu": (lambda a, b, c: sparse.nn.LeakyReLU(0.5)(a), np.maximum(A, A / 2)),
}


@pytest.mark.parametrize("mode", MODES[:3], ids=str)
@pytest.mark.parametrize("name", OPS)
def test_agrees_with_dense_arithmetic(name, mode):
    function, expected = OPS[name]
    with mode as convert:
        run = convert(lambda *dense: function(*[each.to_sparse_coo() for each in dense]).to_dense())
        close(run(*map(paddle.to_tensor, (A, B, C))), expected)


def test_gradient_is_sparse():
    x = coo(A[0])
    x.stop_gradient = False
    sparse.mv(x, paddle.to_tensor(C[0, :, 0] + 1)).sum().backward()
    close(x.grad, (A[0] != 0) * (C[0, :, 0] + 1))


def test_huge_shapes_cost_nothing():
    x = sparse.sparse_coo_tensor([[5, 10**9 - 1], [7, 5]], [2.0, 3.0], [10**9, 10**9])
    product = sparse.transpose(x + x, [1, 0]) @ (x * x)
    assert (product.indices().tolist(), product.values().tolist()) == ([[5, 7], [5, 7]], [54, 16])


def test_batch_norm_sees_only_stored_values():
    image = scattered(2, 3, 3, 3, 2, channels=True).astype("float32")
    norm, values = sparse.nn.BatchNorm(2, momentum=0.5), image[image.any(-1)]
    out = norm(coo(image, 4)).values().numpy()
    np.testing.assert_allclose(out, (values - values.mean(0)) / np.sqrt(values.var(0) + 1e-5), atol=1e-5)
    np.testing.assert_allclose(norm._mean.numpy(), values.mean(0) / 2, atol=1e-6)


def test_convolutions():
    image, weight = scattered(1, 6, 5, 2, channels=True), scattered(3, 3, 2, 1, seed=3) + 1
    full = signal.correlate(np.pad(image[0], [(1, 1), (1, 1), (0, 0)]), weight[..., 0], "valid")[None]
    x, weight = coo(image, 3), paddle.to_tensor(weight)
    close(F.conv2d(x, weight, stride=2, padding=1), full[:, ::2, ::2])
    close(F.subm_conv2d(x, weight), full * image.any(-1, keepdims=True))
    volume = coo(scattered(1, 4, 4, 4, 2, channels=True).astype("float32"), 4)
    assert sparse.nn.Conv3D(2, 3, 2)(volume).shape == [1, 3, 3, 3, 3]
    assert sparse.nn.SubmConv3D(2, 3, 3)(volume).nnz() == volume.nnz()


def test_max_pool():
    volume = abs(scattered(1, 4, 4, 4, 2, channels=True))
    close(sparse.nn.MaxPool3D(2)(coo(volume, 4)), volume.reshape(1, 2, 2, 2, 2, 2, 2, 2).max((2, 4, 6)))


def test_attention():
    query, key, value = np.random.default_rng(0).normal(size=(3, 1, 2, 4, 3))
    pattern, padding = np.tril(np.ones((2, 4, 4))), np.array([[1.0, 1, 0, 1]])
    weights = special.softmax(np.where(pattern * padding, query @ key.swapaxes(-1, -2) / 3**0.5, -np.inf), -1)
    dense = [paddle.to_tensor(each) for each in (query, key, value, padding)]
    close(F.attention(*dense[:3], coo(pattern).to_sparse_csr(), dense[3]), weights @ value)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sparse.sparse_coo_tensor([[3]], [1.0], [2]), IndexError, "out of range"),
        (lambda: sparse.sparse_coo_tensor([[0, 1]], [1.0]), ValueError, "a column for each"),
        (lambda: sparse.sparse_csr_tensor([0, 2], [0], [1.0]), ValueError, "crows must ascend"),
        (lambda: coo(A) + coo(C), ValueError, "differ"),
        (lambda: coo(A) + 1, TypeError, "two tensors"),
        (lambda: paddle.exp(coo(A)), TypeError, "to_dense"),
        (lambda: sparse.sin(paddle.ones([2])), TypeError, "expected a sparse tensor"),
    ],
)
def test_rejections(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("center", [True, False])
def test_pca_finds_the_singular_values(center):
    matrix = scattered(8, 4)
    expected = matrix - matrix.mean(0) * center
    u, s, v = sparse.pca_lowrank(coo(matrix), center=center)
    np.testing.assert_allclose(s, np.linalg.svd(expected)[1], rtol=1e-8)
    np.testing.assert_allclose((u * s) @ v.T, expected, atol=1e-8)


def test_sync_batch_norm_standardizes_the_stored_values():
    x = coo(scattered(2, 3, 3, 2, channels=True).astype("float32"), 3)
    layer = sparse.nn.SyncBatchNorm.convert_sync_batchnorm(paddle.nn.Sequential(sparse.nn.BatchNorm(2)))
    values = x.values().numpy()
    assert type(layer[0]) is sparse.nn.SyncBatchNorm
    np.testing.assert_allclose(layer(x).values(), (values - values.mean(0)) / values.std(0), atol=1e-4)
