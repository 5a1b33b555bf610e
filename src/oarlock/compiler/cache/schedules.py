"""The key under which a back end caches what it makes of a block's schedules.

A key spells out everything that the passes read. A block that cannot be spelled out as plain data is not cached.
A schedule keeps the symbols of the process that planned it, which no one outside it sees.
"""

from __future__ import annotations

import weakref
from collections.abc import Mapping

from oarlock.compiler.cache import plain_data
from oarlock.ir import Block, sizes

FEWEST_OPS = 16
"""A smaller block is planned about as quickly as it is loaded, unless it has symbols or a convolution."""


_restored: weakref.WeakKeyDictionary[Block, bytes] = weakref.WeakKeyDictionary()


def restored(flat: plain_data.FlatBlock, digest: bytes) -> Block:
    """A block that was saved with its digest, and so need not be spelled out again."""
    block = flat.rebuilt()
    _restored[block] = digest
    return block


def key_of(block: Block, donations: Mapping[int, int]) -> str | None:
    """None if the block's schedules are not to be cached."""
    digest = _restored.get(block)
    if digest is None and _is_worth_caching(block):
        digest = plain_data.digest_of(plain_data.flattened(block, plain_data.Renaming()))
    return None if digest is None else plain_data.key_of(digest, dict(donations))


def _is_worth_caching(block: Block) -> bool:
    is_symbolic = sizes.symbols_of(tuple([value.type for value in block.arguments]))
    has_lowering = any(getattr(op.definition, "lowering", None) for op in block.walk())
    return bool(is_symbolic) or has_lowering or sum(1 for _ in block.walk()) >= FEWEST_OPS
