"""Describes the kernel of a `Contraction`: its form, and the sizes that it takes as arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from oarlock.compiler.backends.cpu.codegen import operations
from oarlock.compiler.backends.cpu.codegen.abi import KERNEL_SCRATCH_BYTES
from oarlock.compiler.backends.cpu.codegen.blocking import Blocking, Tile, choose_blocking, extent, parts
from oarlock.compiler.backends.cpu.codegen.emitter import Type
from oarlock.compiler.backends.cpu.codegen.kernel import (
    Address,
    Expression,
    Extent,
    KernelArguments,
    Pointer,
    known_rest,
)
from oarlock.compiler.backends.cpu.codegen.panel_packer import PanelPacker
from oarlock.compiler.backends.cpu.codegen.register_tile import RegisterTile
from oarlock.compiler.backends.cpu.codegen.subroutine import Callee, callee
from oarlock.compiler.backends.cpu.codegen.target import CACHE_LINE_BYTES, Target
from oarlock.compiler.lowering.contraction_axes import merged_axes
from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import loop_sizes
from oarlock.ir import Dim, DType, Shape, sizes


class KernelAxis(NamedTuple):
    """An `S.Axis`, whose stride in the result counts rows."""

    size: Extent
    left: Extent
    right: Extent
    out: Extent


class Chunk(NamedTuple):
    """The most that one chunk computes, and that it sums at a time."""

    batches: Extent
    rows: Extent
    columns: Extent
    depth: Extent


class Scratch(NamedTuple):
    """How a chunk lays out its thread's scratch memory, in bytes. The packed right operand comes first."""

    panel_pitch: Extent
    sums: Extent
    sums_pitch: Extent
    """From one row of a tile's sums to the next."""
    tile_pitch: Extent
    """Zero if each tile is finished before the next begins."""
    packed_left: Extent
    left_pitch: Extent
    gathered: Extent


class ContractionDescription(NamedTuple):
    dtype: DType
    right_dtype: DType
    """It may be narrower, and is converted as it is packed."""
    batch: tuple[KernelAxis, ...]
    rows: tuple[KernelAxis, ...]
    out_rows: tuple[KernelAxis, ...]
    right_depth: tuple[KernelAxis, ...]
    """The rows as the result has them, and the depth as the right operand does. A window's take more loops."""
    column: KernelAxis
    depth: tuple[KernelAxis, ...]
    lists_depths: bool
    """Whether the left operand is read through a list of each depth's offset, as no one stride gives them."""
    last_columns: int | None
    """What whole panels leave of the columns, if that is known."""
    grid: tuple[Extent, ...]
    """The chunks along the splits of the depth, the batch, the rows and the columns."""
    chunk: Chunk
    tile: Tile
    scratch: Scratch
    epilogue: Expression
    streams: tuple[Address, ...]
    """The epilogue's places that a tile prefetches."""
    result_rows: tuple[Extent, ...]
    """The epilogue's loops, but for the column."""
    packer: Callee | None
    register_tile: Callee
    narrow_tile: Callee | None
    """For a last panel that is known to have fewer vectors."""


def describe(
    step: S.Contraction, target: Target, threads: int, *, is_exact: bool
) -> tuple[ContractionDescription, KernelArguments, Dim]:
    """The kernel's description, its arguments and its number of chunks."""
    tile, blocking = choose_blocking(step, target, threads)
    if is_exact:  # in a loop, whose data is in a cache already
        tile = tile._replace(prefetches=False)
    columns, dtype, result_rows = step.column.size, step.left.buffer.dtype, _result_rows(step)
    operands = [Pointer(view.buffer, view.offset) for view in (step.left, step.right)]
    arguments = KernelArguments((*result_rows, columns), operands, is_exact=is_exact)

    def given(*several: Dim) -> list[Extent]:
        """Sizes whose values say nothing about the kernel's form, even if they are 0 or 1."""
        return [arguments.size(size, built_in_up_to=-1) for size in several]

    def loops(axes: Sequence[S.Axis]) -> tuple[KernelAxis, ...]:
        return tuple(KernelAxis(*map(arguments.size, (*axis[:3], axis.out // columns))) for axis in axes)

    tiles = _in_equal_parts(sizes.ceildiv(extent(step.rows), tile.rows), blocking.tiles)
    block = _in_equal_parts(sizes.ceildiv(extent(step.depth), step.splits), blocking.depth)
    chunk = blocking.batches, tiles * tile.rows, blocking.panels * tile.width
    grid = [step.splits, *map(sizes.ceildiv, (extent(step.batch), extent(step.rows), columns), chunk)]
    right_depth = merged_axes(axis._replace(left=0) for axis in step.depth)
    epilogue = arguments.expression(step.epilogue)
    streams = _streams_of(epilogue, dtype) if tile.prefetches else ()
    tile, lists_depths = tile._replace(prefetches=bool(streams)), len(step.depth) > 1 and not tile.packs_left
    whole_tile, narrow_tile = _register_tiles(step, tile, lists_depths=lists_depths)
    description = ContractionDescription(
        dtype,
        step.right.buffer.dtype,
        loops(step.batch),
        loops(step.rows),
        loops(merged_axes(axis._replace(left=0) for axis in step.rows)),
        loops(right_depth),
        KernelAxis(arguments.size(columns), 0, arguments.size(step.column.right), 0),
        loops(step.depth),
        lists_depths,
        known_rest(columns, tile.width),
        tuple(given(*grid)),
        Chunk(*given(*chunk, block)),
        tile,
        Scratch(*given(*_scratch_layout(tile, blocking, dtype.itemsize))),
        epilogue,
        streams,
        tuple(map(arguments.size, result_rows)),
        callee(_packer(step, tile), arguments) if tile.packs_right else None,
        callee(whole_tile, arguments),
        narrow_tile and callee(narrow_tile, arguments),
    )
    return description, arguments, sizes.product(grid)


def _streams_of(epilogue: Expression, dtype: DType) -> tuple[Address, ...]:
    terms, writes = epilogue
    places = [(term.detail, term.dtype) for term in terms if term.op == S.LOAD]
    places += [(write.place, terms[write.term].dtype) for write in writes]
    return tuple(dict.fromkeys(place for place, own in places if own is dtype and place.is_streamed))


def _packer(step: S.Contraction, tile: Tile) -> PanelPacker:
    stride = next((known for known in (0, 1) if step.column.right == known), None)
    transposes = stride is None and bool(step.depth) and step.depth[-1].right == 1
    has_rest = known_rest(step.column.size, tile.width) != 0
    stored, dtype = step.right.buffer.dtype, step.left.buffer.dtype
    return PanelPacker(stored, dtype, tile.lanes, tile.width, stride, transposes, has_rest)


def _register_tiles(step: S.Contraction, tile: Tile, *, lists_depths: bool) -> tuple[RegisterTile, RegisterTile | None]:
    """For the whole panels, and for a narrower last one."""
    dtype, columns = step.left.buffer.dtype, step.column.size
    whole = RegisterTile(
        Type(operations.stored_element(dtype), tile.lanes),
        tile.rows,
        tile.vectors,
        step.packing,
        lists_depths=lists_depths and not tile.gathers_left,
        left_step=tile.rows * dtype.itemsize if tile.gathers_left else None,
        right_step=tile.width * dtype.itemsize if tile.packs_right else None,
        is_masked=not tile.packs_right and known_rest(columns, tile.width) != 0,
        prefetches=tile.prefetches,
    )
    last_vectors = parts(known_rest(columns, tile.width) or 0, tile.lanes)
    if last_vectors in (0, tile.vectors):
        return whole, None
    is_masked = whole.is_masked and columns % tile.lanes != 0
    return whole._replace(is_masked=False), whole._replace(vectors=last_vectors, is_masked=is_masked, prefetches=False)


def _in_equal_parts(total: Dim, largest: int) -> Dim:
    """A part's size. For a known total, the blocking has worked it out."""
    if isinstance(total, int):
        return largest
    return sizes.maximum(sizes.ceildiv(total, sizes.ceildiv(total, largest)), 1)


def _result_rows(step: S.Contraction) -> Shape:
    """Fusion has seen to it that the epilogue's loops never cut a row."""
    columns, epilogue = step.column.size, step.epilogue
    loops = loop_sizes({cut // columns for cut in epilogue.boundaries()}, epilogue.count // columns)
    assert loops is not None
    return loops


def _scratch_layout(tile: Tile, blocking: Blocking, itemsize: int) -> tuple[int, ...]:
    """The fields of `Scratch`."""
    row_bytes = tile.width * itemsize
    panel_pitch = (blocking.depth + tile.lanes) * row_bytes  # transposing writes whole squares
    sums_pitch = blocking.panels * row_bytes
    tile_pitch = 0 if blocking.is_one_block else tile.rows * sums_pitch
    # An odd number of lines, so that the depths spread over all the sets of the cache, with room for a last vector.
    left_lines = parts((blocking.tiles * tile.rows + tile.lanes) * itemsize, CACHE_LINE_BYTES) | 1
    left_pitch = left_lines * CACHE_LINE_BYTES
    sums = _whole_lines(blocking.panels * panel_pitch * tile.packs_right)
    packed_left = sums + _whole_lines(max(blocking.tiles * tile_pitch, tile.rows * sums_pitch))
    gathered = packed_left + left_pitch * blocking.depth * tile.packs_left
    end = gathered + (blocking.depth + 2) * tile.rows * itemsize
    if end > KERNEL_SCRATCH_BYTES:
        raise MemoryError(f"a kernel needs {end:,} bytes of scratch memory")
    return panel_pitch, sums, sums_pitch, tile_pitch, packed_left, left_pitch, gathered


def _whole_lines(nbytes: int) -> int:
    return parts(nbytes, CACHE_LINE_BYTES) * CACHE_LINE_BYTES
