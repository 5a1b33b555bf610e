"""The text of a replay's function, while it is being written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.capture.guards import Guards


class Source:
    def __init__(self, guards: Guards) -> None:
        self.before: list[str] = []
        self.after: list[str] = []
        """The lines on each side of the graph's call."""
        self._guards = guards
        self._needed: dict[str, None] = {}
        self._namespace: dict[str, Any] = {}

    @property
    def parameters(self) -> str:
        """The variables of the guards that the function takes."""
        return "".join(f"{name}, " for name in self._needed)

    def constant(self, value: object) -> str:
        name = f"k{len(self._namespace)}"
        self._namespace[name] = value
        return name

    def uses(self, *functions: Callable[..., object]) -> None:
        """Let the lines call these by their names."""
        self._namespace.update((function.__name__, function) for function in functions)

    def need(self, name: str) -> str:
        self._needed[name] = None
        return name

    def outside(self, item: object) -> str:
        return self.need(self._guards.variable(item))

    def compile(self, graph_call: Sequence[str], returned: str) -> Callable[..., Any]:
        body = "\n".join(f"    {line}" for line in (*self.before, *graph_call, *self.after, f"return {returned}"))
        namespace = dict(self._namespace)
        exec(compile(f"def replay({self.parameters}):\n{body}", __file__, "exec"), namespace)
        function: Callable[..., Any] = namespace.pop("replay")
        return function
