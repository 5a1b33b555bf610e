"""Linear maps, embeddings, labels and distances."""

from __future__ import annotations

from oarlock.amp.policy import follows_autocast
from oarlock.core import operators
from oarlock.core import primitives as P
from oarlock.core.composite import composite, when_large
from oarlock.core.conversion import astype, promote, widened_dtype
from oarlock.core.declaration import declared
from oarlock.core.mutation import store
from oarlock.core.primitives.row_gradient import mark_as_sparse
from oarlock.core.shapes import as_size, expect_at_least, expect_equal, normalize_axis
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import DTypeLike, as_dtype, dtypes
from oarlock.nn.functional.arguments import expect_float, expect_rank, shown
from oarlock.nn.functional.norm import vector_norm
from oarlock.nn.keywords import also_named
from oarlock.tensor.keywords import with_extra_keywords

__all__ = [
    "bilinear",
    "cosine_similarity",
    "embedding",
    "embedding_renorm_",
    "label_smooth",
    "linear",
    "one_hot",
    "pairwise_distance",
    "pdist",
    "sequence_mask",
]


@composite(name="linear", fuses=when_large, weights=(1, 2))
def biased_product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if widened_dtype(x.dtype) is not widened_dtype(weight.dtype):  # half results outlive `auto_cast`
        raise TypeError(f"linear: the input is {x.dtype.label} but the weight is {weight.dtype.label}")
    product = operators.matmul(x, weight)
    return product if bias is None else product + bias


@follows_autocast
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None) -> Tensor:
    """`x @ weight + bias`, with a weight of shape `[in, out]`."""
    return biased_product(x, weight, bias)


@with_extra_keywords
@declared()
def bilinear(x1: Tensor, x2: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None) -> Tensor:
    """`x1[n] @ weight[k] @ x2[n] + bias[k]` for each sample `n` and output `k`."""
    for tensor, ndim, what in ((x1, 2, "x1"), (x2, 2, "x2"), (weight, 3, "the weight")):
        expect_rank(tensor, ndim, f"{what} of bilinear")
    problem = "bilinear: inputs of shapes {} and {} do not match a weight of shape {}".format(
        *(shown(tensor.shape) for tensor in (x1, x2, weight))
    )
    for a, b in ((x1.shape[0], x2.shape[0]), (x1.shape[1], weight.shape[1]), (x2.shape[1], weight.shape[2])):
        expect_equal(a, b, problem)
    products = P.reduce_sum((x1 @ weight) * x2, axes=(2,))
    result = P.transpose(P.reshape(products, shape=tuple(products.shape[:2])), perm=(1, 0))
    return result if bias is None else result + bias


def _flat_ids(ids: Tensor, count: int) -> Tensor:
    return P.reshape(P.checked_index(ids, count, wrap_negative=False), shape=(ids.size,))


@composite()
def _embedding(ids: Tensor, weight: Tensor, *, padding_idx: int | None) -> Tensor:
    flat = _flat_ids(ids, weight.shape[0])
    rows = P.gather(weight, flat, axis=0)
    if padding_idx is not None:
        rows = P.where(P.reshape(flat == padding_idx, shape=(ids.size, 1)), P.scalar(0, rows.dtype), rows)
    return P.reshape(rows, shape=(*ids.shape, weight.shape[1]))


def embedding_renorm_(x: Tensor, weight: Tensor, max_norm: float, norm_type: float = 2.0) -> Tensor:
    """Shrink in place each row of `weight` that `x` names and whose norm exceeds `max_norm`."""
    with grad_mode(False):
        flat = _flat_ids(x, weight.shape[0])
        rows = P.gather(weight, flat, axis=0)
        norms = vector_norm(rows, norm_type, (1,))
        limited = P.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
        store(weight, P.scatter(weight, flat, limited, axis=0, accumulate=False))
    return weight


def padding_row(padding_idx: int | None, count: int) -> int | None:
    if padding_idx is None:
        return None
    expect_at_least(
        count, max(padding_idx + 1, -padding_idx), f"padding_idx {padding_idx} is not among {shown(count)} rows"
    )
    return padding_idx + count if padding_idx < 0 else padding_idx


@with_extra_keywords
def embedding(
    x: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    sparse: bool = False,
    scale_grad_by_freq: bool = False,
    name: str | None = None,
) -> Tensor:
    """The rows of `weight` that `x` names; `padding_idx` gives zeros.

    With `sparse`, an optimizer in `lazy_mode` leaves the other rows alone. The gradient is dense either way.
    """
    expect_rank(weight, 2, "the weight of an embedding")
    count = weight.shape[0]
    if sparse:
        mark_as_sparse(weight)
    if max_norm:
        embedding_renorm_(x, weight, max_norm, norm_type)
    rows = _embedding(x, weight, padding_idx=padding_row(padding_idx, count))
    if not scale_grad_by_freq:
        return rows
    flat = _flat_ids(x, count)
    uses = P.scatter(
        P.filled((count,), 0, rows.dtype), flat, P.filled((x.size,), 1, rows.dtype), axis=0, accumulate=True
    )
    fixed = without_gradient(rows)
    return fixed + (rows - fixed) / P.reshape(P.gather(uses, flat, axis=0), shape=(*x.shape, 1))


def _largest(x: Tensor) -> Tensor:
    return P.reduce_max(x, axes=tuple(range(x.ndim)))


@with_extra_keywords
@declared(when=lambda x, num_classes: num_classes != -1)
def one_hot(x: Tensor, num_classes: int | Tensor = -1, name: str | None = None) -> Tensor:
    """A new last axis that is 1 at each label and 0 elsewhere, in float32. By default it fits the largest label."""
    count = as_size(_largest(x) + 1 if type(num_classes) is int and num_classes == -1 else num_classes)
    labels = P.checked_index(x, count, wrap_negative=False)
    return astype(P.reshape(labels, shape=(*x.shape, 1)) == P.iota(size=count), dtypes.float32)


def sequence_mask(
    x: Tensor, maxlen: int | Tensor | None = None, dtype: DTypeLike = "int64", name: str | None = None
) -> Tensor:
    """A new last axis whose first `x[...]` elements are 1. By default it fits the longest."""
    lengths = astype(x, dtypes.int64)
    places = P.iota(size=as_size(_largest(lengths) if maxlen is None else maxlen))
    return astype(places < P.reshape(lengths, shape=(*x.shape, 1)), as_dtype(dtype))


@with_extra_keywords
@declared()
def label_smooth(
    label: Tensor, prior_dist: Tensor | None = None, epsilon: float = 0.1, name: str | None = None
) -> Tensor:
    """Mix one-hot labels with a share `epsilon` of a prior, by default the uniform one."""
    if not 0 <= epsilon <= 1:
        raise ValueError(f"label_smooth: epsilon must be between 0 and 1, not {epsilon}")
    classes = expect_float(label, "label_smooth").shape[-1]
    prior = 1 / P.scalar(classes, label.dtype) if prior_dist is None else P.reshape(prior_dist, shape=(classes,))
    return label * (1 - epsilon) + prior * epsilon


def _without_axis(x: Tensor, axis: int) -> Tensor:
    return P.reshape(x, shape=(*x.shape[:axis], *x.shape[axis + 1 :]))


@with_extra_keywords
def cosine_similarity(x1: Tensor, x2: Tensor, axis: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `axis`. The product of their lengths counts as at least `eps`."""
    products = x1 * x2
    axis, shape = normalize_axis(axis, products.ndim), products.shape
    first, second = (P.reduce_sum(P.broadcast_to(x * x, shape), axes=(axis,)) for x in (x1, x2))
    lengths = P.sqrt(P.maximum(*promote(first * second, eps * eps)))
    return _without_axis(P.reduce_sum(products, axes=(axis,)) / lengths, axis)


@also_named(x1="x", x2="y")
@with_extra_keywords
def pairwise_distance(
    x: Tensor, y: Tensor, p: float = 2.0, epsilon: float = 1e-6, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """The p-norm of `x - y + epsilon` along the last axis."""
    difference = x - y + epsilon
    distance = vector_norm(difference, p, (difference.ndim - 1,))
    return distance if keepdim else _without_axis(distance, distance.ndim - 1)


def pdist(x: Tensor, p: float = 2.0, name: str | None = None) -> Tensor:
    """The distance between each pair of rows: (0, 1), (0, 2), ... (1, 2), ..."""
    expect_rank(x, 2, "the input of pdist")
    count = x.shape[0]
    pairs = P.nonzero(P.positions(x.ir_type.shape, 0) < P.iota(size=count))
    first, second = (P.gather(x, rows, axis=0) for rows in (pairs // count, pairs % count))
    return pairwise_distance(first, second, p, epsilon=0.0)
