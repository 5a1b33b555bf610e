"""Optimizers that projects derive from the built-in ones, through Paddle's private protocol."""

import numpy as np
import pytest

import oarlock as paddle
from oarlock.optimizer import SGD, Adam, AdamW


def parameter(values, dtype="float32"):
    return paddle.nn.Parameter(paddle.to_tensor(values, dtype))


def descend(optimizer, *params):
    sum(param.sum() for param in params).backward()
    optimizer.step()
    optimizer.clear_grad()


class OwnSlots(AdamW):
    """Keeps one second moment for a whole parameter, and steps by the first moment."""

    def _add_moments_pows(self, p):
        self._add_accumulator(self._moment1_acc_str, p)
        self._add_accumulator(self._moment2_acc_str, p, shape=[1], device="cpu")

    def _append_optimize_op(self, block, param_and_grad):
        param, grad = param_and_grad
        moment = self._get_accumulator_master(self._moment1_acc_str, param).add_(grad.astype("float32"))
        has_master = self._multi_precision and self._is_dtype_fp16_or_bf16(param.dtype)
        weight = self._master_weights[param.name] if has_master else param
        weight.subtract_(self._create_param_lr(param_and_grad) * self._lr_ratio(param) * moment)
        param[:] = weight.astype(param.dtype)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_subclass_chooses_its_slots(dtype):
    param = parameter([1.0, 2.0], dtype)
    optimizer = OwnSlots(0.5, parameters=[param], multi_precision=True, lr_ratio=lambda _: 0.5)
    descend(optimizer, param)
    descend(optimizer, param)
    assert param.tolist() == [0.25, 1.25]
    shapes = {name: [slot.shape for slot in slots.values()] for name, slots in optimizer._accumulators.items()}
    assert shapes == {"moment1": [[2]], "moment2": [[1]]}


def test_slots_can_be_made_before_the_first_step():
    param = parameter([1.0])
    optimizer = Adam(parameters=[param])
    optimizer._create_accumulators(None, {"params": [param]})
    assert optimizer._get_accumulator(optimizer._beta2_pow_acc_str, param).item() == pytest.approx(0.999)
    assert len(optimizer.state_dict()) == 4


def test_a_rate_changed_around_the_update_is_used_and_compiled_once():
    class Layerwise(SGD):
        def _append_optimize_op(self, block, param_and_grad):
            param = param_and_grad[0]
            param.optimize_attr["learning_rate"] = ratios[param.name]
            super()._append_optimize_op(block, param_and_grad)
            param.optimize_attr["learning_rate"] = 1.0

    first, second = parameter([0.0]), parameter([0.0])
    ratios = {first.name: 0.5, second.name: 0.25}
    optimizer = Layerwise(1.0, [first, second])
    descend(optimizer, first, second)
    update = optimizer._cache["by_parameter"][first]
    ratios[second.name] = 2.0
    descend(optimizer, first, second)
    assert (first.item(), second.item()) == (-1.0, -2.25)
    assert optimizer._cache["by_parameter"][first] is update


def test_found_inf_skips_the_step():
    param = parameter([0.0])
    optimizer = SGD(1.0, [param])
    for found, expected in ((True, 0.0), (False, -1.0)):
        optimizer._set_auxiliary_var("found_inf", paddle.to_tensor(found))
        descend(optimizer, param)
        assert param.item() == expected


def test_regularization_and_update_can_be_called_apart():
    param = parameter([2.0])
    optimizer = SGD(1.0, [param])
    pairs = optimizer.append_regularization_ops([(param, paddle.ones([1]))], paddle.regularizer.L2Decay(0.25))
    optimizer._apply_optimize(None, None, pairs)
    np.testing.assert_allclose(param, [0.5])
