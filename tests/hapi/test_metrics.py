import numpy as np
import pytest

import oarlock as paddle
from oarlock import metric

SCORES = np.float32([[0.9, 0.1], [0.6, 0.4], [0.65, 0.35], [0.2, 0.8]])


def test_auc_is_the_share_of_pairs_in_order():
    auc = metric.Auc()
    auc.update(SCORES, np.array([0, 0, 1, 1]))
    assert auc.accumulate() == 0.75


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metric.Auc().update(SCORES, np.array([1])), "4 predictions were given with 1 labels"),
        (lambda: metric.Auc().update(SCORES[:, 1], np.ones(4)), "both classes"),
        (lambda: metric.Auc().update(SCORES[:, 1:], np.ones(4)), "both classes"),
        (lambda: metric.Accuracy(topk=5), "topk must be a sequence"),
        (lambda: metric.Accuracy(topk=(0, 1)), "topk must be a sequence"),
        (lambda: metric.accuracy(paddle.to_tensor(SCORES), paddle.ones([4, 1], "int64"), k=0), "k must be positive"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
