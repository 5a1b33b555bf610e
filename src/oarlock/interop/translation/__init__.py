"""Turns a stored program into calls of the API. Importing a module of rules adds them to the table."""

from oarlock.interop.translation import (  # noqa: F401
    arithmetic,
    control,
    creation,
    detection,
    losses,
    matrices,
    movement,
    networks,
    quantization,
)
from oarlock.interop.translation.table import find_rule
from oarlock.interop.translation.translator import Translator, overwritten_operand, unsupported_operations

__all__ = ["Translator", "find_rule", "overwritten_operand", "unsupported_operations"]
