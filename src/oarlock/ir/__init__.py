"""The intermediate representation: typed SSA with regions. It knows no particular operation."""

from oarlock.ir.dtypes import DType, DTypeLike, as_dtype
from oarlock.ir.graph import Attributes, Block, Kind, OpDef, OpenBlock, Operation, Value
from oarlock.ir.location import Location
from oarlock.ir.parser import parse
from oarlock.ir.pass_manager import Pass, PassManager
from oarlock.ir.printer import to_text
from oarlock.ir.rewriter import Rewriter, RuleSet
from oarlock.ir.sizes import Dim, Shape, Size
from oarlock.ir.types import SequenceType, TensorType, Type
from oarlock.ir.verifier import verify

__all__ = [
    "Attributes",
    "Block",
    "DType",
    "DTypeLike",
    "Dim",
    "Kind",
    "Location",
    "OpDef",
    "OpenBlock",
    "Operation",
    "Pass",
    "PassManager",
    "Rewriter",
    "RuleSet",
    "SequenceType",
    "Shape",
    "Size",
    "TensorType",
    "Type",
    "Value",
    "as_dtype",
    "parse",
    "to_text",
    "verify",
]

_reports_its_effects = True
