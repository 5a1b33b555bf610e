"""Whether inputs fit a stored program."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.core.tensor import Tensor
from oarlock.formats.errors import quoted
from oarlock.formats.program import Interface, are_scalar_and_single


def check_inputs(program: Interface, inputs: Sequence[Tensor]) -> None:
    """As in Paddle, sizes may differ from the declared ones as long as the operations accept them."""
    if len(inputs) != len(program.inputs):
        names = ", ".join(quoted(port.name) for port in program.inputs)
        raise ValueError(f"{program.source} takes {len(program.inputs)} inputs ({names}), not {len(inputs)}")
    for port, tensor in zip(program.inputs, inputs):
        declared, found = program.tensor_type(port.variable), tensor.ir_type
        ranks_fit = found.ndim == len(declared.shape) or are_scalar_and_single(found.shape, declared.shape)
        if found.dtype is not declared.dtype or not ranks_fit:
            raise ValueError(f"the input {quoted(port.name)} of {program.source} must be {declared}, not {found}")
