"""Runs the part of a program that one set of feeds and fetches needs, on the variables of a scope."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.compiler.passes.late_squeeze import with_late_squeezes
from oarlock.core.control import arrays
from oarlock.core.devices import placed
from oarlock.core.evaluate import evaluate
from oarlock.core.graph import Graph
from oarlock.core.locks import cached_property
from oarlock.core.recording import trace
from oarlock.core.settings import settings
from oarlock.core.specialize import Specializer
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Array, Tensor, wrap
from oarlock.ir import SequenceType
from oarlock.ir.liveness import pruned
from oarlock.static.extraction import Extract
from oarlock.static.open_recording import OpenRecording
from oarlock.static.scope import Scope
from oarlock.tensor.shaping import squeeze

_MOST_MISFITS = 4096


class _Misfit(Exception):
    """Some operation cannot take the fed sizes. That is an error only if a run reaches it."""


class Runner:
    def __init__(self, extract: Extract, recording: OpenRecording) -> None:
        key, feed_count = recording.identity_of, len(extract.feed_names)
        fetch_count = len(extract.block.results) - len(extract.written)
        self.recording = recording
        self.block, self.late_squeezes = with_late_squeezes(extract.block, fetch_count)
        self.fetched = [value.type for value in self.block.results[:fetch_count]]
        self.variables = {key(cell): cell for cell in extract.variables}
        places = {name: place for place, name in enumerate(self.variables, feed_count)}
        self.sources = [*range(feed_count), *[places[key(cell)] for cell in extract.variables]]
        """For each of the block's arguments, its place among the feeds and the distinct variables."""
        self.written = [(cell, places.get(key(cell))) for cell in extract.written]
        """Each written variable, with its place if it is also read."""
        self.specializer = Specializer(self._in_place, "static program", weights=set(places.values()))
        self._misfits: set[tuple[tuple[int, ...], ...]] = set()

    def run(self, feeds: Sequence[Array], scope: Scope, device: str) -> list[Tensor | list[Tensor]]:
        homes = [self.recording.data_of(cell, scope) for cell in self.variables.values()]
        if settings.uses_devices:
            feeds = [placed(array, device) for array in feeds]
            for home in homes:
                home.raw_value = placed(home.raw_value, device)
        with grad_mode(False):
            outputs, written = self._call([*map(wrap, feeds), *homes], tuple([array.shape for array in feeds]))
        results = iter(outputs)
        fetched = [
            arrays.unflattened(next(results), next(results))
            if isinstance(type_, SequenceType)
            else _squeezed(next(results), axes)
            for type_, axes in zip(self.fetched, self.late_squeezes)
        ]
        for cell, result in zip(written, results, strict=True):
            home = scope.home_of(self.recording.shared_cells.get(id(cell), cell))
            home.hold_value(result.raw_value, home.grad_edge)
        return fetched

    def _call(self, tensors: list[Tensor], shapes: tuple[tuple[int, ...], ...]) -> tuple[list[Tensor], list[Tensor]]:
        """The results, and the variables whose new values they end with."""
        if shapes not in self._misfits:
            try:
                return self.specializer(tensors), [cell for cell, place in self.written if place is None]
            except _Misfit:
                if len(self._misfits) < _MOST_MISFITS:
                    self._misfits.add(shapes)
        operands = [wrap(tensor.current_value()) for tensor in tensors]
        return self._as_declared(operands), [cell for cell, _ in self.written]

    def _results(self, *tensors: Tensor) -> list[Tensor]:
        """The fetches, each array as its elements and their shapes, then the written variables' values."""
        results: list[Tensor] = []
        for result in evaluate(self.block, [tensors[place] for place in self.sources]):
            results += arrays.flattened(result) if isinstance(result.ir_type, SequenceType) else [result]
        return results

    def _in_place(self, *tensors: Tensor) -> list[Tensor]:
        """`_results`, but a variable that is also read takes its new value itself, which can reuse its memory."""
        try:
            results = self._results(*tensors)
        except (ValueError, IndexError) as error:
            raise _Misfit from error
        count = len(results) - len(self.written)
        outputs = results[:count]
        for (_, place), result in zip(self.written, results[count:]):
            if place is None:
                outputs.append(result)
            else:
                tensors[place].hold_value(result.raw_value, None)
        return outputs

    @cached_property
    def _as_declared(self) -> Graph:
        """Assumes nothing about unknown sizes, so it tells in the user's terms which do not fit, if it gets there."""
        declared = dict(zip(self.sources, [argument.type for argument in self.block.arguments]))
        types = [declared[place] for place in range(len(declared))]
        return Graph(pruned(trace(self._results, types, [False] * len(types))), "static program")


def _squeezed(result: Tensor, axes: Sequence[int]) -> Tensor:
    return squeeze(result, axes) if axes else result
