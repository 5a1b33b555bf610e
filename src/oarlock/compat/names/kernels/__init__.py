"""`paddle._C_ops` and `paddle._legacy_C_ops`: the operations that projects call by name."""
