"""Saving layers and functions as models that Paddle runs too."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from oarlock.core.errors import CaptureError, warn
from oarlock.core.notices import effect
from oarlock.formats.models import PathLike, StoredModel, checked_prefix, write_model
from oarlock.interop.export import Exporter, export_model
from oarlock.jit.loading import TranslatedLayer
from oarlock.jit.recorded import has_known_inputs, record_for_export
from oarlock.jit.static_function import INSTANCE_PREFIX, StaticFunction
from oarlock.nn.layer.layers import Layer

__all__ = ["save"]

_reports_its_effects = False  # it uses files

_ALWAYS_MET = ("with_hook", "combine_params", "clip_extra", "skip_prune_program")
"""Hooks are always kept, weights always share one file, and what does not affect the outputs is always left out."""
_CHOICES = ("output_spec", "input_names_after_prune")


def exported(
    layer: Any, input_spec: Sequence[Any] | None, configs: Mapping[str, Any], exporter: Exporter | None = None
) -> StoredModel:
    """A layer or a function as a stored model, in eval mode."""
    if unknown := configs.keys() - {*_ALWAYS_MET, *_CHOICES}:
        raise ValueError(f"there is no option {min(unknown)!r} for saving a model")
    effect("saves a model")
    if not callable(layer):
        raise TypeError(f"only a Layer or a function can be saved, not a {type(layer).__name__}")
    if input_spec is None and isinstance(layer, TranslatedLayer):
        input_spec = layer._input_spec()
    block, inputs, weights = record_for_export(layer, input_spec, *[configs.get(name) or None for name in _CHOICES])
    return export_model(block, [str(spec.name) for spec in inputs], weights, exporter=exporter)


def _other_methods(layer: Layer) -> dict[str, StaticFunction]:
    """The converted methods besides `forward` whose inputs are known."""
    fields = {name: field for owner in (*reversed(type(layer).__mro__), layer) for name, field in vars(owner).items()}
    names = [name for name, field in fields.items() if isinstance(field, StaticFunction) and name != "forward"]
    methods = {name: getattr(layer, name) for name in names if not name.startswith(INSTANCE_PREFIX)}
    return {name: method for name, method in methods.items() if has_known_inputs(method)}


def save(layer: Any, path: PathLike, input_spec: Sequence[Any] | None = None, **configs: Any) -> None:
    """Write a layer or a function to `path.json` and `path.pdiparams`, and other converted methods to `path.NAME.*`.

    `input_spec` describes the arguments, by default as `to_static` was told or as they were when it last
    recorded a call. `output_spec` lists the positions of the outputs to keep, and `input_names_after_prune` the inputs.
    """
    prefix, methods = checked_prefix(path), _other_methods(layer) if isinstance(layer, Layer) else {}
    skips_forward = configs.pop("skip_forward", False) or (methods and type(layer).forward is Layer.forward)
    if skips_forward and not methods:
        raise ValueError("skip_forward leaves nothing to save: no other converted method has known inputs")
    models = {} if skips_forward else {prefix: exported(layer, input_spec, configs)}
    for name, method in methods.items():
        try:
            models[f"{prefix}.{name}"] = exported(method, None, {})
        except (CaptureError, NotImplementedError, ValueError) as error:
            if skips_forward:
                raise
            warn(f"the converted method {name} is not saved: {error}")
    for stem, model in models.items():
        write_model(stem, *model)
