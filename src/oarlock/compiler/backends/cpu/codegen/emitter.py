"""Writes LLVM IR as text, with Python's operators and `with` blocks for arithmetic and control flow.

A Python int stands for an i64 constant and is folded, so one kernel generator serves both known and run-time
sizes. Addresses are i64 too.
"""

from __future__ import annotations

import contextlib
import functools
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, overload

from oarlock.compiler.backends.cpu.codegen.target import Target

_FLOAT_BITS = {"float": 32, "double": 64}


class Type(NamedTuple):
    element: str
    lanes: int = 0
    """0 for a scalar."""

    @functools.cache  # noqa: B019 (there are few types, and every instruction spells some)
    def __str__(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    @property
    def is_float(self) -> bool:
        return self.element in _FLOAT_BITS

    @property
    def bits(self) -> int:
        return _FLOAT_BITS.get(self.element) or int(self.element[1:])

    @property
    def suffix(self) -> str:
        """As in the name of an overloaded intrinsic."""
        return (f"v{self.lanes}" if self.lanes else "") + (f"f{self.bits}" if self.is_float else self.element)

    def of(self, element: str) -> Type:
        return Type(element, self.lanes)


I1, I32, I64, POINTER = Type("i1"), Type("i32"), Type("i64"), Type("ptr")


class Val:
    """An SSA value or a constant. Integer operators are signed; `//` and `%` want operands that are not negative."""

    __slots__ = ("f", "name", "type")

    def __init__(self, f: Function, type_: Type, name: str) -> None:
        self.f, self.type, self.name = f, type_, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: Any) -> Val:
        return other if isinstance(other, Val) else self.f.constant(other, self.type)

    def binary(self, opcode: str, other: Any) -> Val:
        return self.f.emit(self.type, f"{opcode} {self}, {self.like(other).name}")

    def _arithmetic(self, opcode: str, other: Any, identity: int) -> Val:
        if self.type.is_float:
            return self.binary(f"f{opcode}", other)
        return self if type(other) is int and other == identity else self.binary(opcode, other)

    def __add__(self, other: Any) -> Val:
        return self._arithmetic("add", other, 0)

    def __sub__(self, other: Any) -> Val:
        return self._arithmetic("sub", other, 0)

    def __mul__(self, other: Any) -> Any:
        return 0 if self.type == I64 and type(other) is int and other == 0 else self._arithmetic("mul", other, 1)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Any) -> Val:
        return self.like(other) - self

    def __truediv__(self, other: Any) -> Val:
        return self.binary("fdiv", other)

    def __rtruediv__(self, other: Any) -> Val:
        return self.like(other) / self

    def __floordiv__(self, other: Any) -> Val:
        return self if type(other) is int and other == 1 else self.binary("udiv", other)

    def __rfloordiv__(self, other: Any) -> Val:
        return self.like(other) // self

    def __mod__(self, other: Any) -> Any:
        return 0 if type(other) is int and other == 1 else self.binary("urem", other)

    def __rmod__(self, other: Any) -> Any:
        return self.like(other) % self

    def __neg__(self) -> Val:
        return self.f.emit(self.type, f"fneg {self}") if self.type.is_float else self.like(0) - self

    def __and__(self, other: Any) -> Val:
        return self.binary("and", other)

    def __or__(self, other: Any) -> Val:
        return self.binary("or", other)

    def __xor__(self, other: Any) -> Val:
        return self.binary("xor", other)

    def __invert__(self) -> Val:
        return self ^ -1

    def __lshift__(self, other: Any) -> Val:
        return self.binary("shl", other)

    def __rshift__(self, other: Any) -> Val:
        return self.binary("lshr", other)

    def compare(self, integer: str, floating: str, other: Any) -> Val:
        predicate = f"fcmp {floating}" if self.type.is_float else f"icmp {integer}"
        return self.f.emit(self.type.of("i1"), f"{predicate} {self}, {self.like(other).name}")

    def __lt__(self, other: Any) -> Val:
        return self.compare("slt", "olt", other)

    def __le__(self, other: Any) -> Val:
        return self.compare("sle", "ole", other)

    def __gt__(self, other: Any) -> Val:
        return self.compare("sgt", "ogt", other)

    def __ge__(self, other: Any) -> Val:
        return self.compare("sge", "oge", other)

    def equals(self, other: Any) -> Val:
        return self.compare("eq", "oeq", other)

    def differs(self, other: Any) -> Val:
        return self.compare("ne", "une", other)

    def select(self, if_true: Any, if_false: Any) -> Val:
        model = next((side for side in (if_true, if_false) if isinstance(side, Val)), None) or self.f.integer(0)
        return self.f.emit(model.type, f"select {self}, {model.like(if_true)}, {model.like(if_false)}")

    def convert(self, opcode: str, element: str) -> Val:
        target = self.type.of(element)
        return self if target == self.type else self.f.emit(target, f"{opcode} {self} to {target}")

    def intrinsic(self, name: str, *others: Any) -> Val:
        """Call an intrinsic whose operands and result all have this value's type."""
        return self.f.call(self.type, f"llvm.{name}.{self.type.suffix}", self, *map(self.like, others))

    def splat(self, lanes: int) -> Val:
        vector = Type(self.type.element, lanes)
        if not self.name.startswith("%"):
            return Val(self.f, vector, f"splat ({self})")
        first = self.f.emit(vector, f"insertelement {vector} poison, {self}, i64 0")
        return self.f.emit(vector, f"shufflevector {first}, {vector} poison, <{lanes} x i32> zeroinitializer")

    def shuffle(self, other: Val, lanes: Sequence[int]) -> Val:
        order = ", ".join(f"i32 {lane}" for lane in lanes)
        return self.f.emit(
            Type(self.type.element, len(lanes)), f"shufflevector {self}, {other}, <{len(lanes)} x i32> <{order}>"
        )

    def lane(self, number: Int) -> Val:
        return self.f.emit(Type(self.type.element), f"extractelement {self}, {self.f.integer(number)}")

    def with_lane(self, number: Int, value: Val) -> Val:
        return self.f.emit(self.type, f"insertelement {self}, {value}, {self.f.integer(number)}")

    def any(self) -> Val:
        return self.f.call(I1, f"llvm.vector.reduce.or.{self.type.suffix}", self)


Int: TypeAlias = "Val | int"


class Local:
    """Mutable state, which LLVM turns into registers."""

    def __init__(self, f: Function, initial: Any) -> None:
        first = initial if isinstance(initial, Val) else f.integer(initial)
        self.model, self.place = first, f.allocate(str(first.type))
        self.value = first

    @property
    def value(self) -> Val:
        return self.model.f.emit(self.model.type, f"load {self.model.type}, {self.place}")

    @value.setter
    def value(self, new: Any) -> None:
        self.model.f.do(f"store {self.model.like(new)}, {self.place}")


class Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.has_masks = target.vector_bytes >= 64
        """Before AVX-512, a masked store can take as long as twenty plain ones."""
        self.functions: dict[str, Function] = {}
        self.declarations: dict[str, str] = {}

    def function(self, name: str, parameters: int) -> Function:
        """A function of i64s that returns one."""
        self.functions[name] = Function(self, name, parameters)
        return self.functions[name]

    def __str__(self) -> str:
        bits = self.target.vector_bytes * 8
        # No "probe-stack": LLVM's inline probe overwrites r11 when it shrink-wraps the prologue.
        widths = f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
        attributes = f"attributes #0 = {{ nounwind {widths} }}"
        declared = [text for name, text in self.declarations.items() if name not in self.functions]
        return "\n".join([*map(str, self.functions.values()), *declared, attributes])


class Function:
    def __init__(self, module: Module, name: str, parameters: int) -> None:
        self.module, self.name = module, name
        self.parameters = [Val(self, I64, f"%p{number}") for number in range(parameters)]
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._count = 0
        self._known_masks: dict[str, int] = {}
        """How many lanes each constant mask has."""

    def __str__(self) -> str:
        header = f"define i64 @{self.name}({', '.join(map(str, self.parameters))}) #0 {{"
        return "\n".join([header, *self._allocations, *self._lines, "ret i64 0", "}"])

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def emit(self, type_: Type, instruction: str) -> Val:
        name = self._fresh("%v")
        self._lines.append(f"{name} = {instruction}")
        return Val(self, type_, name)

    # Values

    def constant(self, number: Any, type_: Type) -> Val:
        if type_.is_float:
            rounded = struct.unpack("f", struct.pack("f", number))[0] if type_.bits == 32 else float(number)
            text = f"0x{struct.unpack('Q', struct.pack('d', rounded))[0]:016X}"
        else:
            half = 1 << type_.bits - 1
            text = str((int(number) + half) % (2 * half) - half)
        scalar = Val(self, Type(type_.element), text)
        return scalar.splat(type_.lanes) if type_.lanes else scalar

    def integer(self, number: Int) -> Val:
        return number if isinstance(number, Val) else Val(self, I64, str(int(number)))

    def lane_numbers(self, lanes: int, element: str = "i64") -> Val:
        return Val(self, Type(element, lanes), f"<{', '.join(f'{element} {lane}' for lane in range(lanes))}>")

    def first_lanes(self, count: Int, lanes: int) -> Val:
        """A mask of the lanes below `count`, which must lie in [0, lanes]."""
        if isinstance(count, int):
            name = f"<{', '.join(f'i1 {int(lane < count)}' for lane in range(lanes))}>"
            self._known_masks[name] = count
            return Val(self, Type("i1", lanes), name)
        return self.lane_numbers(lanes, "i32") < count.convert("trunc", "i32").splat(lanes)

    def minimum(self, a: Int, b: Int) -> Any:
        return min(a, b) if isinstance(a, int) and isinstance(b, int) else self.integer(a).intrinsic("smin", b)

    def maximum(self, a: Int, b: Int) -> Any:
        return max(a, b) if isinstance(a, int) and isinstance(b, int) else self.integer(a).intrinsic("smax", b)

    def variable(self, initial: Any) -> Local:
        return Local(self, initial)

    def opaque(self, value: Val) -> Val:
        """The same value, of whose making LLVM knows nothing."""
        return self.emit(value.type, f"load volatile {value.type}, {self.variable(value).place}")

    def reload(self, address: Int) -> Val:
        """A word, by a load that stays where it is written."""
        return self.emit(I64, f"load volatile i64, {self.pointer(address)}, align 8")

    # Memory

    def allocate(self, type_: str) -> Val:
        name = self._fresh("%s")
        self._allocations.append(f"{name} = alloca {type_}, align 64")
        return Val(self, POINTER, name)

    def on_stack(self, nbytes: int) -> Val:
        """The address of a few words. A thread's stack may be small, so buffers go in a kernel's scratch memory."""
        return self.allocate(f"[{nbytes} x i8]").convert("ptrtoint", "i64")

    def pointer(self, address: Int) -> Val:
        return self.integer(address).convert("inttoptr", "ptr")

    def load(self, address: Int, type_: Type = I64, mask: Val | None = None) -> Val:
        """Lanes outside the mask are not read, and are zero."""
        if mask is None:
            return self.emit(type_, f"load {type_}, {self.pointer(address)}, align 1")
        return self.call(
            type_,
            f"llvm.masked.load.{type_.suffix}.p0",
            self.pointer(address),
            self.constant(1, I32),
            mask,
            self.constant(0, type_),
        )

    def store(self, address: Int, value: Any, mask: Val | None = None) -> None:
        value = self.integer(value)
        if mask is None:
            self.do(f"store {value}, {self.pointer(address)}, align 1")
        elif (count := self._known_masks.get(mask.name)) is not None and (count == 1 or not self.module.has_masks):
            # Given a mask of one lane on AVX-512, LLVM forgets a truncation of the value and writes past the element.
            self._store_first_lanes(address, value, count)
        else:
            self.call(
                None,
                f"llvm.masked.store.{value.type.suffix}.p0",
                value,
                self.pointer(address),
                self.constant(1, I32),
                mask,
            )

    def _store_first_lanes(self, address: Int, value: Val, count: int) -> None:
        done = 0
        while done < count:
            lanes = 1 << (count - done).bit_length() - 1
            part = value.lane(done) if lanes == 1 else value.shuffle(value, range(done, done + lanes))
            self.store(address + done * value.type.bits // 8, part)
            done += lanes

    def gather(self, addresses: Val, type_: Type, mask: Val | None) -> Val:
        mask = mask or self.constant(1, type_.of("i1"))
        name = f"llvm.masked.gather.{type_.suffix}.v{type_.lanes}p0"
        return self.call(type_, name, self.pointer(addresses), self.constant(1, I32), mask, self.constant(0, type_))

    def scatter(self, addresses: Val, value: Val, mask: Val | None) -> None:
        mask = mask or self.constant(1, value.type.of("i1"))
        name = f"llvm.masked.scatter.{value.type.suffix}.v{value.type.lanes}p0"
        self.call(None, name, value, self.pointer(addresses), self.constant(1, I32), mask)

    def prefetch(self, address: Int, *, level: int = 2) -> None:
        """Ask for a line in the cache of that level. Any address will do, since this never faults."""
        is_write, locality, is_data = (self.constant(n, I32) for n in (0, 4 - level, 1))
        self.call(None, "llvm.prefetch.p0", self.pointer(address), is_write, locality, is_data)

    def word(self, base: Int, number: Int) -> Val:
        """An element of an array of i64s."""
        return self.load(base + number * 8)

    def set_word(self, base: Int, number: Int, value: Int) -> None:
        self.store(base + number * 8, value)

    # Calls

    @overload
    def call(self, result: Type, name: str, *arguments: Int) -> Val: ...
    @overload
    def call(self, result: None, name: str, *arguments: Int) -> None: ...
    def call(self, result: Type | None, name: str, *arguments: Int) -> Val | None:
        values = [self.integer(argument) for argument in arguments]
        self.module.declarations[name] = f"declare {result or 'void'} @{name}({', '.join(str(v.type) for v in values)})"
        instruction = f"call {result or 'void'} @{name}({', '.join(map(str, values))})"
        if result is not None:
            return self.emit(result, instruction)
        self.do(instruction)
        return None

    def call_address(self, address: Val, *arguments: Int) -> Val:
        return self.emit(
            I64, f"call i64 {self.pointer(address).name}({', '.join(str(self.integer(a)) for a in arguments)})"
        )

    def leave(self, result: Int = 0) -> None:
        self.do(f"ret {self.integer(result)}")
        self._label(self._fresh("unreachable"))

    # Control flow

    def _label(self, name: str) -> None:
        self.do(f"{name}:")

    @contextlib.contextmanager
    def when(self, condition: Val | bool) -> Iterator[None]:
        then, after = self._fresh("then"), self._fresh("after")
        test = condition if isinstance(condition, Val) else self.constant(condition, I1)
        self.do(f"br {test}, label %{then}, label %{after}")
        self._label(then)
        yield
        self.do(f"br label %{after}")
        self._label(after)

    @contextlib.contextmanager
    def repeat(self) -> Iterator[Any]:
        """An endless loop. Yields a function that leaves it if a condition holds."""
        top, after = self._fresh("top"), self._fresh("after")

        def stop_if(condition: Val) -> None:
            onward = self._fresh("onward")
            self.do(f"br {condition}, label %{after}, label %{onward}")
            self._label(onward)

        self.do(f"br label %{top}")
        self._label(top)
        yield stop_if
        self.do(f"br label %{top}")
        self._label(after)

    @contextlib.contextmanager
    def count(self, start: Int, stop: Int, step: Int = 1) -> Iterator[Any]:
        """`for index in range(start, stop, step)`. If that is known to be one iteration, there is no loop."""
        if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int) and 0 < stop - start <= step:
            yield start
            return
        counter = self.variable(start)
        with self.when(start < stop), self.repeat() as stop_if:
            index = counter.value
            yield index
            counter.value = following = index.binary("add nsw", step)
            stop_if(following >= stop)


def floor_divide(f: Function, a: Int, b: Int) -> Val:
    """Python's `//` on integers of any sign, scalar or vector. A zero divisor gives zero, and nothing traps."""
    if isinstance(b, int) and b > 0:
        a = f.integer(a)
        return (a < 0).select(a - (b - 1), a).binary("sdiv", b)
    a, b = f.integer(a), f.integer(b)
    # By magnitudes, since LLVM 22 can lose the shift of a signed division by 2 whose dividend it knows to be small.
    is_negative = ((a ^ b) < 0) & a.differs(0)
    dividend, divisor = ((value < 0).select(-value, value) for value in (a, b))
    quotient = is_negative.select(dividend - 1, dividend).binary("udiv", b.equals(0).select(1, divisor))
    return b.equals(0).select(0, is_negative.select(~quotient, quotient))


def unravel(index: Int, extents: Sequence[Int]) -> list[Any]:
    """A flat index as one index for each extent, outermost first."""
    found = []
    for extent in extents[:0:-1]:
        found.append(index % extent)
        index = index // extent
    return [index, *reversed(found)] if extents else []


def dot(indices: Sequence[Int], strides: Sequence[Int]) -> Any:
    return sum(index * stride for index, stride in zip(indices, strides))
