"""The passes, in the order in which they run."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from oarlock.compiler.lowering import lower
from oarlock.compiler.passes.batch_in_lanes import keep_batch_in_lanes
from oarlock.compiler.passes.block_scores import block_scores
from oarlock.compiler.passes.dead_code import remove_dead_code
from oarlock.compiler.passes.decompose import decomposition_to
from oarlock.compiler.passes.factor_sums import factor_sums
from oarlock.compiler.passes.fold import fold_constants, merge_duplicates
from oarlock.compiler.passes.fourier_products import fourier_products
from oarlock.compiler.passes.gradient_patterns import gradient_patterns
from oarlock.compiler.passes.merge_loops import merge_loops
from oarlock.compiler.passes.merge_scans import merge_scans
from oarlock.compiler.passes.shorten_scans import shorten_scans
from oarlock.compiler.passes.simplify import simplify
from oarlock.compiler.passes.split_complex import split_complex
from oarlock.compiler.passes.winograd import convolve_by_winograd
from oarlock.compiler.schedule.fuse import fuse
from oarlock.compiler.schedule.long_sums import widen_long_sums
from oarlock.compiler.schedule.memory import Layout
from oarlock.compiler.schedule.parallelize import parallelize
from oarlock.compiler.schedule.plan_memory import plan_memory
from oarlock.compiler.schedule.tile_rows import tile_rows
from oarlock.core.settings import settings
from oarlock.ir import Block, Pass


def _without_complex(block: Block) -> Block:
    if not any(value.type.dtype.is_complex for op in block.walk() for value in (*op.operands, *op.results)):
        return block
    return split_complex(fourier_products(remove_dead_code(simplify(block))))


CPU_PASSES = [
    Pass("decompose", decomposition_to(special=[convolve_by_winograd, keep_batch_in_lanes])),
    Pass("complex numbers", _without_complex),
]
"""What leaves only operations that the CPU back end has. Another back end has its own."""
BLOCK_PASSES = [
    Pass("merge scans", merge_scans),
    Pass("constant folding", fold_constants),
    Pass("common subexpressions", merge_duplicates),
    Pass("simplify", simplify),
    Pass("dead code", remove_dead_code),
    Pass("factor sums", factor_sums),
    Pass("shorten scans", shorten_scans),
    Pass("merge loops", merge_loops),
    Pass("gradient patterns", lambda block: remove_dead_code(gradient_patterns(block))),
    Pass("block scores", block_scores),
]


def block_passes(first: Sequence[Pass] = CPU_PASSES) -> list[Pass]:
    """The back end's, ours, then those that the user has added."""
    cleanup = [Pass("final dead code", remove_dead_code)] if settings.added_passes else []
    return [*first, *BLOCK_PASSES, *settings.added_passes, *cleanup]


def schedule_passes(layouts: Sequence[Layout], donations: Mapping[int, int], *, reuse: bool = True) -> list[Pass]:
    """A program needs the first and the last. Those between only make it faster or more exact."""
    return [
        Pass("lowering", lambda source: lower(source, layouts, donations)),
        Pass("fuse", fuse),
        Pass("long sums", widen_long_sums),
        Pass("tile rows", tile_rows),
        Pass("parallelize", parallelize),
        Pass("plan memory", functools.partial(plan_memory, reuse=reuse)),
    ]
