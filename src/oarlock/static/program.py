"""Programs, and which one is being built."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.core.control.joining import sequence_in, tensor_in
from oarlock.core.errors import warn
from oarlock.core.random import generator
from oarlock.core.state import local
from oarlock.core.tensor import Array, Tensor, wrap
from oarlock.device import set_device
from oarlock.ir import Block, Pass, PassManager, Value, to_text
from oarlock.ir.liveness import needed_ops
from oarlock.ir.sizes import symbols_of
from oarlock.static.extraction import Extract, drop_training, extract
from oarlock.static.inspection import BlockView
from oarlock.static.open_recording import OpenRecording, is_variable, release_active_variables, with_bfloat16_bits
from oarlock.static.scope import Scope, global_scope

__all__ = [
    "Program",
    "default_main_program",
    "default_startup_program",
    "disable_static",
    "enable_static",
    "program_guard",
]


def _flat(fetches: Any) -> Iterator[Any]:
    if isinstance(fetches, list | tuple) and sequence_in(fetches) is None:
        for item in fetches:
            yield from _flat(item)
    else:
        yield tensor_in(fetches)


def _data_for(variable: Tensor, given: Any) -> Array:
    type_ = variable.ir_type
    array = with_bfloat16_bits(np.array(given.host_array() if isinstance(given, Tensor) else given), type_)
    if (array.shape, array.dtype) != (type_.shape, type_.dtype.numpy):
        raise ValueError(f"{variable.name} is a {type_}, but is given a {array.dtype}{list(array.shape)}")
    return array


class Program:
    """A graph under construction, with named inputs and variables that keep their values between runs."""

    def __init__(self) -> None:
        self.recording = OpenRecording()
        self.passes: list[Pass] = []
        """What a `pir.PassManager` ran. They apply to each extract, as only then are the results known."""
        self._plans: tuple[Any, dict[Any, Any]] = None, {}
        self._random_seed = 0

    @property
    def random_seed(self) -> int:
        """Setting it to anything but 0 acts as `paddle.seed` does: all programs share one generator."""
        return self._random_seed

    @random_seed.setter
    def random_seed(self, seed: int) -> None:
        self.global_seed(seed)

    def global_seed(self, seed: int) -> None:
        """Set `random_seed`."""
        if not isinstance(seed, int):
            raise ValueError(f"random_seed must be an int, not {type(seed).__name__}")
        self._random_seed = seed
        if seed:
            generator.manual_seed(seed)

    def plans(self) -> dict[Any, Any]:
        """The executor's cache, which is emptied whenever the program changes."""
        version = len(self.recording.block.ops), self.recording.write_count, len(self.passes)
        if self._plans[0] != version:
            self._plans = version, {}
        return self._plans[1]

    def values_of(self, fetches: Any) -> list[Value]:
        """The IR values of tensors, tensor arrays and names, in lists of any depth."""
        recording, values = self.recording, []
        release_active_variables()
        for item in () if fetches is None else _flat(fetches):
            cell = recording.cell_named(item) if isinstance(item, str) else item
            if not isinstance(cell, Tensor):
                raise TypeError(f"only tensors, tensor arrays and names can be fetched, not a {type(cell).__name__}")
            if not is_variable(cell) and cell.raw_value not in recording.frames[0].carries_gradient:
                raise ValueError(f"a fetched {cell.ir_type} is not part of this program")
            with recording.active():
                values.append(cell.current_value())
        return values

    def extract(
        self, feeds: Sequence[Tensor | str], fetches: Any, *, trains: bool = False, writes: bool = True
    ) -> Extract:
        """The block that computes `fetches` from `feeds`, for running or saving.

        It includes the program's updates of variables if `writes`, and the optimizer's too if `trains`.
        """
        recording, values = self.recording, self.values_of(fetches)
        names = [feed if isinstance(feed, str) else feed.name for feed in feeds]
        if unknown := [name for name in names if name not in recording.feeds]:
            raise ValueError(
                f"{unknown[0]!r} is not an input of this program, whose inputs are {list(recording.feeds)}"
            )
        kept = recording.writes if trains or recording.training is None else recording.training.forward_writes
        found = extract(recording, names, values, list(kept.values()) if writes else [])
        return found._replace(block=PassManager(self.passes).run(found.block))

    def clone(self, for_test: bool = False) -> Program:
        """A copy that shares this one's variables. One `for_test` does not train, and its layers are in eval mode."""
        twin = Program()
        twin.recording, twin.passes = self.recording.copy(), list(self.passes)
        if for_test:
            drop_training(twin.recording)
            twin.recording.is_test = True
        return twin

    def _prune(self, targets: Any) -> Program:
        """A copy with only the operations and inputs that these values need."""
        twin, values = self.clone(), self.values_of(targets)
        recording = twin.recording
        recording.block.ops[:] = needed_ops(recording.block, values, keep_failures=False)
        recording.writes, recording.training = {}, None
        recording.frame.shared.clear()
        used = {*values, *[need for op in recording.block.ops for need in (*op.operands, *op.symbols())]}
        for name, feed in list(recording.feeds.items()):
            if used.isdisjoint([feed.argument, *symbols_of(feed.argument.type)]):
                del recording.feeds[name]
        return twin

    def _optimized_guard(self, param_and_grads: object) -> contextlib.AbstractContextManager[None]:
        """Marks an optimizer's operations in Paddle. Here they are known by what they write."""
        return contextlib.nullcontext()

    def global_block(self) -> BlockView:
        """The outermost block."""
        return BlockView(self.shown_block(), self)

    @property
    def blocks(self) -> list[BlockView]:
        """The outermost block, then those of branches and loops."""
        return list(self.global_block().walk())

    @property
    def num_blocks(self) -> int:
        return len(self.blocks)

    def block(self, index: int) -> BlockView:
        return self.blocks[index]

    def num_ops(self) -> int:
        return sum(len(block.ops) for block in self.blocks)

    def persistables(self) -> list[Tensor]:
        """The parameters, buffers and optimizer slots that the program declares or uses."""
        return [cell for cell in self.recording.variables() if cell.persistable]

    def all_parameters(self) -> list[Tensor]:
        """The parameters that the program declares or uses."""
        return [cell for cell in self.persistables() if hasattr(cell, "trainable")]

    def get_all_parameter_values(self) -> dict[str, Tensor]:
        """The parameters, by name."""
        return {cell.name: cell for cell in self.all_parameters()}

    def get_parameter_value_by_name(self, name: str) -> Tensor:
        parameters = self.get_all_parameter_values()
        if name not in parameters:
            raise ValueError(f"the program has no parameter {name!r}; it has {list(parameters)}")
        return parameters[name]

    def parameters_num(self) -> int:
        return len(self.all_parameters())

    def list_vars(self) -> list[Tensor]:
        """The inputs and the persistable variables."""
        return [feed.cell for feed in self.recording.feeds.values()] + self.persistables()

    def state_dict(self, mode: str = "all", scope: Scope | None = None) -> dict[str, Tensor]:
        """A copy of the data of the parameters ("param"), of the other variables ("opt"), or of "all", by name."""
        if mode not in ("all", "param", "opt"):
            raise ValueError(f"mode must be 'all', 'param' or 'opt', not {mode!r}")
        parameters, state = set(map(id, self.all_parameters())), {}
        for cell in self.persistables():
            if mode == "all" or (id(cell) in parameters) == (mode == "param"):
                state[cell.name] = wrap(self.recording.data_of(cell, scope or global_scope()).raw_value)
                state[cell.name].name = cell.name
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any], scope: Scope | None = None) -> None:
        """Give the variables that `state_dict` names its data. If any does not fit, none is changed."""
        release_active_variables()
        named = [cell for cell in self.persistables() if cell.name in state_dict]
        arrays = [_data_for(cell, state_dict[cell.name]) for cell in named]
        if state_dict and not named:
            warn(f"nothing was loaded: the program has none of {list(state_dict)[:5]}")
        for cell, array in zip(named, arrays):
            (scope or global_scope()).home_of(cell).raw_value = array

    def _inputs(self) -> dict[Value, str]:
        """The name of each argument that is fed or used."""
        recording = self.recording
        recording.release_variables()
        used = {value for op in recording.block.ops for value in op.operands}
        used.update(write.value for write in recording.writes.values())
        names = {feed.argument: name for name, feed in recording.feeds.items()}
        for argument, cell, *_ in recording.frames[0].imports.values():
            if argument in used:
                names[argument] = "the random state" if id(cell) in recording.shared_cells else cell.name
        for value in used.intersection(recording.block.arguments):
            names.setdefault(value, "an input whose name was taken again")
        return names

    def shown_block(self) -> Block:
        """The whole program. It returns the variables' new values, then whatever else nothing uses."""
        arguments, ops = list(self._inputs()), self.recording.block.ops
        results = [write.value for write in self.recording.writes.values()]
        used = {*results, *[value for op in ops for value in op.operands]}
        results += [value for op in ops if used.isdisjoint(op.results) for value in op.results]
        shown: Block = PassManager(self.passes).run(Block(arguments, ops, results))
        return shown

    def to_string(self, throw_on_error: bool = False, with_details: bool = False) -> str:
        """The program as IR text, after the names of its arguments. The details are the user's lines."""
        legend = "".join(f"# v{number}: {name}\n" for number, name in enumerate(self._inputs().values()))
        return legend + to_text(self.shown_block(), locations=with_details, brief=True)

    __str__ = __repr__ = to_string


def checked_program(program: Any) -> Program:
    if not isinstance(program, Program):
        raise TypeError(f"expected a Program, not {type(program).__name__}")
    return program


class _Defaults:
    main, startup = Program(), Program()


def default_main_program() -> Program:
    """The program that operations are added to."""
    return _Defaults.main


def default_startup_program() -> Program:
    """The program that gives variables their first values."""
    return _Defaults.startup


def enable_static() -> None:
    """Make operations build the default main program instead of running."""
    release_active_variables()
    _Defaults.main.recording.startup = _Defaults.startup.recording
    local.state.recording = _Defaults.main.recording


def disable_static(place: Any = None) -> None:
    """Make operations run at once again, on `place` if it is given."""
    if place is not None:
        set_device(place)
    if isinstance(local.state.recording, OpenRecording):
        release_active_variables()
        local.state.recording = None


@contextlib.contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Build these programs for the length of a `with`."""
    startup_program = _Defaults.startup if startup_program is None else startup_program
    for program in (main_program, startup_program):
        if not isinstance(program, Program):
            raise TypeError(f"program_guard takes Programs, not a {type(program).__name__}")
    defaults, outer = (_Defaults.main, _Defaults.startup), local.state.recording
    _Defaults.main, _Defaults.startup = main_program, startup_program
    enable_static()
    try:
        yield
    finally:
        release_active_variables()
        _Defaults.main, _Defaults.startup = defaults
        _Defaults.main.recording.startup = _Defaults.startup.recording
        if local.state.recording is not None:  # a `disable_static` inside the `with` lasts
            local.state.recording = outer
