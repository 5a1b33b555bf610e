"""Replay: a call that goes straight to the compiled graph, because the guards of an earlier one hold.

Both halves are generated as flat Python. The guards return the outside objects that the other half needs; that
one runs the graph, stores what the function wrote, and builds its result.
"""
