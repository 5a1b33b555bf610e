"""Collectives on a group, and messages, on four ranks over real MPI."""

import pytest
from distributed.launching import needs_mpi

pytestmark = needs_mpi


@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_collectives_on_a_group(on_four, mode):
    shared = {"all_reduce": [40, 42], "broadcast": [30, 31], "all_gather": [10, 11, 30, 31]}
    own = {
        "scatter": ([30, 31], [-30, -31]),
        "reduce_scatter": ([30, 31], [60, 62]),
        "alltoall_single": ([10, 30], [11, 31]),
        "recv": ([30, 31], [10, 11]),
    }
    for position, rank in enumerate([1, 3]):
        assert on_four[rank][mode] == shared | {name: pair[position] for name, pair in own.items()}
    untouched = {"all_reduce": [20, 21], "broadcast": [20, 21], "all_gather": [0] * 4}
    assert on_four[2][mode] == untouched | {name: [0, 0] for name in own}


def test_collectives_that_fill_lists(on_four):
    first, second = on_four[1]["lists"], on_four[3]["lists"]
    assert (first["gather"], second["gather"]) == ([], [[10, 11], [30, 31]])
    assert (first["alltoall"], second["alltoall"]) == ([[10, 11], [30, 31]], [[-10, -11], [-30, -31]])
    assert (first["uneven"], second["uneven"]) == ([[10, 30, 31]], [[11]])
    assert (first["objects"], second["objects"]) == (["a"], ["b"])


def test_messages_keep_their_order(on_four):
    assert on_four[0]["ring"] == [[30, 31], [-30, -31], {"from": 3}]


def test_a_long_tensor_travels_in_pieces(on_four):
    assert on_four[2]["long"] == [0, 4, 8, 12, 16]


def test_a_wait_that_cannot_end_raises(on_four):
    receiving, sending, crosswise = on_four[0]["errors"].read_text().splitlines()
    assert "rank 0 waits for a tensor from rank 3, but rank 3 has exited" in receiving
    assert "rank 0 sends to rank 3, but rank 3 has exited" in sending
    assert "rank 0 waits for a tensor from rank 2, but rank 2 is in" in crosswise
    assert "rank 1 is in a sum of float32[1], but rank 3 has exited" in on_four[1]["errors"].read_text()
