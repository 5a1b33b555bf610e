"""Random blocks of primitives, with inputs, on which every back end must agree with the reference exactly.

Every element is a small whole number, so no order of summation rounds differently from another.
"""

import math
import random
from typing import NamedTuple

import numpy as np

from oarlock.compiler.backends.reference import interpret, run_reference
from oarlock.core import primitives as P
from oarlock.core.control.branch import if_else
from oarlock.core.control.loop import while_loop
from oarlock.core.primitives.rules import replaced
from oarlock.ir import Block, OpenBlock, Operation, TensorType, dtypes, sizes

SMALL = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 13, 16, 17]
LARGE = [1, 2, 3, 16, 31, 32, 33, 64, 97, 128, 257, 521, 1031, 4099, 70001]
DTYPES = (
    [dtypes.float32] * 8 + [dtypes.float64, dtypes.int64] + [t for t in dtypes.BY_LABEL.values() if t.itemsize < 16]
)
LARGEST_OPERAND = 8


class Sample(NamedTuple):
    block: Block
    inputs: list
    donations: dict
    sizes: dict


class Unsuitable(Exception):
    """The operands that chance picked do not suit the operation."""


def sample(seed):
    maker = _Maker(seed)
    maker.grow(maker.random.choice([1, 2, 4, 6, 10]))
    block = maker.block
    block.results = [maker.pool[-1], *maker.random.choices(maker.pool, k=maker.random.randrange(3))]
    donations = {}
    for number, argument in enumerate(list(block.arguments)):
        alike = [value for value in maker.pool if value.type == argument.type]
        if alike and maker.chance(0.3):
            donations[len(block.results)] = number
            block.results.append(maker.random.choice(alike[-3:]))
    return Sample(block, [maker.data[value] for value in block.arguments], donations, maker.sizes)


class _Maker:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.is_large, self.is_symbolic = self.chance(0.3), self.chance(0.35)
        self.most_elements = 400_000 if self.is_large else 5_000
        self.block, self.data, self.sizes, self.pool = OpenBlock(), {}, {}, []
        self.is_region = False

    def chance(self, probability):
        return self.random.random() < probability

    def known(self, item):
        return sizes.substitute(item, self.sizes)

    def size(self, choices=None):
        size = self.random.choice(choices or (LARGE if self.is_large and self.chance(0.7) else SMALL))
        size = 0 if not choices and self.chance(0.02) else size
        if not self.is_symbolic or self.is_region or self.chance(0.6):
            return size
        if self.sizes and not choices and self.chance(0.4):
            return sizes.symbol(self.random.choice(list(self.sizes)))
        symbol = sizes.fresh_symbol()
        self.sizes[symbol.text] = size
        self.data[self.block.add_argument(P.shape_carrier_type(symbol))] = np.empty((size, 0), bool)
        return symbol

    def check_size(self, shape):
        if math.prod(max(size, 1) for size in self.known(tuple(shape))) > self.most_elements or len(shape) > 6:
            raise Unsuitable

    def argument(self, shape, dtype, low=-3, high=4):
        self.check_size(shape)
        actual = self.known(tuple(shape))
        order = self.permutation(len(shape)) if self.chance(0.4) else tuple(range(len(shape)))
        low = 0 if dtype is dtypes.uint8 else low
        array = self.numbers.integers(*((0, 2) if dtype is dtypes.bool_ else (low, high)), [actual[a] for a in order])
        array = np.asarray(array).astype(dtype.numpy).transpose(P.inverse_permutation(order))
        if not sizes.symbols_of(tuple(shape)) and (self.is_region or self.chance(0.05)):
            return self.emit(P.constant, value=array)
        if self.is_region:
            raise Unsuitable
        value = self.block.add_argument(TensorType(dtype, tuple(shape)))
        self.data[value] = array
        return value

    def permutation(self, rank):
        return tuple(self.random.sample(range(rank), rank))

    def emit(self, definition, *operands, **attrs):
        try:
            types = definition.result_types([value.type for value in operands], attrs, ())
        except (TypeError, ValueError, IndexError):
            raise Unsuitable from None
        self.check_size(types[0].shape)
        op = Operation(definition, operands, attrs, types)
        with np.errstate(all="ignore"):
            (self.data[op.result],) = run_reference(op, [self.data[value] for value in operands], self.sizes)
        self.block.ops.append(op)
        return op.result

    def number(self, number, dtype):
        return self.emit(P.constant, value=np.array(number, dtype.numpy))

    def tamed(self, x):
        """The value, or a function of it that is small enough to compute with exactly."""
        dtype, array = x.type.dtype, self.data[x]
        if dtype is dtypes.bool_ or (not self.is_region and (abs(array) <= LARGEST_OPERAND).all()):
            return x
        if dtype.is_integer:
            return self.emit(P.bitwise_and, x, self.number(7, dtype))
        return self.emit(P.cast, self.tamed(self.emit(P.cast, x, dtype=dtypes.int32)), dtype=dtype)

    def pick(self, rank=0):
        fitting = [value for value in self.pool if value.type.ndim >= rank]
        if fitting and self.chance(0.93):
            return self.tamed(fitting[-1] if self.chance(0.6) else self.random.choice(fitting))
        shape = [self.size() for _ in range(max(rank, self.random.choice([0, 1, 2, 2, 3, 3, 4])))]
        self.pool.append(self.argument(shape, self.random.choice(DTYPES)))
        return self.pool[-1]

    def shaped(self, shape, dtype):
        """A value of this type: an earlier one, a fill, a view or a new argument."""
        shape = tuple(shape)
        alike = [value for value in self.pool if value.type.shape == shape]
        if alike and self.chance(0.6):
            value = self.tamed(self.random.choice(alike))
            if dtype is dtypes.uint8 and value.type.dtype is not dtype:
                return self.tamed(self.emit(P.cast, value, dtype=dtype))
            return value if value.type.dtype is dtype else self.emit(P.cast, value, dtype=dtype)
        if self.chance(0.07):
            return self.emit(P.broadcast, self.number(self.random.randrange(3), dtype), shape=shape)
        if self.chance(0.12):
            return self.emit(P.broadcast, self.argument(self.squeezed(shape), dtype), shape=shape)
        if self.chance(0.1):
            return self.flipped(self.argument(shape, dtype))
        return self.argument(shape, dtype)

    def squeezed(self, shape):
        return tuple(1 if self.chance(0.4) else size for size in shape)

    def grow(self, count):
        makers = [self.binary] * 5 + [self.unary, self.reduction, self.product, self.transposed, self.reshaped] * 3
        makers += [self.sliced, self.convolved, self.updated] * 2 + [self.looped, self.branched] * (not self.is_region)
        makers += [self.cast, self.chosen, self.joined, self.gathered, self.scattered, self.accumulated, self.pooled]
        makers += [self.counted, self.broadcast]
        while count:
            try:
                self.pool.append(self.random.choice(makers)())
                count -= 1
            except Unsuitable:
                pass

    def unary(self):
        choices = [P.negative, P.absolute, P.sign, P.relu, P.floor, P.round_even, P.bitwise_not]
        return self.emit(self.random.choice(choices), self.pick())

    def binary(self):
        x = self.pick()
        choices = [P.add, P.subtract, P.multiply] * 4 + [P.maximum, P.minimum, P.equal, P.less, P.less_equal]
        if not x.type.dtype.is_inexact:
            choices += [P.floor_divide, P.remainder, P.bitwise_xor, P.bitwise_and, P.shift_right, P.shift_left, P.power]
        shape = x.type.shape if self.chance(0.5) else self.squeezed(x.type.shape)[self.random.randrange(2) :]
        return self.emit(self.random.choice(choices), *self.random.sample([x, self.shaped(shape, x.type.dtype)], 2))

    def cast(self):
        return self.emit(P.cast, self.pick(), dtype=self.random.choice(DTYPES))

    def chosen(self):
        x = self.pick()
        condition = self.shaped(self.squeezed(x.type.shape), dtypes.bool_)
        return self.emit(P.where, condition, x, self.shaped(x.type.shape, x.type.dtype))

    def counted(self):
        x = self.pick(1)
        positions = self.tamed(self.flipped(self.emit(P.iota, size=x.type.shape[-1])))
        return self.emit(P.add, x, self.emit(P.cast, positions, dtype=x.type.dtype))

    def broadcast(self):
        x = self.pick()
        return self.emit(P.broadcast, x, shape=(self.size(), *[self.size() if n == 1 else n for n in x.type.shape]))

    def reduction(self):
        x = self.pick(1)
        axes = tuple(sorted(self.random.sample(range(x.type.ndim), self.random.randint(1, x.type.ndim))))
        definition = self.random.choice([P.reduce_sum] * 4 + [P.reduce_max, P.reduce_min, P.reduce_prod])
        return self.emit(definition, self.emit(P.sign, x) if definition is P.reduce_prod else x, axes=axes)

    def accumulated(self):
        x = self.pick(1)
        return self.emit(P.cumulative_sum, x, axis=self.random.randrange(x.type.ndim))

    def transposed(self):
        x = self.pick(2)
        return self.emit(P.transpose, x, perm=self.permutation(x.type.ndim))

    def reshaped(self):
        x = self.pick(1)
        shape, axis = list(x.type.shape), self.random.randrange(x.type.ndim)
        if self.chance(0.2):
            shape = [shape[axis] for axis in self.permutation(len(shape))]
        elif self.chance(0.5):
            shape[axis : axis + 2] = [sizes.product(shape[axis : axis + 2])]
        else:
            factor = self.random.choice(
                [n for n in (1, 2, 3, 4, 8) if sizes.exact_quotient(shape[axis], n) is not None]
            )
            shape[axis : axis + 1] = self.random.sample([factor, shape[axis] // factor], 2)
        return self.emit(P.reshape, x, shape=tuple(shape))

    def span(self, size):
        """The start, count and step of a slice along one axis."""
        if self.chance(0.4):
            return 0, size, 1
        step, skipped = self.random.choice([1, 1, 2, 3, -1, -2]), self.random.randrange(3)
        count = sizes.ceildiv(sizes.maximum(size - skipped - self.random.randrange(2), 0), abs(step))
        return (skipped if step > 0 else size - 1 - skipped), count, step

    def flipped(self, x):
        shape = x.type.shape
        return self.emit(P.strided_slice, x, starts=tuple(n - 1 for n in shape), shape=shape, steps=(-1,) * len(shape))

    def sliced(self):
        x = self.pick(1)
        starts, shape, steps = zip(*map(self.span, x.type.shape))
        return self.emit(P.strided_slice, x, starts=starts, shape=shape, steps=steps)

    def updated(self):
        x = self.pick(1)
        starts, shape, steps = zip(*map(self.span, x.type.shape))
        if sizes.symbols_of(shape) or self.chance(0.3):
            part = self.emit(P.strided_slice, x, starts=starts, shape=shape, steps=steps)
            update = self.flipped(part) if self.chance(0.5) else self.emit(P.add, part, part)
        else:
            update = self.shaped(shape, x.type.dtype)
        if self.chance(0.3):
            zeros = self.emit(P.broadcast, self.number(0, x.type.dtype), shape=x.type.shape)
            return self.emit(P.add, x, self.emit(P.update_slice, zeros, update, starts=starts, steps=steps))
        return self.emit(P.update_slice, x, update, starts=starts, steps=steps)

    def joined(self):
        x = self.pick(1)
        axis = self.random.randrange(x.type.ndim)
        shapes = [replaced(x.type.shape, axis, self.size()), x.type.shape][: self.random.randint(1, 2)]
        parts = [x, *[self.shaped(shape, x.type.dtype) for shape in shapes]]
        return self.emit(P.concatenate, *self.random.sample(parts, len(parts)), axis=axis)

    def index_into(self, x):
        axis = self.random.randrange(x.type.ndim)
        return axis, self.argument([self.size()], dtypes.int64, 0, max(1, self.known(x.type.shape[axis])))

    def gathered(self):
        x = self.pick(1)
        axis, index = self.index_into(x)
        return self.emit(P.gather, x, index, axis=axis)

    def scattered(self):
        x = self.pick(1)
        axis, index = self.index_into(x)
        updates = self.shaped(replaced(x.type.shape, axis, index.type.shape[0]), x.type.dtype)
        accumulate = not x.type.dtype.is_half and self.chance(0.6)  # the reference rounds halves at every addition
        return self.emit(P.scatter, x, index, updates, axis=axis, accumulate=accumulate)

    def product(self):
        x = self.pick(2)
        *batch, rows, depth = x.type.shape
        batch = self.squeezed([self.size(SMALL) if size == 1 else size for size in batch])
        if self.chance(0.5):
            return self.emit(P.matmul, x, self.shaped((*batch, depth, self.size()), x.type.dtype))
        return self.emit(P.matmul, self.shaped((*batch, self.size(), rows), x.type.dtype), x)

    def image(self, channels):
        if self.chance(0.5) and self.pool and 3 <= self.pool[-1].type.ndim <= 5:
            return self.tamed(self.pool[-1])
        rank = self.random.choice([1, 2, 2, 2, 3])
        sides = [1, 3, 4, 5, 7, 8] + [14, 17, 28, 33] * (self.is_large and rank < 3)
        shape = (self.size([1, 2, 3, 8]), *[self.size(sides) for _ in range(rank)], channels)
        return self.argument(shape, self.random.choice([dtypes.float32] * 5 + [dtypes.float64, dtypes.float16]))

    def window_over(self, x, padding):
        rank = x.type.ndim - 2
        window, strides, dilations = (
            tuple(self.random.choices(choices, k=rank)) for choices in ([1, 2, 3, 3, 5], [1, 1, 2, 3], [1, 1, 1, 2])
        )
        counts = P.Geometry(strides, padding, dilations, 1).output_sizes(x.type.shape[1:-1], window)
        if min(self.known(counts)) < 1:
            raise Unsuitable
        return window, counts, {"strides": strides, "dilations": dilations}

    def pooled(self):
        x = self.image(self.random.choice(SMALL))
        rank = x.type.ndim - 2
        window, _, attrs = self.window_over(x, ((0, 0),) * rank)
        seen = self.emit(P.windows, x, window=window, **attrs)
        if self.chance(0.5):
            taps = tuple(range(1 + rank, 1 + 2 * rank))
            return self.emit(self.random.choice([P.reduce_max, P.reduce_sum]), seen, axes=taps)
        spread = self.emit(P.multiply, seen, self.shaped(seen.type.shape[-1:], x.type.dtype))
        return self.emit(P.overlap_add, spread, spatial=x.type.shape[1:-1], **attrs)

    def convolved(self):
        x = self.image(self.random.choice([1, 2, 3, 4, 6, 17, 32] + [64, 96] * self.is_large))
        channels, dtype = x.type.shape[-1], x.type.dtype
        if not isinstance(channels, int) or not 0 < channels < 200:
            raise Unsuitable
        groups = self.random.choice([n for n in (1, 1, 1, 2, 3, channels) if channels % n == 0])
        filters = groups * self.random.choice([1, 1, 2, 5, 16, 33] if groups < 4 else [1, 1, 2])
        padding = tuple((self.random.randrange(3), self.random.randrange(3)) for _ in range(x.type.ndim - 2))
        window, counts, attrs = self.window_over(x, padding)
        attrs |= {"padding": padding, "groups": groups}
        weight, y = (*window, channels // groups, filters), (x.type.shape[0], *counts, filters)
        match self.random.randrange(3):
            case 0:
                return self.emit(P.convolution, x, self.shaped(weight, dtype), **attrs)
            case 1:
                return self.emit(P.convolution_weight, x, self.shaped(y, dtype), window=window, **attrs)
        operands = self.shaped(y, dtype), self.shaped(weight, dtype)
        return self.emit(P.convolution_transposed, *operands, spatial=x.type.shape[1:-1], **attrs)

    def region(self, operands, types, finish=lambda arguments, results: results):
        outside = self.block, self.pool
        self.block, self.is_region = OpenBlock(), True
        try:
            self.pool = [self.block.add_argument(value.type) for value in operands]
            self.data.update(zip(self.pool, [self.data[value] for value in operands]))
            self.grow(self.random.randrange(5))
            results = [self.random.choice([value for value in self.pool if value.type == t][-3:]) for t in types]
            self.block.results = finish(self.block.arguments, results)
            return self.block
        finally:
            (self.block, self.pool), self.is_region = outside, False

    def control(self, definition, operands, types, regions):
        op = Operation(definition, operands, {}, types, regions)
        with np.errstate(all="ignore"):
            results = interpret(Block(operands, [op], op.results), [self.data[v] for v in operands], self.sizes)
        self.data.update(zip(op.results, results))
        self.block.ops.append(op)
        self.pool += op.results[:-1]
        return op.results[-1]

    def several(self):
        x = self.pick()
        return [x, self.shaped(x.type.shape, x.type.dtype), self.pick()]

    def branched(self):
        captured = self.several()
        types = [value.type for value in captured[: self.random.randint(1, 3)]]
        regions = [self.region(captured, types) for _ in range(2)]
        return self.control(if_else, [self.argument((), dtypes.bool_), *captured], types, regions)

    def looped(self):
        operands = [self.argument((), dtypes.int64, 0, 4), *self.several()]
        types = [value.type for value in operands[: self.random.randint(2, 4)]]

        def has_iterations(left):
            return self.emit(P.less, self.number(0, dtypes.int64), left)

        def counted_down(arguments, results):
            left = self.emit(P.subtract, arguments[0], self.number(1, dtypes.int64))
            return [has_iterations(left), left, *results]

        body = self.region(operands, types[1:], counted_down)
        return self.control(while_loop, [has_iterations(operands[0]), *operands], types, [body])
