"""From Python to the IR.

A function's source is converted so that its control flow, outside reads, outside writes and calls go through
a `Tracer`. CPython then runs it on recording tensors. `function.py` is the place to start.
"""
