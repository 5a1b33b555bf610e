"""For a long run, set `OARLOCK_RANDOM_GRAPHS` to a range of seeds, such as `0:5000`."""

import os

import pytest
from support.random_graphs.comparison import report_on

SEEDS = range(*map(int, os.environ.get("OARLOCK_RANDOM_GRAPHS", "0:6").split(":")))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", SEEDS)
def test_every_mode_agrees_with_the_reference(seed):
    if report := report_on(seed):
        pytest.fail(report, pytrace=False)
