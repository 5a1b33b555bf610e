import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.static_programs import data, names_in

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import nn, pir, static
from oarlock.pir.building import fetch

X = np.float32([0.5, 1.0])
ONES = np.ones(64, "float32")


def test_an_operation_is_swapped_between_runs(main, run):
    x = data()
    old = x.sin()
    y, op = old.exp(), old.get_defining_op()
    assert_allclose(run([y], x=X)[0], np.exp(np.sin(X)), rtol=1e-6)
    pir.set_insertion_point(op)
    assert pir.get_current_insertion_point().get_operation() is op
    op.replace_all_uses_with([x * 3])
    pir.reset_insertion_point_to_end()
    op.erase()
    assert not old.initialized()
    assert names_in(main) == ["scale", "exp"]
    assert_allclose(run([y, *static.gradients(y, x)], x=X), [np.exp(3 * X), 3 * np.exp(3 * X)], rtol=1e-6)


def test_a_function_of_a_value_takes_its_place(main, run):
    x = data()
    y, z = x.sin(), x.cos()
    pir.set_insertion_point_after(x.get_defining_op())
    doubled, tripled = x * 2, x * 3
    pir.reset_insertion_point_to_end()
    x.replace_grad_users_with(tripled, [z.get_defining_op()])
    y.get_defining_op().operand(0).set_source(doubled)
    assert_allclose(run([y, z], x=X), [np.sin(2 * X), np.cos(3 * X)], rtol=1e-6)


BAD_EDITS = {
    "before it is defined": lambda x, y, z: y.get_defining_op().operand(0).set_source(z),
    "still uses its result": lambda x, y, z: y.get_defining_op().erase(),
    "before it is defined, or outside": lambda x, y, z: z.get_defining_op().move_before(y.get_defining_op()),
    "cannot take the place": lambda x, y, z: y.replace_all_uses_with(x.block.var("wide")),
    "has 1 results": lambda x, y, z: y.get_defining_op().replace_all_uses_with([x, x]),
    "in place of": lambda x, y, z: z.get_defining_op().set_bool_attr("keepdim", False),
}


@pytest.mark.parametrize("problem", BAD_EDITS)
def test_a_bad_edit_changes_nothing(main, problem):
    x, _ = data(shape=[1]), data("wide", [3])
    y = x.sin()
    z = y.sum(0, keepdim=True)
    text = str(main)
    with pytest.raises(ValueError, match=problem):
        BAD_EDITS[problem](x, y, z)
    assert str(main) == text


def test_a_refusal_shows_the_users_line(main):
    y = data().sin()
    y.cos()
    with pytest.raises(ValueError, match=r"remove_op\(y"):
        main.global_block().remove_op(y.get_defining_op())


def test_operations_move(main):
    x, block = data(), main.global_block()
    sine, cosine, exp = (f(x).get_defining_op() for f in (paddle.sin, paddle.cos, paddle.exp))
    exp.move_before(sine)
    block.move_op(cosine, 1)
    assert names_in(main) == ["cos", "exp", "sin"]
    block.move_op_to_block_end(cosine)
    assert names_in(main) == ["exp", "sin", "cos"]


def test_an_attribute_changes_what_is_computed(main, run):
    x, square = data(shape=[2, 2]), np.float32([[1, 2], [3, 4]])
    product, swapped, total = paddle.matmul(x, x), x.transpose([1, 0]), x.cumsum(0)
    product.get_defining_op().set_bool_attr("transpose_y", True)
    swapped.get_defining_op().set_int_array_attr("perm", [0, 1])
    total.get_defining_op().set_int_attr("axis", 1)
    twin = paddle.matmul(x, x)
    twin.get_defining_op().copy_attrs_from(product.get_defining_op())
    expected = [square @ square.T, square, square.cumsum(1), square @ square.T]
    assert_allclose(run([product, swapped, total, twin], x=square), expected)


def test_other_attributes_are_notes(main):
    pir.set_chunk_id(3)
    op = data().sin().get_defining_op()
    op.set_str_attr("label", "wave")
    op.set_str_array_attr("tags", ["a"])
    op.set_execution_stream("side")
    op.set_scheduling_priority(2)
    op.op_role = 1
    copy = main.clone().global_block().back()
    assert (copy.str_attr("label"), copy.int_attr("scheduling_priority"), copy.chunk_id) == ("wave", 2, 3)
    assert (copy.attrs()["tags"], copy.attrs()["execution_stream"], copy.op_role) == (["a"], "side", 1)
    op.erase_attr("label")
    assert (op.has_attr("label"), copy.has_attr("label")) == (False, True)


def test_dropout_is_switched_off_removed_and_inserted(main, run):
    x = data(shape=[64])
    first, switched, removed, last = (F.dropout(x) for _ in range(4))
    switched.get_defining_op().set_bool_attr("is_test", True)
    pir.set_insertion_point_after(first.get_defining_op())
    inserted = F.dropout(x)
    pir.reset_insertion_point_to_end()
    removed.get_defining_op().erase()
    assert names_in(main) == ["dropout"] * 4
    kept, *masks = run([switched, first, inserted, last], x=ONES)
    assert_allclose(kept, ONES)
    assert len({mask.tobytes() for mask in [*masks, *run([first, inserted, last], x=ONES)]}) == 6


def test_a_clone_with_a_mapping(main, run):
    x, mapping = data(), pir.IrMapping()
    y = x.sin()
    twin = main.clone(mapping)
    assert not mapping.look_up(y).is_same(y)
    with static.program_guard(twin):
        pir.set_insertion_point(mapping.look_up(y).get_defining_op())
        mapping.look_up(x).replace_all_uses_with(mapping.look_up(x) * 2)
    assert_allclose([run([y], program, x=X)[0] for program in (main, twin)], [np.sin(X), np.sin(2 * X)], rtol=1e-6)
    copy, (originals, copies) = pir.clone_program(main)
    assert originals[1] is y
    assert copies[1].get_defining_op() is copy.global_block().back()


def test_operations_are_copied_onto_other_values(main, run):
    with static.program_guard(source := static.Program()):
        x = data(shape=[None])
        y = (x * 2).sin()
    mapping, own = pir.IrMapping(), data("own")
    mapping.add(x, own)
    source.copy_to_block(mapping, main.global_block())
    once, again = mapping.look_up(y), pir.IrMapping()
    again.add(once.get_defining_op().operand_source(0), once)
    twice = once.get_defining_op().clone(again, pir.CloneOptions()).result(0)
    results = run([twice, *static.gradients(once, own)], own=X)
    assert_allclose(results, [np.sin(np.sin(2 * X)), 2 * np.cos(2 * X)], rtol=1e-6)


def test_a_program_is_cloned_operation_by_operation(main, run):
    weight = static.create_parameter([64], "float32", default_initializer=nn.initializer.Constant(3))
    y, mapping = F.dropout(data(shape=[64]) * weight), pir.IrMapping()
    with static.program_guard(twin := static.Program()):
        for op in main.global_block().ops:
            op.clone(mapping)
        again = y.get_defining_op().clone(mapping).result(0)
    assert names_in(twin) == ["multiply", "dropout", "dropout"]
    first = twin.global_block().ops[-2].result(0)
    results = [result for _ in range(2) for result in run([first, again], twin, x=ONES)]
    assert set(np.concatenate(results)) == {0, 6}
    assert len({result.tobytes() for result in results}) == 4


def test_pruning(main, run):
    x, _ = data(), data("unused").exp()
    hidden = x.sin()
    y = hidden.cos()
    assert [op.name() for op in main._prune([hidden]).global_block().ops] == ["pd_op.data", "pd_op.sin"]
    assert_allclose(run([y], main._prune_with_input([hidden], [y]), **{hidden.name: X})[0], np.cos(X), rtol=1e-6)


def test_keyword_arguments(main, run):
    block, x = main.global_block(), data()
    block.add_kwarg("spare", x.type())
    y = x + block.add_kwarg("offset", x.type())
    block.erase_kwarg("spare")
    assert (list(block.kwargs()), len(block)) == (["offset"], 2)
    assert_allclose(run([y], x=X, offset=X)[0], 2 * X)


def test_a_size_is_told_and_checked(main, run):
    x, y = data(shape=[None]).sin(), data("y", [None]).sin()
    x.set_type(pir.create_shaped_type(x.type(), [2]))
    y.set_shape([2])
    assert x.shape == y.shape == [2]
    with pytest.raises(ValueError, match="other sizes"):
        run([x], x=ONES, y=X)


def test_stop_gradient_is_worked_out_again(main):
    x = static.data("x", [2])
    y = x.sin()
    x.stop_gradient = False
    main.global_block().refresh_stopgradient()
    assert not y.stop_gradient


def test_a_branch_and_a_loop_by_hand(main, run):
    x = data(shape=[1])
    loop = pir.build_while_op(x < 10, [x])
    with loop.body() as body:
        (carry,) = body.args()
        branch = pir.build_if_op(carry < 3)
        with branch.true_block():
            pir.cf_yield([carry * x])
        with branch.false_block():
            pir.cf_yield([carry * 3])
        branch.update_output()
        pir.cf_yield([branch.results()[0] < 10, *branch.results()])
    (y,) = loop.optimize_update()
    assert_allclose(run([y, *static.gradients(y, x)], x=np.float32([2])), [[12], [12]])  # 3 * x * x


def test_the_while_block(main, run):
    x, count = data(), paddle.zeros([1], "int64")
    product, goes_on = paddle.ones([2]), count < 3
    with static.nn.control_flow.While(goes_on).block():
        paddle.assign(product * x, product)
        paddle.increment(count)
        paddle.assign(count < 3, goes_on)
    assert_allclose(run([product, *static.gradients(product, x)], x=X), [X**3, 3 * X**2])


def test_outputs_are_fetched_or_left_in_the_scope(main, run):
    x = data()
    fetch(x * 2, "doubled", 0)
    pir.append_shadow_outputs(main, [x * 3], len(main.global_block()), "kept")
    assert_allclose(run(None, x=X), [2 * X])
    assert_allclose(static.global_scope().find_var("kept0").get_tensor(), 3 * X)


def test_parameters_made_by_a_block_and_by_core(main, run):
    first = main.global_block().create_parameter(shape=[2], dtype="float32", initializer=nn.initializer.Constant(2))
    second = pir.core.create_parameter("float32", [2], "second", initializer=nn.initializer.Constant(3))
    assert_allclose(run([first * second])[0], [6, 6])


def test_the_default_programs_are_switched(main):
    other = static.Program()
    assert pir.core.switch_main_program(other) is main
    data().sin()
    assert names_in(pir.translate_to_pir(other.desc)) == ["sin"]
