"""A tensor of a static program is a PIR value. Importing this gives such tensors a value's members."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from oarlock.core.control.joining import tensor_in
from oarlock.core.state import local
from oarlock.core.tensor import Tensor
from oarlock.ir import DType, SequenceType, TensorType, Type, Value
from oarlock.static import boundary
from oarlock.static.body import refusal
from oarlock.static.edits import check_type, conformed, replace_all_uses, replace_uses
from oarlock.static.open_recording import OpenRecording, is_variable, reader_of
from oarlock.tensor.array import TensorArray

if TYPE_CHECKING:
    from oarlock.static.block_view import BlockView
    from oarlock.static.operation_view import OperandView, OperationView

_ELEMENT_NAMES = {"bool": "b", "bfloat": "bf", "float": "f", "uint": "u", "int": "i", "complex": "c"}


class ValueType:
    """A value's type, as Paddle shows it."""

    def __init__(self, ir: Type) -> None:
        self.ir = ir

    @property
    def dtype(self) -> DType:
        return self.ir.dtype

    @property
    def shape(self) -> list[int]:
        if not isinstance(self.ir, TensorType):
            raise TypeError("a tensor array has no shape")
        return [size if isinstance(size, int) else -1 for size in self.ir.shape]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ValueType) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __repr__(self) -> str:
        label = self.dtype.label
        kind = next(kind for kind in _ELEMENT_NAMES if label.startswith(kind))
        element = _ELEMENT_NAMES[kind] + label.removeprefix(kind)
        if isinstance(self.ir, SequenceType):
            return f"tensor_array<{element}>"
        return f"tensor<{'x'.join([*map(str, self.shape), element])}>"


def value_in(recording: OpenRecording, item: object) -> Value:
    """The value that a tensor or a tensor array has in a program. For a variable, that is its first."""
    tensor = tensor_in(item)
    if not isinstance(tensor, Tensor):
        raise TypeError(f"expected a value of a program, not a {type(item).__name__}")
    recording.release_variables()
    if is_variable(tensor):
        return recording.first_value_of(tensor)
    value = recording.resolved(tensor.raw_value)
    if not recording.knows(value):
        raise refusal(f"this {value.type} belongs to another program")
    return value


def program_value(item: object) -> ProgramValue | None:
    """None unless a static program has this tensor or tensor array."""
    tensor, active = tensor_in(item), local.state.recording
    if not isinstance(tensor, Tensor):
        return None
    if isinstance(active, OpenRecording):
        active.release_variables()
    if is_variable(tensor):
        owner = reader_of(tensor)
    else:
        programs = [each for each in (active, *OpenRecording.living.values()) if isinstance(each, OpenRecording)]
        owner = next((each for each in programs if each.knows(tensor.raw_value)), None)
    return None if owner is None else ProgramValue(owner, value_in(owner, tensor))


def checked_value(item: object) -> ProgramValue:
    found = program_value(item)
    if found is None:
        raise TypeError(f"expected a value of a static program, but this {type(item).__name__} is none")
    return found


class ProgramValue:
    """Its public members are also those of the tensors that hold the value."""

    def __init__(self, recording: OpenRecording, ir: Value) -> None:
        self.recording, self.ir = recording, ir

    @property
    def id(self) -> str:
        return hex(id(self.ir))

    def hash(self) -> int:
        return id(self.ir)

    def is_same(self, other: object) -> bool:
        tensor = tensor_in(other)
        if isinstance(tensor, Tensor) and is_variable(tensor):
            return self.recording.first_value_of(tensor) is self.ir
        found = program_value(other)
        return found is not None and found.ir is self.ir

    def __str__(self) -> str:
        op = self.get_defining_op()
        source = "block_arg" if op is None else f"define_op_name={op.name()}, index={self.index()}"
        return f"Value({source}, dtype={self.type()}, stop_gradient={self.recording.cell_of(self.ir).stop_gradient})"

    def type(self) -> ValueType:
        return ValueType(self.ir.type)

    def set_type(self, type_: ValueType) -> None:
        """Tell later operations sizes that were unknown, which a run then checks. The dtype and the rank must stay."""
        check_type(type_.ir, self.ir.type)
        self.set_shape(type_.shape)

    def set_shape(self, shape: Sequence[int | None]) -> None:
        """`set_type`, in which None or -1 leaves a size as it is."""
        recording, own = self.recording, self.ir.tensor_type
        if len(shape) != own.ndim:
            raise refusal(f"a {own} cannot be given the shape {list(shape)}")
        wanted = own.with_shape(old if new is None or new < 0 else new for old, new in zip(own.shape, shape))
        tensor = recording.cell_of(self.ir)
        with recording.inserting(recording.body.point):
            known = conformed(tensor.new_cell(), wanted)
        tensor.raw_value, tensor.grad_edge = known.raw_value, known.grad_edge

    def get_defining_op(self) -> OperationView | None:
        """None for a block's argument."""
        op = self.ir.op
        return None if op is None or op.attrs.get("is_keyword") else self.recording.program.view_of(op)

    def index(self) -> int:
        """Its position among its operation's results, or among its block's arguments."""
        op = self.ir.op
        return (op.results if op else self.recording.body.block_of(self.ir).arguments).index(self.ir)

    @property
    def block(self) -> BlockView:
        return self.recording.program.view_of_block(self.recording.body.block_of(self.ir))

    def all_used_ops(self) -> list[OperationView]:
        """The operation of each use, so one may appear twice."""
        return [self.recording.program.view_of(use.op) for use in self.recording.body.uses(self.ir)]

    def all_used_ops_in_same_block(self) -> list[OperationView]:
        """A use inside a region counts as one by the operation that has the region."""
        found = []
        for op in self.all_used_ops():
            while (block := op.get_parent_block()) is not self.block and block.parent_op is not None:
                op = block.parent_op
            found.append(op)
        return found

    def first_use(self) -> OperandView | None:
        """The use that was made last, which heads Paddle's lists."""
        uses = self.recording.body.uses(self.ir)
        return self.recording.program.view_of(uses[-1].op).operand(uses[-1].position) if uses else None

    def use_empty(self) -> bool:
        return not self.recording.body.uses(self.ir)

    def has_one_use(self) -> bool:
        return len(self.recording.body.uses(self.ir)) == 1

    def replace_all_uses_with(self, value: Tensor) -> None:
        replace_all_uses(self.recording, {self.ir: value_in(self.recording, value)})

    def replace_grad_users_with(self, value: Tensor, grad_ops: Collection[OperationView]) -> None:
        """Replace the uses by these operations alone."""
        uses = [use for use in self.recording.body.uses(self.ir) if self.recording.program.view_of(use.op) in grad_ops]
        replace_uses(self.recording, self.ir, value_in(self.recording, value), uses)

    @property
    def has_name(self) -> bool:
        return "name" in vars(self.recording.cell_of(self.ir))

    @property
    def is_parameter(self) -> bool:
        read = self.ir.produced_by(boundary.read_variable)
        return read is not None and hasattr(read.attrs["variable"], "trainable")

    def initialized(self) -> bool:
        """Whether it is still part of its program."""
        return self.ir in self.recording.body

    def is_dense_tensor_type(self) -> bool:
        return isinstance(self.ir.type, TensorType)

    def is_dense_tensor_array_type(self) -> bool:
        return isinstance(self.ir.type, SequenceType)

    def is_combine(self) -> bool:
        """Never: each value is one dense tensor or one tensor array."""
        return False

    is_selected_row_type = is_dist_dense_tensor_type = is_combine
    is_sparse_coo_tensor_type = is_sparse_csr_tensor_type = is_combine


class _ValueMember:
    """A member that only a program's tensors have. Others keep what `compat` gave Tensor under the name."""

    def __init__(self, name: str, otherwise: property | None = None) -> None:
        self.name, self.otherwise = name, otherwise

    def __get__(self, tensor: Tensor | None, owner: type | None = None) -> object:
        if tensor is None:
            return self
        if (found := program_value(tensor)) is not None:
            return getattr(found, self.name)
        if self.otherwise is None:
            raise AttributeError(f"only a value of a static program has the attribute {self.name!r}")
        return self.otherwise.__get__(tensor, owner)


for _name in vars(ProgramValue):
    if not _name.startswith("_"):
        setattr(Tensor, _name, _ValueMember(_name, vars(Tensor).get(_name)))
        if not hasattr(TensorArray, _name):
            setattr(TensorArray, _name, _ValueMember(_name))


def _text(tensor: Tensor) -> str:
    is_computed = type(tensor.raw_value) is Value and not is_variable(tensor) and not tensor.is_sparse()
    found = program_value(tensor) if is_computed else None
    return repr(tensor) if found is None else str(found)


Tensor.__str__ = _text  # type: ignore[method-assign, assignment]
