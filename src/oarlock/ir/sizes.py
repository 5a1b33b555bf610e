"""Sizes: integers, or polynomials over symbols in a canonical form.

A symbol stands for an unknown integer that is never negative. `==` on sizes compares their form, so
True means "equal whatever the symbols are" and False means only "not known to be equal".
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias


class Atom(NamedTuple):
    """A factor of a polynomial's term: a symbol, or a function that polynomials cannot express."""

    text: str
    function: str | None = None
    arguments: tuple[Dim, ...] = ()


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = dict[Monomial, int]

_TYPICAL_SIZE = 61
"""Of a symbol that has not been seen to have a value."""

_remembered = functools.lru_cache(maxsize=1 << 13, typed=True)
"""A program's sizes are few, and the passes ask the same things about them again and again."""


class Size:
    """A size that depends on at least one symbol."""

    __slots__ = ("symbols", "terms", "text")

    def __init__(self, terms: Terms) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: (-len(term[0]), [atom.text for atom in term[0]])))
        self.text = " + ".join(_term_text(*term) for term in self.terms.items()).replace("+ -", "- ")
        self.symbols: frozenset[str] = frozenset().union(
            *(symbols_of(atom.arguments) if atom.function else {atom.text} for term in terms for atom in term)
        )

    @property
    def is_symbol(self) -> bool:
        return self.text in self.symbols

    def __repr__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[type[Size], tuple[Terms]]:
        return Size, (self.terms,)  # CPython's fast pickler fails after 50 frozen sets

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return type(other) is Size and self.text == other.text

    def __add__(self, other: Dim) -> Dim:
        return _sum(self, other) if type(other) in (int, Size) else NotImplemented

    def __mul__(self, other: Dim) -> Dim:
        return _product(self, other) if type(other) in (int, Size) else NotImplemented

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floordiv(self, other) if type(other) in (int, Size) else NotImplemented

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self


Dim: TypeAlias = "int | Size"
Shape: TypeAlias = "tuple[Dim, ...]"

_numbers = itertools.count()


@_remembered
def symbol(name: str) -> Size:
    return Size({(Atom(name),): 1})


def fresh_symbol(seen: int | None = None) -> Size:
    """A symbol that no program has used. A value that it was `seen` to have goes into its name, for `estimate`.

    That is rounded to a power of two, as in `s7_256`, so that most runs of a program share their cached code.
    """
    if seen is None:
        return symbol(f"s{next(_numbers)}")
    return symbol(f"s{next(_numbers)}_{2 ** round(math.log2(max(seen, 2)))}")


def age_of(name: str) -> int:
    """Symbols sort by this in order of creation."""
    return int(name[1:].partition("_")[0])


def typical_value(name: str) -> int:
    return int(name.partition("_")[2] or _TYPICAL_SIZE)


def is_newer(name: str, mark: Size) -> bool:
    """Whether a symbol was made after the fresh symbol `mark`."""
    return age_of(name) > age_of(mark.text)


def _terms(size: Dim) -> Terms:
    return size.terms if isinstance(size, Size) else {(): size}


def _from_terms(terms: Terms) -> Dim:
    terms = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    return _shared(Size(terms)) if any(terms) else terms.get((), 0)


@_remembered
def _shared(size: Size) -> Size:
    """The first of several equal sizes, since tuples and dicts compare one object with itself at no cost."""
    return size


@_remembered
def _sum(a: Size, b: Dim) -> Dim:
    total = dict(a.terms)
    for monomial, coefficient in _terms(b).items():
        total[monomial] = total.get(monomial, 0) + coefficient
    return _from_terms(total)


@_remembered
def _product(a: Size, b: Dim) -> Dim:
    total: Terms = {}
    for (left, first), (right, second) in itertools.product(a.terms.items(), _terms(b).items()):
        monomial = tuple(sorted(left + right, key=lambda atom: atom.text))
        total[monomial] = total.get(monomial, 0) + first * second
    return _from_terms(total)


def _term_text(monomial: Monomial, coefficient: int) -> str:
    factors = [atom.text for atom in monomial]
    return "*".join(factors if coefficient == 1 and factors else [str(coefficient), *factors])


def _opaque(function: str, a: Dim, b: Dim) -> Size:
    return Size({(Atom(f"{function}({a}, {b})", function, (a, b)),): 1})


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """`dividend / divisor` if that is a polynomial, else None."""
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor if divisor and dividend % divisor == 0 else None
    return None if divisor == 0 else _polynomial_quotient(dividend, divisor)


@_remembered
def _polynomial_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    leading, scale = next(iter(_terms(divisor).items()))
    quotient: Dim = 0
    while dividend != 0:
        monomial, coefficient = next(iter(_terms(dividend).items()))
        rest = list(monomial)
        for atom in leading:
            if atom not in rest:
                return None
            rest.remove(atom)
        if coefficient % scale:
            return None
        term = _from_terms({tuple(rest): coefficient // scale})
        quotient, dividend = quotient + term, dividend - term * divisor
    return quotient


def floordiv(a: Dim, b: Dim) -> Dim:
    """Division rounding down. A zero divisor gives zero, so that sizes of empty tensors stay defined."""
    if isinstance(a, int) and isinstance(b, int):
        return a // b if b else 0
    return _symbolic_floordiv(a, b)


@_remembered
def _symbolic_floordiv(a: Dim, b: Dim) -> Dim:
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    if isinstance(b, int) and b > 0:
        whole = _from_terms({m: c // b for m, c in _terms(a).items() if c % b == 0 or not m})
        rest = a - whole * b
        return whole + (rest // b if isinstance(rest, int) else _one_division(rest, b))
    return _opaque("floordiv", a, b)


def _one_division(a: Size, b: int) -> Dim:
    """`(n // 2 + 1) // 2` is `(n + 2) // 4`, which keeps sizes short however many strides a network has."""
    addend = a.terms.get((), 0)
    (atom, *others), *_ = a.terms
    if atom.function == "floordiv" and not others and a - addend == Size({(atom,): 1}):
        inner, divisor = atom.arguments
        if isinstance(divisor, int) and divisor > 0:
            return floordiv(inner + addend * divisor, divisor * b)
    return _opaque("floordiv", a, b)


def holds(size: int, relation: str) -> bool:
    """Whether a size is "==" or ">=" zero."""
    return size == 0 if relation == "==" else size >= 0


def is_nonnegative(size: Dim) -> bool:
    """Whether the size is known not to be negative."""
    if isinstance(size, int):
        return size >= 0
    return all(c >= 0 and all(map(_atom_is_nonnegative, monomial)) for monomial, c in size.terms.items())


def _atom_is_nonnegative(atom: Atom) -> bool:
    return (any if atom.function == "max" else all)(map(is_nonnegative, atom.arguments))


def minimum(a: Dim, b: Dim) -> Dim:
    if is_nonnegative(b - a):
        return a
    return b if is_nonnegative(a - b) else _opaque("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    if is_nonnegative(b - a):
        return b
    return a if is_nonnegative(a - b) else _opaque("max", a, b)


def broadcast(a: Dim, b: Dim) -> Dim:
    """The size that two sizes broadcast to, given that they do."""
    if isinstance(a, int):
        return b if a == 1 else a
    if isinstance(b, int):
        return a if b == 1 else b
    # Order, grouping and repeats make no difference. Plain nesting would double with each use of a result.
    parts = sorted(_broadcast_parts(a) | _broadcast_parts(b), key=str)
    return functools.reduce(functools.partial(_opaque, "broadcast"), parts)


def _broadcast_parts(size: Any) -> set[Size]:
    atom = next(iter(size.terms))[0]
    if atom.function == "broadcast" and atom.text == size.text:
        return set().union(*map(_broadcast_parts, atom.arguments))
    return {size}


def ceildiv(a: Dim, b: Dim) -> Dim:
    return floordiv(a + b - 1, b)


def product(sizes: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for size in sizes:
        total = total * size
    return total


FUNCTIONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "floordiv": floordiv,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
}


def fold(size: Dim, lookup: Callable[[str], Any], functions: Mapping[str, Callable[[Any, Any], Any]]) -> Any:
    """Compute a size in any arithmetic: `lookup` gives the symbols, `functions` the rest."""
    if isinstance(size, int):
        return size
    add, multiply = functions.get("add", operator.add), functions.get("multiply", operator.mul)
    total: Any = None
    for monomial, coefficient in size.terms.items():
        term: Any = None if coefficient == 1 and monomial else coefficient
        for atom in monomial:
            arguments = [fold(argument, lookup, functions) for argument in atom.arguments]
            factor = functions[atom.function](*arguments) if atom.function else lookup(atom.text)
            term = factor if term is None else multiply(term, factor)
        total = term if total is None else add(total, term)
    return total


def substitute(item: Any, values: Mapping[str, Dim]) -> Any:
    """Replace symbols in a size, or in tuples of them at any depth. Symbols without a value stay."""
    if type(item) is Size:
        if item.text in values:
            return values[item.text]
        if not any(name in values for name in item.symbols):
            return item
        return fold(item, lambda name: values[name] if name in values else symbol(name), FUNCTIONS)
    if isinstance(item, tuple):
        parts = [substitute(part, values) for part in item]
        return tuple(parts) if type(item) is tuple else type(item)(*parts)
    return item


def symbols_of(item: object) -> frozenset[str]:
    """The symbols in a size, or in tuples of them at any depth."""
    if type(item) is Size:
        return item.symbols
    found = _NO_SYMBOLS
    if isinstance(item, tuple):
        for part in item:
            if isinstance(part, _MAY_HOLD_SYMBOLS) and (inner := symbols_of(part)):
                found |= inner
    return found


_NO_SYMBOLS: frozenset[str] = frozenset()
_MAY_HOLD_SYMBOLS = tuple, Size


def canonical_names(symbols: Iterable[str]) -> dict[str, Dim]:
    """A renaming to `n0, n1, ...` in order of creation, so that programs recorded alike compare equal."""
    return {name: symbol(f"n{number}") for number, name in enumerate(sorted(symbols, key=age_of))}


def is_guessed(size: Dim) -> bool:
    """Whether its estimate rests on a symbol that has not been seen to have a value."""
    return any("_" not in name for name in symbols_of(size))


def estimate(size: Dim) -> int:
    """A plausible value, for choices that affect speed alone."""
    return size if isinstance(size, int) else _symbolic_estimate(size)


@_remembered
def _symbolic_estimate(size: Size) -> int:
    return int(max(1, abs(substitute(size, {name: typical_value(name) for name in size.symbols}))))
