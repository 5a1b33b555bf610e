"""The library's warnings name the user's line."""

import re
import warnings
from pathlib import Path

import pytest

import oarlock as paddle
from oarlock import nn, static


def load_nothing():
    nn.Linear(1, 1).set_state_dict({})


def load_nothing_into_a_program():
    static.set_program_state(static.Program(), {"absent": 1})


@pytest.mark.parametrize("action", [load_nothing, load_nothing_into_a_program])
def test_a_warning_from_any_depth_names_the_callers_line(action):
    with pytest.warns(UserWarning) as caught:
        action()
    assert {(found.filename, found.lineno) for found in caught} == {(__file__, action.__code__.co_firstlineno + 1)}


def test_filters_go_by_the_users_module_and_line():
    old = paddle.utils.deprecated(level=1)(lambda: None)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("default", module=re.escape(__name__))
        for _ in range(3):
            old()
        old()
    assert len(caught) == 2


def test_the_library_warns_only_through_its_helper():
    sources = Path(paddle.__file__).parent.rglob("*.py")
    assert [str(path) for path in sources if "warnings.warn(" in path.read_text()] == []
