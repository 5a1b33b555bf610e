"""Functions whose choice of axes depends on a size that is not known until the program runs."""

import numpy as np
import pytest

import oarlock as ol
from oarlock import static


def vectors(*shape):
    return dict(zip("xy", np.random.default_rng(0).standard_normal((2, *shape), "float32")))


@pytest.mark.parametrize(("declared", "fed"), [([None, 3], [5, 3]), ([None, 3], [2, 3]), ([2, None], [2, 3])])
def test_cross_finds_the_axis_of_three(run, declared, fed):
    feed = vectors(*fed)
    (product,) = run([ol.cross(static.data("x", declared), static.data("y", declared))], **feed)
    np.testing.assert_allclose(product, np.cross(feed["x"], feed["y"]), atol=1e-6)


def test_cross_refuses_an_earlier_axis_that_turns_out_to_be_three(run):
    product = ol.cross(static.data("x", [None, 3]), static.data("y", [None, 3]))
    for rows in (2, 4, 5, 6):  # after which the size is a run-time argument
        run([product], **vectors(rows, 3))
    with pytest.raises(ValueError, match="give `axis`"):
        run([product], **vectors(3, 3))


def test_squeeze_checks_an_unknown_size(run):
    squeezed = static.data("x", [None, 2]).squeeze(0)
    assert run([squeezed], x=np.float32([[1, 2]]))[0].tolist() == [1, 2]
    with pytest.raises(ValueError, match=r"squeeze: axis 0.*must have size 1"):
        run([squeezed], x=np.ones((3, 2), "float32"))


@pytest.mark.parametrize("rows", [(3, 3, 3), (1, 3, 1), (3, 1, 1)])
def test_a_long_chain_broadcasts_independent_sizes(run, rows):
    def chain(x, y, z):
        result = x
        for _ in range(30):
            result = (result + y) * (z + result) + x
        return result

    feed = {name: np.full((count, 4), 0.01 * count, "float32") for name, count in zip("xyz", rows)}
    (found,) = run([chain(*[static.data(name, [None, 4]) for name in feed])], **feed)
    np.testing.assert_allclose(found, chain(*feed.values()), rtol=1e-5)


def test_setitem_gives_a_changed_copy(run):
    x = static.data("x", [None, 2])
    found = run([static.setitem(x, (slice(None), 0), 5.0), x * 1], x=np.float32([[1, 2], [3, 4]]))
    assert [array.tolist() for array in found] == [[[5, 2], [5, 4]], [[1, 2], [3, 4]]]
