"""Random programs with loops and branches get random edits and passes, and must then agree with eager code.

Each edit is made twice: to the program, and to a list of nodes that eager code follows.
"""

import dataclasses
import os
import random

import numpy as np
import pytest
from support.static_programs import data

import oarlock as paddle
from oarlock import nn, pir, static
from oarlock.ir.verifier import verify
from oarlock.pir import backward
from oarlock.static.closing import snapshot

SEEDS = int(os.environ.get("PIR_SEEDS", "12"))
UNARY = {
    "sin": paddle.sin,
    "cos": paddle.cos,
    "tanh": paddle.tanh,
    "sigmoid": nn.functional.sigmoid,
    "softmax": nn.functional.softmax,
    "assign": paddle.assign,
    "scale": lambda x: x * 0.5,
}
BINARY = {"add": paddle.add, "subtract": paddle.subtract, "multiply": paddle.multiply}
PASSES = [
    "common_subexpression_elimination_pass",
    "constant_folding_pass",
    "dead_code_elimination_pass",
    "decompose_pass",
    "identity_op_clean_pass",
    "inplace_pass",
    "matmul_add_act_fuse_pass",
    "matmul_scale_fuse_pass",
    "silu_fuse_pass",
]


@dataclasses.dataclass(eq=False)
class Node:
    kind: str
    operands: list = dataclasses.field(default_factory=list)
    blocks: list = dataclasses.field(default_factory=list)
    """Each ends with a `yield` node."""
    carry: object = None
    op: object = None
    value: object = None


def random_block(rng, visible, depth):
    nodes = []
    for _ in range(rng.randint(2, 7 - 2 * depth)):
        kind = rng.choice([*UNARY, *BINARY, *BINARY, "matmul", *["while", "while", "if"] * (depth < 2)])
        known = [*visible, *nodes]
        node = Node(kind, [rng.choice(known[-3:]), *[rng.choice(known)] * (kind in BINARY)])
        if kind == "while":
            node.carry = Node("carry")
            node.blocks = [random_block(rng, [*known, node.carry], depth + 1)]
        elif kind == "if":
            node.operands, node.blocks = [], [random_block(rng, known, depth + 1) for _ in range(2)]
        nodes.append(node)
    return [*nodes, Node("yield", [nodes[-1]])]


def walk(nodes, visible):
    """Each node, with its block and the nodes that it can use."""
    for position, node in enumerate(nodes):
        known = [*visible, *nodes[:position]]
        yield node, nodes, known
        for block in node.blocks:
            yield from walk(block, [*known, node.carry] if node.carry else known)


def compute(nodes, values, weight, count):
    """Runs the nodes, or in static mode records them."""
    for node in nodes:
        operands = [values[operand] for operand in node.operands]

        def inner(number, extra=(), node=node):
            return compute(node.blocks[number], values | dict(extra), weight, count)

        def step(i, x, node=node, inner=inner):
            x = inner(0, {node.carry: x})
            return i + 1, x

        if node.kind == "yield":
            return operands[0]
        if node.kind == "while":
            values[node] = static.nn.while_loop(lambda i, _: i < count, step, [count * 0, *operands])[1]
        elif node.kind == "if":
            values[node] = static.nn.cond(count > 1, lambda inner=inner: inner(0), lambda inner=inner: inner(1))
        else:
            values[node] = operands[0] @ weight if node.kind == "matmul" else (UNARY | BINARY)[node.kind](*operands)
    return None


def floats(values):
    return [value for value in values if value.dtype.is_floating_point]


def attach(nodes, ops):
    """Give each node its operation and its value."""
    ops = [op for op in ops if op.num_operands() and (op.type == "yield" or floats(op.results()))]
    for node, op in zip(nodes, ops, strict=True):
        assert op.type == node.kind or (op.type, node.kind) == ("fetch", "yield")
        node.op, node.value = op, next(iter(floats(op.results())), None)
        for inner, inner_block in zip(node.blocks, op.blocks(), strict=True):
            attach(inner, inner_block.ops)
        if node.carry:
            (node.carry.value,) = floats(op.blocks()[0].args())


def redirect(rng, node, block, known, everything):
    uses = [use for use in node.op.operands() if use.source().dtype.is_floating_point]
    if node.operands and (not node.blocks or uses):
        position = rng.randrange(len(node.operands))
        node.operands[position] = rng.choice(known)
        uses[position].set_source(node.operands[position].value)


def replace(rng, node, block, known, everything):
    if node.kind == "yield":
        return
    pir.set_insertion_point(node.op)
    node.kind, node.operands, node.blocks, node.carry = rng.choice(list(UNARY)), [rng.choice(known)], [], None
    new = UNARY[node.kind](node.operands[0].value)
    pir.reset_insertion_point_to_end()
    node.value.replace_all_uses_with(new)
    node.op.get_parent_block().remove_op(node.op)
    node.op, node.value = new.get_defining_op(), new


def interpose(rng, node, block, known, everything):
    if node.kind == "yield":
        return
    new = Node(rng.choice(list(UNARY)), [node])
    pir.set_insertion_point_after(node.op)
    new.value = UNARY[new.kind](node.value)
    pir.reset_insertion_point_to_end()
    new.op = new.value.get_defining_op()
    node.value.replace_all_uses_with(new.value)
    for other in everything:
        other.operands = [new if operand is node else operand for operand in other.operands]
    block.insert(block.index(node) + 1, new)


def move(rng, node, block, known, everything):
    """Most moves would break dominance. Those must change nothing."""
    if node.op.type == "fetch":  # it may move, but then it would not end the nodes
        return
    target, text = rng.choice(block), str(node.op.program)
    try:
        node.op.move_before(target.op)
    except ValueError:
        assert str(node.op.program) == text
        return
    if target is not node:
        block.remove(node)
        block.insert(block.index(target), node)


def sine_to_cosine():
    rule = pir.DrrPatternContext()
    source = rule.SourcePattern()
    source.Op("pd_op.sin")([source.Tensor("x")], [source.Tensor("y")])
    result = source.ResultPattern()
    result.Op("pd_op.cos")([result.Tensor("x")], [result.Tensor("y")])
    return rule


def eager_results(nodes, inputs, arrays, weight, count):
    paddle.disable_static()
    leaves = [paddle.to_tensor(array, stop_gradient=False) for array in (*arrays, weight)]
    out = compute(nodes, dict(zip(inputs, leaves)), leaves[-1], paddle.to_tensor(count))
    grads = paddle.grad((out * out).sum(), leaves, allow_unused=True)
    paddle.enable_static()
    return [out.numpy(), *[0 if grad is None else grad.numpy() for grad in grads]]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_an_edited_program_agrees_with_eager_code(main, run, seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    inputs, first_weight = [Node("x"), Node("y")], numbers.normal(size=(3, 3)) / 2
    nodes, rows = random_block(rng, inputs, 0), rng.choice([2, None])
    for node in inputs:
        node.value = data(node.kind, [rows if node.kind == "x" else 2, 3], "float64")
    if rows is None:  # so that all values have one type
        inputs[1].value = inputs[0].value.cos()
    weight = static.create_parameter([3, 3], "float64", default_initializer=nn.initializer.Assign(first_weight))
    count, skipped = static.data("count", [], "int64"), len(main.global_block())
    out = compute(nodes, {node: node.value for node in inputs}, weight, count)
    output = pir.building.fetch(out, "out", 0)
    attach(nodes, main.global_block().ops[skipped:])

    for _ in range(6):
        places = list(walk(nodes, inputs))
        rng.choice([redirect, replace, interpose, move])(rng, *rng.choice(places), [place[0] for place in places])
        verify(snapshot(main.recording.body).block)
    for name in rng.sample([*PASSES, "sine"], 4):
        passes = pir.PassManager()
        if name == "sine":
            passes.register_pass(name, sine_to_cosine())
            for node, *_ in walk(nodes, inputs):
                node.kind = "cos" if node.kind == "sin" else node.kind
        else:
            passes.add_pass(name)
        passes.run(main)
        verify(snapshot(main.recording.body).block)

    grads = backward.grad((output * output).sum(), [inputs[0].value, weight])
    found = [output, *[paddle.zeros([], "float64") if grad is None else grad for grad in grads]]
    program, x, y = rng.choice([main, main.clone()]), *numbers.normal(size=(2, 2, 3))
    if rows is None:
        nodes, inputs = [inputs[1], *nodes], inputs[:1]
        nodes[0].kind, nodes[0].operands = "cos", inputs
    for trips in (0, 2):
        expected = eager_results(nodes, inputs, [x, y], first_weight, trips)
        results = run(found, program, x=x, y=y, count=np.int64(trips))
        for result, wanted in zip(results, [*expected[:2], expected[-1]], strict=True):
            np.testing.assert_allclose(*np.broadcast_arrays(result, wanted), rtol=1e-9, atol=1e-11)
