"""Workers that start as a new Python, as they do on Windows and macOS."""

import multiprocessing
import os

import pytest
from support.datasets import Computed, with_process
from support.processes import run_python

from oarlock import io
from oarlock.io import start_methods

SCRIPT = """
import multiprocessing, warnings
from oarlock import io

class Squares(io.Dataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return index**2 + 10 * (io.get_worker_info() is not None)

{start}
    multiprocessing.set_start_method("spawn")
    warnings.showwarning = lambda message, *details: print(message)
    print([batch.item() for batch in io.DataLoader(Squares(), num_workers=1)])
"""
GUARDED = SCRIPT.format(start='if __name__ == "__main__":')


@pytest.fixture
def spawning(monkeypatch):
    monkeypatch.setattr(start_methods, "START_METHOD", "spawn")


def test_a_script_with_a_guard_has_workers(tmp_path):
    (tmp_path / "train.py").write_text(GUARDED)
    assert run_python(tmp_path / "train.py") == "[10, 11, 14]\n"


def test_a_script_without_a_guard_runs_once(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT.format(start="if True:"))
    warning, batches = run_python(tmp_path / "train.py").splitlines()
    assert "each would run train.py again" in warning
    assert batches == "[0, 1, 4]"


def test_a_dataset_that_was_defined_at_the_prompt():
    warning, batches = run_python("-c", GUARDED).splitlines()
    assert "cannot import Squares" in warning
    assert batches == "[0, 1, 4]"


def test_a_dataset_that_cannot_be_pickled(spawning):
    loader = io.DataLoader(Computed(lambda index: os.getpid(), 1), num_workers=2)
    with pytest.warns(UserWarning, match="must be pickled"):
        assert [batch.item() for batch in loader] == [os.getpid()]


def test_a_dataset_may_hold_a_shared_counter(spawning):
    dataset = Computed(with_process, 1)
    dataset.epoch = multiprocessing.get_context("spawn").Value("i")
    ((index, process),) = (batch[0].tolist() for batch in io.DataLoader(dataset, num_workers=1))
    assert index == 0 and process != os.getpid()
