"""Collectives and messages on four ranks, of which 1 and 3 form a group."""

import sys

import oarlock as paddle
from oarlock import distributed as dist
from oarlock.comm import channel


def on_tensors(x, group):
    """`x` is [10 * rank, 10 * rank + 1]. Ranks outside the group keep their zeros."""
    rank = dist.get_rank()
    found = {name: paddle.zeros_like(x) for name in ("scatter", "reduce_scatter", "alltoall_single", "recv")}
    found |= {"all_reduce": x.clone(), "broadcast": x.clone(), "all_gather": paddle.zeros([4])}
    dist.all_reduce(found["all_reduce"], group=group)
    dist.stream.broadcast(found["broadcast"], 3, group)
    dist.stream.all_gather(found["all_gather"], x, group)
    dist.scatter(found["scatter"], [x, -x] if rank == 3 else None, 3, group)
    dist.reduce_scatter(found["reduce_scatter"], [x, 2 * x], dist.ReduceOp.MAX, group)
    dist.alltoall_single(found["alltoall_single"], x, group=group)
    dist.send(x, 4 - rank, group)
    dist.recv(found["recv"], 4 - rank, group)
    return found


def on_lists(x, group):
    rank = dist.get_rank()
    dist.gather(x, gathered := [], 3, group)
    dist.alltoall(swapped := [], [x, -x], group)
    uneven = paddle.zeros([{1: 3, 3: 1}.get(rank, 0)])
    dist.alltoall_single(uneven, x, *{1: ([1, 1], [1, 2]), 3: ([2, 0], [1, 0])}.get(rank, ()), group=group)
    dist.scatter_object_list(objects := [], ["a", "b"], 1, group)
    lists = {"gather": gathered, "alltoall": swapped, "uneven": [uneven]}
    return {name: [part.tolist() for part in parts] for name, parts in lists.items()} | {"objects": objects}


def around_the_ring(x):
    """All receive before they send, and wait in the opposite order."""
    after, before = (dist.get_rank() + 1) % 4, (dist.get_rank() - 1) % 4
    first, second = paddle.zeros([2]), paddle.zeros([2], "bfloat16")
    receipts = [dist.P2POp(dist.irecv, tensor, before) for tensor in (first, second)]
    sends = [dist.P2POp(dist.isend, tensor, after) for tensor in (x, (-x).astype("bfloat16"))]
    for task in reversed(dist.batch_isend_irecv(receipts + sends)):
        task.wait()
    dist.send_object_list([{"from": dist.get_rank()}], after)
    dist.recv_object_list(objects := [None], before)
    return [first.tolist(), second.astype("float32").tolist(), *objects]


def everything():
    channel.LONGEST_MESSAGE, longest = 8, channel.LONGEST_MESSAGE  # as a tensor of many GiB is cut up
    dist.all_reduce(long := paddle.arange(5.0))
    channel.LONGEST_MESSAGE = longest
    x, group = paddle.to_tensor([0.0, 1.0]) + 10 * dist.get_rank(), dist.new_group([3, 1])
    compiled = paddle.jit.to_static(on_tensors, full_graph=True)
    compiled(x + 1, group)
    modes = {"eager": on_tensors(x, group), "compiled": compiled(x, group)}
    assert paddle.jit.stats(compiled).replays, paddle.jit.explain(compiled)
    found = {mode: {name: tensor.tolist() for name, tensor in tensors.items()} for mode, tensors in modes.items()}
    return found | {"lists": on_lists(x, group), "ring": around_the_ring(x), "long": long.tolist()}


def wait_in_vain(folder):
    """Rank 3 exits. The others note the errors that they get for it and for each other."""
    rank, x = dist.get_rank(), paddle.zeros([1])
    if rank == 3:
        sys.exit(0)
    calls = {
        0: [lambda: dist.recv(x, 3), lambda: dist.send(x, 3), lambda: dist.recv(x, 2)],
        1: [lambda: dist.all_reduce(x, group=dist.new_group([1, 3]))],
        2: [lambda: dist.barrier(dist.new_group([0, 2]))],
    }
    with open(folder / f"{rank}.errors", "w") as errors:
        for call in calls[rank]:
            try:
                call()
            except RuntimeError as error:
                print(error, file=errors)
    dist.barrier(dist.new_group([0, 1, 2]))
