"""Paddle's "aoa" statements, which turn one naming and layout of weights into another.

    layers.$LAYER_ID.q^T, layers.$LAYER_ID.k^T -> blocks.$LAYER_ID.qk, axis=1

Statements run in order, and may read what earlier ones wrote. `$LAYER_ID` and `$EXPERT_ID` take every number that the
first source has. Several sources are joined, several targets split the result, and `_` stands for nothing.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from oarlock.core.tensor import Array
from oarlock.ir import as_dtype

_NOTHING, _TRANSPOSED = "_", "^T"
_NUMBER = re.compile(r"\$(LAYER_ID|EXPERT_ID)\b")
_ITEM = re.compile(r"""(?:[^,'"]|'[^']*'|"[^"]*")+""")
_FUSIONS = ("fused_ffn", "fused_qkv", "fused_qkv_old")
_OPTIONS = {*_FUSIONS, "axis", "dst_dtype", "dtype", "num_heads", "num_key_value_groups", "permute", "src_dtype"}


@dataclass
class _Statement:
    sources: list[str]
    targets: list[str]
    options: dict[str, str]

    @classmethod
    def parse(cls, text: str) -> _Statement:
        left, arrow, right = "".join(text.split()).partition("->")
        items = _ITEM.findall(right)
        targets = [item for item in items if "=" not in item and item not in _FUSIONS]
        pairs = [item.partition("=") for item in items if item not in targets]
        options = {name: value.strip("'\"") for name, _, value in pairs}
        if not (left and arrow and targets) or _TRANSPOSED in right:
            raise ValueError(f"expected a statement like 'a, b^T -> c, axis=0', not {text!r}")
        if options.keys() - _OPTIONS or re.search("[*$]", _NUMBER.sub("", text)):
            raise NotImplementedError(f"{text!r} has more than $LAYER_ID, $EXPERT_ID and {sorted(_OPTIONS)}")
        return cls(left.split(","), targets, options)

    def instances(self, names: Sequence[str]) -> Iterator[_Statement]:
        """The statement for each set of numbers with which its first source is among the names."""
        pieces = _NUMBER.split(self.sources[0].removesuffix(_TRANSPOSED))
        if len(pieces) == 1:
            yield self
            return
        pattern = re.compile(r"(\d+)".join(map(re.escape, pieces[::2])))
        for match in filter(None, map(pattern.fullmatch, names)):
            numbers = dict(zip(pieces[1::2], match.groups()))
            yield _Statement(_numbered(self.sources, numbers), _numbered(self.targets, numbers), self.options)

    def results(self, arrays: Mapping[str, Array]) -> list[Array]:
        parts = self._regrouped([_read(name, arrays) for name in self.sources])
        if "permute" in self.options:
            parts = [part.transpose(ast.literal_eval(self.options["permute"]) or None) for part in parts]
        if dtype := self.options.get("dtype") or self.options.get("dst_dtype"):
            parts = [part.astype(as_dtype(dtype).numpy, copy=False) for part in parts]
        return parts

    def _regrouped(self, parts: list[Array]) -> list[Array]:
        if len(parts) == len(self.targets) == 1 and "fused_qkv" not in self.options:
            return parts
        if self.options.keys().isdisjoint(["axis", *_FUSIONS]):
            raise ValueError(f"{self.sources} -> {self.targets} needs an axis")
        axis = int(self.options.get("axis", 1))
        if "num_heads" not in self.options:
            return np.split(np.concatenate(parts, axis), len(self.targets), axis)
        if sorted([len(parts), len(self.targets)]) != [1, 3]:
            raise ValueError(f"{self.sources} -> {self.targets} must join or split queries, keys and values")
        heads, groups = int(self.options["num_heads"]), int(self.options["num_key_value_groups"])
        return _regrouped_heads(parts, axis, heads // groups, groups if "fused_qkv" in self.options else 1)


def _regrouped_heads(parts: list[Array], axis: int, queries_per_key: int, runs: int) -> list[Array]:
    """The fused array has `runs` runs, each of some queries followed by their keys and their values."""
    if len(parts) == 3:
        pieces = zip(*[np.split(part, runs, axis) for part in parts])
        return [np.concatenate([piece for run in pieces for piece in run], axis)]
    width = parts[0].shape[axis] // runs // (queries_per_key + 2)
    ends = [queries_per_key * width, (queries_per_key + 1) * width]
    pieces = zip(*[np.split(run, ends, axis) for run in np.split(parts[0], runs, axis)])
    return [np.concatenate(kind, axis) for kind in pieces]


def _numbered(names: Sequence[str], numbers: Mapping[str, str]) -> list[str]:
    return [_NUMBER.sub(lambda match: numbers[match[1]], name) for name in names]


def _read(name: str, arrays: Mapping[str, Array]) -> Array:
    if (key := name.removesuffix(_TRANSPOSED)) not in arrays:
        raise ValueError(f"a statement reads {key}, which is not among the weights")
    return arrays[key] if key == name else arrays[key].T


class Rearrangement:
    """The arrays after the statements of an `aoa_config`."""

    def __init__(self, arrays: Mapping[str, Array], config: Mapping[str, Sequence[str]] | None) -> None:
        self.arrays = dict(arrays)
        self.used: set[str] = set()
        """Those that a statement has read since they were written."""
        self.skipped: set[str] = set()
        """Names that are meant to have no array."""
        if config and config.get("aoa_config_reverse"):
            raise NotImplementedError("statements cannot be run in reverse")
        for text in (config or {}).get("aoa_statements", ()):
            for statement in _Statement.parse(text).instances(list(self.arrays)):
                self._run(statement)

    def _run(self, statement: _Statement) -> None:
        if _NOTHING in (*statement.sources, *statement.targets):
            for name in (*statement.sources, *statement.targets):
                self.skipped.add(name)
                self.arrays.pop(name, None)
            return
        self.arrays.update(zip(statement.targets, statement.results(self.arrays)))
        self.used.update(name.removesuffix(_TRANSPOSED) for name in statement.sources)
        self.used.difference_update(statement.targets)
