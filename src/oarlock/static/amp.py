"""Mixed precision in static programs, which `amp.auto_cast` provides as it does elsewhere."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from oarlock.amp import GradScaler
from oarlock.core.tensor import Tensor
from oarlock.optimizer.optimizer import Optimizer, Pairs
from oarlock.static.open_recording import open_recording
from oarlock.static.operation_view import OperationView
from oarlock.static.program import Program, program_guard

__all__ = ["decorate", "fp16_guard"]


@contextlib.contextmanager
def fp16_guard() -> Iterator[None]:
    """Marks operations that a conversion of the whole program to float16 may cast. By itself it casts nothing."""
    yield


class OptimizerWithMixedPrecision:
    """Scales the loss in a static program, and skips the steps in which a gradient overflows."""

    def __init__(self, optimizer: Optimizer, scaler: GradScaler) -> None:
        self._optimizer, self._scaler = optimizer, scaler
        self._scaled_loss: Tensor | None = None

    def get_loss_scaling(self) -> Tensor:
        return self._scaler.loss_scaling

    def get_scaled_loss(self) -> Tensor | None:
        return self._scaled_loss

    def amp_init(self, place: object, scope: object = None, test_program: Program | None = None) -> None:
        """Paddle casts the weights here at level O2. At the levels that `decorate` takes, they stay as they are."""

    def backward(
        self,
        loss: Tensor,
        startup_program: Program | None = None,
        parameter_list: Sequence[Tensor | str] | None = None,
        no_grad_set: Iterable[Tensor | str] | None = None,
    ) -> Pairs:
        """The parameters, each with its gradient of the scaled loss."""
        open_recording("static.amp.decorate")
        self._scaled_loss = self._scaler.scale(loss)
        return self._optimizer.backward(self._scaled_loss, startup_program, parameter_list, no_grad_set)

    def apply_gradients(self, params_grads: Pairs) -> list[OperationView]:
        """Unscale the gradients, update the parameters unless one overflowed, and adjust the scale."""
        updates = self._optimizer.apply_gradients(self._scaler.checked_gradients(params_grads))
        self._scaler.update()
        return updates

    def minimize(
        self,
        loss: Tensor,
        startup_program: Program | None = None,
        parameter_list: Sequence[Tensor | str] | None = None,
        no_grad_set: Iterable[Tensor | str] | None = None,
    ) -> tuple[list[OperationView], Pairs]:
        pairs = self.backward(loss, startup_program, parameter_list, no_grad_set)
        with program_guard(open_recording("static.amp.decorate").program, startup_program):
            return self.apply_gradients(pairs), pairs


def decorate(
    optimizer: Optimizer,
    amp_lists: None = None,
    level: str = "O1",
    dtype: str = "float16",
    master_weight: bool | None = None,
    master_grad: bool = False,
    init_loss_scaling: float = 2.0**16,
    incr_every_n_steps: int = 2000,
    decr_every_n_nan_or_inf: int = 1,
    incr_ratio: float = 2.0,
    decr_ratio: float = 0.5,
    use_dynamic_loss_scaling: bool | None = None,
    use_amp_guard: bool = False,
    use_promote: bool = False,
    *,
    use_pure_fp16: bool = False,
    use_fp16_guard: bool | None = None,
    use_bf16: bool = False,
) -> OptimizerWithMixedPrecision:
    """The optimizer with loss scaling, which by default only float16 adjusts. `amp.auto_cast` does the casting."""
    level, dtype = "O2" if use_pure_fp16 else level, "bfloat16" if use_bf16 else dtype
    use_amp_guard = use_amp_guard or bool(use_fp16_guard)
    if level.upper() not in ("O0", "OD", "O1", "O2") or dtype not in ("float16", "bfloat16"):
        raise ValueError(f"level must be O0, OD, O1 or O2, and dtype float16 or bfloat16, not {level!r} and {dtype!r}")
    if amp_lists is not None or level.upper() == "O2" or master_weight or master_grad or use_amp_guard or use_promote:
        raise NotImplementedError("static.amp.decorate only scales the loss; cast with amp.auto_cast and amp.decorate")
    is_dynamic = dtype == "float16" if use_dynamic_loss_scaling is None else use_dynamic_loss_scaling
    schedule = incr_ratio, decr_ratio, incr_every_n_steps, decr_every_n_nan_or_inf
    return OptimizerWithMixedPrecision(optimizer, GradScaler(True, init_loss_scaling, *schedule, is_dynamic))
