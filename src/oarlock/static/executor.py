"""Runs programs, compiling each once for a set of feeds and fetches."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.compiler.passes.late_squeeze import with_late_squeezes
from oarlock.core.control import arrays
from oarlock.core.devices import placed
from oarlock.core.errors import warn
from oarlock.core.evaluate import evaluate
from oarlock.core.graph import Graph
from oarlock.core.recording import trace
from oarlock.core.settings import settings
from oarlock.core.state import unrecorded
from oarlock.core.tensor import Array, Tensor, wrap
from oarlock.device.places import as_place, running_device
from oarlock.ir import Block, SequenceType, Type
from oarlock.ir.liveness import pruned
from oarlock.ir.location import located
from oarlock.static.build_strategy import BuildStrategy
from oarlock.static.extraction import Extract
from oarlock.static.open_recording import Feed, OpenRecording, release_active_variables, with_bfloat16_bits
from oarlock.static.program import Program, default_main_program
from oarlock.static.scope import Scope, global_scope
from oarlock.tensor.shaping import squeeze

__all__ = ["CompiledProgram", "Executor"]

_reports_its_effects = False  # it uses scopes

_MOST_SPECIALIZATIONS = 3
"""After this many sets of fed shapes, one compilation for all sizes serves any further ones."""


class CompiledProgram:
    """A program for `Executor.run`, which compiles any program anyway."""

    def __init__(self, program_or_graph: Program, build_strategy: BuildStrategy | None = None) -> None:
        if not isinstance(program_or_graph, Program):
            raise TypeError(f"CompiledProgram takes a Program, not {type(program_or_graph).__name__}")
        self._program = program_or_graph


class _Plan:
    """One extract, compiled for the shapes that it is fed."""

    def __init__(self, extract: Extract, recording: OpenRecording) -> None:
        key = recording.identity_of
        self.recording, self.written = recording, extract.written
        fetch_count = len(extract.block.results) - len(self.written)
        self.block, self.late_squeezes = with_late_squeezes(extract.block, fetch_count)
        self.feed_count = len(extract.feed_names)
        distinct = {key(cell): cell for cell in extract.variables}
        places = {name: self.feed_count + number for number, name in enumerate(distinct)}
        self.variables = list(distinct.values())
        self.sources = [*range(self.feed_count), *[places[key(cell)] for cell in extract.variables]]
        types = dict(zip(self.sources, [argument.type for argument in self.block.arguments]))
        self.types: list[Any] = [types[place] for place in range(len(types))]
        self.fetched = [value.type for value in self.block.results[:fetch_count]]
        first_write = len(self.fetched) + sum(isinstance(type_, SequenceType) for type_ in self.fetched)
        last_writes = {places[key(cell)]: number for number, cell in enumerate(self.written) if key(cell) in places}
        self.donations = {first_write + number: place for place, number in last_writes.items()}
        self.graphs: dict[Any, Graph] = {}

    def _graph(self, source: Block, types: Sequence[Type]) -> Graph:
        def program(*tensors: Tensor) -> list[Tensor]:
            results = evaluate(source, [tensors[place] for place in self.sources])
            return [
                part
                for result in results
                for part in (arrays.flattened(result) if isinstance(result.ir_type, SequenceType) else [result])
            ]

        block = pruned(trace(program, types, [False] * len(types)))
        return Graph(block, "static program", donations=self.donations, differentiable=[False] * len(block.results))

    def _graph_for(self, feeds: Sequence[Array]) -> Graph:
        shapes = tuple([array.shape for array in feeds])
        if shapes not in self.graphs and len(self.graphs) < _MOST_SPECIALIZATIONS:
            types = [type_.with_shape(shape) for type_, shape in zip(self.types, shapes)]
            # If these sizes do not fit, the general graph says so in the user's terms, and only if it gets there.
            with contextlib.suppress(ValueError, IndexError):
                self.graphs[shapes] = self._graph(self.block, types + self.types[len(feeds) :])
        if shapes not in self.graphs and None not in self.graphs:
            self.graphs[None] = self._graph(self.block, self.types)
        return self.graphs.get(shapes) or self.graphs[None]

    def run(self, feeds: Sequence[Array], scope: Scope, device: str) -> list[Any]:
        homes = [self.recording.data_of(cell, scope) for cell in self.variables]
        if settings.uses_devices:
            feeds = [placed(array, device) for array in feeds]
            for home in homes:
                home.raw_value = placed(home.raw_value, device)
        results = iter(self._graph_for(feeds)([*map(wrap, feeds), *homes]))
        fetched = [
            arrays.unflattened(next(results), next(results))
            if isinstance(type_, SequenceType)
            else _squeezed(next(results), axes)
            for type_, axes in zip(self.fetched, self.late_squeezes)
        ]
        for cell, result in zip(self.written, results, strict=True):
            home = scope.home_of(self.recording.shared_cells.get(id(cell), cell))
            home.hold_value(result.raw_value, home.grad_edge)
        return fetched


def _squeezed(result: Tensor, axes: Sequence[int]) -> Tensor:
    return squeeze(result, axes) if axes else result


def _fed_array(name: str, feed: Feed, data: Any) -> Array:
    type_ = feed.argument.tensor_type
    if isinstance(data, Tensor):
        data = data.host_array("feeds a value that a program computes")
    is_typed = hasattr(data, "__array__")
    array = with_bfloat16_bits(np.array(data, None if is_typed else type_.dtype.numpy, order="C"), type_)
    if not is_typed and not array.ndim and type_.numel == 1:
        array = array.reshape(type_.shape)  # type: ignore[arg-type]
    fits = array.ndim == type_.ndim and all(type(n) is not int or n == m for n, m in zip(type_.shape, array.shape))
    if not fits or array.dtype != type_.dtype.numpy:
        declared = [size if type(size) is int else -1 for size in type_.shape]
        problem = f"{name!r} is declared as {type_.dtype.label}{declared} but is fed {array.dtype}{list(array.shape)}"
        raise ValueError(located(problem, feed.location))
    return array


class Executor:
    """Runs static programs."""

    def __init__(self, place: Any = None) -> None:
        self.place = as_place(running_device(place))

    def close(self) -> None:
        """Finish with the executor. Compiled code belongs to the programs, so it holds nothing to free."""

    def run(
        self,
        program: Program | CompiledProgram | None = None,
        feed: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        fetch_list: Any = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        use_prune: bool = False,
    ) -> list[Any]:
        """Compute the fetches and update the variables. `use_prune` leaves the optimizer's updates out."""
        program = program._program if isinstance(program, CompiledProgram) else program
        program = default_main_program() if program is None else program
        if not isinstance(program, Program):
            raise TypeError(f"Executor.run takes a Program, not {type(program).__name__}")
        if isinstance(feed, list | tuple) and len(feed) == 1:  # one device's share
            feed = feed[0]
        if not isinstance(feed := feed or {}, Mapping):
            raise TypeError(f"feed must be a dict from names to arrays, not {type(feed).__name__}")
        release_active_variables()
        recording = program.recording
        for name in feed.keys() - recording.feeds.keys():
            warn(f"{name!r} is fed, but the program has no such input")
        fed = {name: _fed_array(name, entry, feed[name]) for name, entry in recording.feeds.items() if name in feed}
        fetches = program.values_of(fetch_list)
        key = (tuple(fed), tuple(fetches), use_prune, settings.version)
        plans = program.plans()
        with unrecorded():
            if key not in plans:
                plans[key] = _Plan(program.extract(list(fed), fetch_list, trains=not use_prune), recording)
            results = plans[key].run(list(fed.values()), scope or global_scope(), self.place.name)
            if not return_numpy:
                return results  # type: ignore[no-any-return]
            return [[t.numpy() for t in item] if isinstance(item, list) else item.numpy() for item in results]
