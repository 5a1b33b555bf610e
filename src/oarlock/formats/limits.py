"""The bounds on what a file may declare. Data sizes are bounded by the file's own length instead."""

MOST_PROGRAM_BYTES = 256 * 2**20
MOST_OPERATIONS = 1_000_000
MOST_BLOCK_DEPTH = 32
MOST_OBJECT_DEPTH = 100
MOST_DIMENSIONS = 16
MOST_ELEMENTS = 2**40
MOST_COMPUTED_BYTES = 2**35
"""Of one tensor that a stored program computes."""
