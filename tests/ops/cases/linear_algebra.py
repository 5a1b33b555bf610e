import numpy as np
import scipy.linalg
from ops.harness import Call, OpCase, complexes, floats, ints, positives
from scipy.spatial import distance

import oarlock as paddle
from oarlock import linalg


def square(*batch, side=3, make=floats):
    """Well conditioned, with rows that need pivoting."""
    values = make(*batch, side, side)
    return values + 4 * np.eye(side, dtype=values.dtype)[::-1]


def adjoint(x):
    return x.conj().swapaxes(-1, -2)


def gram(x):
    """Positive definite whatever `x` is, so that finite differences stay inside the domain."""
    return x @ adjoint(x)


def row(op, expected, *samples, rejects=(), of=None, **options):
    """`of` wraps both functions, to prepare their input or to remove what is arbitrary from their results."""
    if of is None:
        return OpCase(op, expected, samples, rejects, tolerance=1e-4, **options)
    return OpCase(of(op), of(expected), samples, rejects, covers=[op], tolerance=1e-4, **options)


def on_gram(function):
    return lambda x, **options: function(gram(x), **options)


def projectors(function):
    """Eigenvalues, and the eigenvectors in a form that their phases do not change."""

    def call(x, **options):
        values, vectors = function(gram(x), **options)
        return values, vectors * vectors[..., :1, :].conj()

    return call


def singular_pairs(function):
    def call(x, *options):
        u, s, vh = function(x, *options)
        rank = s.shape[-1]
        return s, u[..., :1] @ vh[..., :1, :], abs(u[..., :rank]), abs(vh[..., :rank, :])

    return call


def approximation(function):
    def call(x, q):
        u, s, v = function(x, q)
        return (u * s) @ adjoint(v)

    return call


def matmul(x, y, transpose_x=False, transpose_y=False):
    return (x.swapaxes(-1, -2) if transpose_x else x) @ (y.swapaxes(-1, -2) if transpose_y else y)


def accumulate(input, x, y, beta=1, alpha=1):
    return beta * input + alpha * x @ y


def vector_norm(x, p=2, axis=None, keepdim=False):
    axes = tuple(range(x.ndim)) if axis is None else tuple(np.atleast_1d(axis))
    vectors = np.moveaxis(x, axes, range(-len(axes), 0))
    norms = np.linalg.norm(vectors.reshape(*vectors.shape[: x.ndim - len(axes)], -1), p, axis=-1)
    return np.expand_dims(norms, axes) if keepdim else norms


def vecdot(x, y, axis=-1):
    return (x.conj() * y).sum(axis)


def matrix_norm(x, p="fro", axis=(-2, -1), keepdim=False):
    return np.linalg.norm(x, p, axis, keepdim)


def norm(x, p=None, axis=None, keepdim=False):
    return matrix_norm(x, p or 2, axis, keepdim) if isinstance(axis, tuple) else vector_norm(x, p or 2, axis, keepdim)


def triangular_solve(x, y, upper=True, transpose=False, unitriangular=False):
    return scipy.linalg.solve_triangular(x, y, int(transpose), not upper, unitriangular)


def lu(x, get_infos=False):
    packed, pivots = scipy.linalg.lu_factor(x)
    return (packed, np.int32(pivots + 1), np.int32(0))[: 2 + get_infos]


def lstsq(x, y, driver=None):
    solution, residuals, rank, values = np.linalg.lstsq(x, y)
    return solution, residuals[: None if driver else 0], np.int32(rank), values[: None if driver else 0]


def reflections(x, tau):
    product = np.eye(len(x))
    for vector, weight in zip((np.tril(x, -1) + np.eye(*x.shape)).T, tau):
        product = product @ (np.eye(len(x)) - weight * np.outer(vector, vector.conj()))
    return product


def ormqr(x, tau, y, left=True, transpose=False):
    q = adjoint(reflections(x, tau)) if transpose else reflections(x, tau)
    return q @ y if left else y @ q


def renorm(x, p, axis, max_norm):
    others = tuple(set(range(x.ndim)) - {axis % x.ndim})
    return x * np.minimum(1, max_norm / vector_norm(x, p, others, True))


def einsum(equation, *shapes):
    return Call(equation, *[floats(*shape) for shape in shapes])


SQUARES = [Call(square(2)), Call(square()), Call(square(make=complexes)), Call(square(0))]
OBLONGS = [Call(floats(4, 3)), Call(floats(2, 4)), Call(square()), Call(complexes(3, 2)), Call(complexes(2, 3))]
SINGULAR = np.float32([[1, 2], [2, 4]])
NOT_SQUARE = (Call(floats(2, 3)), ValueError, "expected square matrices")
DOMINANT = square()[::-1]
DRAWING = ("interpreted", "native", "symbolic")  # these modes have no random state
MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)

CASES = [
    row(
        paddle.matmul,
        matmul,
        Call(floats(2, 3, 4), floats(4, 2)),
        Call(floats(4, 3), floats(2, 2, 4), True, True),
        Call(floats(3), floats(3)),
        Call(floats(3), floats(2, 3, 2)),
        Call(floats(2, 0), floats(0, 3)),
        Call(ints(2, 3), ints(3)),
        Call(complexes(2, 2), complexes(2, 2)),
        rejects=[(Call(floats(2, 3), floats(4, 2)), ValueError, "cannot be multiplied")],
    ),
    row(paddle.mm, np.matmul, Call(floats(2, 3), floats(3, 4))),
    row(
        paddle.bmm,
        np.matmul,
        Call(floats(2, 3, 4), floats(2, 4, 2)),
        rejects=[(Call(floats(2, 2), floats(2, 2)), ValueError, "3 and 3 dimensions")],
    ),
    row(paddle.mv, np.matmul, Call(floats(2, 3), floats(3))),
    row(paddle.addmm, accumulate, Call(floats(4), floats(2, 3), floats(3, 4), 0.5, 2.0)),
    row(paddle.baddbmm, accumulate, Call(floats(2, 1, 4), floats(2, 2, 3), floats(2, 3, 4))),
    row(
        paddle.dot,
        lambda x, y: (x * y).sum(-1),
        Call(floats(4), floats(4)),
        Call(complexes(2, 3), complexes(2, 3)),
        rejects=[(Call(floats(1), floats(3)), ValueError, "one shape")],
    ),
    row(paddle.vecdot, vecdot, Call(floats(2, 3), floats(3)), Call(complexes(2, 3), complexes(2, 3), axis=0)),
    row(paddle.inner, np.inner, Call(floats(2, 3), floats(4, 2, 3)), Call(floats(), floats(2))),
    row(paddle.outer, np.outer, Call(floats(2, 2), floats(3)), Call(ints(), ints(2))),
    row(
        paddle.tensordot,
        np.tensordot,
        Call(floats(2, 3, 4), floats(3, 4, 2)),
        Call(floats(2), floats(3), 0),
        Call(floats(2, 3, 4), floats(4, 2), [[0, -1], [1, 0]]),
    ),
    row(paddle.kron, np.kron, Call(floats(2, 3), floats(3, 2)), Call(ints(2), ints(2, 2))),
    row(
        paddle.cross,
        lambda x, y, axis=0: np.cross(x, y, axis=axis),
        Call(floats(2, 3), floats(2, 3), -1),
        Call(floats(3, 3), floats(3, 3)),
        rejects=[(Call(floats(2), floats(2)), ValueError, "length 3")],
    ),
    row(
        paddle.trace,
        np.trace,
        Call(floats(3, 4)),
        Call(floats(2, 3, 4), 1, -1, 1),
        Call(floats(3, 2), -1),
        Call(floats(2, 2), 5),
    ),
    row(
        paddle.t,
        np.transpose,
        Call(floats(2, 3)),
        Call(floats(3)),
        rejects=[(Call(floats(1, 2, 3)), ValueError, "at most 2")],
    ),
    row(paddle.matrix_transpose, lambda x: x.swapaxes(-1, -2), Call(floats(2, 3, 4))),
    row(paddle.vander, np.vander, Call(floats(3)), Call(ints(3), 4, True), Call(floats(2), 0)),
    row(
        linalg.multi_dot,
        np.linalg.multi_dot,
        Call([floats(4, 2), floats(2, 5), floats(5, 3)]),
        Call([floats(2), floats(2, 5), floats(5, 3), floats(3)]),
    ),
    row(
        paddle.einsum,
        np.einsum,
        einsum("bhqd,bhkd->bhqk", (2, 2, 3, 4), (2, 2, 5, 4)),
        einsum("ij,jk", (2, 3), (3, 4)),
        einsum("ii", (3, 3)),
        einsum("iji->ji", (3, 2, 3)),
        einsum("...ij, ...jk", (2, 1, 2, 3), (4, 3, 2)),
        einsum("i...->...", (2, 3, 4)),
        einsum("ij,ij->i", (3, 1), (3, 4)),
        einsum("ab,bc,cd,e->da", (2, 3), (3, 4), (4, 1), (2,)),
        einsum("i,,j->ji", (2,), (), (3,)),
        einsum("ij,jk->ik", (2, 0), (0, 3)),
        rejects=[
            (einsum("ij,jk", (2, 3), (4, 2)), ValueError, "'j' in .* stands for sizes"),
            (einsum("i->j", (2,)), ValueError, "must occur"),
            (einsum("ij", (2,)), ValueError, "does not label"),
        ],
    ),
    row(
        linalg.vector_norm,
        vector_norm,
        Call(floats(3, 4), axis=1),
        *[Call(floats(2, 3), p, keepdim=True) for p in (0, 0.5, 1, 3, -1, np.inf, -np.inf)],
        Call(complexes(3)),
        Call(np.zeros(2, "float32")).without_gradient(),
    ),
    row(
        linalg.matrix_norm,
        matrix_norm,
        *[Call(floats(3, 2, 4), p, (2, 0), p == 1) for p in MATRIX_ORDERS],
        rejects=[(Call(floats(2, 2), 3), ValueError, "order")],
    ),
    row(
        paddle.norm,
        norm,
        Call(floats(3, 4)),
        Call(floats(2, 3), 1),
        Call(floats(2, 3), 1, (0, 1)),
        Call(floats(2, 3), 3, -1, True),
    ),
    row(linalg.cond, np.linalg.cond, *[Call(square(2), p) for p in (None, *MATRIX_ORDERS)]),
    row(paddle.renorm, renorm, Call(floats(4, 3), 2, 0, 1.5), Call(floats(2, 3, 2), 1, -2, 3.0)),
    row(
        paddle.dist,
        lambda x, y, p=2: vector_norm(x - y, p),
        Call(floats(2, 3), floats(3)),
        Call(floats(3), floats(3), np.inf),
    ),
    row(
        paddle.cdist,
        lambda x, y, p=2: distance.cdist(x, y, "minkowski", p=p),
        Call(floats(3, 2), floats(4, 2)),
        Call(floats(30, 5), floats(2, 5)),
        Call(floats(3, 2), floats(2, 2), 1.5),
    ),
    row(paddle.pdist, distance.pdist, Call(floats(4, 3))),
    row(
        linalg.cov,
        lambda x, rowvar=True, ddof=True, **weights: np.cov(x, None, rowvar, ddof=int(ddof), **weights),
        Call(floats(3, 5)),
        Call(floats(5, 2), False, False),
        Call(floats(4)),
        Call(floats(2, 4), fweights=ints(4, low=1), aweights=positives(4)),
    ),
    row(linalg.corrcoef, np.corrcoef, Call(floats(3, 5))),
    row(linalg.inv, np.linalg.inv, *SQUARES, rejects=[NOT_SQUARE, (Call(SINGULAR), ValueError, "singular")]),
    row(linalg.det, np.linalg.det, *SQUARES, rejects=[NOT_SQUARE, (Call(ints(2, 2)), TypeError, "int64")]),
    row(linalg.det, np.linalg.det, Call(SINGULAR), gradients=1, name="det_of_singular"),
    row(linalg.slogdet, lambda x: np.stack(np.linalg.slogdet(x)), *SQUARES),
    row(
        linalg.solve,
        lambda x, y, left=True: np.linalg.inv(x) @ y if left else y @ np.linalg.inv(x),
        Call(square(2), floats(3, 2)),
        Call(square(), floats(3)),
        Call(square(), floats(2, 3), False),
        Call(square(make=complexes), complexes(2, 3, 1)),
    ),
    row(
        linalg.triangular_solve,
        triangular_solve,
        Call(DOMINANT, floats(3, 2)),
        Call(DOMINANT, floats(3, 2), False, True, True),
    ),
    row(
        linalg.cholesky_solve,
        lambda x, y, upper=False: scipy.linalg.cho_solve((y, not upper), x),
        Call(floats(3, 2), DOMINANT),
        Call(floats(3, 2), DOMINANT, True),
    ),
    row(linalg.cholesky_inverse, lambda x: np.linalg.inv(gram(np.tril(x))), Call(DOMINANT)),
    row(
        linalg.cholesky,
        lambda x, upper=False: np.linalg.cholesky(x).swapaxes(-1, -2).conj() if upper else np.linalg.cholesky(x),
        *SQUARES,
        Call(square(), upper=True),
        of=on_gram,
        rejects=[(Call(SINGULAR * 0), ValueError, "not positive definite")],
    ),
    row(
        linalg.qr, np.linalg.qr, *OBLONGS, Call(floats(2, 3, 2), "r"), Call(floats(3, 2), "complete").without_gradient()
    ),
    row(linalg.svd, np.linalg.svd, *OBLONGS, Call(floats(2, 4, 2), True), of=singular_pairs),
    row(linalg.svdvals, lambda x: np.linalg.svd(x, compute_uv=False), *OBLONGS),
    row(linalg.eigh, np.linalg.eigh, *SQUARES, Call(square(), UPLO="U"), of=projectors),
    row(linalg.eigvalsh, np.linalg.eigvalsh, *SQUARES, of=on_gram),
    row(
        linalg.eig,
        lambda x: [part + 0j for part in np.linalg.eig(x)],
        Call(square()),
        Call(complexes(3, 3)),
        of=lambda f: lambda x: (f(x)[0], abs(f(x)[1])),
    ),
    row(linalg.eigvals, lambda x: np.linalg.eigvals(x) + 0j, Call(square(2))),
    row(linalg.lu, lu, *OBLONGS, Call(square(), get_infos=True)),
    OpCase(lambda x: linalg.lu_unpack(*linalg.lu(x)), scipy.linalg.lu, OBLONGS[:3], covers=[linalg.lu_unpack]),
    OpCase(
        lambda x, b, trans: linalg.lu_solve(b, *linalg.lu(x), trans),
        lambda x, b, trans: np.linalg.solve(x if trans == "N" else x.T, b),
        [Call(square(), floats(3, 2), trans) for trans in "NT"],
        covers=[linalg.lu_solve],
    ),
    row(linalg.pinv, np.linalg.pinv, *OBLONGS, Call(SINGULAR, 1e-5).without_gradient()),
    row(linalg.lstsq, lstsq, Call(floats(5, 2), floats(5, 3), driver="gelsd"), Call(floats(2, 4), floats(2, 1))),
    row(
        linalg.matrix_rank,
        np.linalg.matrix_rank,
        Call(floats(2, 3, 4)),
        Call(SINGULAR),
        Call(SINGULAR, hermitian=True),
        Call(np.diag(np.float32([1, 2, 3])), 1.5),
    ),
    row(
        linalg.matrix_power,
        np.linalg.matrix_power,
        *[Call(square(2) / 3, n) for n in (5, 0, 1, -2)],
        rejects=[(Call(SINGULAR, 2.5), TypeError, "integer")],
    ),
    row(linalg.matrix_exp, scipy.linalg.expm, *SQUARES),
    row(
        linalg.householder_product,
        lambda x, tau: reflections(x, tau)[:, : x.shape[1]],
        Call(floats(4, 3), floats(2)),
        Call(complexes(3, 2), complexes(2)),
    ),
    row(
        linalg.ormqr,
        ormqr,
        Call(floats(4, 3), floats(3), floats(4, 2)),
        *[Call(complexes(3, 2), complexes(2), complexes(3, 3), left, not left) for left in (True, False)],
    ),
    OpCase(
        approximation(linalg.svd_lowrank),
        lambda x, q: x,
        [Call(floats(5, 3), 3)],
        covers=[linalg.svd_lowrank],
        skip_modes=DRAWING,
    ),
    OpCase(
        approximation(linalg.pca_lowrank),
        lambda x, q: x - x.mean(0),
        [Call(floats(5, 3), 3)],
        covers=[linalg.pca_lowrank],
        skip_modes=DRAWING,
    ),
]
