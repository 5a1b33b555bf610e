"""`paddle._C_ops` and `paddle._legacy_C_ops`: the kernels that projects call by name, with every argument in order."""
