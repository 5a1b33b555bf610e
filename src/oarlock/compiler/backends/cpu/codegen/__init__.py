"""Writes LLVM IR: a kernel for each step of a schedule, and the routines of the run time."""
