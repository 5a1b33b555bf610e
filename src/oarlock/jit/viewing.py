"""Shows what the compiler made of a converted function."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from oarlock.jit.static_function import static_function_of


def visualize(converted: Any, path: str | os.PathLike[str], inputs: Sequence[Any] | None = None) -> None:
    """Write one HTML page that links the source, the IR after each pass, and the kernels with their times.

    By default it shows the last recorded graph, timed on made-up data. With `inputs`, the function is really
    called on them, and the page shows each program that this runs.
    """
    from oarlock.compiler.viewer import page  # loading LLVM takes a while

    function = static_function_of(converted)._converted
    if inputs is not None:
        if not isinstance(inputs, list | tuple):
            raise TypeError(f"inputs must be a list or tuple of arguments, not {type(inputs).__name__}")
        with page.compiled_calls() as subjects:
            converted(*inputs)
    else:
        graph = function.last_graph
        subjects = [page.on_made_up_inputs(graph.block, graph.donations, graph.title)] if graph else []
    if not subjects:
        advice = "; call it first, or pass inputs" * (inputs is None)
        raise ValueError(f"{function.report.name} has compiled nothing{advice}")
    page.write_page(subjects, function.report.name, path)
