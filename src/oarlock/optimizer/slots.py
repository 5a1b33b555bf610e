"""What an optimizer keeps for each parameter, under the names that Paddle's checkpoints use."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, cast

import numpy as np

from oarlock.core import mutation
from oarlock.core import primitives as P
from oarlock.core.argument_types import FloatLike, TensorLike
from oarlock.core.conversion import as_tensor, astype, widened_dtype
from oarlock.core.notices import initialize
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import DType, dtypes
from oarlock.support import unique_name

_MASTERS = "master_weights"
_COUNTERS = re.compile(r"(?:(?<=_fp32_master)_\d+)|(?:_\d+$)")


class SlotSpec(NamedTuple):
    """By default zeros of the parameter's shape, in the precision of its update."""

    name: str
    fill: FloatLike = 0.0
    shape: tuple[int, ...] | None = None
    dtype: DType | None = None


def _first_value(param: Tensor, slot: SlotSpec) -> Tensor:
    dtype, shape = slot.dtype or widened_dtype(param.dtype), param.ir_type.shape if slot.shape is None else slot.shape
    fill = P.reshape(as_tensor(slot.fill, dtype), shape=())
    if type(param.raw_value) is np.ndarray and type(fill.raw_value) is np.ndarray:
        # In the parameter's memory order, so that the update walks both in step.
        return P.from_array(
            np.full_like(param.raw_value, fill.raw_value, dtype.numpy, shape=cast("tuple[int, ...]", shape))
        )
    return P.broadcast(fill, shape=shape)


def _new_cell(name: str) -> Tensor:
    cell = wrap(np.zeros(0))
    cell.name, cell.persistable = unique_name.generator(name), True  # made once, so it is no effect
    return cell


def _load(cell: Tensor, saved: TensorLike) -> None:
    value = astype(as_tensor(saved), cell.dtype)
    if value.shape != cell.shape:
        raise ValueError(f"{cell.name} has shape {cell.shape}, but the saved one has {value.shape}")
    mutation.load(cell, value)


class Slots:
    """Slots come into being at a parameter's first step, so loaded values wait here until then."""

    def __init__(self) -> None:
        self.cells: dict[tuple[Tensor, str], Tensor] = {}
        self.masters: dict[Tensor, Tensor] = {}
        self._waiting: dict[str, tuple[str, Any]] = {}
        """Saved keys and values, by the key without its counters: those depend on how many optimizers came before."""
        self._waiting_masters: dict[str, Any] = {}

    def master_of(self, param: Tensor) -> Tensor:
        """The float32 copy of a half-precision parameter."""
        if param not in self.masters:
            cell, saved = _new_cell(f"{param.name}_fp32_master"), self._waiting_masters.pop(param.name, param)
            initialize(cell, lambda: as_tensor(saved, dtypes.float32))
            self.masters[param] = cell
        return self.masters[param]

    def owner_of(self, tensor: Tensor) -> Tensor:
        """The parameter whose master weight this is, or else the tensor itself."""
        return next((param for param, master in self.masters.items() if master is tensor), tensor)

    def cell_of(self, param: Tensor, slot: SlotSpec) -> Tensor:
        if (param, slot.name) not in self.cells:
            cell = _new_cell(f"{self.masters.get(param, param).name}_{slot.name}")
            _, saved = self._waiting.pop(_COUNTERS.sub("", cell.name), (None, None))

            def make() -> Tensor:
                value = _first_value(param, slot)
                if saved is not None:
                    value.name = cell.name
                    _load(value, saved)
                return value

            initialize(cell, make)
            self.cells[param, slot.name] = cell
        return self.cells[param, slot.name]

    def cells_by_name(self) -> Mapping[str, Mapping[str, Tensor]]:
        """By slot, then by the name of the parameter or its master weight."""
        found: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for (param, slot), cell in self.cells.items():
            found[slot][self.masters.get(param, param).name] = cell
        views = {slot: MappingProxyType(cells) for slot, cells in found.items()}
        return MappingProxyType(defaultdict(lambda: MappingProxyType({}), views))

    def masters_by_name(self) -> Mapping[str, Tensor]:
        return MappingProxyType({param.name: cell for param, cell in self.masters.items()})

    def state_dict(self) -> dict[str, Any]:
        state = dict(self._waiting.values()) | {cell.name: cell for cell in self.cells.values()}
        masters = {**self._waiting_masters, **self.masters_by_name()}
        return state | ({_MASTERS: masters} if masters else {})

    def load(self, state: Mapping[str, Any], params: Sequence[Tensor]) -> None:
        saved = {key: value for key, value in state.items() if key != _MASTERS}
        self._check_owners(saved, params)
        waiting = {_COUNTERS.sub("", key): (key, as_tensor(value).new_cell()) for key, value in saved.items()}
        masters = {name: as_tensor(value).new_cell() for name, value in state.get(_MASTERS, {}).items()}
        for cell in self.cells.values():
            if _COUNTERS.sub("", cell.name) not in waiting:
                raise AssertionError(f"the saved optimizer state has no {cell.name}")
        for cell in self.cells.values():
            _load(cell, waiting[_COUNTERS.sub("", cell.name)][1])
        for cell in self.cells.values():
            waiting.pop(_COUNTERS.sub("", cell.name), None)
        for param, cell in self.masters.items():
            _load(cell, masters.pop(param.name, param))
        self._waiting, self._waiting_masters = waiting, masters

    @staticmethod
    def _check_owners(saved: Mapping[str, object], params: Sequence[Tensor]) -> None:
        """Refuse a state that would leave a parameter without slots while it has slots for an unknown one."""
        prefixes = [f"{param.name}_" for param in params if not param.stop_gradient]
        known = tuple(f"{param.name}_" for param in params)
        strangers = [key for key in saved if not key.startswith(known)]
        lacking = [prefix for prefix in prefixes if strangers and not any(key.startswith(prefix) for key in saved)]
        if lacking:
            raise AssertionError(
                f"the saved optimizer state has {strangers[0]} but nothing for {lacking[0][:-1]}. Slots are matched by"
                " parameter name, so build the layers in the same order as when saving, in a fresh process or under"
                " utils.unique_name.guard()"
            )


class SlotsView:
    """An optimizer's attribute that shows its slots. Unlike a property, it lets a subclass keep its own there."""

    def __init__(self, read: Callable[[Slots], Mapping[str, Any]]) -> None:
        self.read = read

    def __get__(self, optimizer: Any, owner: type | None = None) -> Any:
        return self if optimizer is None else self.read(optimizer._slots)
