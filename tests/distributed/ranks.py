"""What the tests run on each rank. The scenarios that train also run alone, on the whole batch."""

import contextlib
import os
import pickle
import signal
import sys
from pathlib import Path

import numpy as np
from distributed import exchanges, hybrid

import oarlock as paddle
from oarlock import distributed as dist
from oarlock import nn
from oarlock.nn import functional as F

BATCH, STEPS = 8, 3


def share(array):
    return paddle.to_tensor(np.array_split(array, dist.get_world_size())[dist.get_rank()])


def arrays(layer):
    return {name: tensor.numpy() for name, tensor in layer.state_dict().items()}


def network():
    paddle.seed(dist.get_rank())  # DataParallel must hand out rank 0's weights
    layers = nn.Conv2D(2, 4, 3), nn.BatchNorm2D(4), nn.Tanh(), nn.Flatten(), nn.Linear(36, 3)
    plain = nn.Sequential(*layers)
    return plain if dist.get_world_size() == 1 else nn.SyncBatchNorm.convert_sync_batchnorm(plain)


def samples(count):
    rng = np.random.default_rng(0)
    return rng.normal(3, 2, (count, 2, 5, 5)).astype("float32"), rng.integers(0, 3, (count, 1))


def train(mode):
    net = network()
    model = paddle.DataParallel(paddle.jit.to_static(net) if mode == "model" else net, comm_buffer_size=1e-4)
    optimizer = paddle.optimizer.Momentum(0.1, parameters=model.parameters())

    def step(x, y):
        if mode == "accumulate":
            with model.no_sync():
                F.cross_entropy(model(x * 2), y).backward()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
        optimizer.clear_grad()

    step = paddle.jit.to_static(step, full_graph=True) if mode == "step" else step
    for x, y in zip(*[np.split(array, STEPS) for array in samples(BATCH * STEPS)]):
        step(share(x), share(y))
    return arrays(model)


def fit(folder):
    model = paddle.Model(network())
    optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())
    model.prepare(optimizer, nn.CrossEntropyLoss(), paddle.metric.Accuracy())
    data, odd = (paddle.io.TensorDataset([*map(paddle.to_tensor, samples(count))]) for count in (2 * BATCH, 11))
    each = BATCH // dist.get_world_size()
    model.fit(data, batch_size=each, epochs=2, shuffle=False, verbose=0, save_dir=folder / f"rank{dist.get_rank()}")
    (predictions,) = model.predict(odd, batch_size=each, stack_outputs=True, verbose=0)
    return arrays(model.network) | model.evaluate(odd, batch_size=each, verbose=0) | {"predictions": predictions}


def training(folder):
    return {mode: train(mode) for mode in ("eager", "model", "step", "accumulate")} | {"fit": fit(folder)}


def collectives():
    rank, found = dist.get_rank(), {}

    def own(dtype="float32"):
        return paddle.to_tensor([[1 + rank, 5 - rank]]).astype(dtype).T

    for op in dist.ReduceOp:
        dist.all_reduce(found.setdefault(op.name, own()), op).wait()
    for dtype in ("float16", "bfloat16", "int64", "complex64"):
        dist.all_reduce(found.setdefault(dtype, own(dtype)))
    dist.reduce(found.setdefault("reduce", own()), dst=1)
    dist.broadcast(found.setdefault("broadcast", own()), src=1)
    dist.all_gather(parts := [], own())
    dist.all_gather_object(objects := [], {"rank": rank})
    dist.broadcast_object_list(chosen := [rank], src=1)
    dist.barrier()

    @paddle.jit.to_static(full_graph=True)
    def alike_on_rank_zero(a):
        first, second = a.clone(), a.clone() if rank == 0 else a * 2
        dist.all_reduce(first)
        dist.all_reduce(second)
        dist.all_reduce(a.clone())
        return first + second if rank == 0 else second

    found |= {"all_gather": paddle.stack(parts), "unmerged": alike_on_rank_zero(own())}
    numbers = {name: tensor.astype("float32").numpy().ravel().tolist() for name, tensor in found.items()}
    return numbers | {"objects": objects, "chosen": chosen}


class Branches(nn.Layer):
    def __init__(self):
        super().__init__()
        self.weights = nn.ParameterList([paddle.create_parameter([1], "float32") for _ in range(3)])

    def forward(self, x):
        return (self.weights[dist.get_rank()] * x).sum()


def unused_parameters(finds):
    model = paddle.DataParallel(Branches(), find_unused_parameters=finds)
    model(paddle.to_tensor([4.0 + 2 * dist.get_rank()])).backward()
    return [None if weight.grad is None else float(weight.grad) for weight in model.parameters()]


def buckets_under_way_in_backward():
    """How many there are when backward reaches the first of two layers."""
    net, counts = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), []
    model = paddle.DataParallel(net, comm_buffer_size=1e-6)
    hidden = net[0](paddle.ones([2]))
    hidden.register_hook(lambda grad: counts.append(len(model._averaging._reduction._under_way)))
    net[1](hidden).sum().backward()
    return counts


def gradient_of_a_parameter_added_later():
    model = paddle.DataParallel(nn.ParameterList())
    model._layers.append(weight := paddle.create_parameter([1], "float32"))
    model.init_reducer()
    (weight * (4 + 2 * dist.get_rank())).backward()
    return float(weight.grad)


def on_two(folder):
    found = {"training": training(folder), "collectives": collectives(), "unused": unused_parameters(True)}
    with contextlib.suppress(RuntimeError):
        found["unexpected"] = unused_parameters(False)
    found["under way"] = buckets_under_way_in_backward()
    found |= {"added later": gradient_of_a_parameter_added_later(), "machines": dist.fleet.node_num()}
    found["threads"] = int(os.environ["OMP_NUM_THREADS"])
    found |= {name: hybrid.train(**options) for name, options in hybrid.ON_TWO.items()}
    found |= {"group sharded": hybrid.train_group_sharded(folder), "random": hybrid.random_draws()}
    found |= {"timings": hybrid.timings(), "checkpoint": hybrid.saved_and_loaded(folder)}
    report(folder, found | {"overflow": hybrid.step_with_overflow_on_rank_one()})


def on_four(folder):
    found = exchanges.everything() | {"grid": hybrid.place_in_grid()}
    report(folder, found | {name: hybrid.train(**options) for name, options in hybrid.ON_FOUR.items()})
    exchanges.wait_in_vain(folder)


def report(folder, found):
    (folder / f"{dist.get_rank()}.pickle").write_bytes(pickle.dumps(found))
    dist.barrier()


def fail(folder, how):
    """Rank 1 fails while rank 0 keeps communicating and saving."""
    weight = paddle.zeros([100_000])
    for step in range(1_000_000):
        if dist.get_rank() == 0:
            paddle.save({"weight": weight + step}, str(folder / "last.pdparams"))
        elif step == 3 and how == "raise":
            raise ValueError("bad batch on this rank")
        elif step == 3 and how == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif step == 3 and how == "exit":
            sys.exit(0)
        dist.all_reduce(weight[:1] if (step, dist.get_rank(), how) == (3, 1, "mismatch") else weight)


if __name__ == "__main__":
    where, what = Path(sys.argv[1]), sys.argv[2]
    if what == "early" and dist.get_rank() == 1:
        raise ValueError("bad configuration on this rank")
    dist.init_parallel_env()
    {"two": on_two, "four": on_four}.get(what, lambda folder: fail(folder, what))(where)
