"""The ways to run a block."""
