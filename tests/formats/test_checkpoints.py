import argparse
import collections
import datetime
import decimal
import errno
import io
import optparse
import os
import pathlib
import pickle
import tracemalloc
import types

import numpy as np
import pytest
from support.paddle_files import FOLDER, SUFFIXES

import oarlock as paddle
from oarlock import nn, static
from oarlock.formats import checkpoints
from oarlock.formats.errors import FormatError


def training():
    model = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1D(6), nn.Tanh(), nn.Linear(6, 2))
    schedule = paddle.optimizer.lr.StepDecay(0.05, step_size=2, gamma=0.5)
    return model, paddle.optimizer.Adam(schedule, epsilon=1e-4, parameters=model.parameters())


def step(model, optimizer, arrays):
    nn.functional.mse_loss(model(paddle.to_tensor(arrays["in0"])), paddle.to_tensor(arrays["in1"])).backward()
    optimizer.step()
    optimizer.clear_grad()


def resumed(prefix):
    with paddle.utils.unique_name.guard():
        model, optimizer = training()
    model.set_state_dict(paddle.load(f"{prefix}.pdparams"))
    optimizer.set_state_dict(paddle.load(f"{prefix}.pdopt"))
    return model, optimizer


@pytest.mark.parametrize("kind", SUFFIXES)
def test_training_resumes_from_paddles_checkpoint_and_from_ours(kind, tmp_path):
    arrays = np.load(FOLDER / kind / "checkpoint.npz")
    model, optimizer = resumed(FOLDER / kind / "checkpoint")
    step(model, optimizer, arrays)
    for key, value in model.state_dict().items():
        np.testing.assert_allclose(value.numpy(), arrays[f"after.{key}"], rtol=1e-3, atol=1e-4)
    paddle.save(model.state_dict(), tmp_path / "模型.pdparams")
    paddle.save(optimizer.state_dict(), tmp_path / "模型.pdopt")
    twin, twin_optimizer = resumed(tmp_path / "模型")
    step(model, optimizer, arrays)
    step(twin, twin_optimizer, arrays)
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy())


def saved(item, **options):
    stream = io.BytesIO()
    paddle.save(item, stream, **options)
    return stream.getvalue()


def loaded(data, **options):
    return paddle.load(io.BytesIO(data), **options)


def test_files_have_paddles_layouts():
    layer = nn.Linear(2, 3)
    plain = pickle.loads(saved(layer.state_dict()))
    assert plain.pop("StructuredToParameterName@@") == {"weight": layer.weight.name, "bias": layer.bias.name}
    np.testing.assert_array_equal(plain["weight"], layer.weight.numpy())
    name, array = pickle.loads(saved({"epoch": 3, "w": layer.weight}))["w"]
    assert (name, array.shape) == (layer.weight.name, (2, 3))
    assert pickle.loads(saved(layer.weight.T))[1].flags.c_contiguous
    assert pickle.loads(saved(paddle.ones([1], "bfloat16")))[1].tolist() == [0x3F80]


@pytest.mark.parametrize("protocol", [2, 3, 4])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "bool", "int64", "complex64"])
def test_nested_objects_round_trip(protocol, dtype):
    others = [1, -(2**70), 2.5, "é", b"", b"\xff", None, True, {1, 2}, 1j, (), np.float32(3), np.dtype("int8")]
    tensors = [paddle.ones(shape).astype(dtype) for shape in ([], [0, 2], [300, 2])]
    back = loaded(saved({"others": others, "tensors": collections.OrderedDict(all=tensors)}, protocol=protocol))
    assert back["others"] == others
    for ours, theirs in zip(tensors, back["tensors"]["all"], strict=True):
        assert (theirs.name, theirs.dtype) == (ours.name, ours.dtype)
        np.testing.assert_array_equal(theirs.numpy(), ours.numpy(), strict=True)


@pytest.mark.parametrize("protocol", range(6))
def test_plain_pickles_of_arrays(protocol):
    array = np.arange(6, dtype="float32").reshape(2, 3)
    back = loaded(pickle.dumps([array.T, np.array(["a", "bc"]), np.array([1, None])], protocol))
    np.testing.assert_array_equal(back[0].numpy(), array.T)
    assert (back[1].tolist(), back[2].tolist()) == (["a", "bc"], [1, None])


def test_other_byte_order_and_return_numpy():
    back = loaded(pickle.dumps(np.arange(3, dtype=">i4"), 4), return_numpy=True)
    back += 1
    assert back.tolist() == [1, 2, 3]


def test_large_arrays_are_cut_for_old_protocols(monkeypatch):
    monkeypatch.setattr(checkpoints, "_MOST_PIECE_BYTES", 16)
    data = saved({"w": paddle.arange(10.0).reshape([2, 5])}, protocol=2)
    assert pickle.loads(data)["UnpackBigParamInfor@@"]["w"]["slices"] == ["w@@.0", "w@@.1", "w@@.2"]
    assert loaded(data)["w"].tolist() == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]


def test_binary_format():
    assert loaded(saved(paddle.to_tensor([[1, 2]]), use_binary_format=True)).tolist() == [[1, 2]]


class Call:
    def __init__(self, *reduction):
        self.reduction = reduction

    def __reduce__(self):
        return self.reduction


def test_loading_runs_no_code(tmp_path):
    folder = str(tmp_path / "made")
    with pytest.raises(FormatError, match=r"mkdir.*trusted=True"):
        loaded(pickle.dumps(Call(os.mkdir, (folder,))))
    with pytest.raises(FormatError, match="evaluate Python code"):
        loaded(pickle.dumps(Call(eval, (f"__import__('os').mkdir({folder!r})", {}))))
    assert not os.path.exists(folder)
    assert loaded(pickle.dumps(Call(eval, ("data", {"data": np.ones(2)})))).tolist() == [1, 1]


@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.parametrize("protocol", [2, 4])
def test_paddles_own_objects_load_as_data(protocol, trusted):
    found = paddle.load(FOLDER / "pir" / f"objects_protocol_{protocol}.pdparams", trusted=trusted)
    assert found["dtypes"] == [paddle.float32, paddle.bfloat16, paddle.bfloat16]
    assert (found["legacy"], found["device"], found["w"].tolist()) == ([paddle.float16, paddle.int64], "cuda:1", [1, 1])
    draws = []
    for _ in range(2):
        paddle.set_rng_state(found["rng"])
        draws.append(paddle.rand([2]).tolist())
    assert draws[0] == draws[1]


PLAIN_DATA = [
    collections.Counter("aab"),
    collections.defaultdict(list, a=[1]),
    collections.defaultdict(int),
    collections.deque([1, 2], maxlen=3),
    argparse.Namespace(rate=0.1, kind=float, folder=pathlib.Path("runs/a")),
    types.SimpleNamespace(steps=range(1, 9, 2), rows=slice(None, 3), raw=bytearray(b"\xff")),
    datetime.datetime(2020, 2, 29, 1, 2, tzinfo=datetime.UTC),
    [datetime.date(2020, 1, 2), datetime.time(3, 4), datetime.timedelta(1, 2), decimal.Decimal("0.10")],
    [paddle.float16, paddle.uint16],
]


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("item", PLAIN_DATA, ids=lambda item: type(item).__name__)
def test_plain_data_round_trips(item, protocol):
    back = loaded(saved([item], protocol=protocol))[0]
    assert (back, repr(back)) == (item, repr(item))


def test_tensors_and_shapes_inside_plain_data_come_back():
    x = paddle.ones([2])
    history = collections.defaultdict(list, loss=collections.deque([x]))
    back = loaded(saved(argparse.Namespace(history=history, shape=x.shape, count=x.size)))
    assert (back.history["loss"][0].tolist(), back.history["other"], back.shape, back.count) == ([1, 1], [], [2], 2)


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        (collections.defaultdict(os.getcwd), "getcwd.*trusted=True"),
        (collections.defaultdict(range), "factory must be a plain type"),
        (Call(getattr, (range, "mro")), r"range\.mro.*trusted=True"),
        (Call(list, (range(2**50),)), "expected a tuple"),
        (Call(bytearray, (2**50,)), "expected a bytes"),
    ],
)
def test_plain_data_holds_no_function_and_no_bomb(item, cause):
    with pytest.raises(FormatError, match=cause):
        loaded(pickle.dumps(item))


def test_other_classes_need_consent(monkeypatch):
    data = saved({"options": optparse.Values({"rate": 0.1}), "w": paddle.ones([1])})
    with pytest.raises(pickle.UnpicklingError, match=r"optparse\.Values"):
        loaded(data)
    assert loaded(data, trusted=True)["w"].tolist() == [1]
    monkeypatch.setenv("OARLOCK_TRUST_PICKLES", "1")
    assert loaded(data)["options"].rate == 0.1


def doubling(depth):
    item = ()
    for _ in range(depth):
        item = (item, item)
    return item


BAD_PICKLES = {
    "declares": b"\x80\x04\x8e" + (2**50).to_bytes(8, "little"),
    "is called": pickle.dumps(Call(np.ndarray, ((2**40,),))),
    "comes with": pickle.dumps(Call(*np.ones(1).__reduce__()[:2], (1, (2**30,), np.dtype("O"), False, []))),
    "nest deeper": b"\x80\x04)" + b"\x85" * 5000 + b".",
    "contain themselves": b"\x80\x04]\x94h\x00a.",
    "key is too large": b"\x80\x02}" + pickle.dumps(doubling(60), 2)[2:-1] + b"Ns.",
    "git-lfs": b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n",
    "web page": b"\n<!DOCTYPE html><html><body>404</body></html>",
    "zip archive": b"PK\x03\x04",
    "empty": b"",
    "truncated": (FOLDER / "pir" / "checkpoint.pdparams").read_bytes()[:500],
}


@pytest.mark.parametrize("cause", BAD_PICKLES)
def test_bad_files_name_the_file_and_the_cause(cause, tmp_path):
    (tmp_path / "bad.pdparams").write_bytes(BAD_PICKLES[cause])
    with pytest.raises(FormatError, match=rf"bad\.pdparams: .*{cause}"):
        paddle.load(tmp_path / "bad.pdparams")


def test_a_huge_memo_index_and_shared_tuples_cost_nothing():
    assert loaded(b"\x80\x02K\x07r\xff\xff\xff\x7f.") == 7
    assert len(loaded(pickle.dumps(doubling(60)))) == 2


def test_a_full_disk_leaves_the_previous_checkpoint(tmp_path, monkeypatch):
    path = tmp_path / "w.pdparams"
    paddle.save(paddle.ones([2]), path)

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*w\.pdparams"):
        paddle.save(paddle.zeros([2]), path)
    assert paddle.load(path).tolist() == [1, 1]
    assert os.listdir(tmp_path) == ["w.pdparams"]


def test_saving_and_loading_make_one_copy_at_most(tmp_path):
    size = 2**22
    state = {str(number): paddle.to_tensor(np.ones(size // 4, "float32")) for number in range(4)}
    for action in (lambda: paddle.save(state, tmp_path / "w"), lambda: paddle.load(tmp_path / "w")):
        tracemalloc.start()
        action()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 1.15 * 4 * size


def test_misuse_is_explained(tmp_path):
    with pytest.raises(ValueError, match="state_dict"):
        paddle.save(nn.Linear(1, 1), tmp_path / "layer")
    with pytest.raises(ValueError, match="protocol"):
        paddle.save({}, tmp_path / "w", protocol=5)
    with pytest.raises(ValueError, match="no file name"):
        paddle.save({}, f"{tmp_path}/")
    with pytest.raises(ValueError, match="no file or saved model"):
        paddle.load(tmp_path / "absent.pdparams")


def test_static_program_resumes(tmp_path):
    main, startup, executor = static.Program(), static.Program(), static.Executor()
    with static.program_guard(main, startup):
        loss = nn.Linear(2, 1)(static.data("x", [None, 2])).square().mean()
        paddle.optimizer.Adam(0.1).minimize(loss)

    def losses():
        return [float(executor.run(main, {"x": np.ones((3, 2), "float32")}, [loss])[0]) for _ in range(3)]

    with static.scope_guard(static.Scope()):
        executor.run(startup)
        losses()
        static.save(main, tmp_path / "run")
        expected = losses()
    names = {parameter.name for parameter in main.all_parameters()}
    assert pickle.loads((tmp_path / "run.pdparams").read_bytes()).keys() == names
    with static.scope_guard(static.Scope()):
        executor.run(startup)
        static.load(main, tmp_path / "run", executor)
        assert losses() == expected
        static.set_program_state(main, static.load_program_state(tmp_path / "run.pdparams"))
        assert losses() == expected
    paddle.save({}, tmp_path / "other.pdparams")
    with pytest.raises(FormatError, match="lacks the variables"):
        static.load(main, tmp_path / "other")


def training_program(rate):
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup):
        weight = static.create_parameter([], "float32", "w", default_initializer=paddle.nn.initializer.Constant(1.0))
        paddle.optimizer.SGD(0.5)  # as in Paddle, only an optimizer that is used takes a number
        optimizer = paddle.optimizer.SGD(rate)
        optimizer.minimize(weight * 2)
    static.Executor().run(startup)
    return main, optimizer


def test_learning_rates_are_saved_where_paddle_looks_for_them(tmp_path):
    cases = [(0.1, ".pdopt"), (paddle.optimizer.lr.StepDecay(0.1, 1), ".pdparams"), (0.1, ".pdopt")]
    with paddle.utils.unique_name.guard(), static.scope_guard(static.Scope()):
        for number, (rate, suffix) in enumerate(cases):
            static.save(training_program(rate)[0], tmp_path / "run")
            assert static.load_program_state(tmp_path / "run").keys() == {"w", f"learning_rate_{number}"}
            saved = pickle.loads((tmp_path / f"run{suffix}").read_bytes())[f"learning_rate_{number}"]
            np.testing.assert_array_equal(saved, np.float32(0.1), strict=True)


@pytest.mark.parametrize(
    ("saved", "rate"), [({"learning_rate_0": 0.25}, 0.25), ({"learning_rate_0": 0.1}, 0.1), ({}, 0.1)]
)
def test_a_saved_learning_rate_is_restored(saved, rate, tmp_path):
    for suffix, state in ((".pdparams", {"w": 3.0}), (".pdopt", saved)):
        arrays = {name: np.array(value, "float32") for name, value in state.items()}
        (tmp_path / f"run{suffix}").write_bytes(pickle.dumps(arrays))
    with paddle.utils.unique_name.guard(), static.scope_guard(static.Scope()):
        main, optimizer = training_program(0.1)
        static.load(main, tmp_path / "run")
        static.Executor().run(main)
        assert optimizer.get_lr() == rate
        assert float(main.state_dict()["w"]) == pytest.approx(3 - 2 * rate)
