"""Static programs as PIR: to read, edit and run passes on. A value of a program is an ordinary Tensor."""

from oarlock.core.tensor import Tensor as Value
from oarlock.pir import core
from oarlock.pir.building import (
    InsertionPoint,
    append_shadow_output,
    append_shadow_outputs,
    build_if_op,
    build_while_op,
    cf_yield,
    clone_program,
    create_shaped_type,
    get_chunk_id,
    get_current_insertion_point,
    get_op_inplace_info,
    get_op_role,
    get_used_external_value,
    reset_insertion_point_to_end,
    reset_insertion_point_to_start,
    set_chunk_id,
    set_insertion_point,
    set_insertion_point_after,
    set_insertion_point_to_block_end,
    set_op_role,
    translate_to_pir,
    value_is_persistable,
)
from oarlock.pir.pass_manager import PassManager, apply_cse_pass
from oarlock.pir.patterns import DrrPatternContext, MatchContext, ResultPattern, SourcePattern
from oarlock.static.block_view import BlockView as Block
from oarlock.static.control_views import IfOp, WhileOp
from oarlock.static.copying import CloneOptions, IrMapping
from oarlock.static.operation_view import OperandView as OpOperand
from oarlock.static.operation_view import OperationView as Operation
from oarlock.static.program import Program
from oarlock.static.values import ValueType as Type
from oarlock.support.missing import module_getattr

__all__ = [
    "Block",
    "CloneOptions",
    "DrrPatternContext",
    "IfOp",
    "InsertionPoint",
    "IrMapping",
    "MatchContext",
    "OpOperand",
    "Operation",
    "PassManager",
    "Program",
    "ResultPattern",
    "SourcePattern",
    "Type",
    "Value",
    "WhileOp",
    "append_shadow_output",
    "append_shadow_outputs",
    "apply_cse_pass",
    "build_if_op",
    "build_while_op",
    "cf_yield",
    "clone_program",
    "core",
    "create_shaped_type",
    "get_chunk_id",
    "get_current_insertion_point",
    "get_op_inplace_info",
    "get_op_role",
    "get_used_external_value",
    "reset_insertion_point_to_end",
    "reset_insertion_point_to_start",
    "set_chunk_id",
    "set_insertion_point",
    "set_insertion_point_after",
    "set_insertion_point_to_block_end",
    "set_op_role",
    "translate_to_pir",
    "value_is_persistable",
]
__getattr__ = module_getattr(__name__)
