"""Saving the part of a static program that computes some outputs, as a model that Paddle runs too."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from oarlock.core.tensor import Tensor
from oarlock.formats.models import PathLike, StoredModel, checked_prefix, write_model
from oarlock.formats.pir_writer import to_json
from oarlock.formats.records import write_records
from oarlock.interop.export import export_model
from oarlock.static.extraction import prune
from oarlock.static.program import Program, checked_program, default_main_program
from oarlock.static.scope import global_scope

__all__ = ["normalize_program", "save_inference_model", "serialize_persistables", "serialize_program"]

Variables: TypeAlias = Tensor | Sequence[Tensor]
_ALWAYS_MET = ("clip_extra", "legacy_format", "skip_prune_program")
"""They concern attributes and operations that are never written."""


def _listed(variables: Variables, what: str) -> list[Tensor]:
    items = list(variables) if isinstance(variables, list | tuple) else [variables]
    if not all(isinstance(item, Tensor) for item in items):
        raise ValueError(f"{what} must be a tensor of the program, or a list of them")
    return items  # type: ignore[return-value]


def _for_test(program: Any, options: Mapping[str, Any]) -> Program:
    if unknown := options.keys() - set(_ALWAYS_MET):
        raise ValueError(f"there is no option {min(unknown)!r} for saving a program")
    return checked_program(program).clone(for_test=True)


def _exported(
    feed_vars: Variables, fetch_vars: Variables, program: Program | None = None, **options: Any
) -> StoredModel:
    program = _for_test(default_main_program() if program is None else program, options)
    found = program.extract(_listed(feed_vars, "feed_vars"), _listed(fetch_vars, "fetch_vars"), writes=False)
    recording = program.recording
    weights = [recording.shared_cells.get(id(cell), cell) for cell in found.variables]
    data = [recording.data_of(cell, global_scope()) for cell in found.variables]
    return export_model(found.block, found.feed_names, weights, data)


def save_inference_model(
    path_prefix: PathLike, feed_vars: Variables, fetch_vars: Variables, executor: Any, **kwargs: Any
) -> None:
    """Write what computes `fetch_vars` from `feed_vars` to `path_prefix.json` and `.pdiparams`, in eval mode.

    They belong to `program=`, by default the main program.
    """
    write_model(checked_prefix(path_prefix), *_exported(feed_vars, fetch_vars, **kwargs))


def serialize_program(feed_vars: Variables, fetch_vars: Variables, **kwargs: Any) -> bytes:
    """The contents of the program file that `save_inference_model` writes."""
    return to_json(_exported(feed_vars, fetch_vars, **kwargs).program)


def serialize_persistables(feed_vars: Variables, fetch_vars: Variables, executor: Any, **kwargs: Any) -> bytes:
    """The contents of the weights file that `save_inference_model` writes."""
    (program, weights), stream = _exported(feed_vars, fetch_vars, **kwargs), io.BytesIO()
    write_records(stream, [weights[weight.name] for weight in program.saved_weights()])
    return stream.getvalue()


def normalize_program(program: Program, feed_vars: Variables, fetch_vars: Variables, **kwargs: Any) -> Program:
    """A copy in eval mode that only computes `fetch_vars` from `feed_vars`."""
    twin, fetches = _for_test(program, kwargs), _listed(fetch_vars, "fetch_vars")
    twin.extract(_listed(feed_vars, "feed_vars"), fetches, writes=False)  # raises unless the feeds are enough
    if not kwargs.get("skip_prune_program"):
        prune(twin.recording, twin.values_of(fetches))
    return twin
