"""Functions whose choice of axes depends on a size that is not known until the program runs."""

import numpy as np
import pytest

import oarlock as ol
import oarlock.nn.functional as F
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


def test_a_squeezed_batch_of_one_trains(run):
    x, y = static.data("x", [None, 2]), static.data("y", [None])
    weight = ol.create_parameter([2, 1], "float32", default_initializer=ol.nn.initializer.Constant(1))
    loss = F.mse_loss((x @ weight).squeeze(), y)
    ol.optimizer.SGD(0.1).minimize(loss)
    feed = {"x": np.float32([[1, 2]]), "y": np.float32([2])}
    np.testing.assert_allclose([run([loss], **feed)[0] for _ in range(2)], [1, 0], atol=1e-6)


@pytest.mark.parametrize("sides", [(2, 8, 7, 6, 2), (8, 7, 6, 2, 5)])
def test_a_window_overhangs_a_small_image_whatever_was_fed_before(run, sides):
    pooled = F.max_pool2d(static.data("x", [1, 1, None, None]), 3, 2)
    for side in sides:
        image = np.arange(side * side, dtype="float32").reshape(1, 1, side, side)
        corners = image[..., 2::2, 2::2] if side > 2 else image[..., 1:, 1:]
        np.testing.assert_array_equal(run([pooled], x=image)[0], corners, strict=True)
    with pytest.raises(ValueError, match="does not fit"):
        run([pooled], x=np.ones((1, 1, 1, 1), "float32"))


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


@pytest.mark.parametrize(("shape", "expected"), [([2, -1, 4], [2, 3, 4]), ([1, 3, -1], [1, 3, 1])])
def test_a_minus_one_that_is_fed_to_expand_keeps_a_size(run, shape, expected):
    expanded, x = ol.expand(static.data("x", [3, 1]), static.data("shape", [3], "int32")), np.float32([[1], [2], [3]])
    np.testing.assert_array_equal(
        run([expanded], x=x, shape=np.int32(shape))[0], np.broadcast_to(x, expected), strict=True
    )
    with pytest.raises(ValueError, match="must not be negative"):
        run([expanded], x=x, shape=np.int32([-1, 3, 1]))
