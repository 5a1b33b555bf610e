"""Takes common factors out of sums: `a @ b + a @ c` becomes `a @ (b + c)`.

Higher derivatives repeat whole passes through a network. Those merge as common subexpressions, but each copy still has
a backward pass of its own, which ends in sums like this one. Taking the factors out from there, back along the two
passes, makes them one. Rounding changes, and so may whether a result is NaN or infinite.
"""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from oarlock.compiler.passes.dead_code import remove_dead_code
from oarlock.compiler.passes.fold import merge_duplicates
from oarlock.core import primitives as P
from oarlock.core.builder import attribute_key
from oarlock.ir import Block, Operation, Rewriter, RuleSet, Value

_MOST_TERMS = 32
_MOST_ROUNDS = 64


def factor_sums(block: Block) -> Block:
    """Only a block in which products have a common factor is changed at all."""
    summed = [
        term.op for op in block.ops if op.definition is P.add for term in op.operands if term.produced_by(P.matmul)
    ]
    factors = [factor for product in set(summed) if product for factor in enumerate(product.operands)]
    if len(set(factors)) == len(factors):
        return block
    for round_number in range(_MOST_ROUNDS):
        rules, changes = RuleSet(), list[Operation]()
        rules.rewrite(P.add)(functools.partial(_factor, changes, only_products=round_number == 0))
        factored = rules(block)
        if not changes:
            break
        block = remove_dead_code(merge_duplicates(factored))
    return block


def _can_be_factored(op: Operation, only_products: bool) -> bool:
    return op.definition is P.matmul or (op.definition.distributes_over_sums and not only_products)


def _factor(changes: list[Operation], op: Operation, rewriter: Rewriter, *, only_products: bool) -> Value | None:
    """Takes the factor out of the largest group of terms that differ in one operand, and occur equally often.

    In `a @ b + c + a @ d`, the group is the two products and `position` is 1, which gives `c + a @ (b + d)`.
    """
    if not op.result.type.dtype.is_floating_point:
        return None
    terms, alike = _terms_of(op, rewriter), defaultdict(list)
    for term, count in terms.items():
        if term.op is None or not _can_be_factored(term.op, only_products):
            continue
        if term.type == op.result.type and rewriter.use_count(term) <= count:
            for position, form in enumerate(_forms_of(term.op)):
                alike[count, position, form].append(term.op)
    (count, position, _), group = max(alike.items(), key=lambda item: len(item[1]), default=((0, 0, None), []))
    if len(group) < 2:
        return None
    changes.append(op)
    add, operands = functools.partial(rewriter.emit, P.add), list(group[0].operands)
    operands[position] = functools.reduce(add, [member.operands[position] for member in group])
    joint = rewriter.emit(group[0].definition, *operands, **group[0].attrs)
    rest = [term for term in terms.elements() if term.op not in group]
    return functools.reduce(add, rest + [joint] * count)


def _terms_of(addition: Operation, rewriter: Rewriter) -> Counter[Value]:
    """What it adds up, through the additions that nothing else uses."""
    terms, pending = Counter[Value](), list(addition.operands[::-1])
    while pending:
        value = pending.pop()
        inner = value.produced_by(P.add)
        if inner and rewriter.has_one_use(value) and terms.total() + len(pending) < _MOST_TERMS:
            pending += inner.operands[::-1]
        else:
            terms[value] += 1
    return terms


def _forms_of(op: Operation) -> Iterator[Hashable]:
    """For each operand, what an operation must share with this one for the two to differ in only that operand."""
    for position, varying in enumerate(op.operands):
        others = op.operands[:position] + op.operands[position + 1 :]
        yield op.definition, others, varying.type, attribute_key(op.attrs)
