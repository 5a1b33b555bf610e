"""DataParallel: each rank trains a copy of a network on its own data, and all take the mean of the gradients."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from oarlock.core import primitives as P
from oarlock.core.autodiff.gradients import after_backward, gradient_of, set_gradient, stored_gradient
from oarlock.core.autodiff.walk import with_presence
from oarlock.core.state import call_user, effect, grad_mode, local, observe
from oarlock.core.tensor import Tensor
from oarlock.distributed.environment import Group, get_world_size
from oarlock.distributed.primitives import average_over_ranks, copy_from_rank, reduce_over_ranks
from oarlock.ir import DType, dtypes
from oarlock.nn.functional.conv import window_first
from oarlock.nn.layer.layers import Layer

__all__ = ["DataParallel"]

_MEGABYTE = 1 << 20


def _averaged(parts: Sequence[Tensor], label: str) -> list[Tensor]:
    """Convolutions' gradients travel in the order that they have in memory, which spares transposing them twice."""
    orders = [window_first(part) if part.ndim > 2 else tuple(range(part.ndim)) for part in parts]
    means = average_over_ranks(*[P.transpose(part, perm=order) for part, order in zip(parts, orders)], label=label)
    return [P.transpose(mean, perm=P.inverse_permutation(order)) for mean, order in zip(means, orders)]


class _Averaging:
    """Called when a backward pass has reached any of the parameters. It is written in tensor ops, so it records."""

    def __init__(self, parameters: Sequence[Tensor], bucket_bytes: float, finds_unused: bool) -> None:
        self.parameters, self.bucket_bytes, self.finds_unused = parameters, bucket_bytes, finds_unused
        self.is_paused = False
        after_backward.update({id(parameter): self for parameter in parameters})

    @property
    def _fingerprint(self) -> bool:
        return self.is_paused

    def __call__(self) -> None:
        observe(self)
        if self.is_paused:
            return
        grads = {
            number: gradient_of(parameter)
            for number, parameter in enumerate(self.parameters)
            if not parameter.stop_gradient and (self.finds_unused or stored_gradient(parameter) is not None)
        }
        with grad_mode(False):
            presence = self._presence(grads)
            numbers = [number for number in grads if presence.get(number) is not False]
            label = f"{len(numbers)} gradients, set {zlib.crc32(repr(numbers).encode()):08x}"
            for bucket in self._buckets(numbers):
                parts: Any = [P.zeros_of(self.parameters[n]._type) if grads[n] is None else grads[n] for n in bucket]
                for number, mean in zip(bucket, _averaged(parts, label)):
                    set_gradient(self.parameters[number], with_presence(mean, presence.get(number)))

    def _presence(self, grads: Mapping[int, Tensor | None]) -> dict[int, Any]:
        """For gradients that not every rank need have: a flag that says whether any does, or False if none does."""
        flags = {
            number: P.scalar(grad is not None, dtypes.bool_) if grad is None or grad._present is None else grad._present
            for number, grad in grads.items()
            if self.finds_unused or (grad is not None and grad._present is not None)
        }
        if not flags:
            return {}
        own = P.concatenate(*[P.reshape(flag, shape=(1,)) for flag in flags.values()], axis=0)
        anywhere = reduce_over_ranks(own, operation="max")
        if local.state.recording is None:
            return {number: False for number, exists in zip(flags, anywhere.tolist()) if not exists}
        return {number: P.reshape(P.narrow(anywhere, 0, at, 1), shape=()) for at, number in enumerate(flags)}

    def _buckets(self, numbers: Sequence[int]) -> Iterator[list[int]]:
        filling: dict[DType, tuple[list[int], int]] = {}
        for number in numbers:
            parameter = self.parameters[number]
            bucket, nbytes = filling.pop(parameter.dtype, ([], 0))
            bucket.append(number)
            nbytes += parameter.size * parameter.dtype.itemsize
            if nbytes >= self.bucket_bytes:
                yield bucket
            else:
                filling[parameter.dtype] = bucket, nbytes
        yield from (bucket for bucket, _ in filling.values())


class DataParallel(Layer):
    """Gives every rank the weights of rank 0, and averages the gradients over all ranks at the end of each backward.

    `comm_buffer_size` is the size of a message in MB. `find_unused_parameters` lets ranks use different parameters.
    `last_comm_buffer_size` changes nothing, as averaging starts only when backward has finished.
    """

    def __init__(
        self,
        layers: Layer,
        strategy: Any = None,
        comm_buffer_size: float = 25,
        last_comm_buffer_size: float = 1,
        find_unused_parameters: bool = False,
        group: Group | None = None,
    ) -> None:
        if not isinstance(layers, Layer):
            raise TypeError(f"DataParallel wraps a Layer, not {type(layers).__name__}")
        if strategy is not None and not isinstance(strategy, Group):
            raise NotImplementedError("DataParallel takes no strategy")
        super().__init__(f"{layers.full_name()}_data_parallel")
        self._layers, self.find_unused_parameters = layers, find_unused_parameters
        shared = layers.parameters() if get_world_size(group) > 1 else []
        if get_world_size() > 1:
            with grad_mode(False):
                for tensor in (*shared, *layers.buffers()):
                    tensor.set_value(copy_from_rank(tensor, source=0))
        inexact = [parameter for parameter in shared if parameter.dtype.is_inexact]
        self._averaging = _Averaging(inexact, comm_buffer_size * _MEGABYTE, find_unused_parameters)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return call_user(self._layers, *inputs, **kwargs)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Inside, backward only adds to this rank's gradients. The next one outside averages the totals."""
        effect("pauses the averaging of gradients")
        before, self._averaging.is_paused = self._averaging.is_paused, True
        try:
            yield
        finally:
            self._averaging.is_paused = before

    def scale_loss(self, loss: Tensor) -> Tensor:
        """The loss itself, as gradients are averaged rather than summed. Older scripts call it."""
        return loss

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """That of the wrapped layer, so that checkpoints load with or without the wrapper."""
        return self._layers.state_dict(*args, **kwargs)

    def set_state_dict(self, state_dict: Mapping[str, Any], use_structured_name: bool = True) -> Any:
        """Copy values into the wrapped layer."""
        return self._layers.set_state_dict(state_dict, use_structured_name)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        """Copy values into the wrapped layer, checking the keys."""
        return self._layers.load_state_dict(state_dict, strict, assign)

    set_dict = load_dict = set_state_dict
