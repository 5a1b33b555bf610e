"""Passes from block to block."""
