"""Cuts a contraction into register tiles, cache blocks and chunks for threads.

Only the blocks of the depth change the order in which a sum is added up, and they follow from its length alone.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from oarlock.compiler.backends.cpu.codegen.target import CACHE_LINE_BYTES, Target
from oarlock.compiler.lowering.contraction_axes import FEW_ROWS
from oarlock.compiler.schedule import steps as S
from oarlock.ir import Dim, sizes
from oarlock.ir.sizes import estimate

_PACKED_BYTES = 3 << 16
"""A packed block of an operand, which should stay in the second-level cache."""
_PARTIAL_BYTES = 3 << 17
"""A chunk's unfinished sums, between two blocks of the depth."""
DEEPEST_BLOCK = 256
_SHALLOWEST_BLOCK = 16
"""One with less depth gets no more panels, or the sums of a single tile would outgrow their room."""
_MOST_TILES = 256
_FAR_STRIDE_BYTES = 512
"""Lines this far apart crowd into few sets of a cache, and the hardware does not fetch them ahead."""
_CROWDING_BYTES = 4096
"""Lines a multiple of this apart are gone even from the second-level cache when the next tile wants them."""
_FEW_ROWS_PER_PACKING = 96
_GATHERED_FROM_PANELS = 4
_PREFETCHING_DEPTH = 64
_ODD_TILE_PENALTY = 1.06
"""Another height is another kernel to compile, so it must save this much."""
_UNCACHED_BYTES = 1 << 18
"""An operand this large is not expected in the second-level cache."""

# Costs, in the time of one vector multiply-add.
_COST_OF_A_LINE = 32
_COST_OF_A_CHUNK = 1 << 10
_COST_OF_SHARING = 1 << 13
_WORK_PER_BATCH_CHUNK = 1 << 15
_LATENESS = 0.25
"""The part of a chunk by which some thread finishes after the others, however evenly the chunks are dealt."""


class Tile(NamedTuple):
    """The choices that shape a kernel's code."""

    lanes: int
    rows: int
    vectors: int
    packs_left: bool
    packs_right: bool
    """An operand that is not packed is read where it lies."""
    gathers_left: bool
    """Each tile's part of the left operand is copied into one piece, which then stays in the nearest cache."""
    prefetches: bool
    """Whether the register tile asks for the memory that comes after it."""

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


class Blocking(NamedTuple):
    """The choices that a kernel takes as arguments."""

    tiles: int
    """Of rows, in a chunk. If their number is symbolic, this is the most, and a run makes the chunks equal."""
    panels: int
    """Of columns, in a chunk."""
    depth: int
    batches: int
    """In a chunk."""
    is_one_block: bool
    """Whether the depth is certain to need no second block."""


def extent(axes: Sequence[S.Axis]) -> Dim:
    return sizes.product(axis.size for axis in axes)


def parts(total: int, largest: int) -> int:
    return -(-total // max(1, largest))


def _evenly(total: int, largest: int) -> int:
    """The size of equal parts, as few as possible, none larger than `largest`."""
    return parts(total, parts(total, largest))


def choose_blocking(step: S.Contraction, target: Target, threads: int) -> tuple[Tile, Blocking]:
    itemsize = step.left.buffer.dtype.itemsize
    tile, blocking = _choose(step.batch, step.rows, step.column, step.depth, step.splits, itemsize, target, threads)
    converts = step.right.buffer.dtype is not step.left.buffer.dtype
    return tile._replace(packs_right=tile.packs_right or converts), blocking


@functools.lru_cache(maxsize=1024)
def _choose(
    batch_axes: Sequence[S.Axis],
    row_axes: Sequence[S.Axis],
    column: S.Axis,
    depth_axes: Sequence[S.Axis],
    splits: int,
    itemsize: int,
    target: Target,
    threads: int,
) -> tuple[Tile, Blocking]:
    batch, rows, columns, whole_depth = (
        max(estimate(size), typical) if sizes.is_guessed(size := extent(axes)) else estimate(size)
        for axes, typical in ((batch_axes, 1), (row_axes, 1024), ([column], 256), (depth_axes, DEEPEST_BLOCK))
    )
    lanes = target.vector_bytes // max(4, itemsize)
    tile_rows, tile_vectors = _register_tile(rows, parts(columns, lanes), target.registers)
    depth = parts(whole_depth, splits)
    block, panel_bytes = _evenly(depth, DEEPEST_BLOCK), tile_vectors * lanes * itemsize
    is_one_block = depth == block and isinstance(extent(depth_axes), int)
    all_tiles, all_panels = parts(rows, tile_rows), parts(columns, tile_vectors * lanes)
    is_crowded = bool(depth_axes) and estimate(depth_axes[-1].left) * itemsize % _CROWDING_BYTES == 0
    can_gather = len(row_axes) == 1 and all_panels >= _GATHERED_FROM_PANELS and not is_crowded
    packs_left = columns > lanes and not can_gather and _runs_across_depth(row_axes, depth_axes, lanes, itemsize)
    batches = _evenly(batch, _WORK_PER_BATCH_CHUNK // (rows * parts(columns, lanes) * depth))

    def most_tiles(panels: int) -> int:
        by_sums = _MOST_TILES if is_one_block else _PARTIAL_BYTES // (tile_rows * panels * panel_bytes)
        return min(by_sums, 2 * _PACKED_BYTES // (block * tile_rows * itemsize)) if packs_left else by_sums

    def cost(shape: tuple[int, int]) -> float:
        tiles, panels = shape
        chunks = splits * parts(batch, batches) * parts(all_tiles, tiles) * parts(all_panels, panels)
        arithmetic = all_tiles * tile_rows * parts(columns, lanes) * splits * batch / chunks
        lines = batches * (panels * panel_bytes + tiles * tile_rows * itemsize) / CACHE_LINE_BYTES
        each = depth * (arithmetic + _COST_OF_A_LINE * lines) + _COST_OF_A_CHUNK
        return each if chunks == 1 else (parts(chunks, threads) + _LATENESS) * each + _COST_OF_SHARING

    shapes = [
        (tiles, panels)
        for panels in _part_sizes(all_panels, _PACKED_BYTES // (max(block, _SHALLOWEST_BLOCK) * panel_bytes), threads)
        for tiles in _part_sizes(all_tiles, most_tiles(panels), threads)
    ]
    tiles, panels = min(shapes, key=cost)
    if not isinstance(extent(row_axes), int):  # somewhat more rows than expected should not cost another packing
        tiles = min(tiles * 3 // 2, most_tiles(panels))
    if not isinstance(extent(depth_axes), int):
        block = min(block * 3 // 2, DEEPEST_BLOCK) if depth <= DEEPEST_BLOCK else DEEPEST_BLOCK
    is_dense = column.right == 1 and len(depth_axes) <= 1
    is_compact = all(isinstance(a.right, int) and 0 < a.right * itemsize <= panel_bytes for a in depth_axes)
    is_as_if_packed = is_compact and columns % lanes == 0 and tiles * tile_rows <= _FEW_ROWS_PER_PACKING
    is_read_seldom = all_tiles == 1 or (rows <= FEW_ROWS and depth * columns * itemsize <= _UNCACHED_BYTES)
    packs_right = not (is_dense and (is_read_seldom or is_as_if_packed))
    prefetches = block >= _PREFETCHING_DEPTH
    is_across = packs_left or (len(row_axes) == 1 and row_axes[0].left == 1 and bool(depth_axes))
    gathers_left = is_across and panels >= _GATHERED_FROM_PANELS
    tile = Tile(lanes, tile_rows, tile_vectors, packs_left, packs_right, gathers_left, prefetches)
    return tile, Blocking(tiles, panels, block, batches, is_one_block)


def _register_tile(rows: int, vectors: int, registers: int) -> tuple[int, int]:
    """Each row needs an address register, and each row and vector an accumulator."""
    tile_vectors = _evenly(vectors, registers // 8)
    if tile_vectors == 2 and vectors % 6 == 3:  # it saves a last panel of one vector, which is slow
        tile_vectors = 3
    most_rows = min(8, (registers - tile_vectors - 1) // tile_vectors)
    if rows <= most_rows:
        return rows, tile_vectors

    def cost(height: int) -> float:
        return parts(rows, height) * (height + 1) * (1 if height == most_rows else _ODD_TILE_PENALTY)

    return min(range(most_rows, most_rows // 2, -1), key=cost), tile_vectors


def _runs_across_depth(rows: Sequence[S.Axis], depth: Sequence[S.Axis], lanes: int, itemsize: int) -> bool:
    """Whether the left operand is dense along the rows and far apart along the depth, as in a weight's gradient."""
    if not rows or not depth or rows[-1].left != 1 or estimate(rows[-1].size) < 2 * lanes:
        return False
    return abs(estimate(depth[-1].left)) * itemsize >= _FAR_STRIDE_BYTES


def _part_sizes(total: int, largest: int, threads: int) -> list[int]:
    """The sizes worth trying for equal parts, largest first."""
    fewest = parts(total, largest)
    counts = {fewest + more for more in range(4)} | {threads * factor for factor in (1, 2, 4)} | {8, 16}
    return sorted({parts(total, count) for count in counts if count >= fewest}, reverse=True)
