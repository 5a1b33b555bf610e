"""Scenarios for `to_static`: functions that take a converter, and yield what a user would see along the way."""

import pytest

import oarlock as paddle
from oarlock.core.errors import CaptureError
from support.capture_kit import assert_same, snap
from support.modes import backend


def _scenario(*, may_break, must_replay):
    """Makes a test that a scenario yields the same with `to_static` as without, in both modes."""

    def as_test(scenario):
        @pytest.mark.parametrize("full_graph", [False, True], ids=["default", "full_graph"])
        def test(full_graph):
            converted = []

            def convert(target, **options):
                converted.append(paddle.jit.to_static(target, full_graph=full_graph, **options))
                return converted[-1]

            paddle.seed(1)
            expected = [snap(seen) for seen in scenario(lambda target, **options: target)]
            paddle.seed(1)
            try:
                with backend("reference"):  # these are about capture, and the interpreter starts sooner
                    found = [snap(seen) for seen in scenario(convert)]
            except CaptureError as refusal:
                if not (may_break and full_graph and scenario.__code__.co_filename in str(refusal)):
                    raise
                return
            assert_same(found, expected)
            if must_replay:
                counts = paddle.jit.stats(converted[-1])
                assert counts.replays and not counts.retraces and not counts.breaks, paddle.jit.explain(converted[-1])

        return test

    return as_test


replays = _scenario(may_break=False, must_replay=True)
one_graph = _scenario(may_break=False, must_replay=False)
may_break = _scenario(may_break=True, must_replay=False)


def error_of(function, *args):
    """The name of the exception that a call raises, or else its result."""
    try:
        return function(*args)
    except CaptureError:
        raise
    except Exception as error:
        return type(error).__name__
