"""Optimizers, schedulers, samplers, metrics and Model give the figures measured from Paddle 3.3.1."""

import pytest
from support import training_scenarios as scenarios
from support.figures import differences

import oarlock as paddle


@pytest.mark.parametrize("name", scenarios.SCENARIOS)
def test_agrees_with_paddle(name):
    assert differences(scenarios.run(name, paddle), scenarios.expected(name), rtol=1e-4, atol=1e-6) == []
