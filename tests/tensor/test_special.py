import numpy as np
from scipy import special

import oarlock as paddle


def test_erfinv_is_right_to_the_last_digits_over_its_whole_range():
    sizes = np.concatenate([np.linspace(0, 1, 20_001), np.logspace(-300, -1, 100), 1 - np.logspace(-16, -1, 100)])
    x = np.stack([sizes, -sizes])
    np.testing.assert_allclose(paddle.erfinv(paddle.to_tensor(x).t()).numpy(), special.erfinv(x.T), rtol=1e-14)
