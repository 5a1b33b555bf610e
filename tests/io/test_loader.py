import multiprocessing

import numpy as np
import pytest
from support.datasets import Computed, Shared, be_killed, divide, draw, fail, hang, leave, with_process
from support.systems import windows_lacks

import oarlock as paddle
from oarlock import io


@pytest.fixture(autouse=True)
def no_worker_is_left():
    yield
    assert multiprocessing.active_children() == []


def values(loader):
    return [batch.tolist() for batch in loader]


@pytest.mark.parametrize("workers", [0, 3])
def test_batches_keep_their_order(workers):
    data = io.TensorDataset([paddle.arange(7), paddle.arange(7.0).unsqueeze(1)])
    loader = io.DataLoader(data, batch_size=2, num_workers=workers)
    assert len(loader) == 4
    assert [(x.tolist(), y.shape) for x, y in loader()] == [
        ([0, 1], [2, 1]),
        ([2, 3], [2, 1]),
        ([4, 5], [2, 1]),
        ([6], [1, 1]),
    ]


@pytest.mark.parametrize(("workers", "expected"), [(0, [[0, 1], [2, 3], [4, 5]]), (2, [[0, 2], [1, 3], [4, 6]])])
def test_a_stream(workers, expected):
    assert values(io.DataLoader(Shared(), batch_size=2, drop_last=True, num_workers=workers)) == expected


def test_no_batching_and_a_custom_collation():
    assert values(io.DataLoader(Computed(np.arange, 3), batch_size=None)) == [[], [0], [0, 1]]
    assert values(io.DataLoader(Computed(np.arange, 3), batch_size=3, collate_fn=np.concatenate)) == [[0, 0, 1]]
    with pytest.raises(ValueError, match="cannot stack samples of shapes"):
        values(io.DataLoader(Computed(np.arange), batch_size=2))


def test_large_tasks_and_batches_do_not_block_each_other():
    loader = io.DataLoader(Computed(int, 300_000), batch_size=100_000, num_workers=1)
    assert [int(batch[0]) for batch in loader] == [0, 100_000, 200_000]


def test_workers_draw_different_numbers_which_a_seed_repeats():
    loader, runs = io.DataLoader(Computed(draw, 2), num_workers=2), []
    for _ in range(2):
        np.random.seed(0)
        runs.append(values(loader) + values(loader))
    assert runs[0] == runs[1]
    assert len(np.unique(runs[0], axis=0)) == 4


def test_workers_draw_the_numbers_that_paddles_do():
    dataset = Computed(draw, 2)
    np.random.seed(0)
    assert [batch[0].tolist() for batch in io.DataLoader(dataset, num_workers=2)] == [[522, 218], [234, 791]]


def test_persistent_workers_survive_an_abandoned_epoch():
    loader = io.DataLoader(Computed(with_process), num_workers=2, persistent_workers=True)
    first = next(iter(loader)).tolist()
    again = values(loader)
    assert again[0] == first
    assert [batch[0][0] for batch in again] == list(range(7))


def test_an_error_arrives_in_its_place_with_the_workers_traceback():
    batches = iter(io.DataLoader(Computed(divide), num_workers=2))
    assert [next(batches).item(), next(batches).item()] == [3, 6]
    with pytest.raises(ZeroDivisionError) as caught:
        next(batches)
    assert "6 // (2 - index)" in str(caught.value.__cause__)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        pytest.param(be_killed, {}, "killed by signal 9", marks=windows_lacks("SIGKILL")),
        (leave, {}, "exited with status 3"),
        (hang, {"timeout": 0.2}, "within the timeout"),
        (fail, {}, "Unpicklable: 0: bad record"),
        (int, {"worker_init_fn": fail}, "bad record"),
    ],
)
def test_a_workers_end_reaches_the_user(function, options, message):
    with pytest.raises(RuntimeError, match=message):
        values(io.DataLoader(Computed(function), num_workers=2, **options))


def test_combining_and_splitting():
    numbers, squares = Computed(int, 3), Computed(lambda index: index**2, 3)
    assert list(io.ConcatDataset([numbers, Computed(int, 0), squares])) == [0, 1, 2, 0, 1, 4]
    assert io.ComposeDataset([numbers, squares])[2] == (2, 4)
    assert list(io.ChainDataset([Shared(), Shared()])) == [*range(7)] * 2
    parts = io.random_split(Computed(int), [0.5, 0.5])
    assert [len(part) for part in parts] == [4, 3]
    assert sorted([*parts[0], *parts[1]]) == list(range(7))
    with pytest.raises(ValueError, match="do not add up"):
        io.random_split(numbers, [2, 2])


def test_shuffling_an_empty_dataset_says_so():
    with pytest.raises(ValueError, match="empty dataset"):
        io.DataLoader(Computed(int, 0), shuffle=True)


def test_batches_are_joined_for_accumulation():
    plain = io.BatchSampler(range(7), batch_size=2)
    shared = io.DistributedBatchSampler(range(12), 2, num_replicas=2, rank=1, drop_last=True)
    plain._acc_steps = shared._acc_steps = 2
    assert (list(plain), len(plain)) == ([[0, 1, 2, 3], [4, 5, 6]], 2)
    assert (list(shared), len(shared)) == ([[2, 3, 6, 7]], 1)
