"""Runs programs, compiling each once for a set of feeds and fetches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from oarlock.core.errors import warn
from oarlock.core.settings import settings
from oarlock.core.state import unrecorded
from oarlock.core.tensor import Array, Tensor
from oarlock.device.places import Place, as_place, running_device
from oarlock.ir import Operation
from oarlock.ir.location import located
from oarlock.static.build_strategy import BuildStrategy
from oarlock.static.extraction import extract
from oarlock.static.open_recording import release_active_variables, with_bfloat16_bits
from oarlock.static.program import Fetches, Program, default_main_program
from oarlock.static.runner import Runner
from oarlock.static.scope import Scope, global_scope

__all__ = ["CompiledProgram", "Executor"]

_reports_its_effects = False  # it uses scopes

Feed: TypeAlias = Mapping[str, object]


class CompiledProgram:
    """A program for `Executor.run`, which compiles any program anyway."""

    def __init__(self, program_or_graph: Program, build_strategy: BuildStrategy | None = None) -> None:
        if not isinstance(program_or_graph, Program):
            raise TypeError(f"CompiledProgram takes a Program, not {type(program_or_graph).__name__}")
        self._program = program_or_graph


def _fed_array(name: str, feed: Operation, data: object) -> Array:
    type_ = feed.result.tensor_type
    if isinstance(data, Tensor):
        data = data.host_array("feeds a value that a program computes")
    is_typed = hasattr(data, "__array__")
    array = with_bfloat16_bits(np.array(data, None if is_typed else type_.dtype.numpy, order="C"), type_)
    if not is_typed and not array.ndim and type_.numel == 1:
        array = array.reshape(type_.shape)  # type: ignore[arg-type]
    if array.ndim == type_.ndim - 1 > 0 and type(type_.shape[0]) is not int:  # one sample, without the batch axis
        array = array[np.newaxis]
    fits = array.ndim == type_.ndim and all(type(n) is not int or n == m for n, m in zip(type_.shape, array.shape))
    if not fits or array.dtype != type_.dtype.numpy:
        declared = [size if type(size) is int else -1 for size in type_.shape]
        problem = f"{name!r} is declared as {type_.dtype.label}{declared} but is fed {array.dtype}{list(array.shape)}"
        raise ValueError(located(problem, feed.location))
    return array


class Executor:
    """Runs static programs."""

    def __init__(self, place: Place | str | None = None) -> None:
        self.place = as_place(running_device(place))

    def close(self) -> None:
        """Finish with the executor. Compiled code belongs to the programs, so it holds nothing to free."""

    def run(
        self,
        program: Program | CompiledProgram | None = None,
        feed: Feed | Sequence[Feed] | None = None,
        fetch_list: Fetches = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        use_prune: bool = False,
    ) -> list[Any]:
        """Compute the fetches and update the variables. `use_prune` leaves the optimizer's updates out.

        Without a `fetch_list`, the fetches are the program's own `fetch` operations.
        """
        program = program._program if isinstance(program, CompiledProgram) else program
        program = default_main_program() if program is None else program
        if not isinstance(program, Program):
            raise TypeError(f"Executor.run takes a Program, not {type(program).__name__}")
        if isinstance(feed, list | tuple) and len(feed) == 1:  # one device's share
            feed = feed[0]
        if not isinstance(feed := feed or {}, Mapping):
            raise TypeError(f"feed must be a dict from names to arrays, not {type(feed).__name__}")
        release_active_variables()
        feeds = program.recording.feeds
        for name in feed.keys() - feeds.keys():
            warn(f"{name!r} is fed, but the program has no such input")
        fed = {name: _fed_array(name, entry, feed[name]) for name, entry in feeds.items() if name in feed}
        wanted = program.values_of(fetch_list) or [op.result for op in program.recording.outputs(is_shadow=False)]
        shadows, scope = program.recording.outputs(is_shadow=True), scope or global_scope()
        fetches = [*wanted, *[op.result for op in shadows]]
        key = (tuple(fed), tuple(fetches), use_prune, settings.version)
        runners = program.runners()
        with unrecorded():
            if key not in runners:
                writes = program.recording.writes(trains=not use_prune)
                runners[key] = Runner(extract(program.recording, list(fed), fetches, writes), program.recording)
            results = runners[key].run(list(fed.values()), scope, self.place.name)
            for op, result in zip(shadows, results[len(wanted) :]):
                scope.var(op.attrs["name"]).set(result)
            del results[len(wanted) :]
            if not return_numpy:
                return results
            return [[t.numpy() for t in item] if isinstance(item, list) else item.numpy() for item in results]
