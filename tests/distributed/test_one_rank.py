"""What projects use of `distributed` and fleet in a single process."""

import copy
import io
import sys

import numpy as np
import pytest
from distributed import hybrid
from scipy import special

import oarlock as paddle
from oarlock import distributed as dist
from oarlock import nn
from oarlock.distributed import fleet
from oarlock.distributed.fleet import main_gradients, meta_parallel, topology
from oarlock.distributed.fleet.recomputation import recompute_sequential
from oarlock.nn import functional as F


@pytest.fixture(autouse=True)
def fresh_fleet(monkeypatch):
    monkeypatch.setattr(topology, "_HYBRID_PARALLEL_GROUP", None)
    before = vars(fleet.fleet).copy()
    yield
    fleet.fleet.__dict__ = before
    meta_parallel.get_rng_state_tracker().reset()


def test_every_collective_hands_a_rank_its_own_data():
    x, group = paddle.to_tensor([1.0, 2.0]), dist.new_group([0])
    outputs = [paddle.zeros([2]) for _ in range(4)]
    dist.scatter(outputs[0], [x], group=group)
    dist.stream.reduce_scatter(outputs[1], x)
    dist.stream.alltoall(outputs[2], x)
    dist.all_gather([outputs[3]], x)
    dist.gather(x, gathered := [])
    dist.alltoall(swapped := [], [x])
    assert [tensor.tolist() for tensor in (*outputs, *gathered, *swapped)] == [[1, 2]] * 6
    assert (group.rank, group.nranks, dist.get_group(group.id)) == (0, 1, group)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: dist.new_group([0, 1]), ValueError, "distinct ranks from 0 to 0"),
        (lambda: dist.send(paddle.ones([1]), 0), ValueError, "with itself"),
        (lambda: dist.scatter(paddle.ones([1]), []), ValueError, "a tensor for each"),
        (lambda: hybrid.set_up(mp=2), ValueError, "need 2 ranks, not 1"),
        (lambda: hybrid.set_up(tp=2), ValueError, "no key 'tp_degree'"),
        (lambda: setattr(fleet.DistributedStrategy(), "ampere", True), TypeError, "not an attribute"),
        (lambda: fleet.init(fleet.UserDefinedRoleMaker(role=fleet.Role.SERVER)), NotImplementedError, "servers"),
        (lambda: meta_parallel.PipelineLayer([], num_stages=2), NotImplementedError, "only on one rank"),
        (lambda: dist.shard_tensor([1.0], dist.ProcessMesh([0, 1]), []), NotImplementedError, "only on one rank"),
        (lambda: fleet.get_hybrid_communicate_group(), AttributeError, "fleet.init"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    "switch", ["amp", "asp", "auto", "dgc", "elastic", "gradient_merge", "lamb", "lars", "localsgd", "qat", "semi_auto"]
)
def test_a_switch_that_is_not_built_is_not_ignored(switch):
    strategy = fleet.DistributedStrategy()
    setattr(strategy, switch, True)
    fleet.init(is_collective=True, strategy=strategy)
    with pytest.raises(NotImplementedError, match=f"{switch} is not supported"):
        fleet.distributed_model(nn.Linear(1, 1))


@pytest.mark.parametrize("style", ["parts", "gathered", "sequence"])
def test_parallel_layers_are_the_plain_ones(style):
    found = hybrid.train(style)["weights"]
    for name, expected in hybrid.alone().items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-4, atol=1e-6, err_msg=name)


def test_parallel_cross_entropy():
    logits, labels = np.random.default_rng(0).normal(0, 50, (3, 4)), np.array([2, -100, 0])
    expected = -special.log_softmax(logits, -1)[range(3), labels % 4] * (labels >= 0)
    found = meta_parallel.ParallelCrossEntropy()(paddle.to_tensor(logits), paddle.to_tensor(labels))
    np.testing.assert_allclose(found, expected[:, None], atol=1e-12)


def test_topology_numbers_a_grid():
    grid, ranks = fleet.CommunicateTopology(["data", "pipe", "model"], [2, 3, 2]), np.arange(12).reshape(2, 3, 2)
    assert grid.get_rank(data=1, pipe=2, model=0) == ranks[1, 2, 0] and grid.get_coord(7) == (1, 0, 1)
    assert grid.get_comm_list("pipe") == np.moveaxis(ranks, 1, -1).reshape(-1, 3).tolist()
    assert grid.get_axis_list("model", 1) == ranks[..., 1].ravel().tolist()
    assert grid.get_rank_from_stage(7, pipe=2) == ranks[1, 2, 1]


@pytest.mark.parametrize("compiled", [False, True])
def test_a_tracked_stream_is_apart_from_the_generator(compiled):
    def draws(seed):
        paddle.seed(seed)
        return [paddle.rand([2]).tolist() for _ in range(3)]

    def draw():
        with meta_parallel.get_rng_state_tracker().rng_state("mine"):
            inner = paddle.rand([2])
        return inner, paddle.rand([2])

    expected = list(zip(draws(7), draws(1)))
    paddle.seed(1)
    meta_parallel.get_rng_state_tracker().add("mine", 7)
    draw = paddle.jit.to_static(draw, full_graph=True) if compiled else draw
    assert [tuple(tensor.tolist() for tensor in draw()) for _ in range(3)] == expected
    assert not compiled or paddle.jit.stats(draw).replays


def test_asking_for_the_topology_replays_and_notices_init():
    @paddle.jit.to_static
    def scaled(x):
        try:
            hcg = fleet.get_hybrid_communicate_group()
        except AttributeError:
            return -x
        sizes = hcg.get_model_parallel_world_size(), hcg.get_data_parallel_group().nranks, fleet.worker_num()
        return x * (sum(sizes) + hcg.topology().get_dim("data"))

    x = paddle.ones([1])
    assert [scaled(x).item() for _ in range(3)] == [-1] * 3
    fleet.init(is_collective=True)
    assert [scaled(x).item() for _ in range(3)] == [4] * 3
    assert paddle.jit.stats(scaled).replays == 4


def test_fleet_has_its_effects_on_each_converted_call(capsys):
    fleet.init(is_collective=True)
    x, group = paddle.ones([1]), dist.get_group()
    optimizers = [paddle.optimizer.SGD(parameters=nn.Linear(1, 1).parameters()) for _ in range(2)]
    measure = paddle.jit.to_static(lambda: fleet.fleet.allreduce_perf(1, x, group, 4, -1))
    choose = paddle.jit.to_static(lambda: fleet.distributed_optimizer(optimizers[0]))
    for _ in range(3):
        measure()
        fleet.distributed_optimizer(optimizers[1])
        choose()
        assert fleet.fleet.user_defined_optimizer is optimizers[0]
    assert capsys.readouterr().out.count("allreduce of 4 bytes") == 3


def test_recompute_repeats_draws_from_the_tracker_and_numpy():
    tracker = meta_parallel.get_rng_state_tracker()
    tracker.add("mine", 7)

    def noisy(x):
        with tracker.rng_state("mine"):
            return F.dropout(x) * np.random.rand()

    x = paddle.to_tensor([1.0] * 32, stop_gradient=False)
    y = fleet.utils.recompute(noisy, x)
    after_forward = int(tracker.states_["mine"][0])
    y.sum().backward()
    assert x.grad.tolist() == y.tolist() and int(tracker.states_["mine"][0]) == after_forward


def test_recompute_sequential():
    x = paddle.to_tensor(2.0, stop_gradient=False)
    recompute_sequential({"segments": 2}, nn.Sequential(nn.Tanh(), nn.Tanh(), nn.Identity()), x).backward()
    np.testing.assert_allclose(x.grad, (1 - np.tanh(np.tanh(2)) ** 2) * (1 - np.tanh(2) ** 2), rtol=1e-5)


def test_a_pipeline_of_one_stage_trains_on_parts_of_a_batch():
    def tied(forward=None):
        return meta_parallel.SharedLayerDesc("tied", nn.Linear, forward, "weight", 2, 2, bias_attr=False)

    strategy = fleet.DistributedStrategy()
    strategy.pipeline_configs = {"accumulate_steps": 2}
    fleet.init(is_collective=True, strategy=strategy)
    steps = [tied(), meta_parallel.LayerDesc(nn.Identity), lambda x: 2 * x, tied(lambda layer, x: x @ layer.weight.T)]
    net = meta_parallel.PipelineLayer(steps, 1, loss_fn=lambda y, t: (y * t).mean(), recompute_interval=3)
    assert list(net.state_dict()) == ["shared_layers.tied.weight"]
    (weight,), (x, t) = net.parameters(), np.random.default_rng(0).normal(size=(2, 4, 2)).astype("float32")
    w, optimizer = weight.numpy(), paddle.optimizer.SGD(1.0, parameters=[weight])
    loss = fleet.distributed_model(net).train_batch([paddle.to_tensor(x), paddle.to_tensor(t)], optimizer)
    np.testing.assert_allclose(loss, (2 * x @ w @ w.T * t).mean(), rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(weight, w - (x.T @ t + t.T @ x) @ w / 4, rtol=1e-4, atol=1e-6)


def test_main_gradients_add_up_in_float32():
    net = nn.Linear(1, 1, nn.initializer.Constant(0), bias_attr=False).astype("bfloat16")
    main_gradients.MixPrecisionLayer(net, "bfloat16")
    optimizer = main_gradients.MixPrecisionOptimizer(paddle.optimizer.SGD(1.0, net.parameters(), multi_precision=True))
    scaler = main_gradients.MixPrecisionScaler(paddle.amp.GradScaler(init_loss_scaling=2))
    for value in 256, 1, 1:  # bfloat16 has no 257
        scaler.scale(net(paddle.full([1], value, "bfloat16"))).backward()
    assert net.weight.grad is None and float(net.weight.main_grad) == 2 * 258
    scaler.step(optimizer)
    optimizer.clear_grad()
    assert (float(net.weight), float(net.weight.main_grad)) == (-258, 0)


def test_a_destroyed_group_is_forgotten():
    group = dist.new_group([0])
    assert dist.get_backend(group) == "MPI"
    dist.destroy_process_group(group)
    with pytest.raises(ValueError, match="there is no group"):
        dist.get_group(group.id)


@pytest.mark.parametrize("shard", [dist.shard_optimizer, dist.shard_scaler])
def test_the_global_mesh_decides_whether_training_can_be_sharded(shard):
    subject, before = object(), dist.get_mesh()
    assert shard(subject) is subject
    dist.set_mesh(mesh := dist.ProcessMesh([0, 1]))
    try:
        assert dist.get_mesh() is mesh
        with pytest.raises(NotImplementedError, match="only on one rank"):
            shard(subject)
    finally:
        dist.set_mesh(before)


def test_meshes():
    mesh = dist.ProcessMesh([[0, 1, 2], [3, 4, 5]], ["x", "y"])
    assert mesh[1] == dist.ProcessMesh([3, 4, 5]) and mesh[:, 1].dim_names == ["x"] and mesh == copy.deepcopy(mesh)
    assert mesh.get_mesh_with_dim("y").process_ids == [0, 3, 1, 4, 2, 5] and mesh["x"].process_ids == [0, 3]
    assert mesh.get_rank_by_dim_and_process_id("y", 5) == 2 and dist.DistAttr(mesh, [None, "x"]).dims_mapping == [-1, 0]


def test_a_mesh_of_one_rank_holds_whole_tensors():
    mesh, x = dist.ProcessMesh([0], ["x"]), paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    sharded = dist.shard_tensor(x, mesh, [dist.Shard(0)])
    assert sharded.is_dist() and sharded.placements[0].is_shard(0) and not x.is_dist()
    (dist.unshard_dtensor(dist.reshard(sharded, mesh, [dist.Partial()])) ** 2).sum().backward()
    assert x.grad.tolist() == [2, 4]
    layer = dist.shard_layer(nn.Linear(2, 1), mesh, output_fn=lambda y, mesh: y * 0)
    assert layer.weight.placements == [dist.Replicate()] and layer(x).tolist() == [0]


def test_local_functions_and_layers_place_their_outputs():
    class Doubling(dist.LocalLayer):
        def forward(self, x):
            return 2 * x

    mesh = dist.ProcessMesh([0])
    doubled = Doubling([(mesh, [dist.Shard(0)])])(paddle.ones([2]))
    total = dist.local_map(paddle.sum, [[dist.Partial()]])(doubled)
    assert (float(total), total.placements, doubled.placements) == (4, [dist.Partial()], [dist.Shard(0)])


@pytest.mark.parametrize(("operation", "axis"), [("linear", 0), ("linear", 1), ("embedding", 0)])
def test_split_applies_a_new_layer(operation, axis):
    x = paddle.to_tensor([1]) if operation == "embedding" else paddle.to_tensor([[0.0, 1.0]])
    weight = nn.initializer.Assign(np.float32([[1, 2, 3], [4, 5, 6]]))
    assert dist.split(x, (2, 3), operation, axis, weight_attr=weight).tolist() == [[4, 5, 6]]


def test_local_files(tmp_path):
    files, folder = fleet.utils.LocalFS(), str(tmp_path)
    files.mkdirs(f"{folder}/a/b")
    files.touch(f"{folder}/c")
    assert files.ls_dir(folder) == (["a"], ["c"])
    with pytest.raises(FileExistsError):
        files.mv(f"{folder}/c", f"{folder}/a")
    files.mv(f"{folder}/c", f"{folder}/a", overwrite=True)
    assert files.ls_dir(folder) == ([], ["a"]) and files.ls_dir(f"{folder}/none") == ([], [])


def test_slot_data(monkeypatch, capsys):
    class Words(fleet.MultiSlotDataGenerator):
        def generate_sample(self, line):
            return lambda: [[("words", list(map(int, line.split()))), ("label", [1])]]

    monkeypatch.setattr(sys, "stdin", io.StringIO("4 5\n6\n"))
    Words().run_from_stdin()
    assert capsys.readouterr().out == "2 4 5 1 1\n1 6 1 1\n"


def test_each_strategy_has_its_own_tables_of_options():
    strategy = fleet.DistributedStrategy()
    strategy.amp_configs = {"init_loss_scaling": 8.0}
    strategy.amp_configs["custom_white_list"].append("matmul")
    assert (strategy.amp_configs["init_loss_scaling"], strategy.amp_configs["incr_every_n_steps"]) == (8, 1000)
    assert copy.deepcopy(strategy).amp_configs == strategy.amp_configs
    assert fleet.DistributedStrategy().amp_configs["custom_white_list"] == []
    assert repr(strategy).startswith("DistributedStrategy(amp_configs=")
    with pytest.raises(ValueError, match="amp_configs has no key 'scale'"):
        strategy.amp_configs = {"scale": 1}


def test_a_script_that_also_serves_parameter_servers_finds_none():
    fleet.init(is_collective=True)
    fleet.init_worker()
    assert (fleet.server_num(), fleet.server_endpoints(), fleet.is_coordinator()) == (0, [], False)
    model = paddle.DataParallel(nn.Linear(1, 1))
    model(paddle.ones([3, 1])).sum().backward()
    model.apply_collective_grads()
    assert [parameter.grad.item() for parameter in model.parameters()] == [3, 3]
    fleet.stop_worker()


def test_a_mesh_describes_its_ranks():
    mesh = dist.ProcessMesh([[2, 4, 5], [0, 1, 3]], ["x", "y"])
    assert (mesh.shape, mesh.ndim, mesh.size, mesh.process_ids) == ([2, 3], 2, 6, [2, 4, 5, 0, 1, 3])
    assert (mesh.dim_size("y"), mesh.dim_size(0), mesh.contains(4), mesh.contains(6)) == (3, 2, True, False)


def test_equal_meshes_share_a_number():
    first, same, other = dist.ProcessMesh([7, 8]), dist.ProcessMesh([7, 8]), dist.ProcessMesh([8, 7])
    assert first.unique_id == same.unique_id != other.unique_id and not first.empty()
    assert (other.mesh.tolist(), other.dim_names) == ([8, 7], ["d0"])


def test_a_shard_has_a_split_factor_and_an_order():
    shard = dist.Shard(0)
    assert (shard.get_split_factor(), dist.Shard(0, shard_order=1).get_co_shard_order()) == (1, 1)
    shard.set_split_factor(2)
    assert shard == dist.Shard(0, split_factor=2) != dist.Shard(0)


def test_a_dist_attr_describes_a_tensor():
    attr = dist.DistAttr(dist.ProcessMesh([[0, 1], [2, 3]], ["x", "y"]), ["y", None])
    assert (attr.multi_dims_mapping, attr.sharding_specs, attr.dynamic_dims) == ([[1], []], ["y", None], [False] * 2)
    assert attr.annotated == {"dims_mapping": True, "process_mesh": True} and not attr.is_annotated("batch_dim")
    attr.mark_annotated("batch_dim")
    assert attr.is_annotated("batch_dim") and attr.verify(paddle.ones([2, 2])) and not attr.verify(paddle.ones([2]))
    attr.dims_mapping = [1, 1]
    assert not attr.verify(paddle.ones([2, 2]))
    attr.reset()
    assert (attr.dims_mapping, attr.annotated, attr.process_mesh) == ([-1, -1], {}, None)


def test_a_dist_attr_has_paddles_bytes():
    recorded = bytes.fromhex("0a120802080210001001100210031a01781a017912040800080112001801200120002803")
    attr, read = (dist.DistAttr(dist.ProcessMesh(ranks, list("xy")), [None]) for ranks in ([[0, 1], [2, 3]], [[0]]))
    attr.multi_dims_mapping, attr.dynamic_dims, attr.batch_dim, attr.chunk_id = [[0, 1], []], [True, False], 1, 3
    read.parse_from_string(recorded)
    assert attr.serialize_to_string() == recorded and read == attr
    with pytest.raises(ValueError, match="not a DistAttr"):
        read.parse_from_string(recorded[:5])


def test_a_strategy_is_saved_as_paddle_saves_it(tmp_path):
    recorded = """\
amp: true
amp_configs {
  custom_white_list: "a"
  custom_white_list: "b"
}
hybrid_configs {
  dp_degree: 2
  mp_configs {
    sync_grad: true
  }
}
"""
    strategy, path = fleet.DistributedStrategy(), tmp_path / "strategy.prototxt"
    path.write_text(f"# a comment\n{recorded}")
    strategy.load_from_prototxt(path)
    assert strategy.amp_configs["custom_white_list"] == ["a", "b"] and strategy.hybrid_configs["mp_configs"].sync_grad
    strategy.save_to_prototxt(path)
    assert path.read_text() == recorded
    for text, message in ("ampere: true", "no option 'ampere'"), ("amp_configs: 1", "cannot have the value '1'"):
        path.write_text(text)
        with pytest.raises(ValueError, match=message):
            strategy.load_from_prototxt(path)


def test_fleet_minimizes_with_the_last_optimizer():
    weight = nn.Parameter(paddle.ones([1]))
    fleet.init(is_collective=True).distributed_optimizer(paddle.optimizer.SGD(0.5, [weight]))
    (loss := 4 * weight).backward()
    fleet.minimize(loss)
    assert float(weight) == -1


def test_one_rank_describes_its_job():
    hcg = fleet.init(is_collective=True).get_hybrid_communicate_group()
    assert (fleet.node_num(), hcg.get_moe_sharding_parallel_world_size()) == (1, 1)
    assert fleet.PaddleCloudRoleMaker().to_string().startswith("role: 1, current_id: 0, worker_endpoints: [")
    with pytest.warns(UserWarning, match="allreduce of 8 bytes takes"):
        fleet.collective_perf("allreduce", 1, {8: 0})


def test_local_files_are_copied_and_read(tmp_path):
    files = fleet.utils.LocalFS()
    (tmp_path / "a").write_text("text")
    files.mkdirs(tmp_path / "folder")
    files.upload(tmp_path / "a", tmp_path / "folder")
    files.upload_dir(tmp_path / "folder", tmp_path / "outer")
    files.download(tmp_path / "outer/folder/a", tmp_path / "b")
    assert (files.cat(tmp_path / "b"), files.cat(tmp_path / "none")) == ("text", "")
