"""Branches and loops on tensor conditions: recording them as regions, and differentiating those."""
