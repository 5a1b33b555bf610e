"""The counts of `flops` as forward hooks that write to a layer's buffers, for projects that print their own table."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock import nn
from oarlock.core import pytree
from oarlock.core.conversion import as_tensor
from oarlock.core.tensor import Tensor
from oarlock.hapi.model_summary import COSTS, element_count, print_rows

__all__ = ["Table", "count_io_info", "count_parameters", "register_hooks"]


def count_operations(layer: nn.Layer, inputs: Sequence[Tensor], output: Tensor) -> None:
    layer.total_ops += int(COSTS[type(layer).__name__](layer, inputs[0], output))


def count_parameters(layer: nn.Layer, inputs: Sequence[Tensor], output: Tensor) -> None:
    layer.total_params[0] = element_count(layer.parameters())


def count_io_info(layer: nn.Layer, inputs: Sequence[Tensor], output: object) -> None:
    for name, tree in (("input_shape", inputs), ("output_shape", output)):
        layer.register_buffer(name, as_tensor(list(next(pytree.leaves(tree)).shape), "int64"))


register_hooks = {getattr(nn, name): count_operations for name in COSTS}


class Table:
    """Rows to print under headings."""

    def __init__(self, table_heads: Sequence[str]) -> None:
        self.rows = [list(table_heads)]

    def add_row(self, row_str: Sequence[object]) -> None:
        if len(row_str) != len(self.rows[0]):
            raise ValueError(f"a row needs {len(self.rows[0])} cells, not {len(row_str)}")
        self.rows.append([str(cell) for cell in row_str])

    def print_table(self) -> None:
        print_rows(self.rows)
