"""Small helpers that every API package may use."""
