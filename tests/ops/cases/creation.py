import numpy as np
from ops.harness import Call, OpCase, complexes, floats, ints, positives

import oarlock as paddle


def _full(shape, fill_value, dtype=None):
    default = {bool: "bool", complex: "complex128"}.get(type(fill_value), "float32")
    return np.full(shape, np.reshape(fill_value, ()), dtype or default)


def _filler(op, value):
    samples = [Call([2, 3]), Call([], dtype="int32"), Call(np.array([2, 0])), Call([np.array(2), 1], dtype="bool")]
    samples += [Call([2], kind) for kind in (np.int32, int, bool)]
    rejects = [(Call([2, -1]), ValueError, "negative")]
    return OpCase(op, lambda shape, dtype=None: _full(shape, value, dtype), samples, rejects)


def _like(op, expected):
    return OpCase(op, expected, [Call(floats(2, 3)), Call(ints(2), dtype="float64"), Call(ints())])


def _diag(x, offset=0, padding_value=0):
    if x.ndim == 2:
        return np.diag(x, offset)
    return np.where(np.diag(np.ones(len(x), bool), offset), np.diag(x, offset), x.dtype.type(padding_value))


def _diag_embed(x, offset=0, dim1=-2, dim2=-1):
    return np.moveaxis(np.apply_along_axis(np.diag, -1, x, offset), [-2, -1], [dim1, dim2])


def _with_diagonal(x, y, offset=0, axis1=0, axis2=1):
    line = np.diagonal(x, offset, axis1, axis2)
    line.flags.writeable = True
    line[...] = y
    return x


def _numbers(*arguments):
    return [argument.item() if isinstance(argument, np.ndarray) else argument for argument in arguments]


CASES = [
    _filler(paddle.zeros, 0),
    _filler(paddle.empty, 0),
    _filler(paddle.ones, 1),
    _like(paddle.zeros_like, np.zeros_like),
    _like(paddle.empty_like, np.zeros_like),
    _like(paddle.ones_like, np.ones_like),
    OpCase(
        paddle.full,
        expected=_full,
        samples=[
            Call([2, 3], floats(1)),
            Call([2], 3),
            Call([2], True),
            Call([], 1j, dtype="complex128"),
            Call([1], 2**40 + 1, "int64"),
        ],
        rejects=[(Call([2], floats(2)), ValueError, "one number")],
        gradients=0,
    ),
    OpCase(paddle.full_like, np.full_like, [Call(floats(2, 3), 1.5), Call(ints(2), 2.7)]),
    OpCase(paddle.eye, np.eye, [Call(np.array(3), 2), Call(2), Call(0, 2, dtype="int32")]),
    OpCase(
        paddle.arange,
        expected=lambda *bounds, dtype=None: np.arange(*_numbers(*bounds), dtype=dtype),
        samples=[
            Call(np.array([1]), np.array(8), 3),
            Call(5),
            Call(5, 0, -2),
            Call(3, 1),
            Call(0.5, 2, 0.4),
            Call(np.array(2.5, "float32")),
            Call(4, np.array(-3), np.array(-2)),
            Call(3, dtype="float64"),
            Call(2**60, 2**60 + 2),
        ],
        rejects=[
            (Call(0, 3, 0), ValueError, "cannot be zero"),
            (Call(0, 3, np.array(0)), ValueError, "cannot be zero"),
            (Call(0, np.inf), ValueError, "no finite length"),
        ],
        gradients=0,
    ),
    OpCase(
        paddle.range,
        expected=lambda start, end, step: np.arange(start, end + step / 100, step),
        samples=[Call(0, 1, 0.25), Call(1, 7, 3), Call(5, 0, -2), Call(1, np.array(7), 3)],
    ),
    OpCase(
        paddle.linspace,
        expected=lambda *numbers, dtype=None: np.linspace(*_numbers(*numbers), dtype=dtype),
        samples=[
            Call(floats(1), 4, np.array([5], "int32")),
            Call(2, -1, 1),
            Call(0, 1, 0),
            Call(0, 5, 4, dtype="int32"),
        ],
        rejects=[(Call(0, 1, -1), ValueError, "must not be negative")],
        gradients=0,
    ),
    OpCase(
        paddle.logspace,
        expected=lambda start, stop, num, base=10: float(base) ** np.linspace(*_numbers(start, stop, num)),
        samples=[Call(floats(1), 2, np.array([4], "int32"), 2), Call(-2, 2, 5), Call(0, 4, 5, -2)],
        gradients=0,
    ),
    OpCase(
        paddle.meshgrid,
        expected=lambda *vectors, indexing="ij": np.meshgrid(*vectors, indexing=indexing),
        samples=[Call(floats(2), floats(3)), Call(ints(2), ints(3), ints(), indexing="xy")],
        rejects=[(Call(floats(2, 2)), ValueError, "takes vectors")],
    ),
    OpCase(paddle.assign, np.copy, [Call(floats(2, 3)), Call(ints())]),
    OpCase(paddle.clone, np.copy, [Call(floats(2, 3))]),
    OpCase(paddle.complex, lambda real, imag: real + 1j * imag, [Call(floats(2, 1), floats(3))]),
    OpCase(paddle.polar, lambda size, angle: size * np.exp(1j * angle), [Call(positives(3), floats(3))]),
    OpCase(paddle.real, np.real, [Call(complexes(3)), Call(floats(2))]),
    OpCase(paddle.imag, np.imag, [Call(complexes(3))]),
    OpCase(paddle.shape, lambda x: np.array(x.shape, "int64"), [Call(floats(2, 3)), Call(floats())]),
    OpCase(paddle.rank, np.ndim, [Call(floats(2, 3))], dtype="int32"),
    OpCase(paddle.numel, np.size, [Call(floats(2, 3)), Call(floats(0))]),
    *[
        OpCase(
            getattr(paddle, name),
            getattr(np, name),
            samples=[Call(floats(3, 4), 1), Call(ints(2, 3, 3)), Call(floats(3, 2), -1)],
            rejects=[(Call(floats(3)), ValueError, "two axes")],
        )
        for name in ("tril", "triu")
    ],
    OpCase(paddle.tril_indices, lambda n, m, k: np.stack(np.tril_indices(n, k, m)), [Call(3, 4, 1), Call(2, 2, -3)]),
    OpCase(paddle.triu_indices, lambda n, m, k: np.stack(np.triu_indices(n, k, m)), [Call(4, 3, -1), Call(2, 2, 0)]),
    OpCase(
        paddle.diagonal,
        expected=np.diagonal,
        samples=[Call(floats(3, 2, 4), 1, -1, 0), Call(floats(3, 4), -1), Call(ints(2, 2), 5), Call(floats(3, 0))],
        rejects=[(Call(floats(3, 3), 0, 1, 1), ValueError, "one axis twice")],
    ),
    OpCase(paddle.diag, _diag, [Call(floats(3), -1, 7), Call(floats(3, 4), 1), Call(ints(2))]),
    OpCase(paddle.diagflat, np.diagflat, [Call(floats(2, 2), 1)]),
    OpCase(paddle.diag_embed, _diag_embed, [Call(floats(2, 3), -1, 2, 0), Call(ints(3))]),
    OpCase(
        paddle.diagonal_scatter,
        expected=_with_diagonal,
        samples=[Call(floats(3, 4), floats(2), 2), Call(floats(3, 2, 3), floats(2, 2), -1, 2, 0)],
        rejects=[(Call(floats(3, 3), floats(2)), ValueError, "cannot be filled")],
    ),
    OpCase(paddle.fill_diagonal_tensor, _with_diagonal, [Call(floats(3, 4), floats(3))]),
]

TESTED_ELSEWHERE = [
    *[getattr(paddle, name) for name in paddle.tensor.creation.__all__ if name.endswith("Tensor")],
    *[paddle.to_tensor, paddle.as_tensor, paddle.asarray, paddle.from_numpy, paddle.tolist, paddle.fill_diagonal_],
    *[paddle.is_complex, paddle.is_floating_point, paddle.is_integer, paddle.is_tensor],
    *[paddle.from_dlpack, paddle.to_dlpack, paddle.set_printoptions],
]
