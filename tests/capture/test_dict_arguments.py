"""The entries of a dict argument are guarded if the call may have read them, and only then."""

import copy
import dataclasses
import functools
import operator
import types

import numpy as np
import pytest
from support.modes import as_hot_layer

import oarlock as paddle
from oarlock import jit, nn


def batch_of(epoch):
    return {"image": paddle.full([2], float(epoch)), "epoch": epoch, "boxes": [np.zeros(epoch)] * epoch}


class Backbone(nn.Layer):
    def forward(self, inputs):
        scale = inputs.get("scale", 2.0) if "epoch" in inputs and isinstance(inputs, dict) else 0.0
        return (inputs["image"] * scale + len(inputs)).abs()


class Detector(nn.Layer):
    def __init__(self):
        super().__init__()
        self.backbone, self.inputs = Backbone(), {}

    def forward(self, inputs):
        self.inputs = inputs
        return {"loss": paddle.add_n([self.backbone(self.inputs)])}


def test_entries_that_nothing_reads_may_change():
    net = jit.to_static(Detector())
    for epoch in range(6):
        batch = batch_of(epoch)
        assert net(batch)["loss"].tolist() == [2 * epoch + 3] * 2
        assert net.inputs is batch
    assert jit.stats(net).replays == 5
    assert net(batch_of(1) | {"scale": 5.0})["loss"].tolist() == [9, 9]


@dataclasses.dataclass
class Holder:
    batch: dict


def named(epoch, **others):
    return epoch


def matched(batch):
    match batch:
        case {"epoch": epoch}:
            return epoch


def edited(batch):
    batch["seen"] = True
    return 1


def merged(batch):
    whole = {}
    whole |= batch
    return whole["epoch"]


def generated(batch):
    yield batch


def joined(batch):
    chosen = batch if paddle.ones([]) > 0 else {"epoch": -1, "step": 0}
    return chosen["epoch"]


class Key(str):
    pass


READS = {
    "item": lambda batch: batch["epoch"],
    "get": lambda batch: batch.get("epoch"),
    "a key of another type": lambda batch: batch[Key("epoch")],
    "values": lambda batch: sum(batch.values()),
    "items": lambda batch: dict(batch.items())["epoch"],
    "a loop": lambda batch: sum([batch[key] for key in batch]),
    "copy": lambda batch: batch.copy()["epoch"],
    "deepcopy": lambda batch: copy.deepcopy([batch])[0]["epoch"],
    "dict": lambda batch: dict(batch)["epoch"],
    "display": lambda batch: {**batch}["epoch"],
    "keywords": lambda batch: named(**batch),
    "union": lambda batch: ({} | batch)["epoch"],
    "merged": merged,
    "equality": lambda batch: [batch] == [{"epoch": 1, "step": 0}],
    "in a list": lambda batch: batch in [{"epoch": 1, "step": 0}],
    "percent": lambda batch: int("%(epoch)d" % batch),  # noqa: UP031
    "format_map": lambda batch: int("{epoch}".format_map(batch)),
    "text": lambda batch: f"{Holder(batch)}".count("1"),
    "pattern": matched,
    "itemgetter": lambda batch: operator.itemgetter("epoch")(batch),
    "unbound method": lambda batch: dict.__getitem__(batch, "epoch"),
    "mapped method": lambda batch: sum(map(batch.get, ["epoch"])),
    "partial": lambda batch: functools.partial(batch.get, "epoch")(),
    "proxy": lambda batch: types.MappingProxyType(batch)["epoch"],
    "generator": lambda batch: next(map(dict, generated(batch)))["epoch"],
    "callback": lambda batch: next(map(dict, map(lambda _: batch, [0])))["epoch"],
    "pop": lambda batch: batch.pop("epoch"),
    "edit": edited,
    "tensor condition": joined,
}


@pytest.mark.parametrize("convert", [jit.to_static, as_hot_layer])
@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_every_way_to_an_entry_sees_its_change(read, convert):
    def function(x, batch):
        return (x * read(batch) + 1).abs()

    converted, x = convert(function), paddle.ones([])
    for epoch in (1, 1, 1, 2, 3):
        given, expected = ({"epoch": epoch, "step": 0} for _ in range(2))
        assert converted(x, given).item() == function(x, expected).item()
        assert given == expected
