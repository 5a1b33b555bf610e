import numpy as np
import pytest

import oarlock as ol
from oarlock import nn, pir, static
from oarlock.core.errors import CaptureError
from oarlock.nn.initializer import Assign, Constant
from oarlock.tensor import array_length, array_read, array_write, create_array
from oarlock.utils import unique_name

X = np.float32([[1, 2], [3, -1], [0, 4]])


def scalar_parameter(value=1.0, name=None):
    return static.create_parameter([], "float32", name, default_initializer=Constant(value))


def test_enable_static_switches_the_mode():
    ol.enable_static()
    try:
        assert not ol.in_dynamic_mode()
    finally:
        ol.disable_static()
    assert ol.in_dynamic_mode()
    with pytest.raises(RuntimeError, match="enable_static"):
        static.data("x", [1])


def test_disable_static_does_not_ignore_its_place():
    with pytest.raises(ValueError, match="abacus"):
        ol.disable_static("abacus")


def test_unknown_sizes_compile_a_bounded_number_of_times(main, run):
    x = static.data("x", [None, 2])
    y = (x - x.mean(0)).reshape([-1])
    assert x.shape == [-1, 2] != [4, x.shape[1]]
    assert x.shape[0] < 0
    assert (int(x.shape[0]), f"{x.shape[0]}", repr(x.shape)) == (-1, "-1", "[-1, 2]")
    for rows in range(1, 8):
        data = np.arange(rows * 2, dtype="float32").reshape(rows, 2)
        np.testing.assert_allclose(run([y], x=data)[0], (data - data.mean(0)).ravel(), atol=1e-6)
    (runner,) = main.runners().values()
    assert runner.specializer.graph_count == 2


def test_only_the_needed_feeds_are_required(run):
    x, label = static.data("x", [-1, 2]), static.data("label", [-1], "int64")
    doubled = x * 2
    loss = nn.functional.cross_entropy(doubled, label)
    np.testing.assert_array_equal(run(doubled.name, x=X)[0], X * 2)
    with pytest.raises(ValueError, match=r"(?s)lacks 'label'.*static\.data"):
        run([loss], x=X)


@pytest.mark.parametrize("data", [X[:, :1], X[:, 0], X.astype("float64")])
def test_a_misshapen_feed(run, data):
    x = static.data("x", [-1, 2])
    with pytest.raises(ValueError, match=r"(?s)'x' is declared as float32\[-1, 2\].*static\.data"):
        run([x], x=data)


def test_feeds_whose_sizes_do_not_match(run):
    total = static.data("a", [-1]) + static.data("b", [-1])
    assert run([total], a=X[0], b=X[0, :1])[0].tolist() == [2, 3]
    with pytest.raises(ValueError, match="does not broadcast"):
        run([total], a=X[0], b=X[:, 0])


def test_a_startup_program_that_was_not_run(main):
    layer = nn.Linear(2, 2, bias_attr=False)
    with pytest.raises(RuntimeError, match=rf"(?s){layer.weight.name} has no value yet.*nn\.Linear"):
        static.Executor().run(main, {"x": X}, [layer(static.data("x", [3, 2]))])


def test_python_cannot_decide_on_a_value(main):
    with pytest.raises(CaptureError, match=r"static\.nn\.cond"):
        bool(static.data("x", [1]) > 0)


def test_a_value_that_only_one_branch_returns(main):
    x = static.data("x", [1])
    with pytest.raises(CaptureError, match=r"(?s)but None otherwise.*static\.nn\.cond"):
        static.nn.cond(x > 0, lambda: x + 1)


def test_values_stay_in_their_program(main, run):
    with static.program_guard(static.Program()):
        foreign = static.data("x", [1]) + 1
    with pytest.raises(CaptureError, match="outside the program"):
        foreign * 2
    with pytest.raises(ValueError, match="not part of this program"):
        run([foreign])


def test_two_programs_share_a_variable_but_not_their_writes(main, run):
    count = static.create_global_var([1], 10, "int64", persistable=True, name="count")
    ol.increment(count)
    with static.program_guard(reader := static.Program()):
        doubled = count * 2
    ol.increment(count)
    assert [run([count])[0].item() for _ in range(2)] == [12, 14]
    assert [run([doubled], reader)[0].item() for _ in range(2)] == [28, 28]
    assert np.array(static.global_scope().find_var("count").get_tensor()).item() == 14


def test_each_scope_has_its_own_data(main, run):
    weight, other = scalar_parameter(3.0, "weight"), static.Scope()
    other.var("weight").get_tensor().set(np.float32(5), ol.CPUPlace())
    assert run([weight * 2]) == [6]
    assert static.Executor().run(main, fetch_list=[weight * 2], scope=other) == [10]


def test_an_eager_layer_is_trained_in_place_and_stays_usable():
    layer, program, startup = nn.Linear(2, 1, Constant(1.0), False), static.Program(), static.Program()
    with static.program_guard(program, startup):
        ol.optimizer.SGD(0.5).minimize(layer(static.data("x", [3, 2])).sum())
    assert layer(ol.ones([2])).item() == 2
    for each, feed in ((startup, {}), (program, {"x": X})):
        static.Executor().run(each, feed)
    np.testing.assert_allclose(layer.weight.numpy().ravel(), 1 - 0.5 * X.sum(0))


def test_momentum_with_a_regularizer_and_a_scheduler(run):
    weight, schedule = scalar_parameter(), ol.optimizer.lr.ExponentialDecay(0.1, 0.5)
    ol.optimizer.Momentum(schedule, 0.9, weight_decay=0.2).minimize(weight * weight)
    expected, velocity = 1.0, 0.0
    for step in range(3):
        velocity = 0.9 * velocity + 2.2 * expected
        expected -= 0.1 * 0.5**step * velocity
        np.testing.assert_allclose(run([weight])[0], expected, rtol=1e-5)
        schedule.step()


def test_parameters_of_one_name_are_one(run):
    first, second = scalar_parameter(name="tied"), scalar_parameter(name="tied")
    ol.optimizer.SGD(0.1).minimize(first * 2 + second * 3)
    np.testing.assert_allclose(run([first])[0], 0.5)


def test_random_numbers_advance_and_follow_the_seed(run):
    ol.seed(5)
    draw = ol.rand([3])
    first, second = run([draw])[0], run([draw])[0]
    assert not np.array_equal(first, second)
    ol.seed(5)
    np.testing.assert_array_equal(run([draw])[0], first)
    static.default_main_program().random_seed = 5
    np.testing.assert_array_equal(run([draw])[0], first)


@pytest.mark.parametrize("after_minimize", [False, True])
def test_a_clone_for_testing_neither_trains_nor_drops(main, run, after_minimize):
    norm = nn.BatchNorm1D(2, momentum=0.5, epsilon=0.0)
    y = nn.Dropout(0.5)(norm(static.data("x", [-1, 2])))
    loss = (y * y).mean()
    test = main.clone(for_test=True)
    forward = [op.name() for op in test.global_block().ops]
    assert forward.count("pd_op.batch_norm_") == 1
    assert [op.attrs()["is_test"] for op in test.global_block().ops if op.has_attr("is_test")] == [True, True]
    ol.optimizer.Adam(0.1).minimize(loss)
    test = main.clone(for_test=True) if after_minimize else test
    assert [op.name() for op in test.global_block().ops] == forward
    np.testing.assert_allclose(run([y], test, x=X)[0], X)
    mean, variance, weight, bias = run([norm._mean, norm._variance, norm.weight, norm.bias], x=X)
    np.testing.assert_allclose(mean, X.mean(0) / 2)
    for _ in range(2):
        np.testing.assert_allclose(run([y], test, x=X)[0], (X - mean) / variance**0.5 * weight + bias, rtol=1e-5)


def test_loading_state_happens_once(main, run):
    layer = nn.Linear(1, 1, bias_attr=False)
    ol.optimizer.SGD(1.0).minimize(layer.weight.sum())
    run([])
    layer.set_state_dict({"weight": np.float32([[7]])})
    assert [run([layer.weight])[0].item() for _ in range(2)] == [6, 5]
    saved = main.state_dict("param")
    run([])
    main.set_state_dict(saved)
    assert run([layer.weight])[0].item() == 4


def test_state_is_loaded_whole_or_not_at_all(main, run):
    first, second = scalar_parameter(name="first"), scalar_parameter(name="second")
    run([])
    with pytest.raises(ValueError, match=r"second is a .* given a float32\[3, 2\]"):
        static.set_program_state(main, {"first": np.float32(5), "second": X})
    with pytest.warns(UserWarning, match=r"nothing was loaded.*'third'"):
        static.set_program_state(main, {"third": X})
    assert run([first, second]) == [1, 1]


def test_bfloat16_variables_load_back(main, run, tmp_path):
    weight = static.create_parameter([], "bfloat16", "weight", default_initializer=Constant(1.5))
    run([])
    static.save(main, tmp_path / "run")
    main.set_state_dict({"weight": np.uint16(0x4000)})
    assert run([weight.astype("float32")]) == [2]
    static.load(main, tmp_path / "run")
    assert run([weight.astype("float32")]) == [1.5]


def test_a_gradient_is_of_the_first_value_and_zero_where_cut_off(run):
    x, other, flag = static.data("x", []), static.data("other", []), static.data("flag", [], "bool")
    x.stop_gradient = other.stop_gradient = False
    x.scale_(3.0)
    grads = static.gradients(static.nn.cond(flag, lambda: x * x, lambda: other * 2), [x, other, flag])
    assert grads[2] is None
    assert run(grads[:2], x=2.0, other=1.0, flag=True) == [36, 0]


def test_arrays_can_be_fetched_and_differentiated(run):
    x, index = static.data("x", [2]), static.data("index", [1], "int64")
    x.stop_gradient = False
    items = create_array("float32", [x])
    array_write(x * x, ol.ones([1], "int64"), items)
    picked = array_read(items, index)
    grad_x, grad_items = static.gradients(picked.sum(), [x, items])
    fetches = [items, array_length(items), grad_x, array_read(grad_items, 7)]
    listed, length, grad, unwritten = run(fetches, x=X[0], index=[1])
    assert [item.tolist() for item in listed] == [[1, 2], [1, 4]]
    assert (length.item(), grad.tolist(), unwritten.tolist()) == (2, [2, 4], [0, 0])
    with pytest.raises(IndexError, match=r"(?s)element 2 of a tensor array of length 2.*array_read"):
        run([picked], x=X[0], index=[2])


def test_a_layer_in_a_loop_body(main, run):
    layer = nn.Linear(2, 2, Assign(np.eye(2, dtype="float32") * 2), False)
    loop_vars = [ol.zeros([], "int64"), static.data("x", [-1, 2])]
    _, y = static.nn.while_loop(lambda i, h: i < 3, lambda i, h: (i + 1, layer(h)), loop_vars)
    np.testing.assert_allclose(run([y], x=X)[0], X * 8)
    assert main.num_blocks == 2


def test_layers_made_in_a_loop_body_get_one_set_of_parameters(main, run):
    def scaled(h, factor):
        return static.nn.fc(h, 2, weight_attr=Assign(np.eye(2, dtype="float32") * factor), bias_attr=False)

    def body(i, h):
        h = static.nn.cond(i > 0, lambda: scaled(h, 3), lambda: scaled(h, 5))
        return i + 1, h + 0 * static.nn.batch_norm(h)

    _, y = static.nn.while_loop(lambda i, h: i < 3, body, [ol.zeros([], "int64"), static.data("x", [-1, 2])])
    assert len(main.all_parameters()) == 2 + 4
    np.testing.assert_allclose(run([y], x=X)[0], X * 45)


def test_a_program_prints_and_can_be_inspected(main):
    weight = scalar_parameter(name="weight")
    ol.tanh(static.data("x", [-1]) * weight)
    assert isinstance(main, pir.Program)
    assert '(%3) = "pd_op.tanh" (%2) {stop_gradient:[false]} : (tensor<-1xf32>) -> tensor<-1xf32>' in str(main)
    last = main.global_block().ops[-1]
    assert isinstance(last, pir.Operation)
    assert (last.name(), repr(last.result(0).shape)) == ("pd_op.tanh", "[-1]")
    assert main.all_parameters()[0] is weight


def test_the_pass_manager_rewrites_a_program(main, run):
    x = static.data("x", [3, 2])
    y = ol.exp(x) + ol.exp(x)
    passes = pir.PassManager()
    passes.add_pass("common_subexpression_elimination_pass")
    passes.run(main)
    assert [op.name() for op in main.global_block().ops].count("pd_op.exp") == 1
    np.testing.assert_allclose(run([y], x=X)[0], 2 * np.exp(X), rtol=1e-6)
    with pytest.raises(ValueError, match="the passes are"):
        passes.add_pass("nothing")


def test_print_and_py_func(run, capsys):
    x = static.data("x", [2])
    x.stop_gradient = False
    y = static.py_func(np.square, static.Print(x, 1, "seen"), ol.zeros([2]), lambda x, y, dy: 2 * x * dy)
    (grad,) = static.gradients(y, x)
    for _ in range(2):
        assert [item.tolist() for item in run([y, grad], x=X[0])] == [[1, 4], [2, 4]]
    printed = capsys.readouterr().out
    assert printed.count("seen") == 2
    assert "x@GRAD" in printed
    assert "data: [1. 2.]" in printed


def test_none_from_py_func_is_a_zero_gradient_but_no_result(main, run):
    x, factor = static.data("x", [-1]), static.data("factor", [])
    x.stop_gradient = factor.stop_gradient = False
    y = static.py_func(np.multiply, [x, factor], ol.zeros_like(x), lambda x, factor, y, dy: (dy * factor, None))
    grads = run(static.gradients(y, [x, factor]), x=X[0], factor=3.0)
    assert [grad.tolist() for grad in grads] == [[3, 3], 0]
    with pytest.raises(ValueError, match=r"py_func expects .*NoneType"):
        run([static.py_func(lambda x: [None], x, ol.zeros([]))], x=X[0])


def test_auc_accumulates(run):
    total, recent, _ = static.auc(static.data("scores", [-1, 2]), static.data("label", [-1], "int64"))
    assert run([total, recent], scores=[[0, 0.9], [0, 0.4]], label=[1, 0]) == [1, 1]
    assert run([total, recent], scores=[[0, 0.5], [0, 0.6]], label=[1, 0]) == [0.75, 0]


def test_moving_averages_stand_in_for_parameters(main, run):
    weight = scalar_parameter()
    ol.optimizer.SGD(1.0).minimize(weight * -1)
    average = static.ExponentialMovingAverage(0.5)
    average.update()
    run([]), run([])
    with average.apply(static.Executor()):
        np.testing.assert_allclose(weight.numpy(), (2 * 0.25 + 3 * 0.5) / 0.75, rtol=1e-6)
    assert weight.numpy() == 3


def test_input_spec():
    spec = static.InputSpec([None, 3], "int64", "ids")
    assert (spec.shape, spec.dtype) == ((-1, 3), ol.int64)
    assert spec.batch(4).shape == (4, -1, 3)
    assert spec.unbatch() == static.InputSpec([-1, 3], np.int64, "ids")
    assert static.InputSpec.from_numpy(X).shape == static.InputSpec.from_tensor(ol.to_tensor(X)).shape == (3, 2)
    with pytest.raises(ValueError, match="has -2"):
        static.InputSpec([-2])


def test_the_counters_of_auc_can_be_reset_by_name(main):
    with unique_name.guard():
        auc = static.auc(static.data("scores", [None, 2]), static.data("labels", [None, 1], "int64"))[0]
    executor, scores = static.Executor(), np.float32([[0.9, 0.1], [0.1, 0.9]])
    executor.run(static.default_startup_program())
    assert executor.run(feed={"scores": scores, "labels": np.int64([[1], [0]])}, fetch_list=[auc]) == [0]
    for number in range(4):
        counts = static.global_scope().find_var(f"_generated_var_{number}").get_tensor()
        counts.set(np.zeros(counts._get_dims(), "int64"))
    assert executor.run(feed={"scores": scores, "labels": np.int64([[0], [1]])}, fetch_list=[auc]) == [1]


def test_append_backward_covers_persistable_inputs_and_results_but_minimize_does_not(main, run):
    x, weight = static.data("x", [1]), scalar_parameter(2.0)
    x.stop_gradient, x.persistable = False, True
    y = x * weight
    y.persistable = True
    y = y**2
    pairs = static.append_backward(y.sum())
    np.testing.assert_allclose([grad.item() for grad in run([grad for _, grad in pairs], x=[3.0])], [36, 24, 12])
    assert [param.name for param, _ in ol.optimizer.SGD().minimize(y.sum())[1]] == [weight.name]


def test_python_may_decide_a_loop_but_not_for_ever(run):
    x = static.data("x", [1])
    with pytest.raises(TypeError, match="never ends"):
        static.nn.while_loop(lambda x: 1, lambda x: x + 1, [x])
    (grown,) = static.nn.while_loop(lambda x: x.shape[0] < 4, lambda x: ol.concat([x, x]), [x])
    _, counted = static.nn.while_loop(lambda n, x: n < 200, lambda n, x: [n + 1, x + 1], [0, x])
    assert [value.tolist() for value in run([grown, counted], x=[1.0])] == [[1] * 4, [201]]


@pytest.mark.parametrize("arguments", [(0, 10, 2.7), ([0], 10, 3), (0, 10, 3, [2]), (0, 10, 3, 2, "int8")])
def test_logspace_checks_its_arguments(main, arguments):
    with pytest.raises(TypeError, match="logspace"):
        ol.logspace(*arguments)
