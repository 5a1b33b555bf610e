import pytest

from oarlock import inference


@pytest.mark.filterwarnings("error")
def test_a_thread_count_that_will_not_be_used_warns(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    config = inference.Config()
    config.set_cpu_math_library_num_threads(3)
    with pytest.warns(UserWarning, match=r"3 threads, not 10.*OMP_NUM_THREADS"):
        config.set_cpu_math_library_num_threads(10)


def test_a_config_reports_no_engine_that_it_lacks():
    config = inference.Config()
    config.use_optimized_model(True)
    config.exp_disable_mixed_precision_ops({"softmax"})
    assert not (config.tensorrt_dynamic_shape_enabled() or config.onednn_int8_enabled() or config.use_gpu())
    assert [config.Float32.value, config.Int8.value, config.Half.value, config.Bfloat16.value] == [0, 1, 2, 3]


def test_a_config_remembers_its_gpu(monkeypatch):
    monkeypatch.setattr("oarlock.compiler.backends.xla.discovery.gpus", lambda: ["first", "second"])
    config = inference.Config()
    config.enable_use_gpu(100, 1)
    assert (inference.Config(config).use_gpu(), config.gpu_device_id()) == (True, 1)
    with pytest.raises(NotImplementedError, match="not Half"):
        config.enable_use_gpu(100, 0, inference.Config.Half)
    config.disable_gpu()
    assert not config.use_gpu()
