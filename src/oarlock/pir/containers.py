"""A dict and a set of a program's values. Python's own cannot serve, as several tensors may hold one value."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, MutableMapping, MutableSet
from typing import Generic, TypeVar

from oarlock.core.tensor import Tensor
from oarlock.static.values import program_value

__all__ = ["ValueDict", "ValueSet"]

Item = TypeVar("Item")


def _key(tensor: object) -> Hashable:
    found = program_value(tensor)
    return id(tensor) if found is None else found.ir


class ValueDict(MutableMapping[Tensor, Item], Generic[Item]):
    def __init__(
        self,
        iter: Mapping[Tensor, Item] | None = None,
        *,
        default_factory: Callable[[], Item] | None = None,
    ) -> None:
        self._entries: dict[Hashable, tuple[Tensor, Item]] = {}
        self._default_factory = default_factory
        self.update(iter or {})

    def __getitem__(self, key: Tensor) -> Item:
        if key not in self:
            if self._default_factory is None:
                raise KeyError("the ValueDict lacks this value")
            self[key] = self._default_factory()
        return self._entries[_key(key)][1]

    def __setitem__(self, key: Tensor, item: Item) -> None:
        self._entries[_key(key)] = key, item

    def __delitem__(self, key: Tensor) -> None:
        del self._entries[_key(key)]

    def __contains__(self, key: object) -> bool:
        return _key(key) in self._entries

    def __iter__(self) -> Iterator[Tensor]:
        return (key for key, _ in self._entries.values())

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Tensor, default: object = None) -> object:  # type: ignore[override]
        """Like a `defaultdict`'s, it adds nothing."""
        return self[key] if key in self else default  # noqa: SIM401

    def copy(self) -> ValueDict[Item]:
        return ValueDict(self, default_factory=self._default_factory)


class ValueSet(MutableSet[Tensor]):
    def __init__(self, iter: Iterable[Tensor] | None = None) -> None:
        self._members: dict[Hashable, Tensor] = {}
        self.update(() if iter is None else iter)

    def add(self, value: Tensor) -> None:
        self._members.setdefault(_key(value), value)

    def update(self, values: Iterable[Tensor]) -> None:
        for value in values:
            self.add(value)

    def discard(self, value: Tensor) -> None:
        self._members.pop(_key(value), None)

    def copy(self) -> ValueSet:
        return ValueSet(self)

    def __contains__(self, value: object) -> bool:
        return _key(value) in self._members

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._members.values())

    def __len__(self) -> int:
        return len(self._members)
