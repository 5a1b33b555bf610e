"""Arguments that a program gives now as an attribute, now as a tensor or a list of tensors."""

from __future__ import annotations

from typing import Any

from oarlock.core import primitives as P
from oarlock.core.primitives.known_values import contents_at_hand
from oarlock.core.symbolic import wrap_size
from oarlock.core.tensor import Tensor, wrap
from oarlock.formats.messages import DTYPE_CODES
from oarlock.ir import DType

_MOST_NUMBERS = 64


def numbers(given: Any) -> list[Any]:
    """A flat list of Python numbers and sizes, with a 0-d tensor for each that only a run can tell."""
    if isinstance(given, list):
        return [item for part in given for item in numbers(part)]
    if not isinstance(given, Tensor):
        return [] if given is None else [given]
    count = given.ir_type.numel
    if type(count) is not int or count > _MOST_NUMBERS:
        raise ValueError(f"expected a few numbers, not a {given.ir_type}")
    known = contents_at_hand(given)
    if known is not None:
        return [wrap_size(item) for item in known.reshape(-1).tolist()]
    if given.ndim == 1 and (joined := given.current_value().produced_by(P.concatenate)):  # some parts may be known
        return numbers([wrap(part) for part in joined.operands])
    flat = P.reshape(given, shape=(count,))
    return [flat[position] for position in range(count)]


def number(given: Any, default: Any = None) -> Any:
    found = numbers(given)
    if len(found) > 1:
        raise ValueError(f"expected one number, not {len(found)}")
    return found[0] if found else default


def dtype_of(given: Any, default: Any = None) -> Any:
    """A legacy program gives a dtype as a code, and -1 for none."""
    if given is None or given == -1:
        return default
    if not isinstance(given, DType) and given not in DTYPE_CODES:
        raise ValueError("the dtype is unknown")
    return DTYPE_CODES.get(given, given)


def is_channels_last(layout: str) -> bool:
    return layout in ("NHWC", "NDHWC", "NLC", "NWC")


def data_format(layout: str, x: Tensor) -> str:
    """The API's name for a layout, which files spell with four letters whatever the rank, or as `AnyLayout`."""
    spatial = {2: "", 3: "L", 4: "HW", 5: "DHW"}[x.ndim]
    return f"N{spatial}C" if is_channels_last(layout) else f"NC{spatial}"
