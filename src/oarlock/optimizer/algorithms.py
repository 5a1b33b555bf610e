"""The first-order optimizers: each names its rule, options and slots.

`use_multi_tensor` changes nothing, as a step is always one call.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any, ClassVar

from oarlock.core.tensor import Tensor
from oarlock.ir import DType, dtypes
from oarlock.optimizer import rules
from oarlock.optimizer.optimizer import Clip, Decay, Optimizer, ParameterGroup, Parameters, Rate
from oarlock.optimizer.slots import SlotSpec
from oarlock.optimizer.update import Options

_FRACTIONS = ("beta1", "beta2")


class _BuiltIn(Optimizer):
    # Subclasses written for Paddle ask for slots by these.
    _velocity_acc_str, _moment1_acc_str, _moment2_acc_str = "velocity", "moment1", "moment2"
    _beta1_pow_acc_str, _beta2_pow_acc_str = "beta1_pow_acc", "beta2_pow_acc"

    def _configure(self, **options: Any) -> None:
        for name, value in options.items():
            if value is None:
                raise ValueError(f"{name} must not be None")
            if name in _FRACTIONS and not isinstance(value, Tensor) and not 0 <= value < 1:
                raise ValueError(f"{name} must be in [0, 1), not {value}")
            if isinstance(value, numbers.Real) and not float(value) >= 0:
                raise ValueError(f"{name} must not be negative, but is {value}")
            setattr(self, f"_{name}", value)


def _moments(options: Options, dtype: DType | None = None) -> list[SlotSpec]:
    powers = [SlotSpec(f"{beta}_pow_acc", options[beta], (1,)) for beta in _FRACTIONS]
    return [SlotSpec("moment1", dtype=dtype), SlotSpec("moment2", dtype=dtype), *powers]


class SGD(_BuiltIn):
    """Plain gradient descent."""

    _rule = rules.sgd

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._configure(multi_precision=multi_precision)


class Momentum(_BuiltIn):
    """Gradient descent with a velocity. `rescale_grad` multiplies the gradient before weight decay is added."""

    _rule, _option_names = rules.momentum, ("momentum", "use_nesterov")

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        momentum: float = 0.9,
        parameters: Parameters = None,
        use_nesterov: bool = False,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        multi_precision: bool = False,
        rescale_grad: float = 1.0,
        use_multi_tensor: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._configure(
            momentum=momentum, use_nesterov=use_nesterov, multi_precision=multi_precision, rescale_grad=rescale_grad
        )

    def _slots_for(self, param: Tensor, options: Options) -> list[SlotSpec]:
        return [SlotSpec("velocity")]


class Adam(_BuiltIn):
    """Adam (Kingma and Ba, 2015), or with `amsgrad` its variant that keeps the highest second moment.

    In `lazy_mode`, a step changes only those rows of an embedding with `sparse=True` that have a gradient.
    """

    _rule = rules.adam
    _option_names: ClassVar[tuple[str, ...]] = ("beta1", "beta2", "epsilon")
    _amsgrad: bool
    _use_lowprecision_moment = False

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-8,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        use_multi_tensor: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._configure(beta1=beta1, beta2=beta2, epsilon=epsilon, multi_precision=multi_precision, amsgrad=amsgrad)
        self._lazy_mode = bool(lazy_mode)

    def _slots_for(self, param: Tensor, options: Options) -> list[SlotSpec]:
        dtype = param.dtype if self._use_lowprecision_moment else None
        highest = [SlotSpec("moment2_max", dtype=dtype)] if self._amsgrad else []
        return _moments(options, dtype) + highest


class AdamW(Adam):
    """Adam with weight decay applied to the parameter rather than to its gradient.

    `lr_ratio(param)` scales a parameter's rate, and `apply_decay_param_fun(name)` says whether it decays. Each is
    asked once for each parameter, not on every step.
    """

    _rule, _option_names = rules.adamw, (*Adam._option_names, "weight_decay")

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-8,
        parameters: Parameters = None,
        weight_decay: float | Tensor = 0.01,
        use_lowprecision_moment: bool = False,
        lr_ratio: Callable[[Tensor], float] | None = None,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        grad_clip: Clip = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        if not isinstance(weight_decay, numbers.Real | Tensor):
            raise TypeError(f"AdamW's weight_decay must be a number or a Tensor, not {type(weight_decay).__name__}")
        super().__init__(learning_rate, beta1, beta2, epsilon, parameters, None, grad_clip, lazy_mode, name=name)
        self._configure(multi_precision=multi_precision, amsgrad=amsgrad)
        self._configure(weight_decay=weight_decay, use_lowprecision_moment=use_lowprecision_moment)
        self._lr_ratio, self._apply_decay_param_fun = lr_ratio, apply_decay_param_fun
        self._params_name: set[str] = set()  # where subclasses note what they have decayed
        for group in self._groups():
            if group["weight_decay"] is None:
                group["weight_decay"] = weight_decay

    def _options_for(self, param: Tensor, group: ParameterGroup) -> Options:
        decays = self._apply_decay_param_fun is None or self._apply_decay_param_fun(param.name)
        return super()._options_for(param, group) | ({} if decays else {"weight_decay": 0.0})

    def _rate_scale(self, param: Tensor) -> float:
        return super()._rate_scale(param) * (1.0 if self._lr_ratio is None else float(self._lr_ratio(param)))


class Adamax(_BuiltIn):
    """Adam with the infinity norm in place of the second moment."""

    _rule, _option_names = rules.adamax, ("beta1", "beta2", "epsilon")

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-8,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._configure(beta1=beta1, beta2=beta2, epsilon=epsilon)

    def _slots_for(self, param: Tensor, options: Options) -> list[SlotSpec]:
        return [SlotSpec("moment"), SlotSpec("inf_norm"), SlotSpec("beta1_pow_acc", options["beta1"], (1,))]


class Adagrad(_BuiltIn):
    """Divides each step by the root of the sum of all squared gradients."""

    _rule, _option_names = rules.adagrad, ("epsilon",)

    def __init__(
        self,
        learning_rate: Rate,
        epsilon: float = 1e-6,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._configure(epsilon=epsilon)
        self.initial_accumulator_value = initial_accumulator_value

    def _slots_for(self, param: Tensor, options: Options) -> list[SlotSpec]:
        group = self._group_of(param)
        return [SlotSpec("moment", group.get("initial_accumulator_value", self.initial_accumulator_value))]


class Adadelta(_BuiltIn):
    """Adadelta (Zeiler, 2012)."""

    _rule, _option_names = rules.adadelta, ("rho", "epsilon")

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        epsilon: float = 1e-6,
        rho: float = 0.95,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._configure(rho=rho, epsilon=epsilon)

    def _slots_for(self, param: Tensor, options: Options) -> list[SlotSpec]:
        return [SlotSpec("_avg_squared_grad"), SlotSpec("_avg_squared_update")]


class RMSProp(_BuiltIn):
    """Divides each step by a running root mean square of the gradient, or with `centered` its deviation."""

    _rule, _option_names = rules.rmsprop, ("rho", "epsilon", "momentum", "centered")

    def __init__(
        self,
        learning_rate: Rate,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._configure(rho=rho, epsilon=epsilon, momentum=momentum, centered=centered)

    def _slots_for(self, param: Tensor, options: Options) -> list[SlotSpec]:
        return [SlotSpec("momentum"), SlotSpec("mean_square"), SlotSpec("mean_grad")]


class Lamb(_BuiltIn):
    """Adam with each step scaled to its parameter's norm (You et al., 2020)."""

    _rule, _option_names = rules.lamb, ("beta1", "beta2", "epsilon", "lamb_weight_decay", "always_adapt")

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        lamb_weight_decay: float = 0.01,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-6,
        parameters: Parameters = None,
        grad_clip: Clip = None,
        exclude_from_weight_decay_fn: Callable[[Tensor], bool] | None = None,
        multi_precision: bool = False,
        always_adapt: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, None, grad_clip, name)
        self._configure(beta1=beta1, beta2=beta2, epsilon=epsilon, multi_precision=multi_precision)
        self._configure(lamb_weight_decay=lamb_weight_decay, always_adapt=always_adapt)
        self._exclude_from_weight_decay_fn = exclude_from_weight_decay_fn

    def _options_for(self, param: Tensor, group: ParameterGroup) -> Options:
        is_exempt = self._exclude_from_weight_decay_fn is not None and self._exclude_from_weight_decay_fn(param)
        return super()._options_for(param, group) | ({"lamb_weight_decay": 0.0} if is_exempt else {})

    def _slots_for(self, param: Tensor, options: Options) -> list[SlotSpec]:
        return _moments(options)


class NAdam(_BuiltIn):
    """Adam with Nesterov momentum (Dozat, 2016)."""

    _rule, _option_names = rules.nadam, ("beta1", "beta2", "epsilon", "momentum_decay")
    _beta2_pow_acc_str = "beta2_pow"

    def __init__(
        self,
        learning_rate: Rate = 0.002,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float = 1e-8,
        momentum_decay: float = 0.004,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._configure(beta1=beta1, beta2=beta2, epsilon=epsilon, momentum_decay=momentum_decay)

    def _slots_for(self, param: Tensor, options: Options) -> list[SlotSpec]:
        ones = [SlotSpec(name, 1.0) for name in ("momentum_decay_pow", "beta2_pow", "mu_product")]
        return [*ones, SlotSpec("moment1"), SlotSpec("moment2")]


class RAdam(_BuiltIn):
    """Adam with the variance of its early steps rectified (Liu et al., 2020)."""

    _rule, _option_names = rules.radam, ("beta1", "beta2", "epsilon")
    _beta1_pow_acc_str, _beta2_pow_acc_str = "beta1_pow", "beta2_pow"

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._configure(beta1=beta1, beta2=beta2, epsilon=epsilon)

    def _slots_for(self, param: Tensor, options: Options) -> list[SlotSpec]:
        return [
            *[SlotSpec(name, 1.0) for name in ("beta1_pow", "beta2_pow", "rho")],
            SlotSpec("moment1"),
            SlotSpec("moment2"),
        ]


class Rprop(_BuiltIn):
    """Steps by the gradient's sign, with a step size for each element. The learning rate is the first step size."""

    _rule, _option_names = rules.rprop, ("learning_rate_range", "etas")

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        learning_rate_range: tuple[float, float] = (1e-5, 50),
        parameters: Parameters = None,
        etas: tuple[float, float] = (0.5, 1.2),
        grad_clip: Clip = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, None, grad_clip, name)
        if not 0 < learning_rate_range[0] <= self.get_lr() <= learning_rate_range[1]:
            raise ValueError(f"the learning rate {self.get_lr()} must lie in a positive {learning_rate_range=}")
        if not 0 < etas[0] < 1 < etas[1]:
            raise ValueError(f"etas must satisfy 0 < etas[0] < 1 < etas[1], not {etas}")
        self._configure(learning_rate_range=learning_rate_range, etas=etas, multi_precision=multi_precision)
        self._first_step = self.get_lr()

    def _slots_for(self, param: Tensor, options: Options) -> list[SlotSpec]:
        return [SlotSpec("prevs"), SlotSpec("learning_rates", self._first_step)]


class ASGD(_BuiltIn):
    """Steps by the mean of the last `batch_num` gradients."""

    _rule, _option_names = rules.asgd, ("batch_num",)

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        batch_num: int = 1,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        if batch_num is None or batch_num < 1:
            raise ValueError(f"batch_num must be at least 1, not {batch_num}")
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._configure(batch_num=batch_num, multi_precision=multi_precision)

    def _slots_for(self, param: Tensor, options: Options) -> list[SlotSpec]:
        return [
            SlotSpec("d"),
            SlotSpec("y", 0.0, (options["batch_num"], *param.shape)),
            SlotSpec("m", 0, (1,), dtypes.int64),
        ]
