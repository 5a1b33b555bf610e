"""Two ranks over real MPI, on this machine."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from distributed import ranks

import oarlock as paddle
from oarlock import distributed as dist
from oarlock.comm.launcher import allowed_cores

pytestmark = pytest.mark.skipif(not dist.is_available(), reason="needs the mpi extra")

TIMEOUT_SECONDS = 100


def run(*arguments):
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    command = [sys.executable, "-m", "oarlock", "run", *map(str, arguments)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as job:
        try:
            output, _ = job.communicate(timeout=TIMEOUT_SECONDS)
        finally:
            job.terminate()  # which mpiexec passes on to the ranks
    return job.returncode, output


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ranks")


@pytest.fixture(scope="module")
def results(folder):
    status, output = run("--nproc", 2, ranks.__file__, folder, "everything")
    assert status == 0, output
    return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(2)]


@pytest.mark.parametrize("mode", ["eager", "model", "step", "accumulate", "fit"])
def test_two_halves_train_like_one_whole_batch(results, mode, tmp_path):
    alone = ranks.fit(tmp_path) if mode == "fit" else ranks.train("accumulate" if mode == "accumulate" else "eager")
    first, second = (found["training"][mode] for found in results)
    assert list(first) == list(alone)
    for name, expected in alone.items():
        np.testing.assert_allclose(first[name], expected, rtol=1e-4, atol=1e-6, err_msg=name)
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)


def test_only_rank_zero_saves(results, folder):
    assert (folder / "rank0" / "final.pdparams").exists() and not (folder / "rank1").exists()


def test_collectives(results):
    shared = {"SUM": [3, 9], "MAX": [2, 5], "MIN": [1, 4], "PROD": [2, 20], "AVG": [1.5, 4.5], "broadcast": [2, 4]}
    shared |= {dtype: [3, 9] for dtype in ("float16", "bfloat16", "int64", "complex64")}
    shared |= {"all_gather": [1, 5, 2, 4], "objects": [{"rank": 0}, {"rank": 1}], "chosen": [1]}
    assert results[0]["collectives"] == shared | {"reduce": [1, 5], "unmerged": [8, 22]}
    assert results[1]["collectives"] == shared | {"reduce": [3, 9], "unmerged": [5, 13]}


def test_ranks_may_use_different_parameters_only_if_they_say_so(results):
    for found in results:
        assert found["unused"] == [2, 3, None] and "unexpected" not in found


def test_ranks_share_out_the_cores(results):
    assert results[0]["threads"] == max(len(allowed_cores()) // 2, 1)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raise", "ValueError: bad batch on this rank"),
        ("kill", "status 137"),
        ("exit", "but rank 1 has exited"),
        ("mismatch", "out of step"),
    ],
)
def test_a_failing_rank_ends_the_job(how, message, tmp_path):
    status, output = run("--nproc", 2, ranks.__file__, tmp_path, how)
    assert status != 0 and message in output
    assert set(paddle.load(str(tmp_path / "last.pdparams"), return_numpy=True)["weight"]) in ({2}, {3})


def test_a_rank_that_fails_before_joining_ends_the_job(tmp_path):
    status, output = run("--nproc", 2, ranks.__file__, tmp_path, "early")
    assert status != 0 and "bad configuration on this rank" in output


def test_paddles_launcher(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import paddle.distributed as d\nprint(f'{d.get_rank()} of {d.get_world_size()}')")
    status, output = run("-m", "paddle.distributed.launch", "--nproc_per_node", 2, script)
    assert status == 0 and "0 of 2" in output and "1 of 2" in output


def test_alone_collectives_change_nothing():
    dist.init_parallel_env()
    x = paddle.to_tensor([1.0, 2.0])
    dist.all_reduce(x, dist.ReduceOp.AVG)
    dist.broadcast(x, 0)
    dist.all_gather(parts := [], x)
    assert [part.tolist() for part in (x, *parts)] == [[1, 2], [1, 2]] and not dist.is_initialized()
    with pytest.raises(ValueError, match="rank 1 is not among"):
        dist.broadcast(x, 1)


def test_communicating_needs_joining_first(monkeypatch):
    monkeypatch.setenv("PMI_RANK", "1")
    monkeypatch.setenv("PMI_SIZE", "2")
    assert (dist.ParallelEnv().rank, dist.ParallelEnv().nranks) == (1, 2)
    with pytest.raises(RuntimeError, match="init_parallel_env"):
        dist.barrier()


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setenv("PMI_RANK", "0")
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(ImportError, match=r"oarlock\[mpi\]"):
        dist.init_parallel_env()
