"""Layers that hold other layers or parameters in a list or a dict."""

from __future__ import annotations

import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self, SupportsIndex

from oarlock.core.notices import call_user, observe
from oarlock.framework.parameter import Parameter
from oarlock.nn.layer.layers import Layer
from oarlock.nn.layer.registry import Registry
from oarlock.tensor.keywords import with_extra_keywords

__all__ = ["LayerDict", "LayerList", "ParameterDict", "ParameterList", "Sequential"]


class _Container(Layer):
    """Each public container restates the methods whose parameters Paddle names differently for it."""

    _holds: type[Layer | Parameter] = Layer

    @property
    def _items(self) -> Registry:
        observe(self)
        return self._sub_layers if self._holds is Layer else self._parameters

    def _checked(self, member: object) -> Any:
        if member is not None and not isinstance(member, self._holds):
            raise TypeError(f"a {type(self).__name__} holds {self._holds.__name__}s, not {type(member).__name__}")
        return member

    def __len__(self) -> int:
        return len(self._items)


class _List(_Container):
    def _key(self, index: SupportsIndex) -> str:
        keys: list[str] = list(self._items)
        position = operator.index(index)
        if not -len(keys) <= position < len(keys):
            raise IndexError(f"index {position} is out of range for a {type(self).__name__} of {len(keys)}")
        return keys[position]

    def _renumber(self, members: Iterable[Any]) -> None:
        self._items.replace({str(number): self._checked(member) for number, member in enumerate(members)})

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._items.values()))

    def __getitem__(self, index: int | str | slice) -> Any:
        if isinstance(index, slice):
            return self._of(list(self)[index])
        return self._items[index if isinstance(index, str) else self._key(index)]

    def _of(self, members: list[Any]) -> _List:
        return (LayerList if self._holds is Layer else ParameterList)(members)

    def __setitem__(self, index: int | str, member: object) -> None:
        self._items[index if isinstance(index, str) else self._key(index)] = self._checked(member)

    def __delitem__(self, index: Any) -> None:
        members = list(self)
        del members[index]
        self._renumber(members)

    def append(self, member: Any, /) -> Self:
        """Add one at the end."""
        items = self._items
        number = len(items)
        while str(number) in items:
            number += 1
        items[str(number)] = self._checked(member)
        return self

    def extend(self, members: Iterable[Any], /) -> Self:
        """Add several at the end."""
        for member in list(members):
            self.append(member)
        return self

    def insert(self, index: int, member: Any, /) -> Self:
        """Add one before position `index`, and number them all afresh."""
        members = list(self)
        if not -len(members) <= index <= len(members):
            raise IndexError(f"index {index} is out of range for a {type(self).__name__} of {len(members)}")
        members.insert(index, member)
        self._renumber(members)
        return self

    def pop(self, index: int = -1, /) -> Any:
        """Remove one and return it."""
        member = self[index]
        del self[index]
        return member

    __iadd__ = extend


class _Dict(_Container):
    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, member: object) -> None:
        self._items[key] = self._checked(member)

    def __delitem__(self, key: str) -> None:
        del self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __contains__(self, key: object) -> bool:
        return key in self._items

    def keys(self) -> KeysView[str]:
        return self._items.keys()

    def values(self) -> ValuesView[Any]:
        return self._items.values()

    def items(self) -> ItemsView[str, Any]:
        return self._items.items()

    def pop(self, key: str) -> Any:
        return self._items.pop(key)

    def clear(self) -> None:
        self._items.clear()

    def update(self, members: Any, /) -> None:
        """Add from a mapping, or from (name, member) pairs."""
        for key, member in list(members.items() if isinstance(members, Mapping | _Dict) else members):
            self[key] = member


class Sequential(_List):
    """Calls its layers one after another. Takes layers, (name, layer) pairs, or one dict."""

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        if len(layers) == 1 and isinstance(layers[0], Mapping):
            layers = tuple(layers[0].items())
        for number, entry in enumerate(layers):
            if not isinstance(entry, list | tuple):
                self.add_sublayer(str(number), entry)
            elif len(entry) == 2 and not isinstance(entry[0], Layer):
                self.add_sublayer(*entry)
            else:
                raise TypeError("Sequential takes layers or (name, layer) pairs; unpack a list as Sequential(*layers)")

    def _of(self, members: list[Any]) -> _List:
        return Sequential(*members)

    def __delitem__(self, index: Any) -> None:
        items = self._items
        del items[index if isinstance(index, str) else self._key(index)]

    def append(self, module: Layer | None) -> Self:
        return super().append(module)

    def extend(self, sequential: Iterable[Layer | None]) -> Self:
        return super().extend(sequential)

    def insert(self, index: int, module: Layer | None) -> Self:
        return super().insert(index, module)

    def forward(self, input: Any) -> Any:
        for layer in self:
            input = call_user(layer, input)
        return input


class LayerList(_List):
    """A list whose layers are sublayers."""

    @with_extra_keywords
    def __init__(self, sublayers: Iterable[Layer | None] | None = None) -> None:
        super().__init__()
        self.extend(() if sublayers is None else sublayers)

    def append(self, sublayer: Layer | None) -> Self:
        return super().append(sublayer)

    def extend(self, sublayers: Iterable[Layer | None]) -> Self:
        return super().extend(sublayers)

    def insert(self, index: int, sublayer: Layer | None) -> Self:
        return super().insert(index, sublayer)

    def pop(self, key: int = -1) -> Any:
        return super().pop(key)


class ParameterList(_List):
    """A list whose parameters are members."""

    _holds = Parameter

    def __init__(self, parameters: Iterable[Parameter] | None = None) -> None:
        super().__init__()
        self.extend(() if parameters is None else parameters)

    def append(self, parameter: Parameter | None) -> Self:
        return super().append(parameter)


class LayerDict(_Dict):
    """An ordered dict whose layers are sublayers."""

    @with_extra_keywords
    def __init__(self, sublayers: LayerDict | Mapping[str, Layer] | Iterable[tuple[str, Layer]] | None = None) -> None:
        super().__init__()
        self.update(() if sublayers is None else sublayers)

    def update(self, sublayers: LayerDict | Mapping[str, Layer] | Iterable[tuple[str, Layer]]) -> None:
        super().update(sublayers)


class ParameterDict(_Dict):
    """An ordered dict whose parameters are members."""

    _holds = Parameter

    def __init__(
        self, parameters: ParameterDict | Mapping[str, Parameter] | Iterable[tuple[str, Parameter]] | None = None
    ) -> None:
        super().__init__()
        self.update(() if parameters is None else parameters)

    def update(self, parameters: ParameterDict | Mapping[str, Parameter] | Iterable[tuple[str, Parameter]]) -> None:
        super().update(parameters)
