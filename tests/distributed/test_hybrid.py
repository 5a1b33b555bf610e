"""Fleet on two and on four ranks over real MPI ends with the weights of one process that has plain layers."""

import numpy as np
import pytest
from distributed import hybrid
from distributed.launching import needs_mpi

import oarlock as paddle
from oarlock import distributed as dist

pytestmark = needs_mpi


@pytest.fixture(scope="module")
def alone():
    return hybrid.alone()


def assert_all_equal(results, scenario, expected):
    for found in results:
        assert found[scenario]["weights"].keys() == expected.keys()
        for name, weight in found[scenario]["weights"].items():
            np.testing.assert_allclose(weight, expected[name], rtol=1e-4, atol=1e-6, err_msg=name)
            np.testing.assert_array_equal(weight, results[0][scenario]["weights"][name], err_msg=name)


@pytest.mark.parametrize("scenario", [*hybrid.ON_TWO, "group sharded"])
def test_two_ranks_train_like_one(on_two, alone, scenario):
    assert_all_equal(on_two, scenario, alone)


@pytest.mark.parametrize("scenario", hybrid.ON_FOUR)
def test_four_ranks_train_like_one(on_four, alone, scenario):
    assert_all_equal(on_four, scenario, alone)


def test_each_parameters_state_is_on_one_rank(on_two, alone, folder):
    counts = [found["sharded"]["moments"] for found in on_two]
    assert sum(counts) == len(alone) and min(counts) > 0
    saved = paddle.load(str(folder / "sharded" / "model.pdopt"))
    assert sum("moment1" in key for key in saved) == len(alone)


def test_a_split_models_checkpoint_loads_on_two_ranks_and_on_one(on_two, folder):
    plain, loaded = hybrid.Plain(), hybrid.Plain()
    hybrid.load_first_weights(plain)
    dist.load_state_dict(loaded.state_dict(), str(folder / "checkpoint"))
    assert_all_equal(on_two, "checkpoint", hybrid.whole_weights(plain))
    np.testing.assert_equal(hybrid.whole_weights(loaded), hybrid.whole_weights(plain))


def test_a_rank_knows_its_place_in_the_grid(on_four):
    assert on_four[2]["grid"] == {
        "data": [[0, 2], 1, 2, 0],
        "model": [[2, 3], 0, 2, 2],
        "sharding": [[2], 0, 1, 2],
        "sep": [[2], 0, 1, 2],
        "others": [[2], [0, 2], [2, 3], [2, 3]],
        "pipeline": (0, 1),
        "mode": dist.ParallelMode.TENSOR_PARALLEL,
        "worker": [2] * 4,
        "job": (4, False, 4),
        "files": ["e"],
    }


def test_ranks_draw_alike_except_from_the_tracker(on_two):
    first, second = (found["random"] for found in on_two)
    assert first["shared"] == second["shared"] and first["own"] != second["own"] and first["weight"] != second["weight"]


def test_an_overflow_on_one_rank_skips_the_step_on_all(on_two):
    assert [found["overflow"] for found in on_two] == [(0, 4), (0, 4)]
