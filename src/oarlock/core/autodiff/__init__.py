"""Reverse-mode differentiation: one tape and one walk, for eager code and for recordings alike."""
