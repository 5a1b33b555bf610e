"""Nested options in protobuf's text format. A strategy has no schema for protobuf's own parser to work from."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from types import SimpleNamespace

_TOKEN = re.compile(r"""\#.*|("(?:[^"\\]|\\.)*"|[{}]|[^\s:{}]+)""")


def _fields(options: object) -> Mapping[str, object] | None:
    if isinstance(options, SimpleNamespace):
        return vars(options)
    return options if isinstance(options, Mapping) else None


def lines_of(options: Mapping[str, object], defaults: Mapping[str, object]) -> Iterator[str]:
    """The options that differ from their defaults."""
    for name, value in options.items():
        if value == defaults.get(name):
            continue
        if (inner := _fields(value)) is not None:
            yield f"{name} {{"
            yield from (f"  {line}" for line in lines_of(inner, _fields(defaults[name]) or {}))
            yield "}"
        else:
            yield from (f"{name}: {json.dumps(item)}" for item in (value if isinstance(value, list) else [value]))


def parsed(text: str, defaults: Mapping[str, object]) -> dict[str, object]:
    """The options in a text. The defaults show which exist, and which of those are lists."""
    return _message(iter(filter(None, _TOKEN.findall(text))), defaults)


def _message(tokens: Iterator[str], defaults: Mapping[str, object]) -> dict[str, object]:
    items: dict[str, list[object]] = {}
    while (name := next(tokens, "}")) != "}":
        if name not in defaults:
            raise ValueError(f"there is no option {name!r}")
        items.setdefault(name, []).append(_value(name, tokens, _fields(defaults[name])))
    return {name: values if isinstance(defaults[name], list) else values[-1] for name, values in items.items()}


def _value(name: str, tokens: Iterator[str], inner: Mapping[str, object] | None) -> object:
    token = next(tokens, "")
    if inner is not None and token == "{":
        return _message(tokens, inner)
    if inner is None:
        with contextlib.suppress(ValueError):
            return json.loads(token)
    raise ValueError(f"the option {name} cannot have the value {token!r}")
