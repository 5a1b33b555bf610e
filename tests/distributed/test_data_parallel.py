"""Two ranks over real MPI, on this machine."""

import sys

import numpy as np
import pytest
from distributed import ranks
from distributed.launching import needs_mpi, run

import oarlock as paddle
from oarlock import distributed as dist
from oarlock.core.platform.cores import usable_cores

pytestmark = needs_mpi


@pytest.mark.parametrize("mode", ["eager", "model", "step", "accumulate", "fit"])
def test_two_halves_train_like_one_whole_batch(on_two, mode, tmp_path):
    alone = ranks.fit(tmp_path) if mode == "fit" else ranks.train("accumulate" if mode == "accumulate" else "eager")
    first, second = (found["training"][mode] for found in on_two)
    assert list(first) == list(alone)
    for name, expected in alone.items():
        np.testing.assert_allclose(first[name], expected, rtol=1e-4, atol=1e-6, err_msg=name)
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)


def test_only_rank_zero_saves(on_two, folder):
    assert (folder / "rank0" / "final.pdparams").exists() and not (folder / "rank1").exists()


def test_collectives(on_two):
    shared = {"SUM": [3, 9], "MAX": [2, 5], "MIN": [1, 4], "PROD": [2, 20], "AVG": [1.5, 4.5], "broadcast": [2, 4]}
    shared |= {dtype: [3, 9] for dtype in ("float16", "bfloat16", "int64", "complex64")}
    shared |= {"all_gather": [1, 5, 2, 4], "objects": [{"rank": 0}, {"rank": 1}], "chosen": [1]}
    assert on_two[0]["collectives"] == shared | {"reduce": [1, 5], "unmerged": [8, 22]}
    assert on_two[1]["collectives"] == shared | {"reduce": [3, 9], "unmerged": [5, 13]}


def test_ranks_may_use_different_parameters_only_if_they_say_so(on_two):
    for found in on_two:
        assert found["unused"] == [2, 3, None] and "unexpected" not in found


def test_buckets_leave_while_backward_goes_on(on_two):
    assert on_two[0]["under way"] == [2]


def test_a_parameter_that_was_added_later_is_averaged_after_init_reducer(on_two):
    assert [found["added later"] for found in on_two] == [5, 5]


def test_fleet_counts_machines_and_times_collectives(on_two):
    kinds = "allreduce", "reduce", "broadcast", "allgather", "reduce_scatter"
    assert (on_two[1]["machines"], on_two[1]["timings"]) == (1, [f"{kind} of 20 bytes" for kind in kinds])


def test_ranks_share_out_the_cores(on_two):
    assert on_two[0]["threads"] == max(usable_cores() // 2, 1)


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


def test_paddles_launcher_sets_its_variables_and_keeps_logs(tmp_path):
    script, logs = tmp_path / "script.py", tmp_path / "logs"
    script.write_text(
        "import os\nprint('{PADDLE_TRAINER_ID}/{PADDLE_TRAINERS_NUM}/{PADDLE_RANK_IN_NODE}'.format(**os.environ))"
    )
    status, output = run("-m", "paddle.distributed.launch", "--nproc_per_node", 2, "--log_dir", logs, script)
    assert status == 0 and output.split() == ["0/2/0"]
    assert [(logs / f"workerlog.{rank}").read_text() for rank in range(2)] == ["0/2/0\n", "1/2/1\n"]


def test_spawn_runs_a_function_and_raises_its_error(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        """
import paddle, paddle.distributed as dist

def work(x):
    dist.init_parallel_env()
    dist.all_reduce(x)
    if dist.get_rank() == 1:
        raise KeyError(f"sum {int(x)}")

if __name__ == "__main__":
    try:
        dist.spawn(work, [paddle.to_tensor(4)], nprocs=2)
    except RuntimeError as error:
        print("caught", str(error).splitlines()[::len(str(error).splitlines()) - 1])
"""
    )
    status, output = run(script)
    assert status == 0 and """caught ['rank 1 failed:', "KeyError: 'sum 8'"]""" in output


def test_ranks_that_mpi_did_not_start_cannot_train_alone(monkeypatch):
    monkeypatch.setenv("PADDLE_TRAINER_ID", "1")
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "2")
    assert (dist.get_rank(), dist.get_world_size()) == (1, 2)
    for call in dist.init_parallel_env, dist.fleet.init, lambda: paddle.DataParallel(paddle.nn.Linear(1, 1)):
        with pytest.raises(RuntimeError, match="MPI did not start"):
            call()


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
