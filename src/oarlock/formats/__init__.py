"""Paddle's file formats. Nothing here runs code from a file, or trusts a size that a file declares."""
