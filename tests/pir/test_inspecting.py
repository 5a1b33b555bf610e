import numpy as np
import pytest
from support.static_programs import data, names_in

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import nn, pir, static
from oarlock.pir.containers import ValueDict, ValueSet

X = np.float32([0.5, 1.0])
CALLS = {
    "scale": lambda x: 1 - x,
    "greater_than": lambda x: x > 1,
    "assign": paddle.assign,
    "slice": lambda x: x[1, :2],
    "full_like": paddle.zeros_like,
    "uniform": lambda x: paddle.rand([2]),
    "gaussian": lambda x: paddle.randn([2]),
    "randint": lambda x: paddle.randint(3, shape=[2]),
    "bernoulli": paddle.bernoulli,
    "dropout": F.dropout,
    "unique": paddle.unique,
    "unbind": lambda x: paddle.unbind(x, 1),
    "shape64": paddle.shape,
    "einsum": lambda x: paddle.einsum("ij,kj->ik", x, x),
    "print": lambda x: static.Print(x, print_phase="forward"),
    "add": lambda x: x + static.data("y", [None, 4]),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_is_one_operation(main, name):
    CALLS[name](data(shape=[None, 4]))
    assert names_in(main) == [name]


def test_layers_are_paddles_operations(main):
    nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1D(3), nn.Dropout(0.25))(data(shape=[None, 4]))
    assert names_in(main) == ["matmul", "add", "batch_norm_", "set_parameter", "set_parameter", "dropout"]
    dropout = main.global_block().back()
    assert (dropout.attrs()["p"], dropout.attrs()["is_test"]) == (0.25, False)
    assert (dropout.num_operands(), dropout.num_results()) == (1, 1)
    main.set_is_test_attr()
    assert names_in(main) == ["matmul", "add", "batch_norm_", "dropout"]
    assert all(op.attrs()["is_test"] for op in main.global_block().ops[-2:])


def test_initializers_are_paddles_operations(main):
    nn.Linear(3, 3, bias_attr=nn.initializer.Normal(std=2.0))
    startup = static.default_startup_program().global_block()
    assert names_in(startup) == ["uniform", "set_parameter", "gaussian", "set_parameter"]
    assert (startup.ops[0].attrs()["max"], startup.ops[2].attrs()["std"]) == pytest.approx((1, 2))


def test_a_constant_keeps_its_contents_in_sight(main):
    assert paddle.ones([4]).reshape(paddle.full([2], 2, "int64")).shape == [2, 2]
    assert main.global_block().ops[1].attrs()["value"] == 2


def test_a_program(main):
    layer = nn.Linear(2, 3)
    y = layer(x := data())
    static.nn.cond(x.sum() > 0, lambda: x.sin(), lambda: x.cos())
    assert (main.num_blocks, main.blocks[0], main.blocks[1].parent_block) == (3, *[main.global_block()] * 2)
    assert main.num_ops() == sum(map(len, main.blocks)) == 12
    assert main.parameters_num() == 2
    assert set(main.get_all_parameter_values()) == {layer.weight.name, layer.bias.name}
    assert main.get_parameter_value_by_name(layer.bias.name) is layer.bias
    assert main.get_value_by_op_id(y.get_defining_op().id())[0] is y
    assert [any(value is wanted for value in main.list_vars()) for wanted in (layer.weight, x, y)] == [True] * 3
    pir.append_shadow_output(main, y, "scores")
    assert main.get_output_value_by_name("scores").get_defining_op().operand_source(0) is y
    other = static.Program()
    other.set_parameters_from(main)
    assert set(other.get_all_parameter_values()) == {layer.weight.name, layer.bias.name}
    other.global_seed(0)
    assert other.random_seed == 0


def test_a_programs_state(main, run):
    weight = static.create_parameter([2], "float32", name="w")
    run([])
    main.set_state_dict({"w": X})
    np.testing.assert_array_equal(main.state_dict()["w"], X)
    np.testing.assert_array_equal(run([weight * 2])[0], 2 * X)


def test_a_block(main):
    block = main.global_block()
    assert block.empty()
    weight = static.create_parameter([2], "float32")
    y = data() * weight
    assert (block.num_ops(), block.program, block.parent_op, block.args()) == (3, main, None, [])
    assert (block.front().name(), block.back()) == ("builtin.parameter", y.get_defining_op())
    assert block.get_values_by_op_idx([2])[0] is y
    assert block.all_parameters()[0] is weight
    assert y.get_defining_op() in block.ops


def test_an_operation(main):
    x = data(shape=[2, 3])
    y = paddle.matmul(x, x, transpose_y=True)
    op = main.global_block().ops[-1]
    assert (op.name(), op.get_input_names(), op.get_output_names()) == ("pd_op.matmul", ["x", "y"], ["out"])
    assert (op.num_operands(), op.num_results(), op.num_regions(), op.blocks()) == (2, 1, 0, [])
    assert op.result(0) is op.results()[0] is y
    assert op.operand_source(1) is op.operands_source()[0] is x
    assert op.attrs()["transpose_y"] is True
    assert op.has_attr("transpose_x")
    assert {"transpose_x", "transpose_y"} <= set(op.get_attr_names())
    assert (op.get_input_grad_semantics(), op.get_output_intermediate_status()) == ([True, True], [False])
    assert op.get_parent_block() is main.global_block()
    assert "transpose_y=True" in "".join(op.callstack)
    assert (x + x).get_defining_op().is_no_need_buffer(x)
    assert not (x * x).get_defining_op().is_no_need_buffer(x)
    operand = op.operands()[1]
    assert (operand, operand.owner(), operand.index()) == (op.operand(1), op, 1)
    assert operand.source() is x
    with pytest.raises(ValueError, match="has no result 1"):
        op.result(1)
    with pytest.raises(ValueError, match=r"not a pd_op\.if"):
        op.as_if_op()


def test_a_value(main):
    weight, x = static.create_parameter([2], "float32"), data()
    values, indices = paddle.topk(x * weight, 1)
    branch = static.nn.cond(indices > 0, lambda: x + values, lambda: x).get_defining_op()
    assert (indices.index(), indices.block, str(indices.type())) == (1, main.global_block(), "tensor<1xi64>")
    assert str(values) == "Value(define_op_name=pd_op.topk, index=0, dtype=tensor<1xf32>, stop_gradient=False)"
    assert (weight.is_parameter, x.is_parameter, x.has_name, values.has_name) == (True, False, True, False)
    assert (values.has_one_use(), values.use_empty(), branch.result(0).use_empty()) == (True, False, True)
    assert values.all_used_ops() == [values.first_use().owner()] == branch.as_if_op().true_block().ops[:1]
    assert values.all_used_ops_in_same_block() == [branch]
    assert (x.id, x.hash()) == (main.list_vars()[1].id, main.list_vars()[1].hash()) != (values.id, values.hash())
    assert x.is_same(main.global_block().ops[1].result(0))
    assert not x.is_same(values)
    assert x.initialized()
    assert x.is_dense_tensor_type()
    kinds = x.is_combine, x.is_selected_row_type, x.is_dist_dense_tensor_type, x.is_dense_tensor_array_type
    assert not any(kind() for kind in (*kinds, x.is_sparse_coo_tensor_type, x.is_sparse_csr_tensor_type))


def test_a_tensor_array_is_a_value_and_a_stack(main, run):
    array, x = paddle.tensor.create_array("float32"), data()
    array.append(x)
    array.append(x * 2)
    assert array.is_dense_tensor_array_type()
    top, length = run([array.pop(), paddle.tensor.array_length(array)], x=X)
    assert (top.tolist(), length.tolist()) == ([1, 2], [1])


def test_containers_go_by_the_value(main):
    x, y = data(), data("y")
    alias = x.new_cell()
    assert (alias in ValueSet([x]), y in ValueSet([x]), len(ValueSet([x]) | ValueSet([alias, y]))) == (True, False, 2)
    found = ValueDict(default_factory=list)
    found[x].append(1)
    assert (found[alias], found.get(y), len(found.copy())) == ([1], None, 1)


def test_a_loop_shows_what_it_uses(main):
    x, step = data(), data("step")
    op = static.nn.while_loop(lambda x: x.sum() < 9, lambda x: [x + step], [x])[0].get_defining_op()
    body = op.as_while_op().body()
    assert (op.name(), op.num_regions(), body.parent_op) == ("pd_op.while", 1, op)
    assert names_in(body) == ["add", "sum", "less_than", "yield"]
    assert [value is step for value in pir.get_used_external_value(body)] == [True]
    assert len(pir.get_used_external_value(op)) == 3
    assert '(%7) = "pd_op.add" (%6, %1) {stop_gradient:[false]} : (tensor<2xf32>, tensor<2xf32>)' in str(main)


def test_a_converted_functions_parts_belong_together():
    layer = paddle.jit.to_static(nn.Tanh(), input_spec=[static.InputSpec([None], name="x")], full_graph=True)
    (op,) = layer.forward.inputs[0].all_used_ops()
    assert op in layer.forward.main_program.global_block().ops
    assert op.result(0).is_same(layer.forward.outputs[0])
