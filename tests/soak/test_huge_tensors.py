"""Positions that 32 bits cannot hold. This needs about 3 GB of memory."""

import numpy as np
import pytest
from support.blocks import compiled

ROWS, COLUMNS = 32_771, 65_539


@pytest.mark.parametrize("rows", [ROWS, "n"])
def test_more_than_two_to_the_31_elements(rows):
    x = np.zeros((ROWS, COLUMNS), "uint8")
    x[-1, -1], x[0, 0] = 200, 1
    type_, count = f"uint8[{rows}, {COLUMNS}]", f"{rows}*{COLUMNS}"
    assert x.size > 1 << 31
    doubled = compiled(f"def main(x: {type_}): y: {type_} = add(x, x); return y", {0: 0})([x])[0]
    assert (doubled[-1, -1], doubled[0, 0]) == (144, 2)
    most, picked, last_column, place = compiled(f"""
    def main(x: {type_}, i: int64[2]):
        most: uint8[{rows}, 1] = reduce_max(x, axes=(1,))
        flat: uint8[{count}] = reshape(x, shape=({count},))
        picked: uint8[2] = gather(flat, i, axis=0)
        edge: uint8[{rows}, 1] = strided_slice(x, starts=({rows} - 1, {COLUMNS - 1}), shape=({rows}, 1), steps=(-1, 1))
        marked: bool[{count}] = cast(flat, dtype=bool)
        every: int64[{count}] = iota(size={count})
        zero: int64[()] = constant(value=array([0], int64, ()))
        places: int64[{count}] = where(marked, every, zero)
        place: int64[1] = reduce_max(places, axes=(0,))
        return most, picked, edge, place
    """)([doubled, np.array([x.size - 1, 0])])
    assert (most[0, 0], most[-1, 0], most.sum()) == (2, 144, 146)
    assert picked.tolist() == [144, 2]
    assert last_column[0, 0] == last_column.sum() == 144
    assert place.item() == x.size - 1
