"""Starting ranks takes long, so all scenarios share two jobs."""

import pickle

import pytest
from distributed import ranks
from distributed.launching import run


def results_of(count, folder, what):
    status, output = run("--nproc", count, ranks.__file__, folder, what)
    paths = [folder / f"{rank}.pickle" for rank in range(count)]
    assert all(path.exists() for path in paths), output
    return status, [pickle.loads(path.read_bytes()) for path in paths]


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ranks")


@pytest.fixture(scope="session")
def on_two(folder):
    status, results = results_of(2, folder, "two")
    assert status == 0
    return results


@pytest.fixture(scope="session")
def on_four(tmp_path_factory):
    folder = tmp_path_factory.mktemp("four")
    status, results = results_of(4, folder, "four")
    assert status != 0, "its last scenario leaves the ranks out of step"
    return [found | {"errors": folder / f"{rank}.errors"} for rank, found in enumerate(results)]
