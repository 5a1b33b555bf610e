"""Saving layers and functions as models that Paddle runs too."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from oarlock.core.state import effect
from oarlock.formats.export import Speller, export_model
from oarlock.formats.models import PathLike, StoredModel, checked_prefix, write_model
from oarlock.jit.loading import TranslatedLayer
from oarlock.jit.recorded import record_for_export

__all__ = ["save"]

_ALWAYS_MET = ("with_hook", "combine_params", "clip_extra", "skip_prune_program")
"""Hooks are always kept, weights always share one file, and what does not affect the outputs is always left out."""
_UNSUPPORTED = ("output_spec", "input_names_after_prune", "skip_forward")


def exported(
    layer: Any, input_spec: Sequence[Any] | None, configs: Mapping[str, Any], speller: Speller | None = None
) -> StoredModel:
    """A layer or a function as a stored model, in eval mode."""
    if unknown := configs.keys() - {*_ALWAYS_MET, *_UNSUPPORTED}:
        raise ValueError(f"there is no option {min(unknown)!r} for saving a model")
    if asked := [option for option in _UNSUPPORTED if configs.get(option)]:
        raise NotImplementedError(
            f"{asked[0]} is not supported; save a function with just the wanted inputs and outputs"
        )
    effect("saves a model")
    if not callable(layer):
        raise TypeError(f"only a Layer or a function can be saved, not a {type(layer).__name__}")
    if input_spec is None and isinstance(layer, TranslatedLayer):
        input_spec = layer._input_spec()
    block, inputs, weights = record_for_export(layer, input_spec)
    return export_model(block, [str(spec.name) for spec in inputs], weights, speller=speller)


def save(layer: Any, path: PathLike, input_spec: Sequence[Any] | None = None, **configs: Any) -> None:
    """Write a layer or a function to `path.json` and `path.pdiparams`.

    `input_spec` describes the arguments, by default as `to_static` was told or as they were when it last
    recorded a call.
    """
    write_model(checked_prefix(path), *exported(layer, input_spec, configs))
