import pickle
from types import SimpleNamespace

import pytest

import oarlock as paddle
from oarlock.compiler.backends.xla import discovery
from oarlock.device import streams
from oarlock.device.generators import default_cpu_generator


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(discovery, "gpus", list)


@pytest.fixture
def gpu(monkeypatch):
    """A stand-in for JAX's device, which counts how often its work is waited for."""
    figures = {"bytes_limit": 100, "bytes_in_use": 30, "peak_bytes_in_use": 40, "pool_bytes": 64, "peak_pool_bytes": 64}
    fake = SimpleNamespace(device_kind="Fake", compute_capability="7.5", memory_stats=lambda: figures, waits=[])
    monkeypatch.setattr(discovery, "gpus", lambda: [fake])
    monkeypatch.setattr(discovery, "jax_device", lambda name: fake)
    monkeypatch.setattr(discovery, "wait_for_device", fake.waits.append)
    return fake


def draw():
    return paddle.rand([3]).tolist()


def test_a_state_brings_back_the_same_draws(tmp_path):
    generator = default_cpu_generator()
    paddle.save({"cpu": generator.get_state()}, tmp_path / "random.pth")
    first = draw()
    assert draw() != first
    generator.set_state(paddle.load(tmp_path / "random.pth", return_numpy=True)["cpu"])
    assert draw() == first
    with pytest.raises(ValueError, match="int64 scalar"):
        generator.set_state(paddle.ones([2]))


def test_every_generator_is_the_default_one():
    generator = paddle.Generator("cpu")
    assert generator is paddle.seed(5) is default_cpu_generator()
    number, first = generator.random(), draw()
    paddle.cuda.manual_seed_all(generator.initial_seed())
    assert (generator.random(), draw()) == (number, first)
    assert 0 <= number < 2**64
    assert generator.seed() == generator.initial_seed() != 5


def test_registered_states_advance_separately():
    generator = paddle.seed(1)
    start, home = generator.get_state(), generator.get_state_index()
    expected = [draw(), draw()]
    generator.set_state(start)
    assert draw() == expected[0]
    other = generator.register_state_index(start)
    assert (generator.get_state_index(), draw()) == (other, expected[0])
    for index in (home, other):
        generator.set_state_index(index)
        assert draw() == expected[1]
    generator.set_state_index(home)
    with pytest.raises(ValueError, match="no random state"):
        generator.set_state_index(other + 1)


def test_a_gpu_has_a_random_state(gpu):
    states, first = paddle.get_cuda_rng_state(), draw()
    paddle.set_cuda_rng_state(states)
    assert draw() == first
    with pytest.raises(ValueError, match="each of the 1 GPUs"):
        paddle.set_cuda_rng_state([])


def test_events_time_each_call_of_a_converted_function(monkeypatch):
    clock = iter([1.0, 1.25, 2.0, 2.5])
    monkeypatch.setattr(streams, "time", SimpleNamespace(perf_counter=lambda: next(clock)))
    start, end = paddle.device.Event(enable_timing=True), paddle.device.Event(enable_timing=True)

    @paddle.jit.to_static
    def timed(x):
        start.record()
        y = x + 1
        end.record()
        return y

    for milliseconds in (250, 500):
        timed(paddle.ones([2]))
        assert start.elapsed_time(end) == milliseconds
    with pytest.raises(RuntimeError, match="enable_timing"):
        start.elapsed_time(paddle.device.current_stream().record_event())


def test_a_guard_changes_the_current_stream():
    before, side = paddle.cuda.current_stream(), paddle.cuda.Stream()
    with pytest.raises(KeyError), paddle.cuda.stream(side):
        assert paddle.cuda.current_stream() is side
        side.wait_stream(before)
        raise KeyError
    assert paddle.cuda.current_stream() is before
    assert side.query()


def test_a_stream_waits_only_for_another_device(gpu):
    stream = paddle.device.cuda.Stream()
    event = stream.record_event()
    paddle.device.cuda.current_stream().wait_event(event)
    assert not gpu.waits
    paddle.device.Stream("cpu").wait_event(event)
    assert gpu.waits == [gpu]


def test_questions_about_a_gpu(gpu, capsys):
    assert paddle.cuda.mem_get_info(0) == (70, 100)
    assert (paddle.device.max_memory_allocated(), paddle.cuda.get_device_capability("cuda:0")) == (40, (7, 5))
    assert paddle.cuda.is_bf16_supported() and not paddle.cuda.is_bf16_supported(including_emulation=False)
    paddle.device.cuda.memory_summary()
    assert "gpu:0 reserved" in capsys.readouterr().out
    with pytest.raises(NotImplementedError, match="cannot be reset"):
        paddle.cuda.reset_peak_memory_stats()


@pytest.mark.parametrize(
    "name", ["Stream", "memory_allocated", "mem_get_info", "reset_max_memory_reserved", "vmm_compact", "ipc_collect"]
)
def test_without_a_gpu_questions_about_one_raise(no_gpu, name):
    with pytest.raises(ValueError, match="no GPU was found"):
        getattr(paddle.device.cuda, name)()


def test_answers_without_a_gpu(no_gpu):
    cuda = paddle.cuda
    assert (cuda.is_available(), cuda.is_initialized(), cuda.is_bf16_supported()) == (False, False, False)
    assert (cuda.device_count(), cuda.current_device(), paddle.get_cuda_rng_state()) == (0, 0, [])
    assert paddle.get_device(paddle.device.FloatTensor([1, 2])) == -1
    assert paddle.device.set_device(0) == paddle.CPUPlace()
    with pytest.raises(ValueError, match="no GPU was found"):
        cuda.set_device(0)
    with pytest.raises(RuntimeError, match="error 2"):
        cuda.check_error(2)
    assert (paddle.version.cuda(), paddle.version.hip, paddle.version.cuda_archs()) == ("False", None, [])


@pytest.mark.parametrize(
    ("arguments", "parts"),
    [
        (["cpu"], ("cpu", "cpu", None)),
        (["cuda", 1], ("cuda:1", "cuda", 1)),
        (["gpu"], ("gpu:0", "gpu", 0)),
        ([2], ("cuda:2", "cuda", 2)),
    ],
)
def test_device_names(arguments, parts):
    device = pickle.loads(pickle.dumps(paddle.device(*arguments)))
    assert (device, device.type, device.index) == parts


def test_a_guard_of_an_absent_device_changes_nothing(no_gpu):
    with pytest.raises(ValueError, match="not available"), paddle.device("cuda"):
        pass
    with paddle.device_guard("cpu"):
        assert paddle.get_default_device() == "cpu"
