"""Tests that `test_xla.py` runs in a process of their own, as XLA's threads and a later fork do not mix.

They run on the device that OARLOCK_DEVICE names.
"""

import copy
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from support.systems import needs_fork

import oarlock as paddle
from oarlock import nn, static
from oarlock.core import primitives as P
from oarlock.core.control.branch import branch
from oarlock.core.control.loop import carry
from oarlock.core.fused_update import FusedUpdate
from oarlock.core.graph import Graph
from oarlock.core.recording import trace
from oarlock.ir import OpDef, TensorType
from oarlock.ir.sizes import fresh_symbol
from oarlock.nn import functional as F

XLA = paddle.get_device()

needs_gpu = pytest.mark.skipif(not XLA.startswith("gpu"), reason="needs a GPU")


@pytest.fixture(autouse=True)
def on_xla():
    assert XLA != "cpu", "set OARLOCK_DEVICE"
    paddle.set_device(XLA)


def compiled(function, *types):
    graph = Graph(trace(lambda *tensors: [function(*tensors)], types), "test")
    return lambda *tensors: graph(tensors)[0]


def test_new_tensors_live_on_the_default_device():
    layer = nn.BatchNorm1D(2)
    made = [paddle.to_tensor(1.0), paddle.ones([2]), paddle.randn([2]), paddle.arange(3) + 1, layer.weight, layer._mean]
    made += [copy.deepcopy(layer).weight, pickle.loads(pickle.dumps(made[1])), paddle.nonzero(made[1])]
    assert [tensor.place.name for tensor in made] == [XLA] * len(made) and paddle.get_device() == XLA
    assert f"Place({XLA})" in repr(made[1]) and not made[1].is_cpu
    paddle.device.synchronize()


@pytest.mark.parametrize(("default", "other"), [("cpu", XLA), (XLA, "cpu")])
def test_results_stay_with_their_operands(default, other):
    paddle.set_device(default)
    x = paddle.to_tensor([[1.0, 2.0], [3.0, 4.0]], place=other)
    results = [x + 1, x.sum() * 2, paddle.tril(x), x[[1, 0]], F.dropout(x), paddle.ones_like(x), F.pad(x, [1] * 4)]
    assert [tensor.place.name for tensor in results] == [other] * len(results)
    x.set_value(np.eye(2, dtype="float32"))
    x.fill_(2.0)[0] = 3
    assert (x.place.name, x.tolist()) == (other, [[3, 3], [2, 2]])
    with pytest.raises(ValueError, match=f"tensors on cpu and {XLA} cannot be combined"):
        x + paddle.ones([2])


@pytest.mark.parametrize("is_trained", [False, True])
def test_drawing_on_the_device_does_not_tie_the_random_state_to_it(is_trained):
    there = paddle.to_tensor(np.ones(64, "float32"), stop_gradient=not is_trained)
    here, converted = there.cpu(), paddle.jit.to_static(lambda x: F.dropout(x * 2), full_graph=True)
    paddle.seed(1)
    expected = [F.dropout(here * 2).tolist() for _ in range(6)]
    paddle.seed(1)
    found = [
        run(x)
        for _ in range(2)
        for run, x in [(converted, there), (converted, here), (converted.dygraph_function, here)]
    ]
    assert [y.tolist() for y in found] == expected
    assert [y.place.name for y in found] == [XLA, "cpu", "cpu"] * 2


def test_gradients_cross_devices():
    x = paddle.to_tensor([1.0, 2.0], place="cpu", stop_gradient=False)
    (x.to(XLA) ** 2).cpu().sum().backward()
    assert (x.grad.place.name, x.grad.tolist()) == ("cpu", [2, 4])


def train(device, convert):
    paddle.set_device("cpu")
    paddle.seed(0)
    layers = nn.Conv2D(1, 2, 3), nn.BatchNorm2D(2), nn.MaxPool2D(3, 2, 1), nn.Dropout(), nn.Flatten(), nn.Linear(8, 3)
    net = nn.Sequential(*layers).to(device)
    optimizer = paddle.optimizer.Momentum(0.1, parameters=net.parameters())
    x, y = paddle.randn([4, 1, 6, 6]).to(device), paddle.to_tensor([0, 1, 2, 0], place=device)

    @convert
    def step(x, y):
        F.cross_entropy(net(x), y).backward()
        optimizer.step()
        optimizer.clear_grad()

    for _ in range(3):
        step(x, y)
    return net.state_dict()


@pytest.mark.parametrize("mode", ["eager", "to_static"])
def test_training_matches_the_cpu_and_weights_stay_on_the_device(mode):
    expected = train("cpu", lambda step: step)
    for name, tensor in train(XLA, paddle.jit.to_static if mode == "to_static" else lambda step: step).items():
        assert tensor.place.name == XLA and not isinstance(tensor.raw_value.data, np.ndarray)
        np.testing.assert_allclose(tensor.numpy(), expected[name].numpy(), rtol=1e-4, atol=1e-5, err_msg=name)


def test_a_static_program_runs_on_its_executors_device():
    paddle.set_device("cpu")
    main, startup = static.Program(), static.Program()
    paddle.enable_static()
    try:
        with static.program_guard(main, startup):
            weight = paddle.create_parameter([2], "float32", default_initializer=nn.initializer.Constant(1.0))
            loss = (static.data("x", [None, 2], "float32") * weight).sum()
            paddle.optimizer.SGD(0.5).minimize(loss)
        executor = static.Executor(XLA)
        executor.run(startup)
        feeds = [{"x": np.ones((rows, 2), "float32")} for rows in (1, 2, 3)]
        losses = [executor.run(main, feed, [loss], return_numpy=False)[0] for feed in feeds]
    finally:
        paddle.disable_static()
    assert [(loss.place.name, float(loss)) for loss in losses] == [(XLA, 2), (XLA, 2), (XLA, -3)]


def test_a_saved_model_runs_on_the_device(tmp_path):
    net = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1D(4))
    net.eval()
    paddle.jit.save(net, str(tmp_path / "net"), [static.InputSpec([None, 3])])
    config = paddle.inference.Config(str(tmp_path / "net"))
    if XLA.startswith("gpu"):
        config.enable_use_gpu(100)
    predictor, loaded = paddle.inference.create_predictor(config), paddle.jit.load(str(tmp_path / "net"))
    for rows in (1, 2, 2):
        x = np.linspace(-1, 1, 3 * rows, dtype="float32").reshape(rows, 3)
        with paddle.no_grad():
            outputs = [*predictor.run([paddle.to_tensor(x, place="cpu")]), loaded(paddle.to_tensor(x))]
        for output in outputs:
            assert output.place.name == XLA
            np.testing.assert_allclose(output, x @ net[0].weight.numpy() / np.sqrt(1 + 1e-5), atol=1e-6)


def test_an_update_takes_its_inputs_memory_unless_another_tensor_holds_it():
    double = FusedUpdate(lambda cells, others: [cells[0] * 2])
    x = paddle.ones([4]) + 1
    buffer = x.raw_value.data
    double([x], [])
    assert buffer.is_deleted()
    kept = x.clone()
    double([x], [])
    assert (kept.tolist(), x.tolist()) == ([4] * 4, [8] * 4)


def test_a_failed_step_leaves_the_weights_as_they_were():
    add_one_element = FusedUpdate(lambda cells, others: [cells[0] + cells[0][others[0]]])
    x = paddle.arange(3.0, dtype="float32") + 1
    with pytest.raises(IndexError, match="index 7 is out of range for an axis of size 3"):
        add_one_element([x], [paddle.to_tensor([7])])
    assert x.tolist() == [1, 2, 3]
    add_one_element([x], [paddle.to_tensor([2])])
    assert x.tolist() == [4, 5, 6]


@pytest.fixture
def computations(monkeypatch):
    """What XLA is asked to compile. The host may not run an operation between two."""
    import jax

    from oarlock.compiler.backends.xla import executable

    found, compile_ = [], jax.stages.Lowered.compile
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda self, *args: found.append(self) or compile_(self, *args))
    monkeypatch.delattr(executable._Program, "_drive")
    return found


def test_the_host_checks_the_indices_that_it_has_so_that_a_step_need_not_be_waited_for(computations):
    add_one_element = FusedUpdate(lambda cells, others: [cells[0] + cells[0][others[0]]])
    x, index = paddle.to_tensor([1.0, 2.0]), paddle.to_tensor([0])
    for _ in range(3):
        add_one_element([x], [index])
    assert x.tolist() == [8, 9] and [each.out_info[1] for each in computations] == [None]
    with pytest.raises(IndexError, match="index 7 is out of range for an axis of size 2"):
        add_one_element([x], [index + 7])  # which only the device has
    assert x.tolist() == [8, 9] and computations[-1].out_info[1] is not None


def test_a_check_after_an_update_undoes_it_too():
    def update(cells, others):
        first = cells[0] + cells[0][others[0]]
        return [first, cells[1] + first[others[1]]]

    cells, index = [paddle.ones([2]) + 1, paddle.ones([2]) + 2], paddle.to_tensor([0]) + 1
    with pytest.raises(IndexError):
        FusedUpdate(update)(cells, [index, index + 1])
    assert [cell.tolist() for cell in cells] == [[2, 2], [3, 3]]


def test_an_interrupt_during_a_step_leaves_the_weights_whole(monkeypatch):
    from oarlock.compiler.backends.xla import segment

    def interrupt(array):
        raise KeyboardInterrupt

    x, index = paddle.ones([2]) + 1, paddle.to_tensor([0]) + 1
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(segment, "np", SimpleNamespace(asarray=interrupt))
        FusedUpdate(lambda cells, others: [cells[0] + cells[0][others[0]]])([x], [index])
    assert x.tolist() == [4, 4]


def test_a_step_whose_memory_cannot_be_had_leaves_the_weights_as_they_were():
    def with_a_huge_sort(cells, others):
        elements = (paddle.arange(1 << 46, dtype="float32") * cells[0].sum()).reshape([-1, 1 << 23])
        return [cells[0] + paddle.argsort(elements).sum().astype("float32")]

    x = paddle.ones([4]) + 1
    with pytest.raises(MemoryError, match="cannot allocate"):
        FusedUpdate(with_a_huge_sort)([x], [])
    assert (x * 2).tolist() == [4] * 4


PACKED_FROM = 20
FIRST_VALUES = [
    np.float32([1, 2]),
    np.int64(3),
    np.float32([[4], [5]]),
    np.float64([1 / 3]),
    np.zeros((0, 2), "float32"),
]


def counted(cells, others):
    return [cell + others[0].astype(cell.dtype) for cell in cells]


@pytest.fixture
def packed():
    """Cells that a step has updated often enough to pack them, and a function that takes more steps."""
    from oarlock.compiler.backends.xla.packs import Part

    cells, update, one = [paddle.to_tensor(x) for x in FIRST_VALUES], FusedUpdate(counted), paddle.ones([])

    def step(count=1, cells=cells):
        for _ in range(count):
            update(cells, [one])
        return type(cells[0].raw_value.data) is Part

    assert step(PACKED_FROM)
    return cells, step


def assert_counted(cells, count):
    for cell, first in zip(cells, FIRST_VALUES, strict=True):
        assert (cell.place.name, cell.shape, cell.numpy().dtype) == (XLA, list(first.shape), first.dtype)
        np.testing.assert_allclose(cell.numpy(), first + count, rtol=1e-14)


def test_the_host_reads_packed_weights_and_they_stay_packed(packed):
    cells, step = packed
    before = cells[0].cpu()
    assert_counted(cells, PACKED_FROM)
    assert cells[1].item() == 3 + PACKED_FROM
    assert step(2)
    assert_counted(cells, PACKED_FROM + 2)
    assert before.tolist() == [1 + PACKED_FROM, 2 + PACKED_FROM]


@pytest.mark.parametrize(
    "keep",
    [
        paddle.Tensor.clone,
        paddle.Tensor.new_cell,
        lambda x: x * 1,
        copy.deepcopy,
        lambda x: pickle.loads(pickle.dumps(x)),
    ],
    ids=["clone", "same array", "computed", "deepcopy", "pickle"],
)
def test_a_copy_of_a_packed_weight_keeps_its_value(packed, keep):
    cells, step = packed
    kept = keep(cells[0])
    assert step(3 * PACKED_FROM)
    assert kept.tolist() == (kept * 1).tolist() == [1 + PACKED_FROM, 2 + PACKED_FROM]
    assert_counted(cells, 4 * PACKED_FROM)


def test_a_step_sees_what_others_write_to_packed_weights(packed):
    cells, step = packed
    cells[0].set_value(FIRST_VALUES[0] + PACKED_FROM + 5)
    FusedUpdate(counted)(cells[1:], [paddle.full([], 5.0)])
    step()
    assert_counted(cells, PACKED_FROM + 6)


def test_one_step_serves_packed_weights_and_others(packed):
    cells, step = packed
    others = [paddle.to_tensor(x) for x in FIRST_VALUES]
    step(3 * PACKED_FROM, others)
    step()
    assert_counted(cells, PACKED_FROM + 1)
    assert_counted(others, 3 * PACKED_FROM)


def test_weights_that_are_read_after_every_step_are_packed_ever_less_often(packed):
    cells, step = packed
    assert sum(step() + int(cells[1] * 0) for _ in range(200)) <= 4
    assert_counted(cells, PACKED_FROM + 200)


def test_a_bad_label_leaves_packed_weights_as_they_were():
    update = FusedUpdate(lambda cells, others: [cell + paddle.ones([2])[others[0]] for cell in cells])
    cells = [paddle.zeros([1]) + number for number in range(4)]
    for _ in range(PACKED_FROM):
        update(cells, [paddle.to_tensor([1])])
    for label in (paddle.to_tensor([7]), paddle.to_tensor([6]) + 1):  # which the host checks, and then the device
        with pytest.raises(IndexError, match="index 7"):
            update(cells, [label])
        assert [float(cell) for cell in cells] == [PACKED_FROM + number for number in range(4)]


def test_a_small_model_trains_as_on_the_cpu_for_long_enough_to_be_packed():
    def losses(device):
        paddle.set_device(device)
        paddle.seed(0)
        model = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.2), nn.Tanh(), nn.Linear(8, 1))
        optimizer, rng = paddle.optimizer.Adam(0.01, parameters=model.parameters()), np.random.default_rng(0)

        @paddle.jit.to_static(full_graph=True)
        def step(x):
            loss = model(x).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.clear_grad(set_to_zero=False)
            return loss

        found = [float(step(paddle.to_tensor(rng.random((4, 3), "float32")))) for _ in range(2 * PACKED_FROM)]
        return found, type(model[0].weight.raw_value.data).__name__

    found, holder = losses(XLA)
    assert holder == "Part"
    np.testing.assert_allclose(found, losses("cpu")[0], rtol=1e-3, atol=1e-6)


def test_each_routine_is_named_after_a_primitive():
    from oarlock.compiler.backends.xla.routines import ROUTINES

    assert paddle.fft and paddle.linalg and not ROUTINES.keys() - OpDef.registry.keys()


def test_sorting_ffts_and_linear_algebra_stay_on_the_device(computations):
    def function(x):
        spectrum = paddle.fft.rfft(paddle.linalg.inv(paddle.sort(x))).abs()
        return paddle.topk(spectrum.flatten(), 2)[0] + paddle.linalg.svd(x)[1].sum()

    array = np.float32([[3, 1, 2], [0, 5, 4], [7, 9, 1]])
    expected = np.sort(np.abs(np.fft.rfft(np.linalg.inv(np.sort(array)))), None)[:-3:-1] + np.linalg.svd(array)[1].sum()
    run = compiled(function, TensorType(paddle.float32, (3, 3)))
    np.testing.assert_allclose(run(paddle.to_tensor(array)), expected, rtol=1e-5)
    with pytest.raises(ValueError, match="singular"):
        run(paddle.to_tensor(array * 0))
    assert len(computations) == 1


@pytest.mark.parametrize(("count", "largest"), [(5, True), (6, True), (5, False)])
def test_nan_is_the_largest_and_ties_keep_their_order(count, largest):
    x = paddle.to_tensor([-0.0, -np.nan, 1.0, 0.0, np.nan, 1.0])
    expected = [1, 4, 2, 5, 0, 3] if largest else [0, 3, 2, 5, 1, 4]
    assert paddle.topk(x, count, largest=largest)[1].tolist() == expected[:count]


def test_a_large_constant_is_not_compiled_in(computations):
    weight = np.arange(4096, dtype="float32")
    scaled = compiled(lambda x: x * P.from_array(weight), TensorType(paddle.float32, (4096,)))
    assert np.array_equal(scaled(paddle.to_tensor(weight)), weight * weight)
    assert len(computations[-1].as_text()) < weight.size
    itself = compiled(lambda x: P.from_array(weight), TensorType(paddle.float32, (4096,)))
    for _ in range(2):
        FusedUpdate(lambda cells, others: [cells[0] * 2])([result := itself(paddle.ones([4096]))], [])
        assert np.array_equal(result, 2 * weight)


@pytest.mark.parametrize("flag", ["FLAGS_cublas_allow_tf32", "FLAGS_cudnn_allow_tf32"])
def test_each_flag_allows_tf32_for_its_own_products(computations, flag):
    both = compiled(lambda x: F.conv2d(x, x @ x), TensorType(paddle.float32, (2, 2, 3, 3)))
    before = paddle.get_flags(["FLAGS_cublas_allow_tf32", "FLAGS_cudnn_allow_tf32"])
    paddle.set_flags({name: name == flag for name in before})
    try:
        both(paddle.to_tensor(np.ones((2, 2, 3, 3), "float32")))
    finally:
        paddle.set_flags(before)
    (exact,) = [line for line in computations[-1].as_text().splitlines() if "HIGHEST" in line]
    assert ("convolution" in exact) == (flag == "FLAGS_cublas_allow_tf32")


def test_a_check_fails_only_where_it_runs():
    def total(x, count):
        summed = lambda: carry(lambda i, s: i < count, lambda i, s: (i + 1, s + x[i]), [count * 0, x[0] * 0])[1]  # noqa: E731
        return branch(count < 100, summed, lambda: x[0])

    function = compiled(total, TensorType(paddle.float32, (3,)), TensorType(paddle.int64, ()))
    x = paddle.to_tensor([1.0, 2.0, 4.0])
    assert [float(function(x, paddle.to_tensor(count))) for count in (0, 3, 100)] == [0, 7, 1]
    with pytest.raises(IndexError, match="index 3 is out of range"):
        function(x, paddle.to_tensor(50))


def test_a_loop_has_gradients():
    def square_until_large(x):
        return carry(lambda y: y < 100, lambda y: [y * y], [x])[0]

    x = paddle.to_tensor(2.0, stop_gradient=False)
    y = compiled(square_until_large, TensorType(paddle.float32, ()))(x)
    y.backward()
    assert (y.place.name, float(y), float(x.grad)) == (XLA, 2**8, 8 * 2**7)


def test_a_differentiated_loop_is_one_computation_however_many_iterations_it_makes(monkeypatch):
    from oarlock.compiler.backends.xla import executable

    monkeypatch.delattr(executable._Program, "_drive")
    rate = nn.Parameter(paddle.to_tensor(1.001, "float64"))
    optimizer = paddle.optimizer.SGD(1e-9, parameters=[rate])

    @paddle.jit.to_static(full_graph=True)
    def step(iterations):
        powers = [rate * 1]
        for _ in range(iterations):
            powers.append(powers[-1] * rate)
        (powers[-1] + powers[1]).backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)

    expected = 1.001
    for iterations in (3, 1500, 2):
        step(paddle.to_tensor(iterations))
        expected -= 1e-9 * ((iterations + 1) * expected**iterations + 2 * expected)
        assert float(rate) == pytest.approx(expected, abs=1e-11)
    with pytest.raises(IndexError, match="element 1 of a tensor array of length 1"):
        step(paddle.to_tensor(0))
    assert float(rate) == pytest.approx(expected, abs=1e-11)


def test_a_scalar_from_the_host_may_repeat_and_change():
    scale = compiled(lambda x, factor: x * factor, TensorType(paddle.float32, (2,)), TensorType(paddle.float32, ()))
    factors = [2.0, 2.0, 2.0, 3.0, 3.0, 2.0]
    assert [scale(paddle.ones([2]), paddle.to_tensor(f, place="cpu")).tolist()[0] for f in factors] == factors


def test_sizes_may_vary_and_depend_on_data():
    function = compiled(lambda x: paddle.sort(x[x > 0]) * 2, TensorType(paddle.float32, (fresh_symbol(),)))
    for given, expected in [([3.0, -1.0, 1.0], [2, 6]), ([-1.0, -2.0], []), ([5.0, 4.0, 1.0], [2, 8, 10])]:
        assert function(paddle.to_tensor(given)).tolist() == expected


def test_sizes_that_do_not_fit_raise():
    types = [TensorType(paddle.float32, (fresh_symbol(), fresh_symbol())) for _ in range(2)]
    with pytest.raises(ValueError, match="multipl"):
        compiled(P.matmul, *types)(paddle.ones([2, 3]), paddle.ones([4, 2]))


def test_the_last_of_several_writers_wins():
    x = paddle.scatter(paddle.zeros([3]), paddle.to_tensor([1, 1, 0, 1]), paddle.to_tensor([1.0, 2.0, 3.0, 4.0]))
    assert x.tolist() == [3, 4, 0]


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork")
def test_loader_workers_stay_off_the_device():
    class Squares(paddle.io.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return paddle.full([100], index) ** 2

    batches = list(paddle.io.DataLoader(Squares(), batch_size=2, num_workers=1))
    assert [(batch.place.name, batch[:, 0].tolist()) for batch in batches] == [(XLA, [0, 1]), (XLA, [4, 9])]


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_a_cast_to_half_precision_rounds_also_between_fused_operations(half):
    there_and_back = compiled(lambda x: (x * 2).astype(half).astype("float32") / 2, TensorType(paddle.float32, (2,)))
    assert there_and_back(paddle.to_tensor([1 + 2**-12, 3.0])).tolist() == [1, 3]


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_products_of_half_precision_add_up_in_float32(half):
    """A sum kept in 16 bits would stop growing at 2,048 or sooner."""
    x = paddle.ones([8, 4096], half)
    assert set((x @ x.t()).astype("float32").numpy().flat) == {4096}
    images, weight = paddle.ones([16, 256, 19, 19], half), paddle.ones([8, 256, 4, 4], half)
    weight.stop_gradient = False
    out = F.conv2d(images, weight)
    out.backward()
    for result in (out, weight.grad):
        assert result.dtype == x.dtype and set(result.astype("float32").numpy().flat) == {4096}


def test_the_deterministic_flag_makes_scattered_sums_repeat():
    index, rows = paddle.randint(0, 3, [20_000]), paddle.randn([20_000, 8])
    paddle.set_flags({"FLAGS_cudnn_deterministic": True})
    try:
        sums = [paddle.index_add(paddle.zeros([3, 8]), index, 0, rows).numpy() for _ in range(5)]
    finally:
        paddle.set_flags({"FLAGS_cudnn_deterministic": False})
    assert len({total.tobytes() for total in sums}) == 1
    expected = [rows.numpy()[index.numpy() == row].sum(0, "float64") for row in range(3)]
    np.testing.assert_allclose(sums[0], expected, atol=1e-2)


def test_float32_products_keep_every_bit():
    x = paddle.full([128, 128], 1 + 2**-20)
    assert np.array_equal((x @ paddle.eye(128)).numpy(), np.full((128, 128), 1 + 2**-20, "float32"))
    images, weight = paddle.full([8, 64, 8, 8], 1 + 2**-20), paddle.eye(64).reshape([64, 64, 1, 1])
    assert np.array_equal(F.conv2d(images, weight).numpy(), np.full((8, 64, 8, 8), 1 + 2**-20, "float32"))


@needs_gpu
def test_tensors_move_by_paddles_names_for_gpus():
    assert paddle.is_compiled_with_cuda() and XLA in paddle.device.get_available_device()
    paddle.set_device("cpu")
    x = paddle.to_tensor([1.0, 2.0])
    for moved in (x.cuda(), x.to("gpu"), x.to("cuda:0"), paddle.to_tensor([1.0, 2.0], place=paddle.CUDAPlace(0))):
        assert moved.place == paddle.CUDAPlace(0) and moved.place.is_gpu_place() and moved.device == "cuda:0"
        assert (moved * 2).cpu().tolist() == [2, 4]
    with pytest.raises(ValueError, match="is not available: the last GPU is"):
        paddle.CUDAPlace(paddle.device.cuda.device_count())


@needs_gpu
def test_a_gpu_describes_itself_and_counts_its_memory():
    cuda, size = paddle.device.cuda, 64 << 20
    properties = cuda.get_device_properties()
    assert properties.name == cuda.get_device_name() != "" and properties.major == cuda.get_device_capability()[0] > 0
    before = cuda.memory_allocated()
    held = paddle.ones([size // 4]) + 1
    cuda.synchronize()
    assert before + size <= cuda.memory_allocated() <= cuda.memory_reserved() <= properties.total_memory
    del held
    cuda.synchronize()
    assert cuda.memory_allocated() < before + size <= cuda.max_memory_allocated() <= cuda.max_memory_reserved()


@needs_gpu
def test_running_out_of_a_gpus_memory_leaves_the_weights_as_they_were():
    x, too_many = paddle.ones([4]) + 1, paddle.device.cuda.get_device_properties().total_memory
    with pytest.raises(MemoryError):
        float(paddle.cumsum(paddle.tile(x, [too_many // 4]))[-1])

    def with_a_huge_square(cells, others):
        square = paddle.tile(cells[0], [1 << 17]).unsqueeze(1) + paddle.arange(1 << 19, dtype="float32")
        return [cells[0] + (square @ square).sum()]

    wasteful = FusedUpdate(with_a_huge_square)
    with pytest.raises(MemoryError):
        wasteful([x], [])
    assert (x * 2).tolist() == [4] * 4
