"""A small language model, trained under fleet. Alone it is made of plain layers, and sees the whole batch."""

import contextlib
import io

import numpy as np

import oarlock as paddle
from oarlock import distributed as dist
from oarlock import nn
from oarlock.distributed import fleet
from oarlock.distributed.fleet import meta_parallel, sequence_parallel
from oarlock.distributed.sharding import group_sharded_parallel, save_group_sharded_model
from oarlock.nn import functional as F

WORDS, WIDTH, HIDDEN, LENGTH, BATCH, STEPS = 8, 4, 6, 4, 4, 4
IGNORED = 1


class Plain(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm = nn.Embedding(WORDS, WIDTH), nn.LayerNorm(WIDTH)
        self.up, self.down, self.head = nn.Linear(WIDTH, HIDDEN), nn.Linear(HIDDEN, WIDTH), nn.Linear(WIDTH, WORDS)

    def forward(self, words, labels):
        x = self.embedding(words)
        logits = self.head(x + self.down(F.tanh(self.up(self.norm(x)))))
        return F.cross_entropy(logits, labels, ignore_index=IGNORED, reduction="none").mean()


class Split(nn.Layer):
    """`style` says what lies between the two linear layers: parts of the features, all of them, or a split sequence."""

    def __init__(self, style):
        super().__init__()
        self.style = style
        column, row = meta_parallel.ColumnParallelLinear, meta_parallel.RowParallelLinear
        self.embedding, self.norm = meta_parallel.VocabParallelEmbedding(WORDS, WIDTH), nn.LayerNorm(WIDTH)
        self.head = column(WIDTH, WORDS, has_bias=True, gather_output=False)
        self.loss = meta_parallel.ParallelCrossEntropy(ignore_index=IGNORED)
        if style == "sequence":
            column, row = sequence_parallel.ColumnSequenceParallelLinear, sequence_parallel.RowSequenceParallelLinear
        self.up = column(WIDTH, HIDDEN, has_bias=True, gather_output=style == "gathered")
        self.down = row(HIDDEN, WIDTH, input_is_parallel=style != "gathered")
        if style == "sequence":
            for parameter in self.norm.parameters():
                sequence_parallel.mark_as_sequence_parallel_parameter(parameter)
            sequence_parallel.register_sequence_parallel_allreduce_hooks(self, 1, False)

    def forward(self, words, labels):
        x = self.embedding(words)
        x = sequence_parallel.ScatterOp.apply(x) if self.style == "sequence" else x
        x = x + self.down(F.tanh(self.up(self.norm(x))))
        x = sequence_parallel.GatherOp.apply(x) if self.style == "sequence" else x
        return self.loss(self.head(x), labels).mean()


def load_first_weights(net, rank=0, ranks=1):
    rng = np.random.default_rng(1)
    for _, parameter in sorted(net.state_dict().items()):
        shape, axis = list(parameter.shape), getattr(parameter, "split_axis", 0)
        count = ranks if parameter.is_distributed else 1
        shape[axis] *= count
        parameter.set_value(np.split(rng.normal(size=shape).astype("float32"), count, axis)[rank % count])


def new_optimizer(net):
    """With so large an epsilon, Adam's steps show the gradients' scale."""
    return paddle.optimizer.AdamW(0.1, epsilon=0.1, parameters=net.parameters(), grad_clip=nn.ClipGradByGlobalNorm(0.5))


def run_steps(model, optimizer, replica=0, replicas=1, compiled=False):
    def step(words, labels):
        model(words, labels).backward()
        optimizer.step()
        optimizer.clear_grad()

    step = paddle.jit.to_static(step, full_graph=True) if compiled else step
    for batch in np.random.default_rng(2).integers(0, WORDS, (STEPS, 2, LENGTH, BATCH)):
        step(*map(paddle.to_tensor, np.split(batch, replicas, -1)[replica]))
    assert not compiled or paddle.jit.stats(step).replays, paddle.jit.explain(step)


def whole_weights(net):
    return {name: tensor.numpy() for name, tensor in net.full()}


def alone():
    net = Plain()
    load_first_weights(net)
    run_steps(net, new_optimizer(net))
    return whole_weights(net)


def set_up(**degrees):
    strategy = fleet.DistributedStrategy()
    strategy.hybrid_configs = {f"{axis}_degree": degree for axis, degree in degrees.items()}
    strategy.tensor_parallel_configs = {"tensor_init_seed": 5}
    fleet.init(is_collective=True, strategy=strategy)
    return fleet.get_hybrid_communicate_group()


def train(style="parts", compiled=False, **degrees):
    hcg = set_up(**degrees)
    net, group = Split(style), hcg.get_model_parallel_group()
    load_first_weights(net, group.rank, group.nranks)
    model, optimizer = fleet.distributed_model(net), fleet.distributed_optimizer(new_optimizer(net))
    _, replicas = hcg.create_fuse_group(["data", "sharding"])
    run_steps(model, optimizer, replicas.rank, replicas.nranks, compiled)
    moments = sum("moment1" in key for key in optimizer.state_dict())
    own = {name: parameter.numpy() for name, parameter in net.state_dict().items() if not parameter.is_distributed}
    return {"weights": whole_weights(net) | own, "moments": moments}


def train_group_sharded(folder):
    net = Plain()
    load_first_weights(net)
    model, optimizer, _ = group_sharded_parallel(net, new_optimizer(net), "os")
    run_steps(model, optimizer, dist.get_rank(), dist.get_world_size())
    save_group_sharded_model(model, str(folder / "sharded"), optimizer)
    return {"weights": whole_weights(net)}


def saved_and_loaded(folder):
    """A split model's weights, after a checkpoint has taken them to a new one."""
    group = set_up(mp=2).get_model_parallel_group()
    saved, loaded = Split("parts"), Split("parts")
    load_first_weights(saved, group.rank, group.nranks)
    dist.save_state_dict(saved.sharded_state_dict(), str(folder / "checkpoint"))
    dist.load_state_dict(loaded.sharded_state_dict(), str(folder / "checkpoint"))
    return {"weights": whole_weights(loaded)}


def place_in_grid():
    """For each axis: this rank's group, its position in that, the group's size and its first rank."""
    hcg, questions = set_up(dp=2, mp=2), ("rank", "world_size", "group_src_rank")
    found = {
        axis: [getattr(hcg, f"get_{axis}_parallel_group")().ranks]
        + [getattr(hcg, f"get_{axis}_parallel_{question}")() for question in questions]
        for axis in ("data", "model", "sharding", "sep")
    }
    groups = hcg.get_pipe_parallel_group(), hcg.get_dp_sep_parallel_group(), hcg.get_pp_mp_parallel_group()
    return found | {
        "others": [group.ranks for group in (*groups, hcg.get_check_parallel_group())],
        "pipeline": (hcg.get_stage_id(), hcg.get_pipe_parallel_world_size()),
        "mode": hcg.get_parallel_mode(),
        "worker": [hcg.get_global_rank(), fleet.worker_index(), fleet.local_rank(), dist.ParallelEnv().local_rank],
        "job": (fleet.worker_num(), fleet.is_first_worker(), fleet.get_hybrid_parallel_topology().world_size()),
        "files": fleet.util.get_file_shard(list("abcdef")),
    }


def random_draws():
    set_up(mp=2)
    weight = meta_parallel.ColumnParallelLinear(2, 2).weight
    with meta_parallel.get_rng_state_tracker().rng_state():
        own = float(paddle.rand([]))
    return {"shared": float(paddle.rand([])), "own": own, "weight": weight.tolist()}


def step_with_overflow_on_rank_one():
    set_up(sharding=2)
    net = nn.Linear(1, 1)
    model, optimizer = fleet.distributed_model(net), fleet.distributed_optimizer(new_optimizer(net))
    scaler, before = fleet.distributed_scaler(paddle.amp.GradScaler(init_loss_scaling=8)), float(net.bias)
    scaler.scale(model(paddle.to_tensor([np.inf if dist.get_rank() else 1.0]))).backward()
    scaler.step(optimizer)
    scaler.update()
    return float(net.bias) - before, float(scaler.state_dict()["scale"][0])


ON_TWO = {
    "data": {"dp": 2},
    "tensor": {"mp": 2},
    "tensor, compiled": {"mp": 2, "compiled": True},
    "gathered": {"mp": 2, "style": "gathered"},
    "sequence": {"mp": 2, "style": "sequence"},
    "sequence, compiled": {"mp": 2, "style": "sequence", "compiled": True},
    "sharded": {"sharding": 2},
    "sharded, compiled": {"sharding": 2, "compiled": True},
}
ON_FOUR = {
    "data x tensor": {"dp": 2, "mp": 2},
    "data x tensor, compiled": {"dp": 2, "mp": 2, "compiled": True},
    "sharded x tensor": {"sharding": 2, "mp": 2},
    "sharded x tensor, compiled": {"sharding": 2, "mp": 2, "compiled": True},
    "data x sharded": {"dp": 2, "sharding": 2},
}


def timings():
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        for degrees, kinds in ({"dp": 2}, "allreduce reduce broadcast"), ({"mp": 2}, "allgather reduce_scatter"):
            set_up(**degrees)
            for kind in kinds.split():
                fleet.collective_perf(kind, 2, {20: -1})
    return [line.partition(":")[0] for line in printed.getvalue().splitlines()]
