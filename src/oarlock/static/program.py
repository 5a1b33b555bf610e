"""Programs, and which one is being built."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from oarlock.core.control.joining import sequence_in, tensor_in
from oarlock.core.errors import warn
from oarlock.core.random import generator
from oarlock.core.state import in_static_program, local
from oarlock.core.tensor import Array, Tensor, wrap
from oarlock.device import set_device
from oarlock.device.places import Place
from oarlock.ir import Operation, Value
from oarlock.static import boundary
from oarlock.static.block_view import BlockView
from oarlock.static.body import Point, ProgramBlock
from oarlock.static.copying import IrMapping, copy_operation
from oarlock.static.edits import choose_testing, cut_at
from oarlock.static.extraction import Extract, drop_training, extract, prune
from oarlock.static.open_recording import OpenRecording, is_variable, release_active_variables, with_bfloat16_bits
from oarlock.static.operation_view import OperationView
from oarlock.static.printing import text_of_block
from oarlock.static.scope import Scope, global_scope

if TYPE_CHECKING:
    from oarlock.static.runner import Runner

__all__ = [
    "Program",
    "default_main_program",
    "default_startup_program",
    "disable_static",
    "enable_static",
    "program_guard",
]

Fetches: TypeAlias = "Tensor | str | Sequence[Fetches] | None"
"""Tensors, tensor arrays and names, in lists of any depth."""


def _flat(fetches: Fetches) -> Iterator[object]:
    if isinstance(fetches, list | tuple) and sequence_in(fetches) is None:
        for item in fetches:
            yield from _flat(item)
    else:
        yield tensor_in(fetches)


def _data_for(variable: Tensor, given: object) -> Array:
    type_ = variable.ir_type
    array = with_bfloat16_bits(np.array(given.host_array() if isinstance(given, Tensor) else given), type_)
    if (array.shape, array.dtype) != (type_.shape, type_.dtype.numpy):
        raise ValueError(f"{variable.name} is a {type_}, but is given a {array.dtype}{list(array.shape)}")
    return array


class Program:
    """A graph under construction, with named inputs and variables that keep their values between runs."""

    def __init__(self) -> None:
        self.recording = OpenRecording(self)
        self._runners: tuple[int, dict[Hashable, Runner]] = 0, {}
        self._random_seed = 0
        self._operation_views: dict[Operation, OperationView] = {}
        self._block_views: dict[ProgramBlock, BlockView] = {}

    @property
    def random_seed(self) -> int:
        """Setting it to anything but 0 acts as `paddle.seed` does: all programs share one generator."""
        return self._random_seed

    @random_seed.setter
    def random_seed(self, seed: int) -> None:
        self.global_seed(seed)

    _seed = random_seed

    @property
    def desc(self) -> Program:
        """What `pir.translate_to_pir` takes. With one IR, that is the program itself."""
        return self

    def global_seed(self, seed: int) -> None:
        """Set `random_seed`."""
        if not isinstance(seed, int):
            raise ValueError(f"random_seed must be an int, not {type(seed).__name__}")
        self._random_seed = seed
        if seed:
            generator.manual_seed(seed)

    def runners(self) -> dict[Hashable, Runner]:
        """The executor's cache, which is emptied whenever the program changes."""
        if self._runners[0] != self.recording.body.version:
            self._runners = self.recording.body.version, {}
        return self._runners[1]

    def values_of(self, fetches: Fetches) -> list[Value]:
        recording, values, end = self.recording, [], Point(self.recording.body.root)
        release_active_variables()
        for item in () if fetches is None else _flat(fetches):
            cell = recording.cell_named(item) if isinstance(item, str) else item
            if not isinstance(cell, Tensor):
                raise TypeError(f"only tensors, tensor arrays and names can be fetched, not a {type(cell).__name__}")
            if not is_variable(cell) and not recording.knows(recording.resolved(cell.raw_value)):
                raise ValueError(f"a fetched {cell.ir_type} is not part of this program")
            with recording.inserting(end):
                value = cell.current_value()
                recording.wake(value, end)
            if not recording.body.dominates(value, end):
                raise ValueError(f"a fetched {value.type} is not part of this program")
            values.append(value)
        return values

    def extract(
        self, feeds: Sequence[Tensor | str], fetches: Fetches, *, trains: bool = False, writes: bool = True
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
        return extract(recording, names, values, recording.writes(trains=trains) if writes else [])

    def clone(self, for_test: bool | IrMapping = False) -> Program:
        """A copy that shares this one's variables, and takes its tensors for its own.

        One `for_test` does not train, and its layers are in eval mode. An `IrMapping` gains each value's copy.
        """
        twin = Program()
        copies = self.recording.copy_to(twin.recording)
        if isinstance(for_test, IrMapping):
            for_test.add_copies(twin.recording, {old: new for old, new in copies.items() if old in self.recording.body})
        elif for_test:
            drop_training(twin.recording)
            twin.set_is_test_attr()
        return twin

    def set_is_test_attr(self) -> None:
        """Put layers such as dropout and batch norm in eval mode."""
        self.recording.is_test = True
        self.recording.body.version += 1
        choose_testing(self.recording)

    def copy_to_block(self, mapping: IrMapping, block: BlockView) -> None:
        """Append copies of the operations to a block, but for those whose results `mapping` has already."""
        self.recording.release_variables()
        with block.recording.inserting(Point(block.ir)):
            for op in list(self.recording.body.root.ops):
                if not (op.results and all(value in mapping.copies for value in op.results)):
                    copy_operation(self.recording, op, block.recording, mapping)

    def _prune(self, targets: Fetches) -> Program:
        """A copy with only the operations and inputs that these values need."""
        return self._prune_with_input([], targets)

    def _prune_with_input(self, feeded_vars: Sequence[Tensor], targets: Fetches) -> Program:
        """Like `_prune`, but those of `feeded_vars` that were computed become inputs, under their names."""
        twin = self.clone()
        body = twin.recording.body
        for tensor, value in zip(feeded_vars, twin.values_of(feeded_vars)):
            if not value.produced_by(boundary.feed):
                cut_at(twin.recording, value, tensor.name)
        kept, values = twin.values_of(feeded_vars), twin.values_of(targets)
        prune(twin.recording, values)
        for op in [op for op in body.root.ops if op.definition in boundary.INPUTS]:
            if body.is_unused(op) and op.result not in (*kept, *values):
                body.erase(op)
        return twin

    def _optimized_guard(self, param_and_grads: object) -> contextlib.AbstractContextManager[None]:
        """Marks an optimizer's operations in Paddle. Here they are known by what they write."""
        return contextlib.nullcontext()

    def global_block(self) -> BlockView:
        """The outermost block."""
        return self.view_of_block(self.recording.body.root)

    @property
    def blocks(self) -> list[BlockView]:
        """The outermost block, then those of branches and loops."""
        return list(self.global_block().walk())

    def view_of_block(self, block: ProgramBlock) -> BlockView:
        views = self._block_views
        if block not in views:
            views[block] = BlockView(block, self, None if block.owner is None else self.view_of(block.owner))
        return views[block]

    def view_of(self, op: Operation) -> OperationView:
        views = self._operation_views
        if op not in views:
            views[op] = OperationView(op, self.global_block())
        return views[op]

    @property
    def num_blocks(self) -> int:
        return len(self.blocks)

    def block(self, index: int) -> BlockView:
        return self.blocks[index]

    def num_ops(self) -> int:
        return sum(len(block.ops) for block in self.blocks)

    def get_value_by_op_id(self, op_ids: int | Sequence[int]) -> list[Tensor]:
        """The results of the operations with these `id()`s."""
        wanted = [op_ids] if isinstance(op_ids, int) else op_ids
        ops = {op.id(): op for block in self.blocks for op in block.ops}
        if unknown := [number for number in wanted if number not in ops]:
            raise ValueError(f"the program has no operation with the id {unknown[0]}")
        return [result for number in wanted for result in ops[number].results()]

    def get_output_value_by_name(self, name: str) -> Tensor:
        """The output, input or other value of that name."""
        return self.recording.cell_of(self.values_of(name)[0])

    def set_parameters_from(self, other: Program) -> None:
        """Declare another program's parameters in this one too."""
        for parameter in checked_program(other).all_parameters():
            self.recording.declared_at.setdefault(id(parameter), (parameter, None))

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
        """The persistable variables, then the inputs and the other results of the global block's operations."""
        ops = [op for op in self.global_block().ops if op.ir.definition is not boundary.read_variable]
        return [*self.persistables(), *[result for op in ops for result in op.results()]]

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

    def set_state_dict(self, state_dict: Mapping[str, object], scope: Scope | None = None) -> None:
        """Give the variables that `state_dict` names its data. If any does not fit, none is changed."""
        release_active_variables()
        named = [cell for cell in self.persistables() if cell.name in state_dict]
        arrays = [_data_for(cell, state_dict[cell.name]) for cell in named]
        if state_dict and not named:
            warn(f"nothing was loaded: the program has none of {list(state_dict)[:5]}")
        for cell, array in zip(named, arrays):
            (scope or global_scope()).home_of(cell).raw_value = array

    def to_string(self, throw_on_error: bool = False, with_details: bool = False) -> str:
        """The program in PIR's text form. The details are the user's lines."""
        return text_of_block(self.global_block(), with_locations=with_details)

    __str__ = __repr__ = to_string


def checked_program(program: object) -> Program:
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


def switch_main_program(program: Program) -> Program:
    """Make a program the default main one, and give the one that was."""
    earlier, _Defaults.main = _Defaults.main, checked_program(program)
    if in_static_program():
        enable_static()
    return earlier


def switch_startup_program(program: Program) -> Program:
    """Make a program the default startup one, and give the one that was."""
    earlier, _Defaults.startup = _Defaults.startup, checked_program(program)
    _Defaults.main.recording.startup = program.recording
    return earlier


def enable_static() -> None:
    """Make operations build the default main program instead of running."""
    release_active_variables()
    _Defaults.main.recording.startup = _Defaults.startup.recording
    local.state.recording = _Defaults.main.recording


def disable_static(place: Place | str | None = None) -> None:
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
