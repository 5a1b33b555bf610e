"""Sorting, scans, FFTs and linear algebra, by XLA's own routines.

Most of their primitives are defined above the compiler, so each routine has its primitive's name. It also has the
signature and the meaning of that one's reference, and is never given an empty tensor.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_TAYLOR_TERMS = 18

Lowering = TypeVar("Lowering", bound=Callable[..., object])


class RoutineLowering(NamedTuple):
    lower: Callable[..., object]
    problem: str
    """If it can fail: the message of the ValueError. It then has one more result, which says whether it has."""


ROUTINES: dict[str, RoutineLowering] = {}


def routine(problem: str = "") -> Callable[[Lowering], Lowering]:
    def register(lower: Lowering) -> Lowering:
        ROUTINES[lower.__name__] = RoutineLowering(lower, problem)
        return lower

    return register


# Order


@routine()
def sorted_positions(x: Array, *, axis: int, count: int, descending: bool, stable: bool = True) -> Array:
    """Ties always keep their order, as a selection's steps cannot run side by side."""
    if descending and count < x.shape[axis] and x.dtype == np.float32:
        keys = jnp.where(jnp.isnan(x), np.nan, jnp.where(x == 0, 0, x))  # top_k would order their signs too
        return jnp.moveaxis(lax.top_k(jnp.moveaxis(keys, axis, -1), count)[1], -1, axis)
    return lax.slice_in_dim(jnp.argsort(x, axis, stable=True, descending=descending), 0, count, axis=axis)


@routine()
def insertion_points(rows: Array, values: Array, *, side: str) -> Array:
    return jax.vmap(functools.partial(jnp.searchsorted, side=side))(rows, values)


# Scans along the last axis


def _widened(x: Array) -> Array:
    return x.astype(np.float32) if jnp.issubdtype(x.dtype, jnp.floating) and x.itemsize < 4 else x


@routine()
def running_product(x: Array) -> Array:
    return lax.cumprod(_widened(x), x.ndim - 1)


@routine()
def running_log_sum(x: Array) -> Array:
    return lax.cumlogsumexp(_widened(x), x.ndim - 1)


@routine()
def running_leader(x: Array, *, largest: bool) -> Array:
    leads = (x == (lax.cummax if largest else lax.cummin)(x, x.ndim - 1)) | jnp.isnan(x)
    return lax.cummax(jnp.where(leads, jnp.arange(x.shape[-1]), 0), x.ndim - 1)


@routine()
def discounted_tail(factors: Array, terms: Array) -> Array:
    def joined(later: tuple[Array, Array], earlier: tuple[Array, Array]) -> tuple[Array, Array]:
        return earlier[0] * later[0], earlier[1] + earlier[0] * later[1]

    tails: Array = lax.associative_scan(joined, (_widened(factors), _widened(terms)), True, terms.ndim - 1)[1]
    return tails


# Fourier transforms, which do not divide by the length


@routine()
def fourier(x: Array, *, axes: tuple[int, ...], inverse: bool) -> Array:
    for first in range(0, len(axes), 3):  # XLA takes three axes at once
        some = axes[first : first + 3]
        x = jnp.fft.ifftn(x, axes=some, norm="forward") if inverse else jnp.fft.fftn(x, axes=some)
    return x


@routine()
def half_spectrum(x: Array, *, axis: int) -> Array:
    return jnp.fft.rfft(_widened(x), axis=axis)


@routine()
def real_signal(x: Array, *, axis: int, size: int) -> Array:
    return jnp.fft.irfft(x, size, axis, norm="forward")


# Linear algebra

_product = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)


def _zero_pivots(packed: Array) -> Array:
    return jnp.equal(jnp.diagonal(packed, axis1=-2, axis2=-1), 0)


@routine("the matrix is singular, so it has no inverse")
def linear_solve(a: Array, b: Array) -> tuple[Array, Array]:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    packed, _, order = lax.linalg.lu(a)
    factors, b = (jnp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (packed, b))
    b = jnp.take_along_axis(b, jnp.broadcast_to(order, b.shape[:-1])[..., None], -2)
    b = lax.linalg.triangular_solve(factors, b, left_side=True, lower=True, unit_diagonal=True)
    return lax.linalg.triangular_solve(factors, b, left_side=True, lower=False), _zero_pivots(packed).any()


@routine()
def lu_factors(x: Array) -> tuple[Array, Array, Array]:
    packed, pivots, _ = lax.linalg.lu(x)
    is_zero = _zero_pivots(packed)
    return packed, pivots + 1, jnp.where(is_zero.any(-1), is_zero.argmax(-1) + 1, 0)


@routine()
def determinant(x: Array) -> Array:
    packed, pivots, _ = lax.linalg.lu(x)
    signs = jnp.where(pivots == jnp.arange(x.shape[-1]), 1, -1).astype(x.dtype)
    return jnp.prod(signs * jnp.diagonal(packed, axis1=-2, axis2=-1), -1)


@routine()
def log_determinant(x: Array) -> tuple[Array, ...]:
    return tuple(jnp.linalg.slogdet(x))


@routine()
def cofactors(x: Array) -> Array:
    is_finite = jnp.isfinite(x).all((-2, -1), keepdims=True)
    u, s, vh = jnp.linalg.svd(jnp.where(is_finite, x, 0))
    others = jnp.where(np.eye(x.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
    phase = (determinant(u) * determinant(vh))[..., None, None]
    return jnp.where(is_finite, phase * _product(u * others[..., None, :], vh).conj(), np.nan)


@routine("the matrix is not positive definite, so it has no Cholesky factor")
def cholesky_factor(x: Array) -> tuple[Array, Array]:
    factor = lax.linalg.cholesky(x, symmetrize_input=False)
    return factor, jnp.isnan(factor).any()


@routine()
def qr_factors(x: Array, *, complete: bool) -> tuple[Array, ...]:
    return tuple(jnp.linalg.qr(x, "complete" if complete else "reduced"))


@routine("SVD did not converge")
def singular_factors(x: Array, *, complete: bool) -> tuple[Array, ...]:
    is_finite = jnp.isfinite(x).all()
    u, s, vh = jnp.linalg.svd(jnp.where(is_finite, x, 0), complete)
    return u, s, vh, ~is_finite | jnp.isnan(s).any()


@routine()
def hermitian_eigen(x: Array, *, triangle: str) -> tuple[Array, ...]:
    return tuple(jnp.linalg.eigh(x, triangle, symmetrize_input=False))


@routine("SVD did not converge")
def pseudo_inverse(x: Array, *, cutoff: float, hermitian: bool) -> tuple[Array, Array]:
    if hermitian:
        x = jnp.tril(x) + jnp.tril(x, -1).mT.conj()
    u, s, vh, has_failed = singular_factors(x, complete=False)
    inverses = jnp.where(s > cutoff * s[..., :1], 1 / s, 0)
    return _product(u * inverses[..., None, :], vh).mT.conj(), has_failed


@routine()
def matrix_exponential(x: Array) -> Array:
    wide, identity = x.astype(np.result_type(x.dtype, np.float64)), np.eye(x.shape[-1])
    halvings = jnp.maximum(jnp.frexp(jnp.abs(wide).sum(-1, keepdims=True).max(-2, keepdims=True))[1], 0)
    wide, total = wide / 2.0**halvings, jnp.broadcast_to(identity.astype(wide.dtype), x.shape)
    total = lax.fori_loop(0, _TAYLOR_TERMS, lambda n, t: identity + _product(wide, t) / (_TAYLOR_TERMS - n), total)
    result: Array = lax.fori_loop(0, halvings.max(), lambda n, t: jnp.where(n < halvings, _product(t, t), t), total)
    return result
