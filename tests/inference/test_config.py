import pytest

from oarlock import inference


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


def test_the_settings_of_other_devices_have_paddles_defaults():
    config = inference.Config()
    assert (config.gpu_device_id(), config.memory_pool_init_size_mb(), config.shape_range_info_path()) == (0, 100, "")
    assert config.tensorrt_precision_mode() == inference.PrecisionType.Float32
    assert config.cpu_math_library_num_threads() == 1
    assert inference.get_trt_runtime_version() == (0, 0, 0)


@pytest.mark.parametrize(
    ("method", "arguments", "words"),
    [
        ("set_trt_dynamic_shape_info", [{}, {}, {}], "TensorRT"),
        ("enable_openvino_engine", [], "OpenVINO"),
        ("enable_ipu", [], "other devices"),
        ("switch_ir_debug", [], "FLAGS_print_ir"),
        ("enable_save_optim_model", [True], "oarlock compile"),
        ("enable_profile", [], "OARLOCK_PROFILE"),
    ],
)
def test_what_the_predictor_cannot_do_is_refused(method, arguments, words):
    with pytest.raises(NotImplementedError, match=words):
        getattr(inference.Config(), method)(*arguments)


def test_a_copy_has_its_own_list_of_passes():
    config = inference.Config()
    config.pass_builder().set_passes(["a", "b"])
    twin = inference.Config(config)
    twin.pass_builder().delete_pass("a")
    twin.pass_builder().insert_pass(0, "c")
    assert [each.pass_builder().all_passes() for each in (config, twin)] == [["a", "b"], ["c", "b"]]
