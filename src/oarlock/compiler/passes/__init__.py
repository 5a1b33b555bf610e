"""The passes. The first ones rewrite blocks; `layout` turns a block into a schedule, which the rest refine."""
