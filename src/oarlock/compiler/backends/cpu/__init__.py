"""The CPU back end: LLVM through llvmlite, with no C compiler and no BLAS."""
