"""Variables, made the way that Paddle's own layers make them in a PIR program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from oarlock.core.tensor import Tensor
from oarlock.framework import parameter
from oarlock.framework.initializers import Initializer
from oarlock.framework.param_attr import ParamAttr
from oarlock.ir import DTypeLike
from oarlock.regularizer import WeightDecayRegularizer
from oarlock.static.open_recording import open_recording
from oarlock.static.program import (
    Program,
    default_main_program,
    default_startup_program,
    program_guard,
    switch_main_program,
    switch_startup_program,
)
from oarlock.support import unique_name

__all__ = [
    "Program",
    "create_parameter",
    "create_persistable_value",
    "default_main_program",
    "default_startup_program",
    "program_guard",
    "switch_main_program",
    "switch_startup_program",
]


def create_parameter(
    dtype: DTypeLike,
    shape: Sequence[int],
    name: str | None = None,
    *,
    initializer: Initializer,
    trainable: bool = True,
    regularizer: WeightDecayRegularizer | None = None,
    need_clip: bool = True,
    optimize_attr: Mapping[str, float] | None = None,
) -> parameter.Parameter:
    """A parameter that the startup program initializes."""
    open_recording("pir.core.create_parameter")
    rate, name = (optimize_attr or {}).get("learning_rate", 1.0), name or unique_name.generate("parameter")
    attr = ParamAttr(name, initializer, rate, regularizer, trainable, need_clip=need_clip)
    return parameter.create_parameter(shape, dtype, attr=attr)


def create_persistable_value(
    dtype: DTypeLike, shape: Sequence[int], name: str | None = None, *, initializer: Initializer
) -> Tensor:
    """A variable that the startup program initializes, and that is not trained."""
    return create_parameter(dtype, shape, name, initializer=initializer, trainable=False)
