"""Random tensor programs over the public API, on which native code must agree with the NumPy reference.

A seed gives a function, its weights, and inputs of three sizes. The function runs in one mode (eager, `to_static`, a
whole training step, a static program or a predictor) on each size in turn. Values, gradients and updated weights are
compared with eager code on the reference back end in float64. A program that differs is shrunk and printed.
"""
