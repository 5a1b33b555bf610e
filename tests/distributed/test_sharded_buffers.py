import pytest

import oarlock as paddle
from oarlock.distributed import parallel
from oarlock.distributed.sharding import group_sharded_parallel


@pytest.mark.parametrize("sync_buffers", [False, True])
def test_ranks_keep_their_own_buffers_unless_asked(monkeypatch, sync_buffers):
    net, sent = paddle.nn.Linear(1, 1), []
    net.register_buffer("count", paddle.zeros([1]))
    monkeypatch.setattr(parallel, "broadcast", lambda tensor, *_: sent.append(id(tensor)))
    group_sharded_parallel(net, paddle.optimizer.SGD(parameters=net.parameters()), "os", sync_buffers=sync_buffers)
    assert id(net.weight) in sent and (id(net.count) in sent) == sync_buffers
