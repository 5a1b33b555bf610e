"""Tensors of more bytes than MPI can count in 32 bits, between two ranks. It takes about 12 GB."""

from distributed.launching import needs_mpi, run

import oarlock as paddle
from oarlock import distributed as dist

LENGTH = (1 << 29) + 8


def marked(mark):
    x = paddle.zeros([LENGTH])
    x[0] = x[-1] = mark
    return x


def ends_after(exchange):
    exchange(x := marked(dist.get_rank() + 1.0))
    return float(x[0]), float(x[-1])


def on_two_ranks():
    dist.init_parallel_env()
    assert ends_after(dist.all_reduce) == (3, 3)
    assert ends_after(lambda x: dist.broadcast(x, 1)) == (2, 2)
    assert ends_after(lambda x: dist.recv(x, 0) if dist.get_rank() else dist.send(x, 1)) == (1, 1)
    dist.barrier()


@needs_mpi
def test_tensors_past_2_gib_travel():
    status, output = run("--nproc", 2, __file__)
    assert status == 0, output


if __name__ == "__main__":
    on_two_ranks()
