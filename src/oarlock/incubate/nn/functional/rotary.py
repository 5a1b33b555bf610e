"""Rotary position embedding (Su et al., 2021)."""

from __future__ import annotations

from oarlock.core import primitives as P
from oarlock.core.conversion import astype, widened, widened_dtype
from oarlock.core.shapes import expect_at_least, expect_equal
from oarlock.core.tensor import Tensor
from oarlock.nn.functional.arguments import expect_rank
from oarlock.tensor.manipulation import concat, stack


def _angles(q: Tensor, base: float) -> Tensor:
    """`[1, length, 1, size]`, with each frequency twice in a row."""
    _, length, _, size = q.shape
    dtype = widened_dtype(q.dtype)
    exponents: Tensor = astype(P.positions((1, 1, 1, size), 3) // 2 * 2, dtype) / size
    return astype(P.positions((1, length, 1, 1), 1), dtype) * base**-exponents


def _at_positions(table: Tensor, q: Tensor, position_ids: Tensor | None) -> Tensor:
    """The rows of a table of sines or cosines that `q` needs, in a shape that broadcasts to it."""
    if table.ndim not in (2, 4):
        raise ValueError(f"sin and cos must be [length, size] or [1, length, 1, size], not {table.shape}")
    expect_equal(table.shape[-1], q.shape[3], f"sin and cos of shape {table.shape} do not fit heads of {q.shape}")
    if table.ndim == 2:
        table = table[None, :, None]
    if position_ids is None:
        expect_at_least(table.shape[1], q.shape[1], "sin and cos have fewer positions than the sequence")
        return P.narrow(table, 1, 0, q.shape[1])
    expect_rank(position_ids, 2, "position_ids")
    expect_equal(table.shape[0], 1, "with position_ids, the whole batch shares one table of sin and cos")
    return table[0][position_ids]


def _rotated(x: Tensor, sin: Tensor, cos: Tensor, pairs_neighbours: bool) -> Tensor:
    wide = widened(x)
    if pairs_neighbours:
        turned = stack([-wide[..., 1::2], wide[..., ::2]], -1).reshape(x.shape)
    else:
        front, back = wide.chunk(2, -1)
        turned = concat([-back, front], -1)
    return astype(wide * astype(cos, wide.dtype) + turned * astype(sin, wide.dtype), x.dtype)


def fused_rotary_position_embedding(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    sin: Tensor | None = None,
    cos: Tensor | None = None,
    position_ids: Tensor | None = None,
    use_neox_rotary_style: bool = True,
    time_major: bool = False,
    rotary_emb_base: float = 10000.0,
) -> tuple[Tensor | None, ...]:
    """Rotate pairs of features of `q`, `k` and `v`, each `[batch, length, heads, size]`, by their position.

    With `use_neox_rotary_style` a pair is two neighbours, and without it one feature from each half.
    """
    expect_rank(q, 4, "q")
    expect_equal(q.shape[3] % 2, 0, f"the heads' size must be even, but q has shape {q.shape}")

    def swapped(x: Tensor) -> Tensor:
        return P.move_axis(x, 0, 1) if time_major else x

    query = swapped(q)
    if sin is None or cos is None:
        if sin is not cos or position_ids is not None or not use_neox_rotary_style:
            raise ValueError("give both sin and cos, or else neither position_ids nor use_neox_rotary_style=False")
        angles = _angles(query, rotary_emb_base)
        tables = P.sin(angles), P.cos(angles)
    else:
        tables = _at_positions(sin, query, position_ids), _at_positions(cos, query, position_ids)
    return tuple(
        None if x is None else swapped(_rotated(swapped(x), *tables, use_neox_rotary_style)) for x in (q, k, v)
    )
