"""Loss scaling. Its state is tensors and an overflow predicates the update, so a whole step can be captured."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.autodiff.gradients import gradient_of, set_gradient
from oarlock.core.autodiff.presence import only_if, with_presence
from oarlock.core.conversion import as_tensor, astype, widened
from oarlock.core.devices import unplaced
from oarlock.core.fused_update import FusedUpdate
from oarlock.core.mutation import store
from oarlock.core.notices import call_user, effect, observe
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import dtypes

Pairs = list[tuple[Tensor, Tensor]]

_OPTIONS = ("incr_ratio", "decr_ratio", "incr_every_n_steps", "decr_every_n_nan_or_inf")


@FusedUpdate
def _adjust_scale(cells: Sequence[Tensor], others: Sequence[Tensor], *, options: tuple[float, ...]) -> list[Tensor]:
    (scale, good, bad, overflowed), (growth, shrinkage, good_limit, bad_limit) = cells, options
    zero = P.scalar(0, good.dtype)
    good, bad = P.where(overflowed, zero, good + 1), P.where(overflowed, bad + 1, zero)
    grows, shrinks = good >= good_limit, bad >= bad_limit
    scale = P.where(grows & (scale * growth < np.inf), scale * growth, P.where(shrinks, scale * shrinkage, scale))
    return [scale, P.where(grows, zero, good), P.where(shrinks, zero, bad), overflowed & False]


def _has_overflow(grad: Tensor) -> Tensor:
    poison = P.reduce_sum(grad * 0, axes=tuple(range(grad.ndim)))  # NaN if any element is not finite
    return P.reshape(poison != poison, shape=())


def _getter(name: str) -> Callable[[GradScaler], Any]:
    return lambda self: getattr(self, f"_{name}")


class GradScaler:
    """Scales the loss so that half-precision gradients do not vanish, and skips the steps in which they overflow."""

    def __init__(
        self,
        enable: bool = True,
        init_loss_scaling: float = 2.0**16,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
        incr_every_n_steps: int = 2000,
        decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:
        self._enable, self._use_dynamic_loss_scaling = enable, enable and use_dynamic_loss_scaling
        self._init_loss_scaling = init_loss_scaling
        self._configure(**dict(zip(_OPTIONS, (incr_ratio, decr_ratio, incr_every_n_steps, decr_every_n_nan_or_inf))))
        self._scale, self._found_inf = wrap(unplaced(np.array([init_loss_scaling], np.float32))), wrap(np.array(False))
        self._incr_count, self._decr_count = wrap(np.array(0)), wrap(np.array(0))
        self._unscaled: set[int] = set()
        """The optimizers for which `unscale_` was called ahead of their step."""

    def _configure(self, **options: float) -> None:
        if not options.get("incr_ratio", 2) > 1 > options.get("decr_ratio", 0.5) > 0:
            raise ValueError(f"incr_ratio must be above 1 and decr_ratio between 0 and 1, unlike in {options}")
        effect("configures a GradScaler")
        vars(self).update({f"_{name}": value for name, value in options.items()})

    @property
    def _options(self) -> tuple[float, ...]:
        return tuple(getattr(self, f"_{name}") for name in _OPTIONS)

    @property
    def _fingerprint(self) -> object:
        return self._enable, self._use_dynamic_loss_scaling, self._options, frozenset(self._unscaled)

    def scale(self, var: Tensor) -> Tensor:
        """The loss times the current scale, in at least float32."""
        if not isinstance(var, Tensor):
            raise TypeError(f"GradScaler.scale takes a Tensor, not {type(var).__name__}")
        observe(self)
        return widened(var) * P.reshape(self._scale, shape=()) if self._enable else var

    def unscale_(self, optimizer: Any) -> None:
        """Divide the gradients by the scale now, to read or clip them. Half-precision ones become float32."""
        observe(self)
        if not self._enable:
            return
        if id(optimizer) in self._unscaled:
            raise RuntimeError("unscale_() was already called for this optimizer since its last step")
        effect("unscales gradients ahead of the step")
        self._unscale(optimizer)
        self._unscaled.add(id(optimizer))

    def _unscale(self, optimizer: Any) -> None:
        with grad_mode(False):
            inverse = 1 / P.reshape(self._scale, shape=())
            for param, grad in _gradients(optimizer):
                set_gradient(param, with_presence(widened(grad) * inverse, grad.grad_presence))

    def step(self, optimizer: Any) -> None:
        """Unscale the gradients, and let the optimizer step unless one of them overflowed."""
        self._guarded(optimizer, optimizer.step)

    def minimize(self, optimizer: Any, *args: object, **kwargs: object) -> Any:
        """Like `step` then `update`, through the optimizer's `minimize`."""
        result = self._guarded(optimizer, functools.partial(optimizer.minimize, *args, **kwargs))
        self.update()
        return result

    def _guarded(self, optimizer: Any, step: Callable[[], Any]) -> Any:
        observe(self)
        if not self._enable:
            return call_user(step)
        if id(optimizer) in self._unscaled:
            effect("steps with gradients that were unscaled earlier")
            self._unscaled.remove(id(optimizer))
        else:
            self._unscale(optimizer)
        pairs = _gradients(optimizer)
        for param, grad in self._unless_overflowed(pairs):
            set_gradient(param, grad)
        try:
            return call_user(step)
        finally:
            for param, grad in pairs:
                set_gradient(param, with_presence(astype(grad, param.dtype), grad.grad_presence))

    def _unless_overflowed(self, pairs: Pairs) -> Pairs:
        """The same gradients, which are all absent if one is not finite."""
        overflowed = functools.reduce(P.bitwise_or, (_has_overflow(grad) for _, grad in pairs), as_tensor(False))
        store(self._found_inf, self._found_inf | overflowed)
        return [(param, only_if(~overflowed, grad)) for param, grad in pairs]

    def checked_gradients(self, pairs: Pairs) -> Pairs:
        """For a static program, whose gradients are in no `grad`: them unscaled, and absent after an overflow."""
        inverse = 1 / P.reshape(self._scale, shape=())
        return self._unless_overflowed([(param, widened(grad) * inverse) for param, grad in pairs])

    @property
    def loss_scaling(self) -> Tensor:
        return self._scale

    def update(self) -> None:
        """Shrink the scale after overflows, or grow it after a run of steps without any."""
        observe(self)
        if self._unscaled:
            effect("forgets which gradients were unscaled")
            self._unscaled.clear()
        if self._enable and self._use_dynamic_loss_scaling:
            _adjust_scale([self._scale, self._incr_count, self._decr_count, self._found_inf], [], options=self._options)

    def state_dict(self) -> dict[str, Any]:
        """The scale, options and counts; nothing if scaling is off."""
        if not self._enable:
            return {}
        state = {"scale": self._scale.numpy(), **dict(zip(_OPTIONS, self._options))}
        state |= {"incr_count": int(self._incr_count), "decr_count": int(self._decr_count)}
        return state | {"use_dynamic_loss_scaling": self._use_dynamic_loss_scaling}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        if not self._enable:
            return
        if not state_dict:
            raise RuntimeError("the saved state is empty, as that of a disabled GradScaler is")
        self._configure(**{name: state_dict[name] for name in (*_OPTIONS, "use_dynamic_loss_scaling")})
        self.set_init_loss_scaling(as_tensor(state_dict["scale"]).item())
        for name in ("incr_count", "decr_count"):
            store(getattr(self, f"_{name}"), as_tensor(state_dict[name], dtypes.int64))

    def set_init_loss_scaling(self, new_init_loss_scaling: float) -> None:
        """Start again from this scale."""
        self._configure(init_loss_scaling=new_init_loss_scaling)
        store(self._scale, as_tensor([new_init_loss_scaling], dtypes.float32))

    def set_incr_ratio(self, new_incr_ratio: float) -> None:
        """Set the factor by which the scale grows."""
        self._configure(incr_ratio=new_incr_ratio)

    def set_decr_ratio(self, new_decr_ratio: float) -> None:
        """Set the factor by which the scale shrinks."""
        self._configure(decr_ratio=new_decr_ratio)

    def set_incr_every_n_steps(self, new_incr_every_n_steps: int) -> None:
        """Set how many clean steps in a row make the scale grow."""
        self._configure(incr_every_n_steps=new_incr_every_n_steps)

    def set_decr_every_n_nan_or_inf(self, new_decr_every_n_nan_or_inf: int) -> None:
        """Set how many overflows in a row make the scale shrink."""
        self._configure(decr_every_n_nan_or_inf=new_decr_every_n_nan_or_inf)

    is_enable, is_use_dynamic_loss_scaling = _getter("enable"), _getter("use_dynamic_loss_scaling")
    get_init_loss_scaling = _getter("init_loss_scaling")
    get_incr_ratio, get_decr_ratio, get_incr_every_n_steps, get_decr_every_n_nan_or_inf = map(_getter, _OPTIONS)


def _gradients(optimizer: Any) -> list[tuple[Tensor, Tensor]]:
    observe(optimizer)
    params = dict.fromkeys(optimizer._all_parameters())
    return [(param, grad) for param in params if (grad := gradient_of(param)) is not None]
