"""From a block to running code. Start at `driver`. Everything here is internal.

`passes` rewrite blocks, `lowering` turns a block into a `schedule`, and `backends` run one or the other.
"""
