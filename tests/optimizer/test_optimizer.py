import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oarlock as paddle
from oarlock import nn
from oarlock.core import engine
from oarlock.core.autodiff.gradients import set_gradient
from oarlock.core.autodiff.presence import with_presence
from oarlock.core.mutation import prefer_layout
from oarlock.optimizer import LBFGS, SGD, Adam, AdamW, Momentum, Optimizer, lr


def parameter(values=(1.0, -2.0), dtype="float32", **attr):
    attr = paddle.ParamAttr(initializer=nn.initializer.Assign(np.array(values)), **attr)
    return paddle.create_parameter(np.shape(values), dtype, attr=attr)


def descend(optimizer, *params, steps=1):
    """Steps with a gradient of ones."""
    for _ in range(steps):
        sum(param.sum() for param in params).backward()
        optimizer.step()
        optimizer.clear_grad()


@pytest.fixture
def compilations(monkeypatch):
    titles, compile_block = [], engine.compile_block
    monkeypatch.setattr(engine, "compile_block", lambda *args: titles.append(args[2]) or compile_block(*args))
    return titles


def test_all_parameters_share_one_compilation_that_outlasts_rate_changes(compilations):
    params = [parameter(), parameter([[3.0]]), parameter(0.5)]
    optimizer = SGD(0.1, params, weight_decay=0.0, grad_clip=nn.ClipGradByGlobalNorm(100))
    for rate in (0.1, 0.2, 0.3):
        optimizer.set_lr(rate)
        descend(optimizer, *params)
    assert_allclose(params[0].numpy(), [0.4, -2.6], rtol=1e-6)
    assert compilations == ["optimizer_step"]


def test_a_scheduler_reaches_the_update_without_recompiling(compilations):
    param, schedule = parameter(), lr.ExponentialDecay(1.0, 0.5)
    optimizer = SGD(schedule, [param])
    for _ in range(3):
        descend(optimizer, param)
        schedule.step()
    assert param.tolist() == [-0.75, -3.75]
    assert len(compilations) == 1


def test_changed_settings_take_effect():
    param = parameter([0.0])
    optimizer = SGD(1.0, [param], grad_clip=nn.ClipGradByNorm(0.5))
    descend(optimizer, param)
    optimizer._grad_clip.clip_norm = 0.25
    descend(optimizer, param)
    param.optimize_attr["learning_rate"] = 4.0
    descend(optimizer, param)
    param.need_clip = False
    descend(optimizer, param)
    assert param.item() == -(0.5 + 0.25 + 1 + 4)


def test_an_option_may_be_a_tensor_that_changes(compilations):
    param, momentum = parameter([0.0]), paddle.to_tensor([0.5])
    optimizer = Momentum(1.0, momentum, [param])
    descend(optimizer, param, steps=2)
    momentum.set_value(np.float32([0.0]))
    descend(optimizer, param)
    assert (param.item(), len(compilations)) == (-(1 + 1.5 + 1), 1)


def test_frozen_unused_and_repeated_parameters():
    used, unused, frozen = parameter(), parameter(), parameter()
    optimizer = AdamW(0.1, parameters=[used, unused, frozen, used], weight_decay=0.0)
    (used + frozen).sum().backward()
    frozen.stop_gradient = True
    optimizer.step()
    assert_allclose(used.numpy(), [0.9, -2.1], rtol=1e-6)
    assert unused.tolist() == frozen.tolist() == [1, -2]
    assert all(key.startswith(used.name) for key in optimizer.state_dict())


def test_a_zeroed_gradient_coasts_and_a_dropped_one_does_not():
    param = parameter([0.0])
    optimizer = Momentum(1.0, 0.5, [param])
    descend(optimizer, param)
    optimizer.step()
    optimizer.clear_grad(set_to_zero=False)
    optimizer.step()
    assert param.item() == -1.5


@pytest.mark.parametrize(("present", "value", "power"), [(True, 0.9, 0.81), (False, 1.0, 0.9)])
def test_an_absent_gradient_changes_neither_parameter_nor_slots(present, value, power):
    param = parameter([1.0])
    optimizer = Adam(0.1, parameters=[param])
    set_gradient(param, with_presence(paddle.ones([1]), paddle.to_tensor(present)))
    optimizer.step()
    assert param.item() == pytest.approx(value)
    assert next(v for k, v in optimizer.state_dict().items() if "beta1" in k).item() == pytest.approx(power)


def test_a_step_leaves_copies_alone_and_keeps_the_memory_order():
    param = parameter(np.arange(6.0).reshape(2, 3))
    prefer_layout(param, (1, 0))
    before, optimizer = param.clone(), Momentum(1.0, parameters=[param])
    slot = optimizer._add_accumulator("velocity", param)
    assert slot.raw_value.strides == param.raw_value.strides
    descend(optimizer, param)
    assert_allclose(before.numpy() - param.numpy(), 1)


@pytest.mark.parametrize(("multi_precision", "expected"), [(True, 0.99), (False, 1.0)])
def test_master_weights_keep_steps_too_small_for_half_precision(multi_precision, expected):
    param = parameter([1.0], "float16")
    optimizer = Momentum(1e-4, 0.0, [param], multi_precision=multi_precision)
    descend(optimizer, param, steps=100)
    assert param.dtype is paddle.float16
    assert param.item() == pytest.approx(expected, abs=5e-4)
    if multi_precision:
        state = optimizer.state_dict()
        assert list(state) == [f"{param.name}_fp32_master_0_velocity_0", "master_weights"]
        assert state["master_weights"][param.name].item() == pytest.approx(0.99, abs=1e-5)


@pytest.mark.parametrize("has_stepped", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_loaded_state_continues_the_run(has_stepped, dtype):
    def start():
        param = parameter(dtype=dtype, name="w")
        return param, Adam(lr.StepDecay(0.1, 1, 0.5), weight_decay=0.5, parameters=[param], multi_precision=True)

    (param, optimizer), (twin, resumed) = start(), start()
    descend(optimizer, param, steps=2)
    optimizer._learning_rate.step()
    descend(resumed, twin, steps=has_stepped)
    twin.set_value(param)
    resumed.set_state_dict(optimizer.state_dict())
    descend(optimizer, param, steps=2)
    descend(resumed, twin, steps=2)
    assert twin.tolist() == param.tolist()
    assert resumed.get_lr() == 0.05


def test_a_state_for_other_parameters_is_refused():
    param = parameter(name="old")
    optimizer = Adam(parameters=[param])
    descend(optimizer, param)
    with pytest.raises(AssertionError, match="nothing for new"):
        Adam(parameters=[parameter(name="new")]).set_state_dict(optimizer.state_dict())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda item: pickle.loads(pickle.dumps(item))])
def test_a_copy_goes_on_by_itself(duplicate):
    param = parameter([0.0])
    optimizer = Momentum(lr.StepDecay(1.0, 1), 0.5, [param])
    descend(optimizer, param)
    twin, copied = duplicate((param, optimizer))
    descend(copied, twin)
    assert (param.item(), twin.item()) == (-1, -2.5)


def test_subclasses_of_optimizer_scheduler_and_clip():
    class Doubling(lr.LRScheduler):
        def step(self, epoch=None):
            self.last_lr *= 2

    class Negate(nn.clip.ClipGradBase):
        def _dygraph_clip(self, params_grads):
            return [(param, -grad) for param, grad in params_grads]

    class Summing(Optimizer):
        def _create_accumulators(self, block, parameters):
            for param in parameters:
                self._add_accumulator("total", param)

        def _append_optimize_op(self, block, param_and_grad):
            param, grad = param_and_grad
            total = self._get_accumulator("total", param).add_(grad)
            param.subtract_(self._create_param_lr(param_and_grad) * total)

    class Twice(SGD):
        def _append_optimize_op(self, block, param_and_grad):
            for _ in range(2):
                super()._append_optimize_op(block, param_and_grad)

    for kind, expected in ((SGD, 1 + 2), (Summing, 1 + 2 * 2), (Twice, 2 + 2 * 2)):
        param, schedule = parameter([0.0]), Doubling(0.5)
        optimizer = kind(schedule, [param], grad_clip=Negate())
        descend(optimizer, param)
        schedule.step()
        descend(optimizer, param)
        assert param.item() == expected


def test_lbfgs_solves_rosenbrock():
    point = parameter([-1.2, 1.0], "float64")
    optimizer = LBFGS(max_iter=100, line_search_fn="strong_wolfe", parameters=[point])

    def closure():
        optimizer.clear_grad()
        loss = (1 - point[0]) ** 2 + 100 * (point[1] - point[0] ** 2) ** 2
        loss.backward()
        return loss

    assert float(optimizer.step(closure)) == pytest.approx(24.2)
    assert_allclose(point.numpy(), 1, atol=1e-3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda p: SGD(0.1), AttributeError, "needs `parameters`"),
        (lambda p: SGD(0.1, p), TypeError, "list of tensors"),
        (lambda p: SGD("0.1", [p]), TypeError, "learning rate"),
        (lambda p: SGD(0.1, [p], grad_clip=1.0), TypeError, "grad_clip"),
        (lambda p: SGD(0.1, [{"params": [p]}, {"params": [p]}]), ValueError, "more than one"),
        (lambda p: SGD(0.1, [{"params": [("name", p)]}]), TypeError, "must be tensors"),
        (lambda p: SGD(0.1, [{"params": [p]}, parameter()]), TypeError, "must be tensors"),
        (lambda p: SGD(0.1, [{"params": [p], "learning_rate": lr.StepDecay(0.1, 1)}]), TypeError, "is a factor"),
        (lambda p: SGD(lr.StepDecay(0.1, 1), [p]).set_lr(0.2), RuntimeError, "scheduler"),
        (lambda p: Adam(beta1=1.0, parameters=[p]), ValueError, "beta1"),
        (lambda p: AdamW(parameters=[p], weight_decay=paddle.regularizer.L2Decay(0.1)), TypeError, "weight_decay"),
        (lambda p: lr.MultiStepDecay(0.1, [3, 2]), ValueError, "increase"),
        (lambda p: lr.StepDecay(0.1, 2, gamma=1.5), ValueError, "gamma"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(parameter())


def test_a_static_program_follows_its_scheduler_and_starts_slots_where_told():
    main, startup, slots = paddle.static.Program(), paddle.static.Program(), paddle.static.Program()
    schedule, executor, seen = lr.ExponentialDecay(1.0, 0.5), paddle.static.Executor(), []
    with paddle.static.program_guard(main, startup):
        param = parameter([0.0])
        Momentum(schedule, 0.5).minimize(param.sum(), slots)
    executor.run(startup)
    with pytest.raises(RuntimeError, match="velocity_0 has no value"):
        executor.run(main)
    executor.run(slots)
    for _ in range(2):
        seen += executor.run(main, fetch_list=[param])
        schedule.step()
    assert_allclose(seen, [[-1], [-1.75]])


def test_accumulators_show_the_live_slots():
    param = parameter()
    adam = Adam(parameters=[param])
    assert not adam._accumulators["moment1"]
    (param * 2).sum().backward()
    adam.step()
    slots = ["moment1", "moment2", "beta1_pow_acc", "beta2_pow_acc"]
    assert list(adam._accumulators) == slots
    assert adam.get_opti_var_name_list() == [f"{param.name}_{slot}_0" for slot in slots]
    adam._accumulators["moment1"][param.name].set_value(np.ones(2, "float32"))
    adam.step()
    assert_allclose(adam._accumulators["moment1"][param.name].numpy(), [0.9 + 0.1 * 2] * 2, rtol=1e-6)
    with pytest.raises(TypeError):
        adam._accumulators["moment1"][param.name] = paddle.zeros([2])


def test_master_weights_are_shown_unless_a_subclass_keeps_its_own():
    param = parameter(dtype="float16")
    sgd = SGD(0.5, [param], multi_precision=True)
    param.sum().backward()
    sgd.step()
    master = sgd._master_weights[param.name]
    assert (master.dtype, master.tolist()) == (paddle.float32, [0.5, -2.5])
    sgd._master_weights = own = {}
    assert sgd._master_weights is own
