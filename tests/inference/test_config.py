import pytest

from oarlock import inference


@pytest.mark.filterwarnings("error")
def test_a_thread_count_that_will_not_be_used_warns(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    config = inference.Config()
    config.set_cpu_math_library_num_threads(3)
    with pytest.warns(UserWarning, match=r"3 threads, not 10.*OMP_NUM_THREADS"):
        config.set_cpu_math_library_num_threads(10)
